// SPDX-License-Identifier: GPL-2.0

//! Generated bindings to the RDMA core and to the drivers' user-space ABIs.
//!
//! Drivers use only [`uapi`]. The rest is for the `rdma` crate, which wraps it in safe types.
//! bindgen reads `helpers.c`, which includes `include/rdma_rs/core.h`, and
//! `include/rdma_rs/uapi.h`.
//!
//! A C type that is also in `kernel::bindings` is a distinct Rust type here, with the same layout,
//! so pointers to it are cast between the two.

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
mod layout;

#[allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unsafe_op_in_unsafe_fn
)]
mod generated {
    include!(concat!(
        env!("RDMA_RS_GENERATED"),
        "/rdma_bindings/core_generated.rs"
    ));

    /// The structs and constants that drivers share with user space.
    pub mod uapi {
        use zerocopy_derive::{
            FromBytes,
            Immutable,
            IntoBytes, //
        };

        include!(concat!(
            env!("RDMA_RS_GENERATED"),
            "/rdma_bindings/uapi_generated.rs"
        ));
    }
}

pub use generated::*;
