// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the MANA model.

mod channel;
mod driver;
mod ethernet;
mod hostile;
mod roce;
mod trace;
mod verbs;
