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
 * struct rdma_rs_ops - ops of &struct ib_device_ops, with u32 in place of their enums
 * @req_notify_cq: see &struct ib_device_ops
 * @modify_comp_cntr: see &struct ib_device_ops
 *
 * Under kCFI, a callback with a C enum in its type cannot be written in Rust.
 */
struct rdma_rs_ops {
	int (*req_notify_cq)(struct ib_cq *cq, u32 flags);
	int (*modify_comp_cntr)(struct ib_comp_cntr *cc, u32 entry, u32 op, u64 value);
};

/**
 * struct rdma_rs_device - an RDMA device whose driver is written in Rust
 * @ibdev: the core's part, which must come first
 * @driver: the driver's data, valid while the core can call into the driver
 * @dma: the Rust handle on the device that does the DMA, valid as long as @driver
 * @counters: the Rust data for its counters, valid as long as @driver
 * @link_layer: the link layer of every port
 * @raw_packet: whether the Ethernet ports carry raw frames instead of RoCE
 * @ops: the Rust callbacks that the C helpers forward to
 */
struct rdma_rs_device {
	struct ib_device ibdev;
	const void *driver;
	const void *dma;
	const void *counters;
	enum rdma_link_layer link_layer;
	bool raw_packet;
	struct rdma_rs_ops ops;
};

/**
 * struct rdma_rs_process - who has created a QP; all zeros for the kernel
 * @pid: the thread, by which the core's auto mode groups QPs
 * @tgid: its process
 * @comm: the name of that process
 */
struct rdma_rs_process {
	pid_t pid;
	pid_t tgid;
	char comm[TASK_COMM_LEN];
};

/**
 * struct rdma_rs_tracepoints - a driver's copy of the tracepoints in rdma_rs/trace.h
 * @counter_end: @counter is being freed, and @last says whether @owner has no other on its port
 */
struct rdma_rs_tracepoints {
	void (*counter_end)(const struct rdma_counter *counter, const struct rdma_rs_process *owner,
			    bool last);
};

#endif
