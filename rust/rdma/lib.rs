// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over the RDMA core, for the drivers of any vendor.
//!
//! A driver implements [`Driver`] for its device, and one small trait for each kind of verbs
//! object: [`context::Context`], [`pd::Pd`], [`cq::Cq`], [`qp::Qp`], [`ah::Ah`] and [`mr::Mr`]. It
//! then keeps a [`Registration`] for as long as the device is to be visible.
//!
//! # Example
//!
//! ```ignore
#![doc = include_str!("../../samples/rdma_example_rs.rs")]
//! ```
//!
//! # Objects
//!
//! An object is an ordinary value. A constructor returns it, verbs borrow it, possibly from many
//! threads at once, and it is destroyed by being dropped, in a context that may sleep. An early
//! return from a constructor therefore undoes what was done so far.
//!
//! A parent, such as a QP's PD, is lent for the length of a call. An object that needs more keeps
//! an id or an [`Arc`](kernel::sync::Arc).
//!
//! User space can retry a destruction, so an object has a fallible `destroy` step before the drop.
//! When nobody is left to retry, the object is dropped whatever that step returns, where the core
//! would warn and leak it. A driver must thus be ready, in `Drop`, to keep memory that its device
//! has not let go of.
//!
//! # Removal
//!
//! Dropping the registration waits for running verbs, but not for open files. Programs get `IBV_EVENT_DEVICE_FATAL`,
//! their objects are dropped and their BAR mappings are replaced with a blank page. The driver's
//! command channel must keep working until that is over.
//!
//! # Callers
//!
//! Constructors that the core may call without a process behind them take a [`Caller`]. The core
//! attaches kernel clients only to a device that can post and poll, which is one with [`kverbs`].

pub mod ah;
pub mod attr;
pub mod comp_counter;
pub mod context;
pub mod cq;
pub mod dm;
pub mod event;
pub mod kverbs;
pub mod method;
pub mod mmap;
pub mod mr;
pub mod mw;
pub mod pd;
pub mod qp;
pub mod stats;
pub mod umem;
pub mod wq;

mod caller;
mod counter;
mod device;
mod gid;
mod netdev_notifier;
mod object;
mod registration;
mod udata;
mod unsupported;

pub use caller::{
    Caller,
    User, //
};
pub use device::{
    Driver,
    OptionalOps,
    Verb, //
};
pub use registration::{
    Config,
    Registration,
    Transport, //
};
pub use udata::Udata;
pub use unsupported::Unsupported;

use rdma_bindings as bindings;
