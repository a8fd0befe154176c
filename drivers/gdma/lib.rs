// SPDX-License-Identifier: GPL-2.0

//! GDMA, the part of the Microsoft Azure Network Adapter (MANA) that Ethernet and RDMA share.
//!
//! `mana` starts an [`Adapter`] on the [`Hardware`], and registers each [`Function`] of it. It drives the Ethernet
//! function itself, and offers both to `mana_ib` through [`rdma`]. Both modules have a copy
//! of this crate, which keeps no state outside its values.
//!
//! A function sends management requests, and owns the queues that are made from it:
//!
//! - A [`Ring`] is memory that the device knows as a [`DmaRegion`].
//! - A request makes an [`Object`] of one or more rings, and the response has their ids.
//! - With those, a [`WorkQueue`] posts to a ring, and a [`CompletionQueue`] reads one.
//! - An [`EventQueue`] tells a [`Route`] when an armed completion queue has an entry.

#![forbid(unsafe_code)]

pub mod rdma;

mod adapter;
mod channel;
mod claim;
mod doorbell;
mod event;
mod function;
mod hardware;
mod limits;
mod mailbox;
mod notices;
mod ports;
mod queue;
mod region;
mod registers;

pub use adapter::Adapter;
pub use channel::Removal;
pub use claim::PortClaim;
pub use doorbell::DoorbellPage;
pub use event::{
    EventQueue,
    Route, //
};
pub use function::{
    Function,
    Object,
    Registered,
    SharedObject, //
};
pub use hardware::Hardware;
pub use notices::{
    Notice,
    Notices, //
};
pub use ports::Published;
pub use queue::{
    create_wq,
    CompletionQueue,
    Moderator,
    Ring,
    RingPages,
    RingView,
    WorkQueue, //
};
pub use region::{
    DmaRegion,
    RegionLayout, //
};

use kernel::prelude::*;

/// The module that drives the PCI function.
const MODULE: &CStr = c"mana";
