// SPDX-License-Identifier: GPL-2.0

//! The rate of an Ethernet port whose net device the RDMA core does not know.
//!
//! The core tells only one RDMA device of a net device's link events, so a second one on the same
//! net device must not be given it.

use crate::{
    attr::{
        PortAttr,
        Speed,
        Width, //
    },
    bindings, //
};
use kernel_ext::net::RawNetDevice;

impl PortAttr {
    /// Sets the speed and the width to what the core shows for a RoCE port on `net`.
    ///
    /// This takes the RTNL lock.
    pub fn set_rate_of(&mut self, net: &dyn RawNetDevice) {
        // SAFETY: The net device is valid while it is borrowed.
        let mbps = unsafe { bindings::netdev_speed(net.as_raw().cast()) };
        (self.width, self.speed) = match mbps {
            0..=1_000 => (Width::X1, Speed::Sdr),
            1_001..=10_000 => (Width::X1, Speed::Fdr10),
            10_001..=20_000 => (Width::X4, Speed::Ddr),
            20_001..=25_000 => (Width::X1, Speed::Edr),
            25_001..=40_000 => (Width::X4, Speed::Fdr10),
            40_001..=50_000 => (Width::X2, Speed::Edr),
            50_001..=100_000 => (Width::X4, Speed::Edr),
            100_001..=200_000 => (Width::X4, Speed::Hdr),
            200_001.. => (Width::X4, Speed::Ndr),
        };
    }
}
