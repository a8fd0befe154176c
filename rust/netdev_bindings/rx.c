// SPDX-License-Identifier: GPL-2.0
/* The helpers of the RX path. helpers.c includes this file. */

#include <linux/dma-mapping.h>

/* Page pools */

unsigned int rdma_rs_helper_rx_headroom(void)
{
	return NET_SKB_PAD + NET_IP_ALIGN;
}

/* XDP_TX sends from the RX buffer, so the device also reads it. */
u32 rdma_rs_helper_rx_dma_dir(bool xdp)
{
	return xdp ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE;
}

struct page_pool *rdma_rs_helper_page_pool_create(struct net_device *dev, struct device *dma,
						  unsigned int queue, unsigned int pages,
						  unsigned int order, bool map, bool xdp)
{
	const struct page_pool_params params = {
		.flags = map ? PP_FLAG_DMA_MAP | PP_FLAG_DMA_SYNC_DEV : 0,
		.order = order,
		.pool_size = pages,
		.nid = dev_to_node(dma),
		.dev = dma,
		.dma_dir = rdma_rs_helper_rx_dma_dir(xdp),
		.max_len = PAGE_SIZE << order,
		.netdev = dev,
		.queue_idx = queue,
	};

	return page_pool_create(&params);
}

/*
 * Allocates a page that is to be freed as @buffers fragments, and returns its virtual address.
 * page_pool_alloc_frag() would take a locked operation for each page.
 */
void *rdma_rs_helper_page_pool_alloc_split(struct page_pool *pool, u32 buffers, bool atomic,
					   dma_addr_t *address)
{
	gfp_t gfp = (atomic ? GFP_ATOMIC : GFP_NOWAIT) | __GFP_NOWARN;
	netmem_ref netmem = page_pool_alloc_netmems(pool, gfp);

	if (unlikely(!netmem))
		return NULL;
	/* The pool has no memory provider, so this is a page. */
	page_pool_fragment_page(__netmem_to_page(netmem), buffers);
	*address = page_pool_get_dma_addr(__netmem_to_page(netmem));
	return __netmem_address(netmem);
}

/*
 * Never pass a pool a gfp that can sleep: it grows its xarray of DMA mappings with bottom halves
 * disabled. Instead this reclaims a page and frees it, so that the pool can be tried again.
 */
bool rdma_rs_helper_page_pool_reclaim(struct page_pool *pool)
{
	gfp_t gfp = GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
	struct page *page = alloc_pages(gfp, pool->p.order);

	if (page)
		__free_pages(page, pool->p.order);
	return page;
}

void rdma_rs_helper_page_pool_free_va(struct page_pool *pool, void *va)
{
	page_pool_free_va(pool, va, false);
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

/* Frames */

static __always_inline void rx_prepare(struct rdma_rs_rx *rx, void *va, dma_addr_t address, u32 len)
{
	if (likely(rx->dma))
		dma_sync_single_for_cpu(rx->dma, address, len, rx->dma_dir);
	xdp_prepare_buff(&rx->xdp, va, rx->headroom, len, true);
}

static __always_inline bool rx_pass(struct napi_struct *napi, struct sk_buff *skb,
				    struct rdma_rs_rx_offloads offloads)
{
	const struct net_device *dev = napi->dev;

	if (unlikely(!skb))
		return false;
	/* A new queue receives before the stack is told of it. */
	if (unlikely(skb_get_rx_queue(skb) >= READ_ONCE(dev->real_num_rx_queues)))
		skb->queue_mapping = 0;
	if (offloads.flags & RDMA_RS_RX_CSUM_OK && dev->features & NETIF_F_RXCSUM)
		skb->ip_summed = CHECKSUM_UNNECESSARY;
	if (offloads.hash_type && dev->features & NETIF_F_RXHASH)
		skb_set_hash(skb, offloads.hash,
			     offloads.hash_type & XDP_RSS_L4 ? PKT_HASH_TYPE_L4 : PKT_HASH_TYPE_L3);
	if (offloads.flags & RDMA_RS_RX_VLAN)
		__vlan_hwaccel_put_tag(skb, htons(ETH_P_8021Q), offloads.vlan_tci);
	napi_gro_receive(napi, skb);
	return true;
}

/* Passes a page pool's buffer to the stack, or returns false and leaves it in @rx->xdp. */
bool rdma_rs_helper_rx_pass_page(struct rdma_rs_rx *rx, void *va, dma_addr_t address, u32 len,
				 struct rdma_rs_rx_offloads offloads)
{
	rx_prepare(rx, va, address, len);
	return rx_pass(rx->napi, xdp_build_skb_from_buff(&rx->xdp), offloads);
}

/*
 * Copies an AF_XDP buffer to an skb, and frees it. xdp_build_skb_from_zc() is not safe here: it
 * leaves no room for struct skb_shared_info, and overruns the skb if a frame nearly fills a chunk.
 */
static struct sk_buff *rx_copy_xsk(struct napi_struct *napi, struct xdp_buff *xdp)
{
	u32 len = xdp->data_end - xdp->data_meta, meta_len = xdp->data - xdp->data_meta;
	struct sk_buff *skb = napi_alloc_skb(napi, len);

	if (!skb)
		return NULL;
	skb_put_data(skb, xdp->data_meta, len);
	skb_metadata_set(skb, meta_len);
	__skb_pull(skb, meta_len);
	skb_record_rx_queue(skb, xdp->rxq->queue_index);
	skb->protocol = eth_type_trans(skb, napi->dev);
	xsk_buff_free(xdp);
	return skb;
}

/* Passes either kind of buffer to the stack, or returns false and leaves it to the caller. */
bool rdma_rs_helper_rx_pass_buff(struct rdma_rs_rx *rx, struct xdp_buff *xdp,
				 struct rdma_rs_rx_offloads offloads)
{
	struct napi_struct *napi = rx->napi;

	return rx_pass(napi, xdp == &rx->xdp ? xdp_build_skb_from_buff(xdp) : rx_copy_xsk(napi, xdp),
		       offloads);
}

/* Frees either kind of buffer. xdp_return_buff() would look up a page for a vmap() address. */
void rdma_rs_helper_rx_free_buff(struct rdma_rs_rx *rx, struct xdp_buff *xdp)
{
	if (xdp == &rx->xdp)
		xdp_return_buff(xdp);
	else
		xsk_buff_free(xdp);
}

/* Gives a buffer that a program may have written back to the device. */
void rdma_rs_helper_rx_sync_for_device(struct rdma_rs_rx *rx, dma_addr_t address)
{
	dma_sync_single_for_device(rx->dma, address, rx->size, rx->dma_dir);
}

/* Runs the program on a page pool's buffer, which it leaves in @rx->xdp. */
u32 rdma_rs_helper_rx_run_xdp(struct rdma_rs_rx *rx, void *va, dma_addr_t address, u32 len,
			      struct rdma_rs_xdp_hash hash)
{
	rx->hash = hash;
	rx_prepare(rx, va, address, len);
	return bpf_prog_run_xdp(rx->prog, &rx->xdp);
}
