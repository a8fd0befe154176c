// SPDX-License-Identifier: GPL-2.0

//! Noticing that the device has failed.

use crate::{
    admin::Admin,
    aenq::Aenq,
    eq::{
        EventQueue,
        Listener, //
    },
    module_parameters, //
};
use efa_wire::feature::HwHints;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use kernel_ext::pci::{
    Health,
    Verdict, //
};

/// Counts the seconds without a keep-alive.
///
/// It counts checks and not time, so a machine that was paused does not blame its device.
struct Watchdog {
    /// How many seconds are too many, unless the device sets no limit.
    limit: Option<u16>,
    keep_alives: u64,
    silent: u16,
}

impl Watchdog {
    /// Devices send one each second, so a shorter limit would be met by chance.
    const MIN_LIMIT: u16 = 3;

    fn new(timeout_ms: u16) -> Self {
        let limited = timeout_ms != 0 && timeout_ms != u16::MAX;
        Self {
            limit: limited.then(|| timeout_ms.div_ceil(1000).max(Self::MIN_LIMIT)),
            keep_alives: 0,
            silent: 0,
        }
    }

    /// Lets a second pass. A device that has never sent a keep-alive is not missed.
    fn bites(&mut self, keep_alives: u64) -> bool {
        let silent = keep_alives != 0 && keep_alives == self.keep_alives;
        self.silent = if silent {
            self.silent.saturating_add(1)
        } else {
            0
        };
        self.keep_alives = keep_alives;
        self.limit.is_some_and(|limit| self.silent >= limit)
    }
}

#[pin_data]
pub(crate) struct Monitor {
    admin: Arc<Admin>,
    aenq: Arc<Aenq>,
    listeners: KVec<Arc<Listener>>,
    /// Gone once the device has failed or been shut down.
    #[pin]
    watchdog: Mutex<Option<Watchdog>>,
}

impl Monitor {
    pub(crate) fn new(
        admin: &Arc<Admin>,
        aenq: &Arc<Aenq>,
        queues: &[EventQueue],
        hints: &HwHints,
    ) -> Result<Arc<Self>> {
        let mut listeners = KVec::new();
        for queue in queues {
            listeners.push(queue.listener.clone(), GFP_KERNEL)?;
        }
        let watchdog = Watchdog::new(hints.watchdog_timeout_ms.get());
        let init = pin_init!(Self {
            admin: admin.clone(),
            aenq: aenq.clone(),
            listeners,
            watchdog <- new_mutex!(Some(watchdog)),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Ends the checks, before the device is stopped on purpose.
    pub(crate) fn retire(&self) {
        *self.watchdog.lock() = None;
    }

    fn failure(&self, watchdog: &mut Watchdog) -> Option<&'static str> {
        self.admin.unmask();
        // In case an interrupt was lost.
        self.aenq.handle_interrupt();
        self.listeners.iter().for_each(|listener| listener.poll());
        if self.aenq.has_failed() {
            Some("it has reported a fatal error")
        } else if self.admin.counters().timed_out != 0 {
            Some("a command has timed out")
        } else if watchdog.bites(self.aenq.keep_alives()) {
            Some("its keep-alives have stopped")
        } else {
            None
        }
    }
}

impl Health for Monitor {
    fn check(&self) -> Verdict {
        let mut watchdog = self.watchdog.lock();
        let Some(cause) = (*watchdog).as_mut().and_then(|it| self.failure(it)) else {
            return Verdict::Carry;
        };
        self.aenq.declare_failed();
        let log = &self.admin.regs.log;
        if !module_parameters::recover.value() {
            log.error(fmt!(
                "the device has failed, and recovery is off: {}\n",
                cause
            ));
            *watchdog = None;
            return Verdict::Carry;
        }
        log.error(fmt!("resetting the device: {}\n", cause));
        // The objects go with the reset, so the unbind need not wait for answers.
        self.admin.close();
        Verdict::Rebind
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(efa_rs_watchdog)]
mod tests {
    use super::*;

    /// Returns the second at which the watchdog bites, if the count stays at `keep_alives`.
    fn bite(timeout_ms: u16, keep_alives: u64) -> Option<u32> {
        let mut watchdog = Watchdog::new(timeout_ms);
        (0..100_000).find(|_| watchdog.bites(keep_alives))
    }

    #[test]
    fn it_bites_after_the_hinted_time() {
        assert_eq!(bite(6000, 1), Some(6));
        assert_eq!(bite(6001, 1), Some(7));
        assert_eq!(bite(1, 1), Some(3));
    }

    #[test]
    fn it_needs_a_limit_and_a_first_keep_alive() {
        assert_eq!(bite(0, 1), None);
        assert_eq!(bite(u16::MAX, 1), None);
        assert_eq!(bite(6000, 0), None);
    }

    #[test]
    fn a_keep_alive_starts_the_count_again() {
        let mut watchdog = Watchdog::new(3000);
        assert!((0..100).all(|second| !watchdog.bites(1 + second / 3)));
    }
}
