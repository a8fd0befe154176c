// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks for a PCI driver that is written without `unsafe`.
//!
//! # Ownership
//!
//! An interrupt handler or a set of vectors must be gone when the device is unbound. The `kernel`
//! crate leaves that duty to the driver, with `unsafe` constructors. Here each such resource is an
//! owning `'static` handle around a [`Devres`](kernel::devres::Devres). Dropping the handle
//! releases the resource, so drop order is teardown order. A handle that a driver leaks is revoked
//! at unbind, in reverse order of creation.

use kernel::{
    device,
    prelude::*, //
};

pub mod auxiliary;
pub mod completion;
pub mod debugfs;
pub mod dma;
pub mod fifo;
mod global;
pub mod module;
pub mod net;
pub mod pci;
pub mod ratelimit;
pub mod system;
mod thread;

#[allow(improper_ctypes, unreachable_pub)]
mod bindings {
    pub use kernel::bindings::*;

    include!(concat!(
        env!("RDMA_RS_GENERATED"),
        "/kernel_ext/helpers_generated.rs"
    ));
}

/// What `pr_err!` starts a line with.
const __LOG_PREFIX: &[u8] = b"rdma_rs\0";

/// Logs that the driver `name`, which has the name of a C driver, is the Rust one.
fn announce_driver(name: &CStr) {
    // SAFETY: The name is a C string, which is only read during the call.
    unsafe { bindings::announce_driver(name.as_char_ptr()) }
}

/// Returns the `struct device` behind `dev`.
///
/// The pointer is untyped because each set of bindings has its own `device` type.
pub fn raw_device<Ctx: device::DeviceContext>(dev: &device::Device<Ctx>) -> *mut c_void {
    // CAST: `Device` is a transparent wrapper of `Opaque<bindings::device>`.
    core::ptr::from_ref(dev).cast_mut().cast()
}
