/* SPDX-License-Identifier: GPL-2.0 */
/* The network stack's headers for bindgen, and the types that the C helpers use. */

#ifndef RDMA_RS_NETDEV_H
#define RDMA_RS_NETDEV_H

#include <linux/bpf.h>
#include <linux/dim.h>
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/if_vlan.h>
#include <linux/netdevice.h>
#include <linux/skbuff.h>
#include <linux/tcp.h>
#include <net/net_shaper.h>
#include <net/netdev_lock.h>
#include <net/netdev_queues.h>
#include <net/netdev_rx_queue.h>
#include <net/page_pool/helpers.h>
#include <net/xdp.h>
#include <net/xdp_sock_drv.h>

/* What the TX path needs of an skb. @data, @shinfo, @headlen and @nr_frags suit an XDP frame too. */
struct rdma_rs_tx {
	void *data;
	const struct skb_shared_info *shinfo;
	u32 len;
	u32 headlen;
	int network_offset;
	int csum_start_offset;
	u16 csum_offset;
	__be16 protocol;
	u16 vlan_tci;
	u8 nr_frags;
	bool csum_partial;
	bool is_gso;
	bool vlan_present;
	bool more;
};

/* A frame's RSS hash, with an enum xdp_rss_hash_type. It follows each struct xdp_buff of ours. */
struct rdma_rs_xdp_hash {
	u32 value;
	u32 type;
};

/* The state of one RX queue that the helpers use for each frame. */
struct rdma_rs_rx {
	struct xdp_buff xdp;
	struct rdma_rs_xdp_hash hash;
	struct napi_struct *napi;
	struct bpf_prog *prog;
	/* NULL if the buffers need no sync, because they are unmapped first. */
	struct device *dma;
	u32 dma_dir;
	u32 headroom;
	u32 size;
};

/* The offload results of a received frame. It fits in a register. */
struct rdma_rs_rx_offloads {
	u32 hash;
	u16 vlan_tci;
	/* An enum xdp_rss_hash_type. */
	u8 hash_type;
	u8 flags;
};

static const u8 RDMA_RS_RX_CSUM_OK = BIT(0);
static const u8 RDMA_RS_RX_VLAN = BIT(1);

/**
 * struct rdma_rs_channel - what the stack's callbacks know of a pair of queues
 * @instance: the first argument of the functions, or NULL if there is no channel
 * @transmit: the Rust half of ndo_start_xmit, which takes ownership of the skb
 * @xdp_xmit: posts frames and returns how many. @dma is NULL, or has the address of each frame
 *	that is mapped already, and otherwise 0
 * @xsk: the reference-counted state of the queue's AF_XDP pool, or NULL
 *
 * @xsk is under the instance lock. The others are written under that lock and the TX queue's lock,
 * and the functions are called under the TX queue's lock.
 */
struct rdma_rs_channel {
	const void *instance;
	void (*transmit)(const void *instance, struct sk_buff *skb, struct rdma_rs_tx *fields);
	u32 (*xdp_xmit)(const void *instance, struct xdp_frame *const *frames, const dma_addr_t *dma,
			u32 count, bool doorbell);
	const void *xsk;
};

/**
 * struct rdma_rs_netdev - the private area of a net device whose driver is written in Rust
 * @driver: the driver's data, valid while the stack can call into the driver
 * @dma: the parent's DmaDevice, which is not revoked while the device is registered
 * @controller: the task that holds the instance lock through a netdev::Locked, or NULL
 * @counters: the last result of get_sset_count(ETH_SS_STATS), under the instance lock
 * @rss_key_size: bytes in the RSS key
 * @rss_table_size: entries in the RSS indirection table
 * @tso_max_sges: the most SGEs in a TSO packet, including one for the headers
 * @tso_max_header_len: the greatest length of the headers of a TSO packet
 * @failed_over: whether a failover is in effect, written under the instance lock
 * @admin_down: whether the device was down and its hv_netvsc master up when the failover began,
 *	under the instance lock
 * @channels: one for each TX queue
 */
struct rdma_rs_netdev {
	const void *driver;
	const void *dma;
	struct task_struct *controller;
	u16 counters;
	u16 rss_key_size;
	u16 rss_table_size;
	u16 tso_max_sges;
	u16 tso_max_header_len;
	bool failed_over;
	bool admin_down;
	struct rdma_rs_channel channels[];
};

/* Values for the net_device members of the same names: see rdma_rs_helper_netdev_setup(). */
struct rdma_rs_netdev_setup {
	struct device *parent;
	const struct net_device_ops *netdev_ops;
	const struct ethtool_ops *ethtool_ops;
	const struct netdev_stat_ops *stat_ops;
	netdev_features_t features;
	netdev_features_t hw_features;
	xdp_features_t xdp_features;
	unsigned int tso_max_size;
	unsigned int max_mtu;
	int watchdog_timeo;
	unsigned short dev_port;
	u8 dev_addr[ETH_ALEN];
};

/* The segmentation request of a TCP GSO skb. */
struct rdma_rs_skb_gso {
	bool ipv6;
	int network_offset;
	int transport_offset;
	int headers;
	u16 gso_size;
};

/* Macros that bindgen cannot evaluate. */
static const netdev_features_t RDMA_RS_NETIF_F_SG = NETIF_F_SG;
static const netdev_features_t RDMA_RS_NETIF_F_TXCSUM = NETIF_F_IP_CSUM | NETIF_F_IPV6_CSUM;
static const netdev_features_t RDMA_RS_NETIF_F_RXCSUM = NETIF_F_RXCSUM;
static const netdev_features_t RDMA_RS_NETIF_F_RXHASH = NETIF_F_RXHASH;
static const netdev_features_t RDMA_RS_NETIF_F_HW_VLAN_CTAG =
	NETIF_F_HW_VLAN_CTAG_TX | NETIF_F_HW_VLAN_CTAG_RX;
static const u32 RDMA_RS_SPEED_UNKNOWN = SPEED_UNKNOWN;
static const netdev_features_t RDMA_RS_NETIF_F_TSO = NETIF_F_TSO | NETIF_F_TSO6;
static const u32 RDMA_RS_GSO_MAX_SIZE = GSO_MAX_SIZE;
static const u32 RDMA_RS_RX_TAILROOM = SKB_DATA_ALIGN(sizeof(struct skb_shared_info));
static const u32 RDMA_RS_CACHE_LINE = SMP_CACHE_BYTES;
static const u8 RDMA_RS_RSS_TOEPLITZ = ETH_RSS_HASH_TOP;
static const u8 RDMA_RS_RSS_IPV4 = XDP_RSS_TYPE_L3_IPV4;
static const u8 RDMA_RS_RSS_IPV6 = XDP_RSS_TYPE_L3_IPV6;
static const u8 RDMA_RS_RSS_IPV6_EX = XDP_RSS_TYPE_L3_IPV6_EX;
static const u8 RDMA_RS_RSS_TCP = XDP_RSS_L4 | XDP_RSS_L4_TCP;
static const u8 RDMA_RS_RSS_UDP = XDP_RSS_L4 | XDP_RSS_L4_UDP;
static const u32 RDMA_RS_RXH_ADDRESSES = RXH_IP_SRC | RXH_IP_DST;
static const u32 RDMA_RS_RXH_PORTS = RXH_L4_B_0_1 | RXH_L4_B_2_3;
static const u32 RDMA_RS_COALESCE_PARAMS =
	ETHTOOL_COALESCE_USECS | ETHTOOL_COALESCE_MAX_FRAMES | ETHTOOL_COALESCE_USE_ADAPTIVE |
	ETHTOOL_COALESCE_RX_CQE_FRAMES;
static const u32 RDMA_RS_ETHTOOL_NEEDS_RTNL =
	ETHTOOL_OP_NEEDS_RTNL_SCHANNELS | ETHTOOL_OP_NEEDS_RTNL_SRINGPARAM |
	ETHTOOL_OP_NEEDS_RTNL_SPFLAGS | ETHTOOL_OP_NEEDS_RTNL_GLINK;
static const xdp_features_t RDMA_RS_XDP_FEATURES =
	NETDEV_XDP_ACT_BASIC | NETDEV_XDP_ACT_REDIRECT | NETDEV_XDP_ACT_NDO_XMIT |
	NETDEV_XDP_ACT_RX_SG | NETDEV_XDP_ACT_NDO_XMIT_SG |
	(IS_ENABLED(CONFIG_XDP_SOCKETS) ? NETDEV_XDP_ACT_XSK_ZEROCOPY : 0);
static const u32 RDMA_RS_XDP_HEADROOM = XDP_PACKET_HEADROOM;
static const u32 RDMA_RS_XDP_DROP = XDP_DROP;
static const u32 RDMA_RS_XDP_PASS = XDP_PASS;
static const u32 RDMA_RS_XDP_TX = XDP_TX;
static const u32 RDMA_RS_XDP_REDIRECT = XDP_REDIRECT;
static const u32 RDMA_RS_XDP_BULK = XDP_BULK_QUEUE_SIZE;
static const u32 RDMA_RS_XDP_XMIT_FLAGS = XDP_XMIT_FLAGS_MASK;

#endif
