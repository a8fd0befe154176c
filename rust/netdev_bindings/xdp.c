// SPDX-License-Identifier: GPL-2.0
/* The helpers of XDP and AF_XDP. helpers.c includes this file. */

#include <linux/bpf_trace.h>

/* XDP */

/* An AF_XDP buffer has a private area at the same offset as struct rdma_rs_rx has the hash. */
static struct rdma_rs_xdp_hash *xdp_hash(const struct xdp_buff *xdp)
{
	static_assert(offsetof(struct rdma_rs_rx, hash) == sizeof(*xdp));
	static_assert(offsetof(struct xdp_buff_xsk, cb) == sizeof(*xdp));
	static_assert(sizeof(struct rdma_rs_xdp_hash) <= XSK_PRIV_MAX);
	return (struct rdma_rs_xdp_hash *)(xdp + 1);
}

/* The core lets a program that is bound to a device run only in that device's own RX path. */
static int xdp_rx_hash(const struct xdp_md *ctx, u32 *value, enum xdp_rss_hash_type *type)
{
	const struct xdp_buff *xdp = (const void *)ctx;
	const struct rdma_rs_xdp_hash *hash = xdp_hash(xdp);

	if (!hash->type || !(xdp->rxq->dev->features & NETIF_F_RXHASH))
		return -ENODATA;
	*value = hash->value;
	*type = hash->type;
	return 0;
}

static const struct xdp_metadata_ops xdp_metadata_ops = {
	.xmo_rx_hash = xdp_rx_hash,
};

/* Registers @info for @pool, or for AF_XDP if that is NULL. */
int rdma_rs_helper_xdp_rxq_info_reg(struct xdp_rxq_info *info, struct net_device *dev, u32 queue,
				    struct page_pool *pool)
{
	int err = xdp_rxq_info_reg(info, dev, queue, 0);

	if (err)
		return err;
	err = xdp_rxq_info_reg_mem_model(info, pool ? MEM_TYPE_PAGE_POOL : MEM_TYPE_XSK_BUFF_POOL,
					 pool);
	if (err)
		xdp_rxq_info_unreg(info);
	return err;
}

void rdma_rs_helper_xdp_init_buff(struct xdp_buff *xdp, u32 frame_sz, struct xdp_rxq_info *info)
{
	xdp_init_buff(xdp, frame_sz, info);
}

void rdma_rs_helper_xdp_exception(struct net_device *dev, struct bpf_prog *prog, u32 action)
{
	if (action > XDP_REDIRECT)
		bpf_warn_invalid_xdp_action(dev, prog, action);
	trace_xdp_exception(dev, prog, action);
}

/*
 * Turns @xdp into a frame for XDP_TX, or returns NULL and leaves it to the caller. @address is 0 or
 * where the device wrote the frame. It becomes where the frame starts now.
 */
struct xdp_frame *rdma_rs_helper_xdp_convert_for_tx(struct rdma_rs_rx *rx, struct xdp_buff *xdp,
						    dma_addr_t *address)
{
	struct xdp_frame *frame = xdp_convert_buff_to_frame(xdp);

	if (frame && *address) {
		*address += xdp->data - xdp->data_hard_start - rx->headroom;
		dma_sync_single_for_device(rx->dma, *address, frame->len, DMA_BIDIRECTIONAL);
	}
	return frame;
}

void rdma_rs_helper_xdp_frame_read_fields(const struct xdp_frame *frame, struct rdma_rs_tx *fields)
{
	fields->data = frame->data;
	fields->headlen = frame->len;
	fields->len = frame->len;
	fields->nr_frags = 0;
	if (unlikely(xdp_frame_has_frags(frame))) {
		fields->shinfo = xdp_get_shared_info_from_frame(frame);
		fields->nr_frags = fields->shinfo->nr_frags;
		fields->len += fields->shinfo->xdp_frags_size;
	}
}

bool rdma_rs_helper_bpf_prog_has_frags(const struct bpf_prog *prog)
{
	return prog->aux->xdp_has_frags;
}

bool rdma_rs_helper_netdev_bpf_prog(struct netdev_bpf *bpf, struct bpf_prog **prog,
				    struct netlink_ext_ack **extack)
{
	if (bpf->command != XDP_SETUP_PROG)
		return false;
	*prog = bpf->prog;
	*extack = bpf->extack;
	return true;
}

/* AF_XDP */

bool rdma_rs_helper_netdev_bpf_xsk(struct netdev_bpf *bpf, struct xsk_buff_pool **pool, u16 *queue)
{
	if (bpf->command != XDP_SETUP_XSK_POOL)
		return false;
	*pool = bpf->xsk.pool;
	*queue = bpf->xsk.queue_id;
	return true;
}

/* ndo_xsk_wakeup. netif_napi_del() waits for RCU, so the instance stays valid here. */
int rdma_rs_helper_xsk_wakeup(struct net_device *dev, u32 queue, u32 flags)
{
	struct napi_struct *napi;

	if (queue >= dev->num_rx_queues)
		return -EINVAL;
	guard(rcu)();
	napi = READ_ONCE(__netif_get_rx_queue(dev, queue)->napi);
	if (!napi)
		return -ENETDOWN;
	local_bh_disable();
	napi_schedule(napi);
	local_bh_enable();
	return 0;
}

int rdma_rs_helper_xsk_pool_dma_map(struct xsk_buff_pool *pool, struct device *dev)
{
	return xsk_pool_dma_map(pool, dev, 0);
}

void rdma_rs_helper_xsk_pool_dma_unmap(struct xsk_buff_pool *pool)
{
	xsk_pool_dma_unmap(pool, 0);
}

u32 rdma_rs_helper_xsk_pool_get_rx_frame_size(struct xsk_buff_pool *pool)
{
	return xsk_pool_get_rx_frame_size(pool);
}

void rdma_rs_helper_xsk_pool_set_rxq_info(struct xsk_buff_pool *pool, struct xdp_rxq_info *info)
{
	xsk_pool_set_rxq_info(pool, info);
}

u32 rdma_rs_helper_xsk_pool_npgs(struct xsk_buff_pool *pool)
{
	return pool->umem->npgs;
}

struct page *rdma_rs_helper_xsk_pool_get_page(struct xsk_buff_pool *pool, u32 index)
{
	get_page(pool->umem->pgs[index]);
	return pool->umem->pgs[index];
}

void rdma_rs_helper_xsk_put_page(struct page *page)
{
	put_page(page);
}

struct xdp_buff *rdma_rs_helper_xsk_buff_alloc(struct xsk_buff_pool *pool, dma_addr_t *address)
{
	struct xdp_buff *xdp = xsk_buff_alloc(pool);

	if (xdp)
		*address = xsk_buff_xdp_get_dma(xdp);
	return xdp;
}

void rdma_rs_helper_xsk_buff_free(struct xdp_buff *xdp)
{
	/* The flags of a buffer that has had no frame yet may be stale. */
	xsk_buff_set_size(xdp, 0);
	xsk_buff_free(xdp);
}

/* Tells the socket whether it must wake the queue to post buffers. Returns whether it can. */
bool rdma_rs_helper_xsk_set_rx_need_wakeup(struct xsk_buff_pool *pool, bool need)
{
	if (!xsk_uses_need_wakeup(pool))
		return false;
	if (need)
		xsk_set_rx_need_wakeup(pool);
	else
		xsk_clear_rx_need_wakeup(pool);
	return true;
}

u32 rdma_rs_helper_xsk_run_xdp(struct rdma_rs_rx *rx, struct xdp_buff *xdp, u32 len,
			       struct rdma_rs_xdp_hash hash)
{
	*xdp_hash(xdp) = hash;
	xsk_buff_set_size(xdp, len);
	xsk_buff_dma_sync_for_cpu(xdp);
	return rx->prog ? bpf_prog_run_xdp(rx->prog, xdp) : XDP_PASS;
}

u32 rdma_rs_helper_xsk_tx_peek_release_desc_batch(struct xsk_buff_pool *pool, u32 max)
{
	return xsk_tx_peek_release_desc_batch(pool, max);
}

/* Syncs frame @index of the last batch for the device, and returns its length. */
u32 rdma_rs_helper_xsk_tx_frame(struct xsk_buff_pool *pool, u32 index, dma_addr_t *address)
{
	const struct xdp_desc *desc = &pool->tx_descs[index];

	*address = xsk_buff_raw_get_dma(pool, desc->addr);
	xsk_buff_raw_dma_sync_for_device(pool, *address, desc->len);
	return desc->len;
}

void rdma_rs_helper_xsk_tx_completed(struct xsk_buff_pool *pool, u32 count)
{
	xsk_tx_completed(pool, count);
}
