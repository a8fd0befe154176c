// SPDX-License-Identifier: GPL-2.0
/* Macros, inline functions and struct members of the network stack, as functions for Rust. */

#include <linux/bpf_trace.h>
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
	dev->request_ops_lock = true;
	dev->xdp_features = setup->xdp_features;
	netif_set_tso_max_size(dev, setup->tso_max_size);
}

/* Under kCFI, a callback that returns a C enum cannot be written in Rust. */
netdev_tx_t rdma_rs_helper_start_xmit(struct sk_buff *skb, struct net_device *dev)
{
	/* Rust needs an skb with one owner, but pktgen can pass a shared one. */
	skb = skb_share_check(skb, GFP_ATOMIC);
	if (skb)
		rdma_rs_helper_netdev_priv(dev)->transmit(skb, dev, netdev_xmit_more());
	else
		dev_core_stats_tx_dropped_inc(dev);
	return NETDEV_TX_OK;
}

/* Under kCFI, a callback that takes a C enum cannot be written in Rust either. */
void rdma_rs_helper_shaper_capabilities(struct net_shaper_binding *binding,
					enum net_shaper_scope scope, unsigned long *flags)
{
	*flags = BIT(NET_SHAPER_A_CAPS_SUPPORT_METRIC_BPS) | BIT(NET_SHAPER_A_CAPS_SUPPORT_BW_MAX);
}

void rdma_rs_helper_netdev_lock(struct net_device *dev)
{
	netdev_lock(dev);
}

/* Takes the instance lock unless this task holds it. Returns whether it took the lock. */
bool rdma_rs_helper_netdev_lock_unless_held(struct net_device *dev)
{
#ifdef CONFIG_PREEMPT_RT
	struct task_struct *owner = rt_mutex_owner(&dev->lock.rtmutex);
#else
	/* mutex_get_owner() is not exported. The three low bits are flags. */
	struct task_struct *owner = (void *)(atomic_long_read(&dev->lock.owner) & ~7UL);
#endif

	if (owner == current)
		return false;
	netdev_lock(dev);
	return true;
}

void rdma_rs_helper_netdev_unlock(struct net_device *dev)
{
	netdev_unlock(dev);
}

void rdma_rs_helper_netdev_set_controlled(struct net_device *dev, bool controlled)
{
	WRITE_ONCE(rdma_rs_helper_netdev_priv(dev)->controller, controlled ? current : NULL);
}

bool rdma_rs_helper_netdev_is_controlled(struct net_device *dev)
{
	return READ_ONCE(rdma_rs_helper_netdev_priv(dev)->controller) == current;
}

void rdma_rs_helper_netdev_set_failed_over(struct net_device *dev, bool failed_over)
{
	WRITE_ONCE(rdma_rs_helper_netdev_priv(dev)->failed_over, failed_over);
}

bool rdma_rs_helper_netdev_failed_over(struct net_device *dev)
{
	return READ_ONCE(rdma_rs_helper_netdev_priv(dev)->failed_over);
}

/* Returns the hv_netvsc master, or NULL. Only hv_netvsc and bonding set IFF_SLAVE on Ethernet. */
struct net_device *rdma_rs_helper_netdev_netvsc_master(struct net_device *dev)
{
	if (!(dev->flags & IFF_SLAVE) || netif_is_bond_slave(dev))
		return NULL;
	return netdev_master_upper_dev_get(dev);
}

/*
 * The linkwatch work skips a detached device, so deliver the carrier event now.
 * ethtool_op_get_link() is the exported way to call __linkwatch_sync_dev().
 */
void rdma_rs_helper_netif_carrier_off_sync(struct net_device *dev)
{
	netif_carrier_off(dev);
	ethtool_op_get_link(dev);
}

void rdma_rs_helper_netdev_set_max_mtu(struct net_device *dev, unsigned int mtu)
{
	WRITE_ONCE(dev->max_mtu, mtu);
}

void rdma_rs_helper_set_extack(struct netlink_ext_ack *extack, const char *message)
{
	if (extack)
		extack->_msg = message;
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

/* Returns whether the queue takes a packet. It is locked either way. */
bool rdma_rs_helper_netif_tx_lock_queue(struct netdev_queue *queue)
{
	__netif_tx_lock(queue, smp_processor_id());
	if (netif_xmit_frozen_or_drv_stopped(queue))
		return false;
	txq_trans_cond_update(queue);
	return true;
}

void rdma_rs_helper_netif_tx_unlock_queue(struct netdev_queue *queue)
{
	__netif_tx_unlock(queue);
}

u16 rdma_rs_helper_netdev_local_tx_queue(struct net_device *dev)
{
	return smp_processor_id() % READ_ONCE(dev->real_num_tx_queues);
}

/* NAPI */

void rdma_rs_helper_netif_napi_add(struct net_device *dev, struct napi_struct *napi,
				   int (*poll)(struct napi_struct *, int), bool is_rx)
{
	if (!is_rx)
		set_bit(NAPI_STATE_NO_BUSY_POLL, &napi->state);
	netif_napi_add_locked(dev, napi, poll);
}

void rdma_rs_helper_netif_napi_del(struct napi_struct *napi)
{
	netif_napi_del_locked(napi);
}

void rdma_rs_helper_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

void rdma_rs_helper_napi_gro_receive(struct napi_struct *napi, struct sk_buff *skb)
{
	napi_gro_receive(napi, skb);
}

/* Dynamic interrupt moderation */

void rdma_rs_helper_dim_init_work(struct dim *dim, work_func_t apply)
{
	INIT_WORK(&dim->work, apply);
}

void rdma_rs_helper_net_dim(struct dim *dim, u16 events, u64 packets, u64 bytes)
{
	struct dim_sample sample = {};

	dim_update_sample(events, packets, bytes, &sample);
	net_dim(dim, &sample);
}

/* Page pools */

unsigned int rdma_rs_helper_rx_headroom(void)
{
	return NET_SKB_PAD + NET_IP_ALIGN;
}

struct page_pool *rdma_rs_helper_page_pool_create(struct net_device *dev, struct device *dma,
						  unsigned int queue, unsigned int pages,
						  unsigned int order, bool map)
{
	const struct page_pool_params params = {
		.flags = map ? PP_FLAG_DMA_MAP | PP_FLAG_DMA_SYNC_DEV : 0,
		.order = order,
		.pool_size = pages,
		.nid = dev_to_node(dma),
		.dev = dma,
		.dma_dir = DMA_FROM_DEVICE,
		.max_len = PAGE_SIZE << order,
		.netdev = dev,
		.queue_idx = queue,
	};

	return page_pool_create(&params);
}

static void *page_pool_take_va(struct page_pool *pool, unsigned int size, gfp_t gfp)
{
	unsigned int offset = 0;
	struct page *page;

	if (size < PAGE_SIZE)
		page = page_pool_alloc_frag(pool, &offset, size, gfp | __GFP_NOWARN);
	else
		page = page_pool_alloc_pages(pool, gfp | __GFP_NOWARN);
	return page ? page_address(page) + offset : NULL;
}

void *rdma_rs_helper_page_pool_alloc_va(struct page_pool *pool, unsigned int size, bool may_sleep)
{
	void *va = page_pool_take_va(pool, size, may_sleep ? GFP_NOWAIT : GFP_ATOMIC);
	struct page *page;

	if (va || !may_sleep)
		return va;
	/*
	 * Never pass the pool a gfp that can sleep: it grows its xarray of DMA mappings with
	 * bottom halves disabled. Instead reclaim a page here, free it, and try the pool again.
	 */
	page = alloc_pages(GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, pool->p.order);
	if (!page)
		return NULL;
	__free_pages(page, pool->p.order);
	return page_pool_take_va(pool, size, GFP_ATOMIC);
}

void rdma_rs_helper_page_pool_free_va(struct page_pool *pool, void *va)
{
	page_pool_free_va(pool, va, false);
}

dma_addr_t rdma_rs_helper_page_pool_dma_address(void *va)
{
	struct page *page = virt_to_head_page(va);

	return page_pool_get_dma_addr(page) + (va - page_address(page));
}

void rdma_rs_helper_page_pool_sync_for_cpu(struct page_pool *pool, void *va, u32 length)
{
	struct page *page = virt_to_head_page(va);

	page_pool_dma_sync_for_cpu(pool, page, va - page_address(page), length);
}

/* Only swiotlb limits the size of a mapping, and only for a device whose DMA it bounces. */
bool rdma_rs_helper_dma_bounces(struct device *dev)
{
	return dma_max_mapping_size(dev) != SIZE_MAX;
}

int rdma_rs_helper_rx_map(struct device *dev, void *va, u32 size, dma_addr_t *address)
{
	*address = dma_map_single_attrs(dev, va, size, DMA_FROM_DEVICE, DMA_ATTR_NO_WARN);
	return dma_mapping_error(dev, *address);
}

/* Unmaps an RX buffer, and copies only its first @length bytes out of the bounce buffer. */
void rdma_rs_helper_rx_unmap(struct device *dev, dma_addr_t address, u32 size, u32 length)
{
	if (length)
		dma_sync_single_for_cpu(dev, address, length, DMA_FROM_DEVICE);
	dma_unmap_single_attrs(dev, address, size, DMA_FROM_DEVICE, DMA_ATTR_SKIP_CPU_SYNC);
}

/* XDP */

int rdma_rs_helper_xdp_rxq_info_reg(struct xdp_rxq_info *info, struct net_device *dev, u32 queue,
				    struct page_pool *pool)
{
	int err = xdp_rxq_info_reg(info, dev, queue, 0);

	if (err)
		return err;
	err = xdp_rxq_info_reg_mem_model(info, MEM_TYPE_PAGE_POOL, pool);
	if (err)
		xdp_rxq_info_unreg(info);
	return err;
}

void rdma_rs_helper_xdp_prepare_buff(struct xdp_buff *xdp, struct xdp_rxq_info *info, void *va,
				     u32 size, u32 headroom, u32 length)
{
	xdp_init_buff(xdp, size, info);
	xdp_prepare_buff(xdp, va, headroom, length, true);
}

u32 rdma_rs_helper_bpf_prog_run_xdp(struct bpf_prog *prog, struct xdp_buff *xdp)
{
	return bpf_prog_run_xdp(prog, xdp);
}

void rdma_rs_helper_xdp_exception(struct net_device *dev, struct bpf_prog *prog, u32 action)
{
	if (action > XDP_REDIRECT)
		bpf_warn_invalid_xdp_action(dev, prog, action);
	trace_xdp_exception(dev, prog, action);
}

/* Sets the data and metadata of an skb that was built on the buffer of @xdp. */
void rdma_rs_helper_skb_take_xdp_buff(struct sk_buff *skb, struct xdp_buff *xdp)
{
	skb_reserve(skb, xdp->data - xdp->data_hard_start);
	__skb_put(skb, xdp->data_end - xdp->data);
	if (xdp->data_meta < xdp->data)
		skb_metadata_set(skb, xdp->data - xdp->data_meta);
	skb_mark_for_recycle(skb);
}

/* Restores the Ethernet header that eth_type_trans() pulled, and selects TX queue @queue. */
void rdma_rs_helper_skb_prepare_xdp_tx(struct sk_buff *skb, u16 queue)
{
	__skb_push(skb, ETH_HLEN);
	skb_set_queue_mapping(skb, queue);
}

bool rdma_rs_helper_netdev_bpf_setup(struct netdev_bpf *bpf, struct bpf_prog **prog,
				     struct netlink_ext_ack **extack)
{
	if (bpf->command != XDP_SETUP_PROG)
		return false;
	*prog = bpf->prog;
	*extack = bpf->extack;
	return true;
}

/* Socket buffers */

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

bool rdma_rs_helper_skb_gso_request(struct sk_buff *skb, struct rdma_rs_skb_gso *request)
{
	if (!skb_is_gso(skb) || !skb_is_gso_tcp(skb))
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

netdev_features_t rdma_rs_helper_vlan_features_check(struct sk_buff *skb,
						     netdev_features_t features)
{
	return vlan_features_check(skb, features);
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
