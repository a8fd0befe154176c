// SPDX-License-Identifier: GPL-2.0
/* The helpers of the TX path. helpers.c includes this file. */

#include <linux/dma-mapping.h>

/* Queues */

struct netdev_queue *rdma_rs_helper_netdev_get_tx_queue(struct net_device *dev, unsigned int index)
{
	return netdev_get_tx_queue(dev, index);
}

u16 rdma_rs_helper_netdev_local_tx_queue(struct net_device *dev)
{
	return smp_processor_id() % READ_ONCE(dev->real_num_tx_queues);
}

void rdma_rs_helper_netif_tx_lock_bh(struct netdev_queue *queue)
{
	__netif_tx_lock_bh(queue);
}

void rdma_rs_helper_netif_tx_unlock_bh(struct netdev_queue *queue)
{
	__netif_tx_unlock_bh(queue);
}

void rdma_rs_helper_netif_tx_lock(struct netdev_queue *queue)
{
	__netif_tx_lock(queue, smp_processor_id());
}

bool rdma_rs_helper_netif_tx_trylock(struct netdev_queue *queue)
{
	return __netif_tx_trylock(queue);
}

void rdma_rs_helper_netif_tx_unlock(struct netdev_queue *queue)
{
	__netif_tx_unlock(queue);
}

void rdma_rs_helper_netif_tx_stop_queue(struct netdev_queue *queue)
{
	netif_tx_stop_queue(queue);
}

/* Takes the software timestamp and tells BQL. Returns whether the doorbell is due. */
bool rdma_rs_helper_netdev_tx_sent(struct netdev_queue *queue, struct sk_buff *skb, bool more)
{
	skb_tx_timestamp(skb);
	return __netdev_tx_sent_queue(queue, skb->len, more);
}

void rdma_rs_helper_netdev_tx_completed_queue(struct netdev_queue *queue, unsigned int bytes)
{
	/* BQL ignores the number of packets. */
	netdev_tx_completed_queue(queue, 0, bytes);
}

void rdma_rs_helper_netdev_tx_reset_queue(struct netdev_queue *queue)
{
	netdev_tx_reset_queue(queue);
}

/* Socket buffers */

static __always_inline void skb_read_fields(const struct sk_buff *skb, struct rdma_rs_tx *fields)
{
	const struct skb_shared_info *shinfo = skb_shinfo(skb);

	fields->data = skb->data;
	fields->shinfo = shinfo;
	fields->len = skb->len;
	fields->headlen = skb_headlen(skb);
	fields->network_offset = skb_network_offset(skb);
	fields->csum_start_offset = skb_checksum_start_offset(skb);
	fields->csum_offset = skb->csum_offset;
	fields->protocol = skb->protocol;
	fields->vlan_tci = skb_vlan_tag_get(skb);
	fields->nr_frags = shinfo->nr_frags;
	fields->csum_partial = skb->ip_summed == CHECKSUM_PARTIAL;
	fields->is_gso = shinfo->gso_size;
	fields->vlan_present = skb_vlan_tag_present(skb);
}

void rdma_rs_helper_skb_read_fields(const struct sk_buff *skb, struct rdma_rs_tx *fields)
{
	skb_read_fields(skb, fields);
}

/* Under kCFI, a callback that returns a C enum cannot be written in Rust. */
netdev_tx_t rdma_rs_helper_start_xmit(struct sk_buff *skb, struct net_device *dev)
{
	u16 index = skb_get_queue_mapping(skb);
	struct rdma_rs_netdev *priv = netdev_priv(dev);
	struct rdma_rs_channel *channel;
	struct rdma_rs_tx fields;

	/* The ring has no other lock, so do not take this one on trust. */
	if (unlikely(index >= dev->num_tx_queues ||
		     !netif_tx_owned(netdev_get_tx_queue(dev, index), smp_processor_id())))
		goto free;
	channel = &priv->channels[index];
	if (unlikely(!channel->instance))
		goto free;
	/* Rust needs an skb with one owner, but pktgen can pass a shared one. */
	if (unlikely(skb_shared(skb))) {
		skb = skb_share_check(skb, GFP_ATOMIC);
		if (!skb) {
			/* Earlier packets may have left the doorbell to this one. */
			channel->xdp_xmit(channel->instance, ZERO_SIZE_PTR, NULL, 0, true);
			goto count;
		}
	}
	skb_read_fields(skb, &fields);
	fields.more = netdev_xmit_more();
	channel->transmit(channel->instance, skb, &fields);
	return NETDEV_TX_OK;
free:
	dev_kfree_skb_any(skb);
count:
	dev_core_stats_tx_dropped_inc(dev);
	return NETDEV_TX_OK;
}

/* Falls back to software GSO for a TSO packet that exceeds the hardware's limits. */
netdev_features_t rdma_rs_helper_features_check(struct sk_buff *skb, struct net_device *dev,
						netdev_features_t features)
{
	struct rdma_rs_netdev *priv = netdev_priv(dev);

	/* The linear part may take two SGEs: one for the headers, and one for payload. */
	if (skb_is_gso(skb) && skb_is_gso_tcp(skb) &&
	    (skb_tcp_all_headers(skb) > priv->tso_max_header_len ||
	     skb_shinfo(skb)->nr_frags + 2 > priv->tso_max_sges))
		features &= ~NETIF_F_GSO_MASK;
	return vlan_features_check(skb, features);
}

bool rdma_rs_helper_skb_gso_request(struct sk_buff *skb, struct rdma_rs_skb_gso *request)
{
	if (!skb_is_gso_tcp(skb))
		return false;
	request->ipv6 = skb_is_gso_v6(skb);
	request->network_offset = skb_network_offset(skb);
	request->transport_offset = skb_transport_offset(skb);
	request->headers = skb_tcp_all_headers(skb);
	request->gso_size = skb_shinfo(skb)->gso_size;
	return true;
}

int rdma_rs_helper_skb_cow_head(struct sk_buff *skb)
{
	return skb_cow_head(skb, 0);
}

int rdma_rs_helper_skb_linearize(struct sk_buff *skb)
{
	return skb_linearize(skb);
}

void rdma_rs_helper_dev_kfree_skb_any(struct sk_buff *skb)
{
	dev_kfree_skb_any(skb);
}

/* DMA. A mapping that has failed gives DMA_MAPPING_ERROR. */

static_assert(DMA_MAPPING_ERROR == U64_MAX);

dma_addr_t rdma_rs_helper_tx_map_head(struct device *dev, void *data, u32 len)
{
	dma_addr_t address = dma_map_single(dev, data, len, DMA_TO_DEVICE);

	return dma_mapping_error(dev, address) ? DMA_MAPPING_ERROR : address;
}

dma_addr_t rdma_rs_helper_tx_map_frag(struct device *dev, const struct skb_shared_info *shinfo,
				      u8 index, u32 *len)
{
	const skb_frag_t *frag = &shinfo->frags[index];
	dma_addr_t address = skb_frag_dma_map(dev, frag);

	*len = skb_frag_size(frag);
	return dma_mapping_error(dev, address) ? DMA_MAPPING_ERROR : address;
}

void rdma_rs_helper_tx_unmap_head(struct device *dev, dma_addr_t address, u32 len)
{
	dma_unmap_single(dev, address, len, DMA_TO_DEVICE);
}

void rdma_rs_helper_tx_consume_linear_skb(struct device *dev, dma_addr_t address, u32 len,
					  struct sk_buff *skb, int budget)
{
	dma_unmap_single(dev, address, len, DMA_TO_DEVICE);
	napi_consume_skb(skb, budget);
}

void rdma_rs_helper_tx_unmap_frag(struct device *dev, dma_addr_t address, u32 len)
{
	dma_unmap_page(dev, address, len, DMA_TO_DEVICE);
}
