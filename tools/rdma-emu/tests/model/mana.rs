// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the MANA model.

mod channel;
mod driver;
mod ethernet;
mod faults;
mod hostile;
mod roce;
mod trace;
mod verbs;

pub use driver::Function;
pub use ethernet::ports;
pub use hostile::requests;
pub use verbs::{pair, Service};
