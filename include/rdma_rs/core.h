/* SPDX-License-Identifier: GPL-2.0 */
/* The RDMA core's driver interface. */

#ifndef RDMA_RS_CORE_H
#define RDMA_RS_CORE_H

#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/uverbs_ioctl.h>
#include <rdma/uverbs_types.h>

/**
 * struct rdma_rs_device - an RDMA device whose driver is written in Rust
 * @ibdev: the core's part, which must come first
 * @driver: the driver's data, valid while the core can call into the driver
 * @dma: the Rust handle on the device that does the DMA, valid as long as @driver
 * @counters: the Rust data for its counters, valid as long as @driver
 * @link_layer: the link layer of every port
 * @raw_packet: whether the Ethernet ports carry raw frames instead of RoCE
 * @arm_cq: req_notify_cq() without the enum in its type
 * @modify_comp_cntr: the operation of that name without the enums in its type
 */
struct rdma_rs_device {
	struct ib_device ibdev;
	const void *driver;
	const void *dma;
	const void *counters;
	enum rdma_link_layer link_layer;
	bool raw_packet;
	int (*arm_cq)(struct ib_cq *cq, u32 flags);
	int (*modify_comp_cntr)(struct ib_comp_cntr *cc, u32 entry, u32 op, u64 value);
};

#endif
