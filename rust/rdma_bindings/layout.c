// SPDX-License-Identifier: GPL-2.0
/* Sizes and offsets as the kernel's C compiler sees them, for layout.rs. */

#include <linux/string.h>
#include <rdma_rs/core.h>
#include <rdma_rs/uapi.h>

#define SIZE(type) { #type, sizeof(struct type) }
#define AT(type, field) { #type "." #field, offsetof(struct type, field) }

static const struct {
	const char *name;
	long value;
} layouts[] = {
	SIZE(efa_ibv_alloc_ucontext_cmd),
	AT(efa_ibv_alloc_ucontext_cmd, supported_caps),
	SIZE(efa_ibv_alloc_ucontext_resp),
	AT(efa_ibv_alloc_ucontext_resp, cmds_supp_udata_mask),
	AT(efa_ibv_alloc_ucontext_resp, sub_cqs_per_cq),
	AT(efa_ibv_alloc_ucontext_resp, inline_buf_size),
	AT(efa_ibv_alloc_ucontext_resp, max_llq_size),
	AT(efa_ibv_alloc_ucontext_resp, max_tx_batch),
	AT(efa_ibv_alloc_ucontext_resp, min_sq_wr),
	AT(efa_ibv_alloc_ucontext_resp, inline_buf_size_ex),
	SIZE(efa_ibv_alloc_pd_resp),
	AT(efa_ibv_alloc_pd_resp, pdn),
	SIZE(efa_ibv_create_cq),
	AT(efa_ibv_create_cq, cq_entry_size),
	AT(efa_ibv_create_cq, num_sub_cqs),
	AT(efa_ibv_create_cq, flags),
	SIZE(efa_ibv_create_cq_resp),
	AT(efa_ibv_create_cq_resp, q_mmap_key),
	AT(efa_ibv_create_cq_resp, q_mmap_size),
	AT(efa_ibv_create_cq_resp, cq_idx),
	AT(efa_ibv_create_cq_resp, db_off),
	AT(efa_ibv_create_cq_resp, db_mmap_key),
	SIZE(efa_ibv_create_qp),
	AT(efa_ibv_create_qp, rq_ring_size),
	AT(efa_ibv_create_qp, sq_ring_size),
	AT(efa_ibv_create_qp, driver_qp_type),
	AT(efa_ibv_create_qp, flags),
	AT(efa_ibv_create_qp, sl),
	SIZE(efa_ibv_create_qp_resp),
	AT(efa_ibv_create_qp_resp, rq_db_offset),
	AT(efa_ibv_create_qp_resp, sq_db_offset),
	AT(efa_ibv_create_qp_resp, llq_desc_offset),
	AT(efa_ibv_create_qp_resp, rq_mmap_key),
	AT(efa_ibv_create_qp_resp, rq_mmap_size),
	AT(efa_ibv_create_qp_resp, rq_db_mmap_key),
	AT(efa_ibv_create_qp_resp, sq_db_mmap_key),
	AT(efa_ibv_create_qp_resp, llq_desc_mmap_key),
	AT(efa_ibv_create_qp_resp, send_sub_cq_idx),
	AT(efa_ibv_create_qp_resp, recv_sub_cq_idx),
	SIZE(efa_ibv_create_ah_resp),
	AT(efa_ibv_create_ah_resp, efa_address_handle),
	SIZE(efa_ibv_ex_query_device_resp),
	AT(efa_ibv_ex_query_device_resp, max_sq_wr),
	AT(efa_ibv_ex_query_device_resp, max_rq_wr),
	AT(efa_ibv_ex_query_device_resp, max_sq_sge),
	AT(efa_ibv_ex_query_device_resp, max_rq_sge),
	AT(efa_ibv_ex_query_device_resp, max_rdma_size),
	AT(efa_ibv_ex_query_device_resp, device_caps),
	SIZE(rdma_rs_device),
	AT(rdma_rs_device, driver),
	AT(rdma_rs_device, link_layer),
	SIZE(ib_device),
	AT(ib_device, dma_device),
	AT(ib_device, ops),
	AT(ib_device, node_guid),
	AT(ib_device, node_type),
	AT(ib_device, phys_port_cnt),
	AT(ib_device, num_comp_vectors),
	AT(ib_device, driver_def),
	SIZE(ib_device_ops),
	AT(ib_device_ops, query_device),
	AT(ib_device_ops, mmap_free),
	AT(ib_device_ops, get_hw_stats),
	AT(ib_device_ops, size_ib_ucontext),
	AT(ib_device_ops, ufile_hw_cleanup),
	SIZE(ib_device_attr),
	AT(ib_device_attr, max_pkeys),
	SIZE(ib_port_attr),
	AT(ib_port_attr, phys_state),
	SIZE(ib_uverbs_file),
	AT(ib_uverbs_file, ucontext),
	SIZE(ib_ucontext),
	SIZE(ib_pd),
	AT(ib_pd, device),
	SIZE(ib_cq),
	AT(ib_cq, comp_handler),
	AT(ib_cq, cqe),
	SIZE(ib_qp),
	AT(ib_qp, qp_num),
	AT(ib_qp, qp_type),
	SIZE(ib_qp_attr),
	AT(ib_qp_attr, rnr_retry),
	SIZE(ib_qp_init_attr),
	AT(ib_qp_init_attr, create_flags),
	SIZE(ib_ah),
	SIZE(ib_mr),
	AT(ib_mr, rkey),
	SIZE(ib_block_iter),
	AT(ib_block_iter, __pg_bit),
	SIZE(rdma_user_mmap_entry),
	SIZE(rdma_hw_stats),
	AT(rdma_hw_stats, value),
	SIZE(uverbs_attr_def),
	SIZE(uapi_definition),
};

long rdma_rs_c_layout(const char *name);

/* Returns the size of "type" or the offset of "type.field", or -1 if it is not listed. */
long rdma_rs_c_layout(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
		if (!strcmp(layouts[i].name, name))
			return layouts[i].value;
	return -1;
}
