// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The check of the example driver, which has no provider.

use std::path::Path;

use anyhow::Result;
use nix::libc;
use rdma_guest::sys::*;
use rdma_guest::uverbs::Uverbs;

use crate::expect::errno;
use crate::{Check, Target};

pub const CHECKS: &[Check] = checks! {
    "raw-pd", raw_pd, "the example driver, on uverbs0, allocates a PD and refuses an MR";
};

fn raw_pd(_: &Target) -> Result<()> {
    let node = Uverbs::open(Path::new("/dev/infiniband/uverbs0"), RDMA_DRIVER_UNKNOWN)?;
    node.call(&ib_uverbs_get_context::default(), &[], 0)?;
    let (pd, _) = node.call(&ib_uverbs_alloc_pd::default(), &[], 0)?;
    let region = ib_uverbs_reg_mr {
        pd_handle: pd.pd_handle,
        length: 1,
        ..Default::default()
    };
    errno("a region", node.call(&region, &[], 0), libc::EOPNOTSUPP)
}
