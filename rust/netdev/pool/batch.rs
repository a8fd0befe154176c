// SPDX-License-Identifier: GPL-2.0

//! Handing a pool's frames to XDP and to the stack.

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
    /// Lets `body` receive frames, and then sends on those that were redirected.
    ///
    /// Gives `EINVAL` for another interface's poll, and `ENODEV` after unbind.
    pub fn receive<T>(
        &mut self,
        context: &Context<'_>,
        body: impl FnOnce(&mut Batch<'_>) -> T,
    ) -> Result<T> {
        if context.interface().raw().addr() != self.device {
            return Err(EINVAL);
        }
        self.pages.dma.with(|| {
            // INVARIANT: The interface was checked, and DMA is set up inside `with`.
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

/// What has become of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpAction {
    /// The stack has it.
    Pass,
    /// The program has dropped it, or asked for what could not be done.
    Drop,
    /// The program has sent it back out.
    Tx,
    /// The program has sent it elsewhere.
    Redirect,
}

/// A [`PagePool`] during a poll.
///
/// # Invariants
///
/// `context` is of the pool's interface, and DMA is set up.
pub struct Batch<'a> {
    pool: &'a PagePool,
    context: &'a Context<'a>,
    redirected: bool,
}

impl Batch<'_> {
    /// Hands on the frame in `slot`, and leaves a buffer there for the next.
    ///
    /// Gives `EMSGSIZE` for an impossible length, `ENOMEM` if the frame is lost for want of memory,
    /// and `EINVAL` for another pool's buffer.
    pub fn receive(&mut self, slot: &mut Buffer, frame: &Frame) -> Result<XdpAction> {
        if !Arc::ptr_eq(&slot.pages, &self.pool.pages) {
            return Err(EINVAL);
        } else if !(crate::ETH_HLEN..=slot.size().into()).contains(&frame.len) {
            return Err(EMSGSIZE);
        }
        // SAFETY: DMA is set up, by the type invariant.
        let mut buffer = core::mem::replace(slot, unsafe { self.pool.alloc(false) }?);
        let (pool, interface) = (self.pool, self.context.interface());
        let Layout {
            headroom, total, ..
        } = pool.pages.layout;
        let xdp = Opaque::<bindings::xdp_buff>::zeroed();
        // SAFETY: DMA is set up. The buffer is ours and from this pool, and has the frame after its
        // headroom.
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

        // SAFETY: This is a poll, and the buffer has `total` bytes, with the stack's room at the end.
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
        // SAFETY: The interface is a registration's, whose callback takes over a packet.
        let transmit = |skb: Skb| unsafe {
            if let Some(transmit) = (*bindings::netdev_priv(interface.raw())).transmit {
                transmit(skb.into_raw(), interface.raw(), false);
            }
        };
        // SAFETY: Bottom halves are off in a poll, and the packet has been through `eth_type_trans`.
        let sent = unsafe { xdp::send(interface, pool.queue, || Some(skb), transmit) };
        Ok(if sent { XdpAction::Tx } else { XdpAction::Drop })
    }
}
