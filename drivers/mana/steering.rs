// SPDX-License-Identifier: GPL-2.0

//! A port's RX steering: the RSS key, the indirection table and CQE coalescing.
//!
//! `MANA_CONFIG_VPORT_RX` sets all three. The device's table holds WQ object handles, which change
//! whenever the queues are recreated, so the table here holds queue indices.
//!
//! C counterpart: the RSS fields of `struct mana_port_context`.

use kernel::prelude::*;
use mana_wire::eth::{
    HashTypes,
    HASH_KEY_SIZE, //
};
use netdev::rx::HashType;

/// The meaning of each bit of [`HashTypes`].
const HASH_TYPES: [HashType; 9] = [
    HashType::Ipv4,
    HashType::TcpIpv4,
    HashType::UdpIpv4,
    HashType::Ipv6,
    HashType::TcpIpv6,
    HashType::UdpIpv6,
    HashType::Ipv6Ex,
    HashType::TcpIpv6Ex,
    HashType::UdpIpv6Ex,
];

/// The hashes that the driver enables.
pub(crate) const STANDARD_HASH_TYPES: &[HashType] = HASH_TYPES
    .split_at(HashTypes::STANDARD.get().count_ones() as usize)
    .0;

/// Converts the hash types of a CQE. If there are several, one with ports comes first, as in C.
#[inline(always)]
pub(crate) fn hash_type(types: HashTypes) -> HashType {
    static TABLE: [HashType; 1 << HASH_TYPES.len()] = {
        let (mut table, mut bits) = ([HashType::None; 1 << HASH_TYPES.len()], 1);
        while bits < table.len() {
            let with_ports = bits & HashTypes::WITH_PORTS.get() as usize;
            let chosen = if with_ports != 0 { with_ports } else { bits };
            table[bits] = HASH_TYPES[chosen.ilog2() as usize];
            bits += 1;
        }
        table
    };
    TABLE[usize::from(types.get()) % TABLE.len()]
}

#[doc(alias = "mana_cleanup_indir_table")]
pub(crate) struct Steering {
    #[doc(alias = "hashkey")]
    pub(crate) key: [u8; HASH_KEY_SIZE],
    /// The RX queue index for each hash bucket.
    #[doc(alias = "indir_table")]
    pub(crate) table: KVec<u32>,
    /// The most frames that one CQE reports: 1, 4 or 8.
    #[doc(alias("cqe_coalescing_enable", "cqe8_coalescing_enable"))]
    pub(crate) rx_cqe_frames: u32,
}

/// The parts of a [`Steering`] that a request updates in the device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Changes {
    #[doc(alias = "update_hash")]
    pub(crate) key: bool,
    #[doc(alias = "update_tab")]
    pub(crate) table: bool,
}

impl Changes {
    pub(crate) const ALL: Self = Self {
        key: true,
        table: true,
    };
}

impl Steering {
    /// Creates the default: the host's RSS key, an even spread over `channels`, and no coalescing.
    #[doc(alias = "mana_rss_table_alloc")]
    pub(crate) fn new(table_size: usize, channels: u16) -> Result<Self> {
        let mut this = Self {
            key: netdev::rss_key(),
            table: KVec::from_elem(0, table_size, GFP_KERNEL)?,
            rx_cqe_frames: 1,
        };
        this.fit(channels, false);
        Ok(this)
    }

    /// Resets the table to an even spread over `channels`, unless `keep` is set and every entry is
    /// below `channels`.
    #[doc(alias("mana_rss_table_init", "ethtool_rxfh_indir_default"))]
    pub(crate) fn fit(&mut self, channels: u16, keep: bool) {
        let channels = 0..u32::from(channels);
        if !keep || !self.table.iter().all(|entry| channels.contains(entry)) {
            self.table
                .iter_mut()
                .zip(channels.cycle())
                .for_each(|(entry, channel)| *entry = channel);
        }
    }

    /// Returns a copy with another key, another table or both.
    pub(crate) fn with(&self, key: Option<&[u8]>, table: Option<&[u32]>) -> Result<Self> {
        let mut copy = KVec::new();
        copy.extend_from_slice(table.unwrap_or(&self.table), GFP_KERNEL)?;
        Ok(Self {
            key: key.unwrap_or(&self.key).try_into().map_err(|_| EINVAL)?,
            table: copy,
            rx_cqe_frames: self.rx_cqe_frames,
        })
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_steering)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_with_ports_comes_first() {
        let none = HashTypes::default();
        assert_eq!(hash_type(none), HashType::None);
        assert_eq!(hash_type(none.with_ipv4(true)), HashType::Ipv4);
        assert_eq!(hash_type(none.with_udp_ipv4(true)), HashType::UdpIpv4);
        let extended = none.with_ipv6_ex(true);
        assert_eq!(hash_type(extended), HashType::Ipv6Ex);
        assert_eq!(hash_type(extended.with_tcp_ipv6(true)), HashType::TcpIpv6);
        assert_eq!(hash_type(none.with_udp_ipv6_ex(true)), HashType::UdpIpv6Ex);
    }

    #[test]
    fn a_chosen_table_is_kept_while_its_channels_exist() -> Result {
        let mut steering = Steering::new(4, 3)?;
        assert_eq!(steering.table[..], [0, 1, 2, 0]);
        steering = steering.with(None, Some(&[2, 2, 1, 2]))?;
        steering.fit(3, true);
        assert_eq!(steering.table[..], [2, 2, 1, 2]);
        steering.fit(2, true);
        assert_eq!(steering.table[..], [0, 1, 0, 1]);
        Ok(())
    }
}
