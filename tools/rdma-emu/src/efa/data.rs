// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path.
//!
//! A doorbell queues work on a QP. The `requester` cuts the work into packets,
//! one at a time; the `responder`, on the same device or another, answers each.

mod doorbell;
mod packet;
mod qp;
mod requester;
mod responder;
mod window;
mod work;

pub(super) use doorbell::{Doorbell, DOORBELL_BAR_SIZE};
pub(crate) use packet::Packet;
pub(super) use qp::{Qp, RecvQueue, SendQueue};
pub(super) use requester::Scheduler;
