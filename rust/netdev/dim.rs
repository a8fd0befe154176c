// SPDX-License-Identifier: GPL-2.0

//! Dynamic interrupt moderation (DIM).
//!
//! A NAPI poll feeds packet and byte counts to a [`Dim`], in softirq context. When the DIM library
//! picks another profile, a work item calls the driver back in process context.
//!
//! C header: [`include/linux/dim.h`](srctree/include/linux/dim.h)

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    prelude::*,
    types::Opaque, //
};

const MODE: u8 = bindings::DIM_CQ_PERIOD_MODE_START_FROM_EQE as u8;

/// How long the hardware delays an interrupt to collect more completions.
#[doc(alias = "dim_cq_moder")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    /// The interrupt fires after this many microseconds at the latest.
    #[doc(alias = "usec")]
    pub usecs: u32,
    /// The interrupt fires after this many completions at the latest.
    #[doc(alias = "pkts")]
    pub frames: u32,
}

/// The direction of a queue, which selects DIM's table of profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// An RX queue.
    #[doc(alias = "net_dim_get_rx_moderation")]
    Rx,
    /// A TX queue.
    #[doc(alias = "net_dim_get_tx_moderation")]
    Tx,
}

/// What the work item needs. `dim` comes first, so that a pointer to it is a pointer to this.
#[repr(C)]
struct Shared {
    dim: Opaque<bindings::dim>,
    direction: Direction,
    apply: KBox<dyn Fn(Delay) + Send + Sync>,
}

/// The DIM state of one queue. Dropping it cancels the work item, and may sleep.
///
/// # Invariants
///
/// The work item of `shared.dim` is initialised, and runs `Self::work`.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::dim::{Dim, Direction};
/// # fn write_moderation_register(usecs: u32, frames: u32) {}
///
/// fn create() -> Result<Dim> {
///     Dim::new(Direction::Rx, |delay| write_moderation_register(delay.usecs, delay.frames))
/// }
///
/// fn end_of_poll(dim: &mut Dim, packets: u32, bytes: u32) {
///     dim.count(packets, bytes);
///     dim.sample();
/// }
/// ```
#[doc(alias = "dim")]
pub struct Dim {
    shared: NonNull<Shared>,
    events: u16,
    packets: u64,
    bytes: u64,
}

// SAFETY: Nothing in a `Dim` is tied to a thread.
unsafe impl Send for Dim {}

impl Dim {
    /// Creates the state. `apply` is called from a workqueue with each new delay, and may sleep.
    pub fn new(
        direction: Direction,
        apply: impl Fn(Delay) + Send + Sync + 'static,
    ) -> Result<Self> {
        let shared = Shared {
            dim: Opaque::zeroed(),
            direction,
            apply: KBox::new(apply, GFP_KERNEL)?,
        };
        let shared = NonNull::from(KBox::leak(KBox::new(shared, GFP_KERNEL)?));
        // SAFETY: The struct is zeroed, not yet shared, and stays in place until `drop`.
        unsafe {
            let dim = shared.as_ref().dim.get();
            (*dim).mode = MODE;
            bindings::dim_init_work(dim, Some(Self::work));
        }
        // INVARIANT: The work was just initialised.
        Ok(Self {
            shared,
            events: 0,
            packets: 0,
            bytes: 0,
        })
    }

    fn raw(&self) -> *mut bindings::dim {
        self.shared.as_ptr().cast()
    }

    /// Adds completed packets to the totals that the next sample reports.
    #[inline]
    pub fn count(&mut self, packets: u32, bytes: u32) {
        self.packets = self.packets.wrapping_add(packets.into());
        self.bytes = self.bytes.wrapping_add(bytes.into());
    }

    /// Passes the totals to DIM, which may schedule the work item. Call it once per interrupt.
    #[doc(alias("net_dim", "dim_update_sample"))]
    pub fn sample(&mut self) {
        self.events = self.events.wrapping_add(1);
        // SAFETY: The work is initialised, and `&mut self` excludes other samples.
        unsafe { bindings::net_dim(self.raw(), self.events, self.packets, self.bytes) }
    }

    /// # Safety
    ///
    /// Must be called by a workqueue, as the work item of a `Shared`.
    unsafe extern "C" fn work(work: *mut bindings::work_struct) {
        // SAFETY: The work is inside the first field of a `Shared`, which `drop` frees only after
        // the work has returned. `net_dim()` does not touch `profile_ix` or `state` until `state`
        // is reset here.
        unsafe {
            let dim = work
                .byte_sub(core::mem::offset_of!(bindings::dim, work))
                .cast::<bindings::dim>();
            let (shared, index) = (&*dim.cast::<Shared>(), (*dim).profile_ix.into());
            let profile = match shared.direction {
                Direction::Rx => bindings::net_dim_get_rx_moderation(MODE, index),
                Direction::Tx => bindings::net_dim_get_tx_moderation(MODE, index),
            };
            (shared.apply)(Delay {
                usecs: profile.usec.into(),
                frames: profile.pkts.into(),
            });
            (&raw mut (*dim).state).write_volatile(bindings::DIM_START_MEASURE as u8);
        }
    }
}

impl Drop for Dim {
    fn drop(&mut self) {
        // SAFETY: The work is initialised, and nothing uses the allocation once it is cancelled.
        unsafe {
            bindings::cancel_work_sync(&raw mut (*self.raw()).work);
            drop(KBox::from_raw(self.shared.as_ptr()));
        }
    }
}
