// SPDX-License-Identifier: GPL-2.0

//! The tracepoints that this crate emits for a driver.
//!
//! C header: [`include/linux/tracepoint.h`](srctree/include/linux/tracepoint.h)
//!
//! Each driver has its own copy of them, which Kbuild compiles from `drivers/trace.c`.
//! [`tracepoints!`](crate::tracepoints) names that copy.

use crate::bindings;

/// A driver's tracepoints.
///
/// # Invariants
///
/// Only `drivers/trace.c` defines values of this type, and nothing writes to them.
#[repr(transparent)]
pub struct Tracepoints(pub(crate) bindings::rdma_rs_tracepoints);

/// Returns the `&'static Tracepoints` of the driver with this name, for
/// [`Driver::tracepoints`](crate::Driver::tracepoints). The module fails to link if it has none.
#[macro_export]
macro_rules! tracepoints {
    ($driver:ident) => {{
        extern "C" {
            #[link_name = ::core::concat!("rdma_rs_tracepoints_", ::core::stringify!($driver))]
            static TRACEPOINTS: $crate::trace::Tracepoints;
        }
        // SAFETY: Only `drivers/trace.c` defines symbols with this prefix, as constants of this type.
        unsafe { &TRACEPOINTS }
    }};
}
