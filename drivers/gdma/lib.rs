// SPDX-License-Identifier: GPL-2.0

//! GDMA, the part of the Microsoft Azure Network Adapter (MANA) that Ethernet and RDMA share.
//!
//! `mana` starts an [`GdmaGuard`] on the [`PciResources`], and registers each [`GdmaDev`] of it. It drives the Ethernet
//! function itself, and offers both to `mana_ib` through [`rdma`]. Both modules have a copy
//! of this crate, which keeps no state outside its values.
//!
//! A function sends management requests, and owns the queues that are made from it:
//!
//! - A [`Ring`] is memory that the device knows as a [`DmaRegion`].
//! - A request makes an [`Object`] of one or more rings, and the response has their ids.
//! - With those, a [`WorkQueue`] posts to a ring, and a [`CompletionQueue`] reads one.
//! - An [`EventQueue`] tells a [`CqHandler`] when an armed completion queue has an entry.

#![forbid(unsafe_code)]

pub mod rdma;

mod claim;
mod context;
mod dev;
mod doorbell;
mod eq;
mod hwc;
mod limits;
mod netdevs;
mod pending;
mod queue;
mod region;
mod registers;
mod resources;
mod smc;

pub use claim::PortClaim;
pub use context::GdmaGuard;
pub use dev::{
    GdmaDev,
    Object,
    RegisteredDev,
    SharedObject, //
};
pub use doorbell::DoorbellPage;
pub use eq::{
    CqHandler,
    EventQueue, //
};
pub use hwc::Removal;
pub use netdevs::NetdevsGuard;
pub use pending::{
    Event,
    PendingEvents, //
};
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
pub use resources::PciResources;

use kernel::prelude::*;

/// The module that drives the PCI function.
const MODULE: &CStr = c"mana";
