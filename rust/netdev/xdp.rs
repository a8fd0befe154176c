// SPDX-License-Identifier: GPL-2.0

//! XDP programs, `ndo_bpf` and `ndo_xdp_xmit`.
//!
//! [`Batch::receive`](crate::rx::Batch::receive) runs the program. Frames for `XDP_TX` and
//! `ndo_xdp_xmit` go on the rings of the stack's TX queues, so a driver needs no XDP TX queues.
//!
//! A frame is always in one buffer, as large as the MTU needs. By convention, only a program that
//! supports fragments gets an MTU above [`MAX_MTU`].
//!
//! C header: [`include/net/xdp.h`](srctree/include/net/xdp.h)

use crate::{
    bindings,
    driver::locked,
    xsk,
    Driver,
    ExtAck, //
    Interface,
    Locked,
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    dma::DmaAddress,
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

/// A counted reference to an XDP program. Give a clone to each
/// [`Channel`](crate::channel::Channel).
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

    /// Returns the highest MTU that the program can be used with.
    #[doc(alias = "xdp_has_frags")]
    pub fn max_mtu(&self) -> u32 {
        // SAFETY: The program is valid, by the type invariant.
        match unsafe { bindings::bpf_prog_has_frags(self.raw()) } {
            true => u32::MAX,
            false => MAX_MTU,
        }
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

/// Posts frames to TX queue `index`, up to the first that fails. Returns how many, or `None` if the
/// queue has no channel. `mapped` is as `struct rdma_rs_channel` says.
///
/// # Safety
///
/// `dev` must be the registered netdev of a `Registration`, and bottom halves must be disabled. The
/// caller must own the frames, and gives up those that are posted.
pub(crate) unsafe fn send(
    dev: *mut bindings::net_device,
    index: u16,
    frames: &[*mut bindings::xdp_frame],
    mapped: *const DmaAddress,
    doorbell: bool,
) -> Option<u32> {
    // SAFETY: The netdev has the queue if it has the slot, whose function is called under the lock.
    unsafe {
        let slot = Interface::from_raw(dev).channel(index).ok()?;
        let txq = bindings::netdev_get_tx_queue(dev, index.into());
        bindings::netif_tx_lock(txq);
        let (instance, count) = ((*slot).instance, frames.len() as u32);
        let xmit = (*slot).xdp_xmit.filter(|_| !instance.is_null());
        let posted = xmit.map(|xmit| xmit(instance, frames.as_ptr(), mapped, count, doorbell));
        bindings::netif_tx_unlock(txq);
        posted
    }
}

/// Rings the doorbell for each batch, even without `XDP_XMIT_FLUSH`: no flush follows if a devmap
/// program drops the rest.
///
/// # Safety
///
/// Must be called by the stack, as the `ndo_xdp_xmit` of the netdev of a `Registration`.
#[doc(alias = "ndo_xdp_xmit")]
pub(crate) unsafe extern "C" fn xmit(
    dev: *mut bindings::net_device,
    count: c_int,
    frames: *mut *mut bindings::xdp_frame,
    flags: u32,
) -> c_int {
    if flags & !bindings::RDMA_RS_XDP_XMIT_FLAGS != 0 || count < 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: Bottom halves are disabled, and there are `count` frames. The stack frees those that
    // are not included in the return value.
    let posted = unsafe {
        let frames = core::slice::from_raw_parts(frames, count as usize);
        send(
            dev,
            bindings::netdev_local_tx_queue(dev),
            frames,
            ptr::null(),
            true,
        )
    };
    posted.map_or(ENETDOWN.to_errno(), |posted| posted as c_int)
}

/// # Safety
///
/// Must be called by the stack, as the `ndo_bpf` of a device that was registered for `D`.
#[doc(alias = "ndo_bpf")]
pub(crate) unsafe extern "C" fn bpf<D: Driver>(
    dev: *mut bindings::net_device,
    request: *mut bindings::netdev_bpf,
) -> c_int {
    // hv_netvsc calls its VF's `ndo_bpf` with the RTNL lock, but without the instance lock.
    // SAFETY: The device is valid, and the guard undoes what the call does.
    let _lock = unsafe {
        let unlock = move || bindings::netdev_unlock(dev);
        bindings::netdev_lock_unless_held(dev).then(|| ScopeGuard::new(unlock))
    };
    // SAFETY: `dev` was registered for `D`, and both locks are now held.
    let (driver, ndev) = unsafe { locked::<D>(dev) };
    let (mut program, mut extack) = (ptr::null_mut(), ptr::null_mut());
    let (mut pool, mut queue) = (ptr::null_mut(), 0);
    // SAFETY: The request is valid for the call, and so is `extack` unless it is null. The stack
    // keeps a pool until it has detached it.
    let outcome = unsafe {
        if bindings::netdev_bpf_prog(request, &mut program, &mut extack) {
            set_program(driver, &ndev, program, &ExtAck::from_raw(extack))
        } else if !bindings::netdev_bpf_xsk(request, &mut pool, &mut queue) {
            Err(EOPNOTSUPP)
        } else if pool.is_null() {
            xsk::detach(driver, &ndev, queue);
            Ok(())
        } else {
            xsk::attach(driver, &ndev, queue, pool)
        }
    };
    from_result(|| outcome.map(|()| 0))
}

/// # Safety
///
/// `raw` must be null, or a reference to an XDP program that the caller gives up if this succeeds.
unsafe fn set_program(
    driver: &impl Driver,
    ndev: &Locked<'_>,
    raw: *mut bindings::bpf_prog,
    extack: &ExtAck<'_>,
) -> Result {
    // INVARIANT: By the safety requirements.
    let program = core::mem::ManuallyDrop::new(NonNull::new(raw).map(Program));
    if (program.as_ref()).is_some_and(|program| ndev.mtu() > program.max_mtu()) {
        return Err(extack.set_msg(
            EOPNOTSUPP,
            c"this MTU needs a program that supports fragments",
        ));
    }
    driver.set_xdp_prog(ndev, (*program).clone())?;
    drop(core::mem::ManuallyDrop::into_inner(program));
    Ok(())
}
