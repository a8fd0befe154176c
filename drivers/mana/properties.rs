// SPDX-License-Identifier: GPL-2.0

//! The limits of the Ethernet device, and the division of MSI-X vectors among its ports.
//!
//! The device reports its limits in the reply to `MANA_QUERY_DEV_CONFIG`.
//!
//! C counterpart: `mana_gd_query_device_cfg()` in `mana_en.c`.

use kernel::prelude::*;
use mana_wire::eth::{
    DeviceConfig,
    MAX_PORTS, //
};

/// The MTU to assume if old firmware reports none.
#[doc(alias = "ETH_DATA_LEN")]
const STANDARD_MTU: u32 = 1500;
/// The smallest MTU that IPv4 allows.
#[doc(alias = "ETH_MIN_MTU")]
const MIN_MTU: u32 = 68;
#[doc(alias = "MANA_DEF_NUM_QUEUES")]
pub(crate) const DEFAULT_CHANNELS: u16 = 16;

/// The validated reply to `MANA_QUERY_DEV_CONFIG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Properties {
    /// The number of vPorts, at least 1.
    #[doc(alias = "num_ports")]
    pub(crate) ports: u16,
    /// The highest MTU. Unlike the device's value, it excludes the Ethernet header.
    #[doc(alias = "adapter_mtu")]
    pub(crate) max_mtu: u32,
    /// Whether this is a bare-metal host, where the PF registers no vPort or filter.
    #[doc(alias = "bm_hostmode")]
    pub(crate) bare_metal: bool,
    /// Whether an RX CQE can report 8 frames.
    #[doc(alias = "cqe8_coalescing_sup")]
    pub(crate) coalesce_8: bool,
}

impl Properties {
    /// Fails with `EPROTO` if the device has no port, or its MTU is too small.
    pub(crate) fn parse(config: &DeviceConfig) -> Result<Self> {
        let this = Self {
            ports: config.ports.get().min(MAX_PORTS as u16),
            max_mtu: match config.max_frame.get() {
                0 => STANDARD_MTU,
                frame => u32::from(frame).saturating_sub(netdev::ETH_HLEN),
            },
            bare_metal: config.bare_metal != 0,
            coalesce_8: config.caps.coalesce_8(),
        };
        (this.ports != 0 && this.max_mtu >= MIN_MTU)
            .then_some(this)
            .ok_or(EPROTO)
    }

    /// Returns the first MSI-X vector of port `index`, and the most channels that the port can
    /// have. The device has `vectors` vectors, and allows `queues` queues.
    ///
    /// Vector 0 is the HWC's. Each port gets vectors of its own if there are enough for the default
    /// number of channels. Otherwise all ports share them.
    #[doc(alias("msi_sharing", "max_num_queues_vport"))]
    pub(crate) fn vectors(&self, index: u16, vectors: u32, queues: u16) -> (u32, u16) {
        let (spare, ports) = (vectors.saturating_sub(1), u32::from(self.ports));
        let share = 1
            << spare
                .checked_div(ports)
                .and_then(u32::checked_ilog2)
                .unwrap_or(0);
        let each = u32::from(queues).min(u32::from(DEFAULT_CHANNELS).max(share));
        if each * ports <= spare {
            (1 + u32::from(index) * each, each as u16)
        } else {
            (1, queues)
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_device_config)]
mod tests {
    use super::*;

    fn parse(ports: u16, max_frame: u16) -> Result<Properties> {
        Properties::parse(&DeviceConfig {
            ports: ports.into(),
            max_frame: max_frame.into(),
            ..Default::default()
        })
    }

    #[test]
    fn limits_are_capped_and_defaulted() {
        let limits = |found: Properties| (found.ports, found.max_mtu);
        assert_eq!(parse(2, 9014).map(limits), Ok((2, 9000)));
        assert_eq!(parse(u16::MAX, 0).map(limits), Ok((256, 1500)));
    }

    #[test]
    fn a_device_of_no_use_is_refused() {
        assert_eq!(parse(0, 1514), Err(EPROTO));
        assert_eq!(parse(1, 81), Err(EPROTO));
        assert_eq!(parse(1, 13), Err(EPROTO));
    }

    #[test]
    fn ports_share_vectors_only_if_they_must() -> Result {
        assert_eq!(parse(1, 0)?.vectors(0, 65, 64), (1, 64));
        assert_eq!(parse(2, 0)?.vectors(1, 65, 64), (33, 32));
        assert_eq!(parse(2, 0)?.vectors(1, 49, 48), (17, 16));
        assert_eq!(parse(2, 0)?.vectors(1, 25, 24), (1, 24));
        assert_eq!(parse(256, 0)?.vectors(255, 2, 1), (1, 1));
        Ok(())
    }
}
