// SPDX-License-Identifier: GPL-2.0
/* Rust's module! macro cannot set a version. Kbuild compiles this file once for each driver. */

#include <linux/module.h>
#include <rdma_rs/version.h>

MODULE_VERSION(RDMA_RS_VERSION);
