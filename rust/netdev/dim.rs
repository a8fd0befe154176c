// SPDX-License-Identifier: GPL-2.0

//! Interrupt moderation that adapts to a queue's traffic, by the kernel's DIM library.

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    prelude::*,
    types::Opaque, //
};

const MODE: u8 = bindings::DIM_CQ_PERIOD_MODE_START_FROM_EQE as u8;

/// How long an interrupt waits for more completions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    /// The longest wait.
    pub usecs: u32,
    /// So many end the wait.
    pub frames: u32,
}

/// The kind of a queue, which decides the delays to choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// It receives.
    Rx,
    /// It transmits.
    Tx,
}

#[repr(C)]
struct Shared {
    dim: Opaque<bindings::dim>,
    direction: Direction,
    apply: KBox<dyn Fn(Delay) + Send + Sync>,
}

/// The search for one queue's best delay. Dropping it sleeps until no delay is being applied.
///
/// # Invariants
///
/// The work of `shared.dim` is initialised, and runs `work`.
pub struct Dim {
    shared: NonNull<Shared>,
    events: u16,
    packets: u64,
    bytes: u64,
}

// SAFETY: Nothing in it is tied to a thread.
unsafe impl Send for Dim {}

impl Dim {
    /// Starts a search, which calls `apply` from a work queue with each delay to try.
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

    /// Counts completed packets.
    pub fn count(&mut self, packets: u32, bytes: u32) {
        self.packets = self.packets.wrapping_add(packets.into());
        self.bytes = self.bytes.wrapping_add(bytes.into());
    }

    /// Notes that the work of one interrupt is done, which may lead to a new delay.
    pub fn sample(&mut self) {
        self.events = self.events.wrapping_add(1);
        // SAFETY: The work is initialised, and `&mut self` excludes other samples.
        unsafe { bindings::net_dim(self.raw(), self.events, self.packets, self.bytes) }
    }

    /// # Safety
    ///
    /// Must be called by a work queue, as the work of a `Shared`.
    unsafe extern "C" fn work(work: *mut bindings::work_struct) {
        // SAFETY: The work is inside the first field of a `Shared`, which `drop` frees only after
        // this. The library leaves the profile and the state alone until the state is set here.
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
