// SPDX-License-Identifier: GPL-2.0

//! Data that an IRQ handler uses without a lock.
//!
//! The IRQ core never runs a handler twice at once, so the handler needs a lock only while a task
//! wants its data. The task announces itself, waits with `synchronize_hardirq()` for a handler that
//! has missed the announcement, and then takes a spinlock. Until it has finished, the handler takes
//! the spinlock too. The interrupt is never masked.
//!
//! A handler that the kernel has forced into a thread always takes the spinlock, because under load
//! the wait for such a thread need not end.
//!
//! C header: [`include/linux/interrupt.h`](srctree/include/linux/interrupt.h)

use super::{
    Irq,
    MsixVectors, //
};
use crate::bindings;
use core::cell::UnsafeCell;
use kernel::{
    device::Bound,
    fmt,
    irq::{
        Handler,
        IrqReturn, //
    },
    pci,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SpinLockIrq, //
    }, //
};

/// An IRQ handler with exclusive access to its data.
pub trait HandlerMut: Send + 'static {
    /// Handles an interrupt, in hard IRQ context.
    fn handle(&mut self) -> IrqReturn;
}

/// The data of one IRQ's handler, which tasks can also lock.
///
/// # Invariants
///
/// At most one [`Exclusive`] refers to this value, and `irq` is then the number of its IRQ. `data`
/// belongs to the holder of `lock`, or else to a call of that handler in hard IRQ context which has
/// found `contended` clear. A task takes `lock` only while it holds `irq`, and after it has set `contended` and waited
/// for such a call.
///
/// # Examples
///
/// ```
/// use kernel::{device::Bound, irq::IrqReturn, pci, prelude::*};
/// use kernel_ext::pci::{HandlerMut, IrqMutex, MsixVectors};
///
/// struct Count(u64);
///
/// impl HandlerMut for Count {
///     fn handle(&mut self) -> IrqReturn {
///         self.0 += 1;
///         IrqReturn::Handled
///     }
/// }
///
/// fn interrupts(pdev: &pci::Device<Bound>, msix: &MsixVectors) -> Result<u64> {
///     let count = IrqMutex::new(Count(0))?;
///     let _irq = msix.request_exclusive(pdev, 0, 0, fmt!("nic"), count.clone())?;
///     Ok(count.with(|count| count.0))
/// }
/// ```
#[pin_data]
pub struct IrqMutex<T> {
    contended: AtomicFlag,
    data: UnsafeCell<T>,
    #[pin]
    lock: SpinLockIrq<()>,
    #[pin]
    irq: Mutex<Option<u32>>,
}

// SAFETY: By the type invariant, one thread at a time has `data`.
unsafe impl<T: Send> Sync for IrqMutex<T> {}

impl<T> IrqMutex<T> {
    /// Allocates the lock, which has no IRQ yet.
    pub fn new(data: T) -> Result<Arc<Self>> {
        // INVARIANT: There is no handler.
        let this = pin_init!(Self {
            contended: AtomicFlag::new(false),
            data: UnsafeCell::new(data),
            lock <- new_spinlock_irq!(()),
            irq <- new_mutex!(None),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Returns the number of the IRQ, while one is requested. May sleep.
    pub fn irq(&self) -> Option<u32> {
        *self.irq.lock()
    }

    /// Runs `body` with interrupts disabled, and while no handler runs. May sleep before that.
    #[doc(alias = "synchronize_hardirq")]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let irq = self.irq.lock();
        self.contended.store(true, Release);
        if let Some(number) = *irq {
            // This takes the descriptor's lock, as the IRQ core does before each call of the
            // handler. So a call either is waited for here, or sees `contended`.
            // SAFETY: `Exclusive` clears the number before the vector is freed.
            unsafe { bindings::synchronize_hardirq(number) };
        }
        let result = {
            let _guard = self.lock.lock();
            // SAFETY: By the type invariant `data` is ours, as we have followed its steps.
            body(unsafe { &mut *self.data.get() })
        };
        self.contended.store(false, Release);
        result
    }
}

/// The handler of an [`IrqMutex`].
///
/// # Invariants
///
/// Only the IRQ core calls `handle`, for the IRQ whose number is in the mutex.
pub struct Exclusive<T>(Arc<IrqMutex<T>>);

impl<T: HandlerMut> Handler for Exclusive<T> {
    #[inline]
    fn handle(&self) -> IrqReturn {
        let mutex = &*self.0;
        // SAFETY: The function has no requirements.
        let is_shared = mutex.contended.load(Acquire) || !unsafe { bindings::in_hardirq() };
        let _guard = is_shared.then(|| mutex.lock.lock());
        // SAFETY: By the invariants of both types `data` is ours: we hold `lock` or have found
        // `contended` clear in hard IRQ context, and the IRQ core runs one call at a time.
        unsafe { &mut *mutex.data.get() }.handle()
    }
}

impl<T> Drop for Exclusive<T> {
    fn drop(&mut self) {
        *self.0.irq.lock() = None;
    }
}

impl MsixVectors {
    /// Like [`Self::request`], for the data of `mutex`. Fails with `EBUSY` if that has an IRQ.
    pub fn request_exclusive<T: HandlerMut>(
        &self,
        pdev: &pci::Device<Bound>,
        index: usize,
        cpu: u32,
        name: fmt::Arguments<'_>,
        mutex: Arc<IrqMutex<T>>,
    ) -> Result<Irq<Exclusive<T>>> {
        let number = self.vector(pdev, index)?.irq();
        match &mut *mutex.irq.lock() {
            Some(_) => return Err(EBUSY),
            irq => *irq = Some(number),
        }
        // INVARIANT: The number was free, and an `Irq` gives its handler only to the IRQ core.
        let handler = Arc::new(Exclusive(mutex), GFP_KERNEL)?;
        self.request(pdev, index, cpu, name, handler)
    }
}
