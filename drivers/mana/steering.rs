// SPDX-License-Identifier: GPL-2.0

//! A port's RX steering: the RSS key, the indirection table and CQE coalescing.
//!
//! `MANA_CONFIG_VPORT_RX` sets all three. The device's table holds WQ object handles, which change
//! whenever the queues are recreated, so the table here holds queue indices.
//!
//! C counterpart: the RSS fields of `struct mana_port_context`.

use kernel::prelude::*;
use mana_wire::eth::HASH_KEY_SIZE;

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
