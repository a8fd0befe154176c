/* SPDX-License-Identifier: GPL-2.0 */

/* The modules have the C drivers' names, so the version is what tells them apart. */
#define RDMA_RS_VERSION "0.1.0-rust"
