// SPDX-License-Identifier: GPL-2.0

//! NAPI: polling a queue's completions outside its interrupt handler.
//!
//! The driver implements [`Poll`] for the state that the poll needs, and gives that state to a
//! [`Napi`]. The poll function has `&mut` access to it without a lock. It runs with bottom halves
//! disabled, and must not sleep.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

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

/// The poll function of a NAPI instance, and the state that it owns.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use netdev::napi::{Context, Napi, Poll};
/// use netdev::{tx::MappedPacket, Locked};
/// # struct Cq;
/// # impl Cq {
/// #     fn pop(&mut self) -> Option<MappedPacket> { None }
/// #     fn arm(&mut self) {}
/// # }
/// # fn set_irq_handler(handler: impl Fn() + Send + Sync + 'static) {}
///
/// struct TxPoller(Cq);
///
/// impl Poll for TxPoller {
///     const IS_RX: bool = false;
///
///     fn poll(&mut self, _: &Context<'_>, budget: u32) -> u32 {
///         for done in 0..budget {
///             let Some(packet) = self.0.pop() else {
///                 self.0.arm();
///                 return done;
///             };
///             packet.complete();
///         }
///         budget
///     }
/// }
///
/// fn start(ndev: &Locked<'_>, cq: Cq) -> Result<Napi<TxPoller>> {
///     let napi = Napi::new(ndev, TxPoller(cq))?;
///     set_irq_handler(napi.scheduler());
///     Ok(napi)
/// }
/// ```
pub trait Poll: Send + 'static {
    /// Whether this polls an RX queue, which sockets may busy-poll. Otherwise it handles TX
    /// completions.
    #[doc(alias = "netif_napi_add_tx")]
    const IS_RX: bool;

    /// Handles at most `budget` completions, and returns how many it handled. `budget` is not 0.
    ///
    /// If it returns less than `budget`, the caller completes NAPI, so the driver must have
    /// re-armed its interrupt. Must not sleep.
    #[doc(alias = "napi_complete_done")]
    fn poll(&mut self, context: &Context<'_>, budget: u32) -> u32;

    /// Frees sent packets for netpoll, which polls with a budget of 0 and interrupts disabled.
    ///
    /// It must not re-arm the interrupt. It is not called if [`Self::IS_RX`] is set.
    fn netpoll(&mut self, _interface: &Interface) {}
}

/// Proof that the caller is in a NAPI poll with a nonzero budget.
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

    /// Schedules [`Driver::reset_queues`](crate::Driver::reset_queues).
    pub fn schedule_reset(&self) {
        // SAFETY: Interrupts are enabled in a poll with a budget.
        unsafe { self.interface.queue_reset_work() }
    }

    #[doc(alias = "napi_gro_receive")]
    pub(crate) fn gro_receive(&self, skb: Skb) {
        // SAFETY: We are polling `napi`, by the type invariant, and give up a complete packet.
        unsafe { bindings::napi_gro_receive(self.napi, skb.into_raw()) };
    }
}

/// A `struct napi_struct`, and what its poll function needs.
///
/// # Invariants
///
/// Once [`Napi::new`] has returned, `napi` is either enabled, or disabled for good. While it is
/// enabled, `device` is held and one task at a time owns `poller`. If `P::IS_RX`, that is the task
/// that polls with a nonzero budget. Otherwise it is the task that set `busy`.
#[repr(C)]
struct Instance<P> {
    napi: Opaque<bindings::napi_struct>,
    device: NonNull<bindings::net_device>,
    /// Keeps netpoll from running `poller` at the same time as another poll. The core's
    /// `poll_owner` lock is not enough, as a poll that began before netpoll was set up does not
    /// hold that lock.
    busy: AtomicFlag,
    poller: UnsafeCell<Option<P>>,
}

// SAFETY: Only `P` can be tied to a thread.
unsafe impl<P: Send> Send for Instance<P> {}

// SAFETY: Any thread may schedule `napi`, and by the type invariant one at a time uses `poller`.
unsafe impl<P: Send> Sync for Instance<P> {}

/// An enabled NAPI instance that calls a [`Poll`].
///
/// It holds a reference to the netdev, so `unregister_netdev()` waits until it is dropped.
///
/// Dropping it sleeps until a poll in progress has returned. It takes the instance lock unless the
/// task has a [`Locked`], so dropping it in a callback that has no `Locked` would deadlock.
#[doc(alias = "napi_struct")]
pub struct Napi<P: Poll> {
    instance: Arc<Instance<P>>,
    /// `None` once the instance is disabled.
    device: Option<ARef<Device>>,
}

impl<P: Poll> Napi<P> {
    /// Adds a NAPI instance to `ndev`, and enables it.
    #[doc(alias("netif_napi_add", "netif_napi_add_locked", "napi_enable"))]
    #[doc(alias = "napi_enable_locked")]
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
        // Both functions need the instance lock, which is held by the invariant of `Locked`.
        unsafe {
            bindings::netif_napi_add(
                device.raw(),
                instance.napi.get(),
                Some(Self::poll),
                P::IS_RX,
            );
            bindings::napi_enable_locked(instance.napi.get());
        }
        // INVARIANT: The instance is enabled, and `device` holds the netdev until `disable`.
        Ok(Self {
            instance,
            device: Some(device.into()),
        })
    }

    /// Returns a function that schedules a poll, for an interrupt handler to call.
    ///
    /// The function may outlive `self`. It does nothing once the instance is disabled.
    #[doc(alias = "napi_schedule")]
    pub fn scheduler(&self) -> impl Fn() + Send + Sync + 'static {
        let instance = self.instance.clone();
        // SAFETY: The instance is enabled or disabled, by its invariant. On a disabled instance
        // `NAPI_STATE_SCHED` is set, so `napi_schedule()` touches only `state`.
        move || unsafe { bindings::napi_schedule(instance.napi.get()) }
    }

    /// Disables and deletes the instance, and returns the poller. Later calls return `None`. May
    /// sleep.
    #[doc(alias("napi_disable", "napi_disable_locked", "netif_napi_del"))]
    #[doc(alias = "netif_napi_del_locked")]
    pub fn disable(&mut self) -> Option<P> {
        let device = self.device.take()?;
        // INVARIANT: The instance is disabled before the device is released, and never enabled
        // again.
        // SAFETY: The instance was enabled. This task holds the netdev's instance lock, through a
        // `Locked` or by taking it here. No poll runs after these calls, so the poller is ours.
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
        // ours until `busy` is cleared or `napi_complete_done` is called, and the borrow ends
        // first.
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
