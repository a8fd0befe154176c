// SPDX-License-Identifier: GPL-2.0

//! Tests that bindgen, which parses with clang, lays structs out as the kernel's compiler does.

use crate::{
    uapi::*,
    *, //
};
use core::mem::offset_of;
use kernel::{
    c_str,
    prelude::*, //
};

extern "C" {
    fn rdma_rs_c_layout(name: *const c_char) -> c_long;
}

/// Returns whether `layout.c` has the same `value` for `name`, and logs a mismatch.
fn agrees(name: &CStr, value: usize) -> bool {
    // SAFETY: The function only reads the C string.
    let in_c = unsafe { rdma_rs_c_layout(name.as_char_ptr()) };
    let same = usize::try_from(in_c) == Ok(value);
    if !same {
        kernel::kunit::err(fmt!("{}: {} in Rust, {} in C\n", name, value, in_c));
    }
    same
}

/// Returns whether the size of every type and the offset of every field agree.
macro_rules! all_agree {
    ($($type:ident { $($field:ident),* })*) => {
        [$(
            agrees(c_str!(stringify!($type)), size_of::<$type>()),
            $(agrees(
                c_str!(concat!(stringify!($type), ".", stringify!($field))),
                offset_of!($type, $field),
            ),)*
        )*]
        .into_iter()
        .all(|same| same)
    };
}

#[kunit_tests(rdma_rs_layout)]
mod tests {
    use super::*;

    #[test]
    fn efa_uapi() {
        let same = all_agree! {
            efa_ibv_alloc_ucontext_cmd { supported_caps }
            efa_ibv_alloc_ucontext_resp { cmds_supp_udata_mask, sub_cqs_per_cq, inline_buf_size,
                max_llq_size, max_tx_batch, min_sq_wr, inline_buf_size_ex }
            efa_ibv_alloc_pd_resp { pdn }
            efa_ibv_create_cq { cq_entry_size, num_sub_cqs, flags }
            efa_ibv_create_cq_resp { q_mmap_key, q_mmap_size, cq_idx, db_off, db_mmap_key }
            efa_ibv_create_qp { rq_ring_size, sq_ring_size, driver_qp_type, flags, sl }
            efa_ibv_create_qp_resp { rq_db_offset, sq_db_offset, llq_desc_offset, rq_mmap_key,
                rq_mmap_size, rq_db_mmap_key, sq_db_mmap_key, llq_desc_mmap_key, send_sub_cq_idx,
                recv_sub_cq_idx }
            efa_ibv_create_ah_resp { efa_address_handle }
            efa_ibv_ex_query_device_resp { max_sq_wr, max_rq_wr, max_sq_sge, max_rq_sge,
                max_rdma_size, device_caps }
        };
        assert!(same);
    }

    #[test]
    fn efa_context_response_keeps_its_size() {
        assert_eq!(size_of::<efa_ibv_alloc_ucontext_resp>(), 24);
        assert_eq!(offset_of!(efa_ibv_alloc_ucontext_resp, inline_buf_size), 10);
        assert_eq!(
            offset_of!(efa_ibv_alloc_ucontext_resp, inline_buf_size_ex),
            20
        );
    }

    #[test]
    fn mana_uapi() {
        let same = all_agree! {
            mana_ib_create_cq { buf_addr, comp_mask }
            mana_ib_create_cq_resp { cqid }
            mana_ib_create_rc_qp { queue_buf, queue_size }
            mana_ib_create_rc_qp_resp { queue_id }
            mana_ib_create_uc_qp { queue_buf, queue_size, comp_mask }
            mana_ib_create_uc_qp_resp { queue_id }
            mana_ib_alloc_ucontext_resp { comp_mask }
            mana_ib_alloc_pd { comp_mask }
            mana_ib_alloc_pd_resp { pdn }
        };
        assert!(same);
    }

    #[test]
    fn rdma_core() {
        let same = all_agree! {
            rdma_rs_device { driver, link_layer }
            ib_device { dma_device, ops, node_guid, node_type, phys_port_cnt, num_comp_vectors,
                driver_def }
            ib_device_ops { query_device, mmap_free, get_hw_stats, size_ib_ucontext,
                ufile_hw_cleanup }
            ib_device_attr { max_pkeys }
            ib_port_attr { phys_state }
            ib_uverbs_file { ucontext }
            ib_ucontext {}
            ib_pd { device }
            ib_cq { comp_handler, cqe }
            ib_qp { qp_num, qp_type }
            ib_qp_attr { rnr_retry }
            ib_qp_init_attr { create_flags }
            ib_wc { qp, wc_flags }
            ib_send_wr { send_flags }
            ib_ud_wr { ah, remote_qkey }
            ib_recv_wr { num_sge }
            ib_gid_attr { port_num }
            rdma_ah_attr { ah_flags }
            ib_ah {}
            ib_mr { rkey }
            ib_umem { address, sgt_append }
            scatterlist { dma_address }
            ib_block_iter { __pg_bit }
            rdma_user_mmap_entry {}
            rdma_hw_stats { value }
            uverbs_attr_def {}
            uapi_definition {}
        };
        assert!(same);
    }
}
