// SPDX-License-Identifier: GPL-2.0

//! Seeing the GSI QP's sends through before the device is removed.

use super::poller::Attachment;
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};

/// How long a working device gets to complete its sends.
const GRACE: Delta = Delta::from_secs(2);

/// The send queue of the device's GSI QP, while there is one.
#[pin_data]
pub(crate) struct Gsi {
    #[pin]
    sends: Mutex<Option<Arc<Attachment>>>,
}

impl Gsi {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { sends <- new_mutex!(None) }), GFP_KERNEL)
    }

    pub(super) fn set(&self, sends: Option<Arc<Attachment>>) {
        *self.sends.lock() = sends;
    }

    /// Waits for the outstanding sends, flushes any that are left, and refuses further ones.
    ///
    /// Even an idle queue is closed: the device may be dead, and the next send would never end.
    pub(crate) fn drain(&self) {
        if let Some(sends) = &*self.sends.lock() {
            let idle = || Ok(sends.queue.lock().is_idle());
            let _ = read_poll_timeout(idle, |idle| *idle, Delta::from_millis(1), GRACE);
            sends.abandon();
        }
    }
}
