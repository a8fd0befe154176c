// SPDX-License-Identifier: GPL-2.0

//! What the Ethernet function says about itself, and what follows for its ports.

use kernel::prelude::*;
use mana_wire::eth::{
    DeviceConfig,
    MAX_PORTS, //
};

const STANDARD_MTU: u32 = 1500;
/// The least that IPv4 allows.
const MIN_MTU: u32 = 68;
pub(crate) const DEFAULT_CHANNELS: u16 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Properties {
    /// At least one.
    pub(crate) ports: u16,
    pub(crate) max_mtu: u32,
    pub(crate) bare_metal: bool,
    pub(crate) coalesce_8: bool,
}

impl Properties {
    /// Gives `EPROTO` if the device leaves nothing to drive.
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

    /// Returns the first vector of port `index`, and the most channels that it can have, of the
    /// `queues` that the adapter allows.
    ///
    /// The first of the `vectors` is for management. Ports share the others, unless each can have
    /// the default number of channels to itself.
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
