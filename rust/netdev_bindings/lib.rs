// SPDX-License-Identifier: GPL-2.0

//! Generated bindings to the network stack. Drivers use the `netdev` crate instead.
//!
//! bindgen reads `include/rdma_rs/netdev.h` and `helpers.c`, with the options in `core.bindgen`. A
//! helper appears here without its `rdma_rs_helper_` prefix.
//!
//! A type that `kernel::bindings` also has is a distinct Rust type here, with the same layout.

#![allow(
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

include!(concat!(
    env!("RDMA_RS_GENERATED"),
    "/netdev_bindings/core_generated.rs"
));
