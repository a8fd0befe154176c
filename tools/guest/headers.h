/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The installed headers that build.rs turns into Rust bindings. */

#include <infiniband/efadv.h>
#include <infiniband/manadv.h>
#include <infiniband/verbs.h>
#include <linux/bpf.h>
#include <linux/net_shaper.h>
#include <linux/netdev.h>
#include <linux/udmabuf.h>
#include <rdma/efa-abi.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>

/* bindgen cannot evaluate _IOW(), but the compiler can. */
enum {
	UDMABUF_CREATE_LIST_REQUEST = UDMABUF_CREATE_LIST,
	UVERBS_IOCTL_REQUEST = RDMA_VERBS_IOCTL,
};
