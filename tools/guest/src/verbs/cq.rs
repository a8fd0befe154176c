// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues and their event channels.

use std::ffi::CStr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use anyhow::{bail, ensure, Result};

use super::{readable, status, Context, Handle, Parent};
use crate::sys;

/// A work completion.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The id given when the request was posted.
    pub id: u64,
    /// An `IBV_WC_*` status.
    pub status: u32,
    /// The `vendor_err`.
    pub vendor_status: u32,
    /// An `IBV_WC_*` opcode.
    pub opcode: u32,
    /// The bytes received.
    pub len: usize,
    /// The immediate data, in host order.
    pub immediate: Option<u32>,
    /// The sender's QP number.
    pub source_qp: u32,
}

/// A completion queue.
#[derive(Clone)]
pub struct Cq(pub(crate) Arc<Handle<sys::ibv_cq>>);

/// A channel that delivers the events of armed completion queues.
#[derive(Clone)]
pub struct Channel(Arc<Handle<sys::ibv_comp_channel>>);

impl Context {
    /// Creates a completion channel.
    pub fn create_channel(&self) -> io::Result<Channel> {
        // SAFETY: The context is live, and is the new object's only parent.
        let handle = unsafe {
            let channel = sys::ibv_create_comp_channel(self.0.raw());
            Handle::new(channel, sys::ibv_destroy_comp_channel, vec![self.0.clone()])
        };
        Ok(Channel(Arc::new(handle?)))
    }

    /// Creates a CQ. `events` gives its completion channel and its completion vector.
    pub fn create_cq(&self, depth: u32, events: Option<(&Channel, u32)>) -> io::Result<Cq> {
        let mut parents: Vec<Parent> = vec![self.0.clone()];
        let (mut channel, mut vector) = (ptr::null_mut(), 0);
        if let Some((Channel(handle), number)) = events {
            parents.push(handle.clone());
            (channel, vector) = (handle.raw(), number as i32);
        }
        // SAFETY: The context and channel are live, and are the parents.
        let handle = unsafe {
            let cq =
                sys::ibv_create_cq(self.0.raw(), depth as i32, ptr::null_mut(), channel, vector);
            Handle::new(cq, sys::ibv_destroy_cq, parents)
        };
        Ok(Cq(Arc::new(handle?)))
    }
}

impl Cq {
    /// The timeout for a completion or an event that is due at once. It is
    /// long because guests are emulated and hosts are busy.
    pub const TIMEOUT: Duration = Duration::from_secs(30);

    /// Takes the next completion, if there is one.
    pub fn poll(&self) -> io::Result<Option<Completion>> {
        let mut wc = sys::ibv_wc::default();
        // SAFETY: The CQ is live and there is room for one entry.
        match unsafe { sys::ibv_poll_cq(self.0.raw(), 1, &mut wc) } {
            1 => {}
            code => return status(code).map(|()| None),
        }
        // SAFETY: Both members of the union are plain 32-bit numbers.
        let immediate = u32::from_be(unsafe { wc.__bindgen_anon_1.imm_data });
        Ok(Some(Completion {
            id: wc.wr_id,
            status: wc.status,
            vendor_status: wc.vendor_err,
            opcode: wc.opcode,
            len: wc.byte_len as usize,
            immediate: (wc.wc_flags & sys::IBV_WC_WITH_IMM != 0).then_some(immediate),
            source_qp: wc.src_qp,
        }))
    }

    /// Waits for the next completion, whatever its status.
    pub fn wait(&self) -> Result<Completion> {
        let start = Instant::now();
        while start.elapsed() < Self::TIMEOUT {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            // Leave the host's CPU to the device model.
            thread::sleep(Duration::from_micros(200));
        }
        bail!("no completion within {:?}", Self::TIMEOUT)
    }

    /// Waits for the next completion, which must be the success of request `id`.
    pub fn expect(&self, id: u64) -> Result<Completion> {
        let completion = self.wait()?;
        // SAFETY: The function returns a static string for any value.
        let text = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(completion.status)) };
        ensure!(
            completion.status == sys::IBV_WC_SUCCESS,
            "request {} ended with {text:?} (device status {})",
            completion.id,
            completion.vendor_status
        );
        ensure!(
            completion.id == id,
            "request {} completed, expected {id}",
            completion.id
        );
        Ok(completion)
    }

    /// Asks for one event at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: The CQ is live.
        status(unsafe { sys::ibv_req_notify_cq(self.0.raw(), 0) })
    }
}

impl Channel {
    /// Waits up to `timeout` for an event, which must be for `cq`, and
    /// acknowledges it. Returns whether an event came.
    pub fn wait(&self, cq: &Cq, timeout: Duration) -> Result<bool> {
        // SAFETY: The channel is live.
        if !readable(unsafe { (*self.0.raw()).fd }, timeout)? {
            return Ok(false);
        }
        let (mut source, mut cookie) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The channel is live. A CQ cannot be destroyed between the
        // delivery of an event and its acknowledgement.
        unsafe {
            status(sys::ibv_get_cq_event(
                self.0.raw(),
                &mut source,
                &mut cookie,
            ))?;
            sys::ibv_ack_cq_events(source, 1);
        }
        ensure!(source == cq.0.raw(), "the event is for another CQ");
        Ok(true)
    }
}

super::impl_destroy!(Cq: 0);
