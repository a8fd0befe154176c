// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The kernel's own XDP support for hv_netvsc, unchanged. */
#include "netvsc_bpf.c"
