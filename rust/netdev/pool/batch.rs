// SPDX-License-Identifier: GPL-2.0

//! The RX path of a NAPI poll: run XDP, build the skb, and pass it to GRO.
//!
//! Everything here runs with bottom halves disabled, and does not sleep.
//!
//! C header: [`include/net/xdp.h`](srctree/include/net/xdp.h)

use super::{
    Buffer,
    Layout,
    PagePool, //
};
use crate::{
    bindings,
    napi::Context,
    rx::Frame,
    skb::Skb,
    xdp::{
        self,
        Program, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

impl PagePool {
    /// Runs `body` with a [`Batch`] to receive frames through, and then flushes XDP redirects.
    ///
    /// Fails with `EINVAL` if `context` belongs to another netdev, and with `ENODEV` after unbind.
    #[doc(alias = "xdp_do_flush")]
    pub fn receive<T>(
        &mut self,
        context: &Context<'_>,
        body: impl FnOnce(&mut Batch<'_>) -> T,
    ) -> Result<T> {
        if context.interface().raw().addr() != self.device {
            return Err(EINVAL);
        }
        self.pages.dma.with(|| {
            // INVARIANT: The interface was checked, `self` is borrowed exclusively, and the DMA
            // device is bound inside `with`.
            let mut batch = Batch {
                pool: self,
                context,
                redirected: false,
            };
            let result = body(&mut batch);
            if batch.redirected {
                // SAFETY: This is still the poll in which the frames were redirected.
                unsafe { bindings::xdp_do_flush() };
            }
            result
        })
    }
}

/// What was done with a received frame.
#[doc(alias = "xdp_action")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpAction {
    /// The frame went to the stack. This is also the result without a program.
    #[doc(alias = "XDP_PASS")]
    Pass,
    /// The program dropped the frame, or its action failed or was invalid.
    #[doc(alias("XDP_DROP", "XDP_ABORTED"))]
    Drop,
    /// The frame was sent back out of the same netdev.
    #[doc(alias = "XDP_TX")]
    Tx,
    /// The frame was redirected.
    #[doc(alias = "XDP_REDIRECT")]
    Redirect,
}

/// A [`PagePool`] during one NAPI poll.
///
/// # Invariants
///
/// `context` belongs to the pool's netdev, `pool` is reborrowed from a `&mut PagePool`, and the DMA
/// device is bound.
pub struct Batch<'a> {
    pool: &'a PagePool,
    context: &'a Context<'a>,
    redirected: bool,
}

impl Batch<'_> {
    /// Receives the frame in `slot`. Afterwards `slot` always holds a buffer for the driver to
    /// post: a new one, or the old one if the frame was dropped before XDP.
    ///
    /// # Errors
    ///
    /// - `EMSGSIZE`: the length is less than an Ethernet header, or more than the buffer holds.
    /// - `ENOMEM`: the frame was dropped for lack of memory.
    /// - `EINVAL`: the buffer is from another pool.
    #[doc(alias("bpf_prog_run_xdp", "xdp_do_redirect", "napi_build_skb"))]
    pub fn receive(&mut self, slot: &mut Buffer, frame: &Frame) -> Result<XdpAction> {
        if !Arc::ptr_eq(&slot.pages, &self.pool.pages) {
            return Err(EINVAL);
        } else if !(crate::ETH_HLEN..=slot.size().into()).contains(&frame.len) {
            return Err(EMSGSIZE);
        }
        // SAFETY: The DMA device is bound and the pool is borrowed exclusively, by the type
        // invariant.
        let mut buffer = core::mem::replace(slot, unsafe { self.pool.alloc(false) }?);
        let (pool, interface) = (self.pool, self.context.interface());
        let Layout {
            headroom, total, ..
        } = pool.pages.layout;
        let xdp = Opaque::<bindings::xdp_buff>::zeroed();
        // SAFETY: The DMA device is bound. The buffer is ours and from this pool, and has the frame
        // after its headroom.
        unsafe {
            buffer.sync_for_cpu(frame.len);
            bindings::xdp_prepare_buff(
                xdp.get(),
                pool.info,
                buffer.start,
                total,
                headroom,
                frame.len,
            );
        }

        let mut xdp_tx = false;
        if let Some(program) = pool.program.as_ref().map(Program::raw) {
            // SAFETY: This is a poll of the device in `info`, and the buffer is a page with the
            // headroom that a program needs.
            match unsafe { bindings::bpf_prog_run_xdp(program, xdp.get()) } {
                bindings::RDMA_RS_XDP_PASS => (),
                bindings::RDMA_RS_XDP_TX => xdp_tx = true,
                bindings::RDMA_RS_XDP_DROP => return Ok(XdpAction::Drop),
                bindings::RDMA_RS_XDP_REDIRECT
                    // SAFETY: The program has just asked for this, and `PagePool::receive` flushes.
                    if unsafe {
                        bindings::xdp_do_redirect(interface.raw(), xdp.get(), program)
                    } == 0 =>
                {
                    buffer.forget_memory();
                    self.redirected = true;
                    return Ok(XdpAction::Redirect);
                }
                action => {
                    // SAFETY: The device and the program are valid.
                    unsafe { bindings::xdp_exception(interface.raw(), program, action) };
                    return Ok(XdpAction::Drop);
                }
            }
        }

        // SAFETY: This is a poll, and the buffer has `total` bytes, including the room for
        // `struct skb_shared_info`.
        let mut skb = unsafe { Skb::from_raw(bindings::napi_build_skb(buffer.start, total)) }
            .ok_or(ENOMEM)?;
        buffer.forget_memory();
        // SAFETY: The packet is new, and built around the buffer of `xdp`. No program can make a
        // frame shorter than the header that is pulled.
        unsafe {
            bindings::skb_take_xdp_buff(skb.raw(), xdp.get());
            bindings::eth_type_trans(skb.raw(), interface.raw());
        }
        frame.annotate(&mut skb, interface);
        if !xdp_tx {
            self.context.gro_receive(skb);
            return Ok(XdpAction::Pass);
        }
        // SAFETY: The netdev belongs to a `Registration`, whose `transmit` takes ownership of the
        // skb.
        let transmit = |skb: Skb| unsafe {
            if let Some(transmit) = (*bindings::netdev_priv(interface.raw())).transmit {
                transmit(skb.into_raw(), interface.raw(), false);
            }
        };
        // SAFETY: Bottom halves are disabled in a poll, and the packet has been through
        // `eth_type_trans`.
        let sent = unsafe { xdp::send(interface, pool.queue, || Some(skb), transmit) };
        Ok(if sent { XdpAction::Tx } else { XdpAction::Drop })
    }
}
