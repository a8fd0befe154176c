// SPDX-License-Identifier: GPL-2.0

//! XDP programs, `ndo_bpf` and `ndo_xdp_xmit`.
//!
//! For `XDP_TX` and `ndo_xdp_xmit`, the frame becomes an skb and goes to [`Driver::start_xmit`] on
//! one of the stack's TX queues, under that queue's lock. So a driver needs no XDP TX queues.
//! [`Batch::receive`](crate::pool::Batch::receive) runs the program.
//!
//! C header: [`include/net/xdp.h`](srctree/include/net/xdp.h)

use crate::{
    bindings,
    driver::{
        data,
        locked, //
    },
    skb::Skb,
    tx::Packet,
    Driver,
    ExtAck, //
    Interface,
};
use core::ptr::NonNull;
use kernel::{
    error::from_result,
    page::PAGE_SIZE,
    prelude::*,
    types::ScopeGuard, //
};

/// The highest MTU whose frames fit in one page, with XDP's headroom and tailroom.
pub const MAX_MTU: u32 = PAGE_SIZE as u32
    - bindings::RDMA_RS_XDP_HEADROOM
    - bindings::RDMA_RS_RX_TAILROOM
    - crate::ETH_HLEN;

/// A counted reference to an XDP program. Give a clone to each RX queue with
/// [`PagePool::set_xdp_prog`](crate::pool::PagePool::set_xdp_prog).
///
/// # Invariants
///
/// The pointer is to a program of type `BPF_PROG_TYPE_XDP`, and owns a reference.
#[doc(alias = "bpf_prog")]
pub struct Program(NonNull<bindings::bpf_prog>);

// SAFETY: Any thread may run a program, and take and drop references.
unsafe impl Send for Program {}

// SAFETY: As above.
unsafe impl Sync for Program {}

impl Program {
    pub(crate) fn raw(&self) -> *mut bindings::bpf_prog {
        self.0.as_ptr()
    }
}

impl Clone for Program {
    fn clone(&self) -> Self {
        // SAFETY: The program is valid, by the type invariant.
        unsafe { bindings::bpf_prog_inc(self.raw()) };
        // INVARIANT: The reference was just taken.
        Self(self.0)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: We own a reference, by the type invariant.
        unsafe { bindings::bpf_prog_put(self.raw()) }
    }
}

/// Locks TX queue `index` and, unless it is stopped, passes the skb from `make` to `transmit`.
/// Returns whether `transmit` was called.
///
/// # Safety
///
/// Bottom halves must be disabled. What `make` returns must have been through `eth_type_trans`.
pub(crate) unsafe fn send(
    interface: &Interface,
    index: u16,
    make: impl FnOnce() -> Option<Skb>,
    transmit: impl FnOnce(Skb),
) -> bool {
    let Some(queue) = interface.tx_queue(index) else {
        return false;
    };
    // SAFETY: The queue lives as long as the device, and bottom halves are disabled.
    let open = unsafe { bindings::netif_tx_lock_queue(queue) };
    let sent = open.then(make).flatten().map(|skb| {
        // SAFETY: The packet is ours, and its Ethernet header has been pulled.
        unsafe { bindings::skb_prepare_xdp_tx(skb.raw(), index) };
        transmit(skb)
    });
    // SAFETY: The queue was locked above.
    unsafe { bindings::netif_tx_unlock_queue(queue) };
    sent.is_some()
}

/// # Safety
///
/// Must be called by the stack, as the `ndo_xdp_xmit` of a device that was registered for `D`.
#[doc(alias = "ndo_xdp_xmit")]
pub(crate) unsafe extern "C" fn xmit<D: Driver>(
    dev: *mut bindings::net_device,
    count: c_int,
    frames: *mut *mut bindings::xdp_frame,
    flags: u32,
) -> c_int {
    // SAFETY: `dev` was registered for `D`, and in `ndo_xdp_xmit` bottom halves are disabled.
    let (driver, interface, queue) = unsafe {
        (
            data::<D>(dev),
            Interface::from_raw(dev),
            bindings::netdev_local_tx_queue(dev),
        )
    };
    if flags & !bindings::RDMA_RS_XDP_XMIT_FLAGS != 0 {
        return EINVAL.to_errno();
    } else if !interface.is_running() {
        return ENETDOWN.to_errno();
    }
    let take = |&index: &c_int| {
        // SAFETY: There are `count` frames. A frame that becomes an skb is included in the return
        // value, and the stack frees the others.
        let make = || unsafe {
            Skb::from_raw(bindings::xdp_build_skb_from_frame(
                *frames.add(index as usize),
                dev,
            ))
        };
        let transmit = |skb| driver.start_xmit(interface, Packet::new(skb, true), false);
        // SAFETY: Bottom halves are disabled, and building the packet calls `eth_type_trans`.
        unsafe { send(interface, queue, make, transmit) }
    };
    (0..count).take_while(take).count() as c_int
}

/// # Safety
///
/// Must be called by the stack, as the `ndo_bpf` of a device that was registered for `D`.
#[doc(alias = "ndo_bpf")]
pub(crate) unsafe extern "C" fn bpf<D: Driver>(
    dev: *mut bindings::net_device,
    request: *mut bindings::netdev_bpf,
) -> c_int {
    let (mut program, mut extack) = (core::ptr::null_mut(), core::ptr::null_mut());
    // SAFETY: The request is valid for the call, and both outputs have room.
    if !unsafe { bindings::netdev_bpf_setup(request, &mut program, &mut extack) } {
        return EOPNOTSUPP.to_errno();
    }
    // hv_netvsc calls its VF's `ndo_bpf` with the RTNL lock, but without the instance lock.
    // SAFETY: The device is valid, and the guard undoes what the call does.
    let _lock = unsafe {
        let unlock = move || bindings::netdev_unlock(dev);
        bindings::netdev_lock_unless_held(dev).then(|| ScopeGuard::new(unlock))
    };
    // SAFETY: `dev` was registered for `D`, both locks are now held, and `extack` is null or valid.
    let ((driver, ndev), extack) = unsafe { (locked::<D>(dev), ExtAck::from_raw(extack)) };
    // INVARIANT: The stack passes a reference, which it takes back if the call fails.
    let program = core::mem::ManuallyDrop::new(NonNull::new(program).map(Program));
    from_result(|| {
        if program.is_some() && ndev.mtu() > MAX_MTU {
            return Err(extack.set_msg(EOPNOTSUPP, c"XDP needs an MTU whose frames fit in a page"));
        }
        driver.set_xdp_prog(&ndev, (*program).clone())?;
        drop(core::mem::ManuallyDrop::into_inner(program));
        Ok(0)
    })
}
