// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The kernel's own hv_netvsc net device, unchanged. */
#include "netvsc_drv.c"
