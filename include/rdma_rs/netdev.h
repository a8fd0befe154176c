/* SPDX-License-Identifier: GPL-2.0 */
/* The network stack's driver interface. */

#ifndef RDMA_RS_NETDEV_H
#define RDMA_RS_NETDEV_H

#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/if_vlan.h>
#include <linux/netdevice.h>
#include <linux/skbuff.h>

/**
 * struct rdma_rs_netdev - the private area of a net device whose driver is written in Rust
 * @driver: the driver's data, valid while the stack can call into the driver
 * @transmit: takes over a packet
 * @counters: the number of ethtool counters
 */
struct rdma_rs_netdev {
	const void *driver;
	void (*transmit)(struct sk_buff *skb, struct net_device *dev);
	u16 counters;
};

/* What rdma_rs_helper_netdev_setup() copies to the members of the same names. */
struct rdma_rs_netdev_setup {
	struct device *parent;
	const struct net_device_ops *netdev_ops;
	const struct ethtool_ops *ethtool_ops;
	netdev_features_t features;
	netdev_features_t hw_features;
	unsigned int max_mtu;
	int watchdog_timeo;
	unsigned short dev_port;
	u8 dev_addr[ETH_ALEN];
};

/* The members of a packet that say which checksum the stack has left to the device. */
struct rdma_rs_skb_checksum {
	u16 protocol;
	int network_offset;
	int start_offset;
	u16 csum_offset;
};

/* Macros that bindgen cannot evaluate. */
static const netdev_features_t RDMA_RS_NETIF_F_SG = NETIF_F_SG;
static const netdev_features_t RDMA_RS_NETIF_F_IP_CSUM = NETIF_F_IP_CSUM;
static const netdev_features_t RDMA_RS_NETIF_F_IPV6_CSUM = NETIF_F_IPV6_CSUM;
static const netdev_features_t RDMA_RS_NETIF_F_RXCSUM = NETIF_F_RXCSUM;
static const netdev_features_t RDMA_RS_NETIF_F_RXHASH = NETIF_F_RXHASH;
static const netdev_features_t RDMA_RS_NETIF_F_HW_VLAN_CTAG_TX = NETIF_F_HW_VLAN_CTAG_TX;
static const netdev_features_t RDMA_RS_NETIF_F_HW_VLAN_CTAG_RX = NETIF_F_HW_VLAN_CTAG_RX;
static const u32 RDMA_RS_SPEED_UNKNOWN = SPEED_UNKNOWN;

#endif
