// SPDX-License-Identifier: GPL-2.0

//! Abstractions for the RDMA core, for the drivers of any vendor.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! A driver implements [`Driver`] for its device, and one trait for each kind of verbs object:
//! [`context::Context`], [`pd::Pd`], [`cq::Cq`], [`qp::Qp`], [`ah::Ah`] and [`mr::Mr`]. Together
//! these are its `struct ib_device_ops`, and each method has its op's C name as a doc alias.
//! [`OptionalOps`] adds the rest. The device is registered for as long as the driver keeps a
//! [`Registration`].
//!
//! # Objects
//!
//! A verbs object is an ordinary Rust value. A constructor returns it, and ops borrow it, possibly
//! from many threads at once. It is destroyed by being dropped, in a context that may sleep. An
//! early return from a constructor therefore undoes the steps so far.
//!
//! A parent object, such as a QP's PD, is borrowed only for the length of a call. An object that
//! needs its parent later keeps an ID or an [`Arc`](kernel::sync::Arc).
//!
//! User space can retry a destroy op, so each object has a fallible `destroy` method that runs
//! before the drop. If nobody can retry, as when the process exits, the object is dropped whatever
//! `destroy` returns; the core would otherwise warn and leak it. In `Drop`, a driver must therefore
//! keep any memory that the device may still access. The `hwobj` crate does that.
//!
//! # Removal
//!
//! Dropping the registration waits for running ops, but not for open files. Processes get
//! `IBV_EVENT_DEVICE_FATAL`, their objects are dropped, and their BAR mappings are replaced with a
//! zero page. The driver's command queue must keep working until the drop returns.
//!
//! # Kernel consumers
//!
//! A constructor that both the kernel and user space can reach takes a [`Caller`]. The core
//! attaches kernel clients only to a device that can post and poll, which needs [`kverbs`].
//!
//! # Examples
//!
//! A device that has only PDs. `samples/rdma_example_rs.rs` is the same driver as a complete
//! module.
//!
//! ```
//! use kernel::prelude::*;
//! use rdma::{
//!     attr::{DeviceAttr, PortAttr},
//!     Caller, Udata, Unsupported,
//! };
//! # struct Module;
//! # impl kernel::ModuleMetadata for Module {
//! #     const NAME: &'static CStr = c"example";
//! #     // SAFETY: A null pointer stands for built-in code.
//! #     const THIS_MODULE: ThisModule = unsafe { ThisModule::from_ptr(core::ptr::null_mut()) };
//! # }
//!
//! struct MyDevice;
//! struct MyContext;
//! struct MyPd;
//!
//! #[vtable]
//! impl rdma::Driver for MyDevice {
//! #   type OwnerModule = Module;
//!     const DRIVER_ID: u32 = 0;
//!     const UVERBS_ABI_VER: u32 = 1;
//!
//!     type Context = MyContext;
//!     type Pd = MyPd;
//!     type Cq = Unsupported;
//!     type Qp = Unsupported;
//!     type Ah = Unsupported;
//!     type Mr = Unsupported;
//!
//!     fn query_device(&self, attr: &mut DeviceAttr, _: Option<&Udata>) -> Result {
//!         attr.max_pd = 16;
//!         Ok(())
//!     }
//!
//!     fn query_port(&self, _port: u32, attr: &mut PortAttr) -> Result {
//!         attr.active = true;
//!         Ok(())
//!     }
//! }
//!
//! impl rdma::context::Context<MyDevice> for MyContext {
//!     fn new(_: &MyDevice, udata: &Udata) -> Result<Self> {
//!         udata.expect_empty().map(|()| Self)
//!     }
//! }
//!
//! impl rdma::pd::Pd<MyDevice> for MyPd {
//!     fn new(_: &MyDevice, _: &Caller<'_, MyDevice>) -> Result<Self> {
//!         Ok(Self)
//!     }
//! }
//! ```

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
pub mod trace;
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
