// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is particular to EFA: libefa's direct verbs and ready-made endpoints.

mod endpoint;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

pub use endpoint::{Endpoint, Link, Options, Transport, ALL_ACCESS, QKEY};

use crate::buffer::Buffer;
use crate::sys;
use crate::uverbs::plain;
use crate::verbs::{query, Ah, Context, Cq, Handle, Mr, Pd, Qp};

plain!(
    efa_ibv_alloc_ucontext_cmd,
    efa_ibv_alloc_ucontext_resp,
    efa_ibv_create_cq,
    efa_ibv_create_cq_resp,
    efa_ibv_create_qp,
    efa_ibv_create_qp_resp,
);

/// The size that libefa's calls take to tell the versions of a struct apart.
fn size<T>() -> u32 {
    size_of::<T>() as u32
}

/// The device's EFA attributes, with both inline sizes.
pub fn attributes(context: &Context) -> io::Result<sys::efadv_device_attr> {
    let size = size::<sys::efadv_device_attr>();
    // SAFETY: The context is live and `out` has the stated size.
    query(|out| unsafe { sys::efadv_query_device(context.0.raw(), out, size) })
}

/// The device's own number for an address handle.
pub fn ah_number(ah: &Ah) -> io::Result<u16> {
    // SAFETY: The AH is live and `out` has the stated size.
    Ok(
        query(|out| unsafe { sys::efadv_query_ah(ah.0.raw(), out, size::<sys::efadv_ah_attr>()) })?
            .ahn,
    )
}

/// The interconnects through which the device reaches a region.
pub fn query_mr(mr: &Mr) -> io::Result<sys::efadv_mr_attr> {
    // SAFETY: The MR is live and `out` has the stated size.
    query(|out| unsafe { sys::efadv_query_mr(mr.handle.raw(), out, size::<sys::efadv_mr_attr>()) })
}

/// Like [`Pd::create_qp`], for the scalable reliable datagram transport.
pub fn create_srd_qp(
    pd: &Pd,
    operations: u32,
    cqs: [&Cq; 2],
    cap: sys::ibv_qp_cap,
) -> io::Result<Qp> {
    let mut efa = sys::efadv_qp_init_attr {
        driver_qp_type: sys::EFADV_QP_DRIVER_TYPE_SRD,
        ..Default::default()
    };
    // SAFETY: This is a QP constructor, and `efa` has the stated size.
    unsafe {
        pd.create_qp_with(
            sys::IBV_QPT_DRIVER,
            operations,
            cqs,
            cap,
            |context, attr| {
                sys::efadv_create_qp_ex(context, attr, &mut efa, size::<sys::efadv_qp_init_attr>())
            },
        )
    }
}

/// Creates a CQ whose ring is the zeroed `dma_buf`, of which `ring` is a view.
pub fn create_external_cq(
    context: &Context,
    depth: u32,
    dma_buf: &File,
    ring: Arc<Buffer>,
) -> io::Result<Cq> {
    let mut attr = sys::ibv_cq_init_attr_ex {
        cqe: depth,
        ..Default::default()
    };
    let mut efa = sys::efadv_cq_init_attr {
        flags: sys::EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF.into(),
        ..Default::default()
    };
    efa.ext_mem_dmabuf.buffer = ring.address() as _;
    efa.ext_mem_dmabuf.length = ring.size() as u64;
    efa.ext_mem_dmabuf.fd = dma_buf.as_raw_fd();
    // SAFETY: The context and ring are live, and are the parents. The kernel
    // refuses a ring that is too short for the depth.
    let handle = unsafe {
        let cq = sys::efadv_create_cq(
            context.0.raw(),
            &mut attr,
            &mut efa,
            size::<sys::efadv_cq_init_attr>(),
        );
        Handle::new(
            sys::ibv_cq_ex_to_cq(cq),
            sys::ibv_destroy_cq,
            vec![context.0.clone(), ring],
        )
    };
    Ok(Cq(Arc::new(handle?)))
}
