// SPDX-License-Identifier: GPL-2.0

//! RX steering: directing a vport's frames to the RQs of an RSS QP.
//!
//! `MANA_CONFIG_VPORT_RX` sets the hash key and the indirection table, and enables reception.
//! Reception must be disabled before the RQs are destroyed, or frames would complete on whichever
//! CQs get the same IDs next.
//!
//! C counterpart: `mana_ib_cfg_vport_steering()` in `qp.c`.

use gdma::GdmaDev;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};
use mana_wire::{
    eth::{
        ConfigureRx,
        ConfigureRxV2,
        HashTypes,
        PortConfig,
        Switch,
        DEFAULT_TABLE_SIZE,
        HASH_KEY_SIZE,
        NO_HANDLE, //
    },
    U64, //
};

pub(super) type Key = [u8; HASH_KEY_SIZE];

/// Returns the Toeplitz key of a request: its first `length` bytes, zero-padded. If `length` is
/// zero, returns the host's RSS key.
pub(super) fn key(mut bytes: Key, length: u32) -> Result<Key> {
    if length == 0 {
        return Ok(netdev::rss_key());
    }
    bytes.get_mut(length as usize..).ok_or(EINVAL)?.fill(0);
    Ok(bytes)
}

/// A vport on which reception is enabled. Dropping this disables it.
pub(super) struct Steering {
    gd: Arc<GdmaDev>,
    /// The request that disables reception.
    stop: ConfigureRx,
    /// The zeroed indirection table that follows `stop`. It is allocated in advance, so that
    /// stopping cannot fail for lack of memory.
    blank: KVec<U64>,
    stopped: AtomicFlag,
}

impl Steering {
    /// Enables reception, spread over the RQs with these `handles`. Their number must divide the
    /// size of the indirection table.
    #[doc(alias = "mana_ib_cfg_vport_steering")]
    pub(super) fn start(
        gd: &Arc<GdmaDev>,
        port: &PortConfig,
        handles: &[U64],
        key: Key,
    ) -> Result<Self> {
        let request = |entries: usize| ConfigureRx {
            port: port.port,
            table_size: (entries as u16).into(),
            table_offset: ConfigureRx::TABLE_OFFSET.into(),
            ..Default::default()
        };
        let mut table = KVec::with_capacity(DEFAULT_TABLE_SIZE, GFP_KERNEL)?;
        for handle in handles.iter().cycle().take(DEFAULT_TABLE_SIZE) {
            table.push(*handle, GFP_KERNEL)?;
        }
        let fields = ConfigureRx {
            receive: Switch::ON,
            rss: Switch::from(handles.len() > 1),
            update_default: 1,
            update_key: 1,
            update_table: 1,
            default_wq: *handles.last().ok_or(EINVAL)?,
            key,
            coalesce: 1,
            ..request(table.len())
        };
        // Built before the request is sent, so that an error disables reception again: a request
        // that timed out may still take effect.
        let this = Self {
            gd: gd.clone(),
            stop: ConfigureRx {
                default_wq: NO_HANDLE.into(),
                hash_types: HashTypes::STANDARD,
                ..request(port.table_entries())
            },
            blank: KVec::from_elem(U64::ZERO, port.table_entries(), GFP_KERNEL)?,
            stopped: AtomicFlag::new(false),
        };
        gd.run_with(&ConfigureRxV2 { fields }, table.as_bytes())?;
        Ok(this)
    }

    /// Disables reception, unless that is already done. The RQs are not fenced afterwards, as the
    /// fence CQE would go to a CQ that user space polls.
    #[doc(alias = "mana_disable_vport_rx")]
    pub(super) fn stop(&self) -> Result {
        if !self.stopped.load(Relaxed) {
            self.gd.run_with(&self.stop, self.blank.as_bytes())?;
            self.stopped.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        // `run_with` logs a failure.
        let _ = self.stop();
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_ib_rs_rss_key)]
mod tests {
    use super::*;

    #[test]
    fn a_short_key_is_padded_with_zeros() {
        let mut padded = [0; HASH_KEY_SIZE];
        padded[..3].fill(7);
        assert_eq!(key([7; HASH_KEY_SIZE], 3), Ok(padded));
        assert_eq!(key([7; HASH_KEY_SIZE], 40), Ok([7; HASH_KEY_SIZE]));
    }

    #[test]
    fn no_key_means_that_of_the_host() {
        assert_eq!(key([7; HASH_KEY_SIZE], 0), Ok(netdev::rss_key()));
    }

    #[test]
    fn a_long_key_is_refused() {
        assert_eq!(key([7; HASH_KEY_SIZE], 41), Err(EINVAL));
        assert_eq!(key([7; HASH_KEY_SIZE], u32::MAX), Err(EINVAL));
    }
}
