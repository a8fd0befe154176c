// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MANA's direct verbs: short PD numbers, and raw queues on the `manae` device.
//!
//! The provider only creates raw queues. As in DPDK, [`ring`] drives them.

pub mod ring;

use std::ffi::c_void;
use std::sync::Arc;
use std::{io, ptr};

use nix::libc;

use crate::buffer::PAGE;
use crate::sys;
use crate::verbs::{status, Context, Cq, Handle, Parent, Pd};

/// Calls `manadv_init_obj` for one object, and returns its `manadv_*` struct.
macro_rules! describe {
    ($field:ident, $kind:ident, $object:expr) => {{
        let (mut out, mut objects) = (Default::default(), sys::manadv_obj::default());
        (objects.$field.in_, objects.$field.out) = ($object, &raw mut out);
        // SAFETY: The object is live, and is the only one that the mask names.
        let code = unsafe { sys::manadv_init_obj(&mut objects, sys::$kind.into()) };
        assert_eq!(code, 0, "the provider does not know the kind of object");
        out
    }};
}
use describe;

/// Allocates a PD whose number fits in 16 bits, and returns it with that number.
pub fn alloc_short_pd(context: &Context) -> io::Result<(Pd, u32)> {
    // SAFETY: The context is live, and is the new object's only parent.
    let handle = unsafe {
        let pd = sys::manadv_alloc_pd(context.0.raw(), sys::MANADV_PD_FLAGS_SHORT_PDN);
        Handle::new(pd, sys::ibv_dealloc_pd, vec![context.0.clone()])
    }?;
    let info: sys::manadv_pd = describe!(pd, MANADV_OBJ_PD, handle.raw());
    Ok((Pd(Arc::new(handle)), info.pdn))
}

extern "C" fn allocate(size: usize, _: *mut c_void) -> *mut c_void {
    // SAFETY: The memory is new, and has that size.
    unsafe {
        let memory = libc::memalign(PAGE, size);
        if !memory.is_null() {
            memory.write_bytes(0, size);
        }
        memory
    }
}

/// # Safety
///
/// `memory` is null, or comes from [`allocate`] and is no longer in use.
unsafe extern "C" fn free(memory: *mut c_void, _: *mut c_void) {
    // SAFETY: By the safety requirements, `memory` is null or an unused result of `memalign`.
    unsafe { libc::free(memory) }
}

/// Opens a device, and sets the buffer allocator that the provider needs for raw queues.
pub fn open_raw(device: &str) -> io::Result<Context> {
    let context = Context::open(device)?;
    let mut allocators = sys::manadv_ctx_allocators {
        alloc: Some(allocate),
        free: Some(free),
        data: ptr::null_mut(),
    };
    let (kind, value) = (sys::MANADV_CTX_ATTR_BUF_ALLOCATORS, &raw mut allocators);
    // SAFETY: The context is live, and the provider copies the value, which suits the kind.
    status(unsafe { sys::manadv_set_context_attr(context.0.raw(), kind, value.cast()) })?;
    Ok(context)
}

/// A parent domain that names the port of the raw QPs created in it.
pub struct Port(Pd);

/// A raw QP, with either a send queue or an indirection table.
pub struct RawQp(Handle<sys::ibv_qp>);

/// A receive work queue.
#[derive(Clone)]
pub struct Wq(Arc<Handle<sys::ibv_wq>>);

/// An indirection table.
pub struct Table(Arc<Handle<sys::ibv_rwq_ind_table>>);

impl Port {
    /// Ports count from 1. The kernel sees the number only when a QP is created.
    pub fn new(pd: &Pd, number: u32) -> io::Result<Self> {
        let mut attr = sys::ibv_parent_domain_init_attr {
            pd: pd.0.raw(),
            comp_mask: sys::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
            pd_context: ptr::without_provenance_mut(number as usize),
            ..Default::default()
        };
        // SAFETY: The PD is live, and is the new object's only parent.
        let handle = unsafe {
            let domain = sys::ibv_alloc_parent_domain((*pd.0.raw()).context, &mut attr);
            Handle::new(domain, sys::ibv_dealloc_pd, vec![pd.0.clone()])
        };
        Ok(Self(Pd(Arc::new(handle?))))
    }

    fn context(&self) -> *mut sys::ibv_context {
        // SAFETY: The domain is live.
        unsafe { (*self.0 .0.raw()).context }
    }

    /// Creates a raw QP with a send queue for `depth` requests of `sges` SGEs.
    pub fn sender(&self, cq: &Cq, depth: u32, sges: u32) -> io::Result<RawQp> {
        let mut attr = sys::ibv_qp_init_attr {
            send_cq: cq.0.raw(),
            recv_cq: cq.0.raw(),
            qp_type: sys::IBV_QPT_RAW_PACKET,
            ..Default::default()
        };
        (attr.cap.max_send_wr, attr.cap.max_send_sge) = (depth, sges);
        // SAFETY: The domain and the CQ are live, and are the parents.
        let handle = unsafe {
            let qp = sys::ibv_create_qp(self.0 .0.raw(), &mut attr);
            let parents: Vec<Parent> = vec![self.0 .0.clone(), cq.0.clone()];
            Handle::new(qp, sys::ibv_destroy_qp, parents)
        };
        handle.map(RawQp)
    }

    /// Creates a work queue for `depth` receives of one SGE, with the `IBV_WQ_FLAGS_*` bits `flags`.
    pub fn wq(&self, cq: &Cq, depth: u32, flags: u32) -> io::Result<Wq> {
        let mut attr = sys::ibv_wq_init_attr {
            wq_type: sys::IBV_WQT_RQ,
            max_wr: depth,
            max_sge: 1,
            pd: self.0 .0.raw(),
            cq: cq.0.raw(),
            comp_mask: sys::IBV_WQ_INIT_ATTR_FLAGS,
            create_flags: flags,
            ..Default::default()
        };
        // SAFETY: The domain and the CQ are live, and are the parents.
        let handle = unsafe {
            let wq = sys::ibv_create_wq(self.context(), &mut attr);
            let parents: Vec<Parent> = vec![self.0 .0.clone(), cq.0.clone()];
            Handle::new(wq, sys::ibv_destroy_wq, parents)
        };
        Ok(Wq(Arc::new(handle?)))
    }

    /// Creates a table of `wqs`, whose number is a power of two.
    pub fn table(&self, wqs: &[Wq]) -> io::Result<Table> {
        assert!(wqs.len().is_power_of_two(), "no table has that size");
        let mut entries: Vec<_> = wqs.iter().map(|wq| wq.0.raw()).collect();
        let mut attr = sys::ibv_rwq_ind_table_init_attr {
            log_ind_tbl_size: wqs.len().ilog2(),
            ind_tbl: entries.as_mut_ptr(),
            comp_mask: 0,
        };
        let parents = wqs.iter().map(|wq| wq.0.clone() as Parent).collect();
        // SAFETY: The work queues are live, and are the parents. The provider copies the list.
        let handle = unsafe {
            let table = sys::ibv_create_rwq_ind_table(self.context(), &mut attr);
            Handle::new(table, sys::ibv_destroy_rwq_ind_table, parents)
        };
        Ok(Table(Arc::new(handle?)))
    }

    /// Creates an RSS QP that spreads frames over `table`, by an `IBV_RX_HASH_FUNC_*` function.
    pub fn receiver(&self, table: &Table, function: u32, mut key: [u8; 40]) -> io::Result<RawQp> {
        let mut attr = sys::ibv_qp_init_attr_ex {
            qp_type: sys::IBV_QPT_RAW_PACKET,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD
                | sys::IBV_QP_INIT_ATTR_IND_TABLE
                | sys::IBV_QP_INIT_ATTR_RX_HASH,
            pd: self.0 .0.raw(),
            rwq_ind_tbl: table.0.raw(),
            rx_hash_conf: sys::ibv_rx_hash_conf {
                rx_hash_function: function as u8,
                rx_hash_key_len: key.len() as u8,
                rx_hash_key: key.as_mut_ptr(),
                rx_hash_fields_mask: 0,
            },
            ..Default::default()
        };
        // SAFETY: The domain and the table are live, and are the parents. The key is copied.
        let handle = unsafe {
            let qp = sys::ibv_create_qp_ex(self.context(), &mut attr);
            let parents: Vec<Parent> = vec![self.0 .0.clone(), table.0.clone()];
            Handle::new(qp, sys::ibv_destroy_qp, parents)
        };
        handle.map(RawQp)
    }
}

impl RawQp {
    /// Moves to an `IBV_QPS_*` state.
    pub fn enter(&self, state: u32) -> io::Result<()> {
        let mut attr = sys::ibv_qp_attr {
            qp_state: state,
            ..Default::default()
        };
        // SAFETY: The QP is live and `attr` holds no pointers.
        status(unsafe { sys::ibv_modify_qp(self.0.raw(), &mut attr, sys::IBV_QP_STATE as i32) })
    }
}

crate::verbs::impl_destroy!(RawQp: 0, Wq: 0);
