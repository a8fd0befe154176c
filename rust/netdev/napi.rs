// SPDX-License-Identifier: GPL-2.0

//! Handling a queue's completions by polling, outside its interrupt.

use crate::{
    bindings,
    skb::Skb,
    Device,
    Interface, //
    Locked,
};
use core::{
    cell::UnsafeCell,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc, //
    },
    types::Opaque, //
};

/// The consumer of a queue's completions.
pub trait Poll: Send + 'static {
    /// Whether it receives packets, so that sockets may busy-poll it. If not, it completes sends.
    const IS_RX: bool;

    /// Handles at most `budget` completions, which is not zero, and returns how many it did.
    ///
    /// After fewer than `budget` it is not called again until it is scheduled, so it must have
    /// enabled its interrupt. It must not sleep.
    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32;

    /// Frees completed sends for netpoll, which polls with a budget of 0 and with interrupts off.
    ///
    /// It is not called if [`Self::IS_RX`]. It must leave the queue's interrupt as it is.
    fn netpoll(&mut self, _interface: &Interface) {}
}

/// What a [`Poll`] can do while it runs.
///
/// # Invariants
///
/// `napi` belongs to `interface`, and the current task is polling it with a budget.
pub struct Context<'a> {
    interface: &'a Interface,
    napi: *mut bindings::napi_struct,
}

impl Context<'_> {
    /// Returns the interface that the queue belongs to.
    pub fn interface(&self) -> &Interface {
        self.interface
    }

    /// Has [`Driver::reset_queues`](crate::Driver::reset_queues) called soon.
    pub fn schedule_reset(&self) {
        // SAFETY: Interrupts are on in a poll with a budget.
        unsafe { self.interface.queue_reset_work() }
    }

    pub(crate) fn gro_receive(&self, skb: Skb) {
        // SAFETY: We are polling `napi`, by the type invariant, and give up a complete packet.
        unsafe { bindings::napi_gro_receive(self.napi, skb.into_raw()) };
    }
}

/// A `struct napi_struct`, and what its poll function needs.
///
/// # Invariants
///
/// Once a [`Napi`] has been made of it, `napi` is either enabled, or disabled for good. While it is
/// enabled, `device` is held and `poller` belongs to whoever is polling it with a budget, if it
/// receives, or else to whoever has set `busy`.
#[repr(C)]
struct Instance<P> {
    napi: Opaque<bindings::napi_struct>,
    device: NonNull<bindings::net_device>,
    /// Netpoll's own lock misses a poll that began before netpoll was set up.
    busy: AtomicFlag,
    poller: UnsafeCell<Option<P>>,
}

// SAFETY: Only `P` can be tied to a thread.
unsafe impl<P: Send> Send for Instance<P> {}

// SAFETY: Any thread may schedule `napi`, and by the type invariant one at a time uses `poller`.
unsafe impl<P: Send> Sync for Instance<P> {}

/// A [`Poll`] that the stack calls when it is scheduled.
///
/// Dropping it sleeps until a call in progress is over. The interface cannot finish unregistering
/// before that. It needs the device's lock, so a callback may drop it only if it has a [`Locked`].
pub struct Napi<P: Poll> {
    instance: Arc<Instance<P>>,
    /// `None` once the instance is disabled.
    device: Option<ARef<Device>>,
}

impl<P: Poll> Napi<P> {
    /// Starts polling.
    pub fn new(ndev: &Locked<'_>, poller: P) -> Result<Self> {
        let device: &Device = ndev;
        let instance = init!(Instance {
            napi <- pin_init::init_zeroed(),
            device: NonNull::from(device).cast(),
            busy: AtomicFlag::new(false),
            poller: UnsafeCell::new(Some(poller)),
        });
        let instance = Arc::init(instance, GFP_KERNEL)?;
        // SAFETY: `napi` is zeroed and on the heap, where it stays until `disable` has deleted it.
        // Both functions need the device's lock, which is held by the invariant of `Locked`.
        unsafe {
            bindings::netif_napi_add(
                device.raw(),
                instance.napi.get(),
                Some(Self::poll),
                P::IS_RX,
            );
            bindings::napi_enable_locked(instance.napi.get());
        }
        // INVARIANT: The instance is enabled, and the device is held until it is not.
        Ok(Self {
            instance,
            device: Some(device.into()),
        })
    }

    /// Returns a function that schedules a poll, from an interrupt handler.
    ///
    /// It may be kept for any time, and does nothing once polling has ended.
    pub fn scheduler(&self) -> impl Fn() + Send + Sync + 'static {
        let instance = self.instance.clone();
        // SAFETY: The instance is enabled or disabled, by its invariant. A disabled one looks as if
        // it were already scheduled, so only its state is touched.
        move || unsafe { bindings::napi_schedule(instance.napi.get()) }
    }

    /// Ends polling ahead of the drop, and returns the poller the first time. May sleep.
    pub fn disable(&mut self) -> Option<P> {
        let device = self.device.take()?;
        // INVARIANT: The instance is disabled before the device is released, and never enabled
        // again.
        // SAFETY: It was enabled, and the device's lock is held by a `Locked` of this task or else
        // here. Nobody polls it after these calls, so the poller is ours.
        unsafe {
            let unlocked = !bindings::netdev_is_controlled(device.raw());
            if unlocked {
                bindings::netdev_lock(device.raw());
            }
            bindings::napi_disable_locked(self.instance.napi.get());
            bindings::netif_napi_del(self.instance.napi.get());
            if unlocked {
                bindings::netdev_unlock(device.raw());
            }
            (*self.instance.poller.get()).take()
        }
    }

    /// # Safety
    ///
    /// Must be called by the stack, as the poll function of an `Instance<P>`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: `napi` is the first field of an instance that is enabled.
        let instance = unsafe { &*napi.cast::<Instance<P>>() };
        let excluded = if P::IS_RX {
            // Netpoll must not reach a page pool or XDP.
            budget <= 0
        } else {
            instance.busy.xchg(true, Acquire)
        };
        if excluded {
            return budget;
        }
        // SAFETY: The instance is enabled, so its device is held. By its invariant the poller is
        // ours until `busy` is cleared or `napi_complete_done` is called, and the borrow ends first.
        let (interface, poller) = unsafe {
            (
                Interface::from_raw(instance.device.as_ptr()),
                &mut *instance.poller.get(),
            )
        };
        let budget = u32::try_from(budget).unwrap_or(0);
        let done = poller.as_mut().map_or(0, |poller| {
            if budget == 0 {
                poller.netpoll(interface);
                return 0;
            }
            // INVARIANT: This is the poll of `napi`, and it has a budget.
            poller
                .poll(&Context { interface, napi }, budget)
                .min(budget)
        });
        if !P::IS_RX {
            instance.busy.store(false, Release);
        }
        if done < budget {
            // SAFETY: We are polling `napi`, and have not used up the budget.
            unsafe { bindings::napi_complete_done(napi, done as c_int) };
        }
        done as c_int
    }
}

impl<P: Poll> Drop for Napi<P> {
    fn drop(&mut self) {
        self.disable();
    }
}
