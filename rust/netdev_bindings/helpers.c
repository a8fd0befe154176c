// SPDX-License-Identifier: GPL-2.0
/* Macros, inline functions and struct members of the network stack, as functions for Rust. */

#include <linux/dma-mapping.h>
#include <rdma_rs/netdev.h>

/* Devices */

struct net_device *rdma_rs_helper_alloc_etherdev_mq(unsigned int queues)
{
	return alloc_etherdev_mq(sizeof(struct rdma_rs_netdev), queues);
}

struct rdma_rs_netdev *rdma_rs_helper_netdev_priv(struct net_device *dev)
{
	return netdev_priv(dev);
}

void rdma_rs_helper_netdev_setup(struct net_device *dev, const struct rdma_rs_netdev_setup *setup)
{
	SET_NETDEV_DEV(dev, setup->parent);
	eth_hw_addr_set(dev, setup->dev_addr);
	dev->netdev_ops = setup->netdev_ops;
	dev->ethtool_ops = setup->ethtool_ops;
	dev->features = setup->features;
	dev->hw_features = setup->hw_features;
	dev->vlan_features = setup->hw_features;
	dev->max_mtu = setup->max_mtu;
	dev->mtu = min(dev->mtu, dev->max_mtu);
	dev->watchdog_timeo = setup->watchdog_timeo;
	dev->dev_port = setup->dev_port;
	dev->priv_flags &= ~IFF_TX_SKB_SHARING;
}

/* Under kCFI, a callback that returns a C enum cannot be written in Rust. */
netdev_tx_t rdma_rs_helper_start_xmit(struct sk_buff *skb, struct net_device *dev)
{
	/* A packet that is handed to Rust has one owner, which pktgen does not ensure. */
	skb = skb_share_check(skb, GFP_ATOMIC);
	if (skb)
		rdma_rs_helper_netdev_priv(dev)->transmit(skb, dev);
	else
		dev_core_stats_tx_dropped_inc(dev);
	return NETDEV_TX_OK;
}

void rdma_rs_helper_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void rdma_rs_helper_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

void rdma_rs_helper_netdev_address(struct net_device *dev, u8 *address)
{
	memcpy(address, dev->dev_addr, ETH_ALEN);
}

unsigned int rdma_rs_helper_netdev_mtu(struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

void rdma_rs_helper_netdev_set_mtu(struct net_device *dev, unsigned int mtu)
{
	WRITE_ONCE(dev->mtu, mtu);
}

netdev_features_t rdma_rs_helper_netdev_features(struct net_device *dev)
{
	return READ_ONCE(dev->features);
}

bool rdma_rs_helper_netif_running(struct net_device *dev)
{
	return netif_running(dev);
}

bool rdma_rs_helper_netif_carrier_ok(struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

unsigned int rdma_rs_helper_netdev_num_tx_queues(struct net_device *dev)
{
	return dev->num_tx_queues;
}

unsigned int rdma_rs_helper_netdev_real_num_rx_queues(struct net_device *dev)
{
	return READ_ONCE(dev->real_num_rx_queues);
}

struct netdev_queue *rdma_rs_helper_netdev_get_tx_queue(struct net_device *dev, unsigned int index)
{
	return netdev_get_tx_queue(dev, index);
}

void rdma_rs_helper_netif_tx_stop_queue(struct netdev_queue *queue)
{
	netif_tx_stop_queue(queue);
}

void rdma_rs_helper_netif_tx_disable(struct net_device *dev)
{
	netif_tx_disable(dev);
}

void rdma_rs_helper_netif_tx_wake_all_queues(struct net_device *dev)
{
	netif_tx_wake_all_queues(dev);
}

bool rdma_rs_helper_netdev_xmit_more(void)
{
	return netdev_xmit_more();
}

/* NAPI */

void rdma_rs_helper_netif_napi_add(struct net_device *dev, struct napi_struct *napi,
				   int (*poll)(struct napi_struct *, int))
{
	netif_napi_add(dev, napi, poll);
}

void rdma_rs_helper_netif_napi_add_tx(struct net_device *dev, struct napi_struct *napi,
				      int (*poll)(struct napi_struct *, int))
{
	netif_napi_add_tx(dev, napi, poll);
}

void rdma_rs_helper_netif_napi_del(struct napi_struct *napi)
{
	netif_napi_del(napi);
}

void rdma_rs_helper_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

void rdma_rs_helper_napi_gro_receive(struct napi_struct *napi, struct sk_buff *skb)
{
	napi_gro_receive(napi, skb);
}

/* Packets */

struct sk_buff *rdma_rs_helper_alloc_rx_skb(unsigned int length, bool may_sleep)
{
	return __netdev_alloc_skb_ip_align(NULL, length,
					   may_sleep ? GFP_KERNEL : GFP_ATOMIC | __GFP_NOWARN);
}

void rdma_rs_helper_dev_kfree_skb_any(struct sk_buff *skb)
{
	dev_kfree_skb_any(skb);
}

void rdma_rs_helper_dev_consume_skb_any(struct sk_buff *skb)
{
	dev_consume_skb_any(skb);
}

void *rdma_rs_helper_skb_data(struct sk_buff *skb)
{
	return skb->data;
}

unsigned int rdma_rs_helper_skb_len(struct sk_buff *skb)
{
	return skb->len;
}

unsigned int rdma_rs_helper_skb_headlen(struct sk_buff *skb)
{
	return skb_headlen(skb);
}

unsigned int rdma_rs_helper_skb_nr_frags(struct sk_buff *skb)
{
	return skb_shinfo(skb)->nr_frags;
}

unsigned int rdma_rs_helper_skb_frag_size(struct sk_buff *skb, unsigned int index)
{
	return skb_frag_size(&skb_shinfo(skb)->frags[index]);
}

dma_addr_t rdma_rs_helper_skb_frag_dma_map(struct device *dev, struct sk_buff *skb,
					   unsigned int index)
{
	return skb_frag_dma_map(dev, &skb_shinfo(skb)->frags[index]);
}

int rdma_rs_helper_skb_frag_dma_error(struct device *dev, dma_addr_t address)
{
	return dma_mapping_error(dev, address);
}

void rdma_rs_helper_skb_frag_dma_unmap(struct device *dev, dma_addr_t address, size_t size)
{
	dma_unmap_page(dev, address, size, DMA_TO_DEVICE);
}

int rdma_rs_helper_skb_linearize(struct sk_buff *skb)
{
	return skb_linearize(skb);
}

u16 rdma_rs_helper_skb_get_queue_mapping(struct sk_buff *skb)
{
	return skb_get_queue_mapping(skb);
}

void rdma_rs_helper_skb_record_rx_queue(struct sk_buff *skb, u16 queue)
{
	skb_record_rx_queue(skb, queue);
}

void rdma_rs_helper_skb_tx_timestamp(struct sk_buff *skb)
{
	skb_tx_timestamp(skb);
}

bool rdma_rs_helper_skb_checksum_is_partial(struct sk_buff *skb)
{
	return skb->ip_summed == CHECKSUM_PARTIAL;
}

void rdma_rs_helper_skb_checksum_request(struct sk_buff *skb, struct rdma_rs_skb_checksum *request)
{
	request->protocol = ntohs(skb->protocol);
	request->network_offset = skb_network_offset(skb);
	request->start_offset = skb_checksum_start_offset(skb);
	request->csum_offset = skb->csum_offset;
}

void rdma_rs_helper_skb_set_checksum_unnecessary(struct sk_buff *skb)
{
	skb->ip_summed = CHECKSUM_UNNECESSARY;
}

void rdma_rs_helper_skb_set_hash(struct sk_buff *skb, u32 hash, bool l4)
{
	skb_set_hash(skb, hash, l4 ? PKT_HASH_TYPE_L4 : PKT_HASH_TYPE_L3);
}

bool rdma_rs_helper_skb_vlan_tag_present(struct sk_buff *skb)
{
	return skb_vlan_tag_present(skb);
}

u16 rdma_rs_helper_skb_vlan_tag_get(struct sk_buff *skb)
{
	return skb_vlan_tag_get(skb);
}

void rdma_rs_helper_skb_vlan_tag_put(struct sk_buff *skb, u16 tci)
{
	__vlan_hwaccel_put_tag(skb, htons(ETH_P_8021Q), tci);
}

void rdma_rs_helper_eth_type_trans(struct sk_buff *skb, struct net_device *dev)
{
	skb->protocol = eth_type_trans(skb, dev);
}
