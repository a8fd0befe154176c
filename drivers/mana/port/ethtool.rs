// SPDX-License-Identifier: GPL-2.0

//! A port's `ethtool_ops`.
//!
//! The device cannot resize a queue, so changing the channels, the rings or the private flag
//! recreates all queues. RSS and coalescing are changed while the queues run.
//!
//! C counterpart: `mana_ethtool.c`.

use super::Port;
use crate::steering::{
    self,
    Changes, //
};
use gdma::Moderator;
use kernel::{
    fmt,
    prelude::*, //
};
use netdev::{
    ethtool::{
        Coalesce,
        Ethtool,
        Moderation,
        Rings,
        Rss,
        Setting, //
    },
    rx::HashType,
    ExtAck,
    Locked, //
};

/// A WQ must be at least one 4 KiB page, which holds this many of the smallest WQEs.
#[doc(alias("MIN_RX_BUFFERS_PER_QUEUE", "MIN_TX_BUFFERS_PER_QUEUE"))]
const MIN_RING: u32 = 128;
#[doc(alias("MAX_RX_BUFFERS_PER_QUEUE", "MAX_TX_BUFFERS_PER_QUEUE"))]
const MAX_RINGS: Rings = Rings {
    rx: 8192,
    tx: 16384,
};

/// The `rx-cqe-nsecs` to report if the device is too old to report its own.
#[doc(alias = "MANA_RX_CQE_NSEC_DEF")]
const DEFAULT_RX_CQE_NSECS: u32 = 2048;

/// Rounds a ring size up to a power of two, as the device requires.
fn ring_size(wanted: u32) -> Result<u32> {
    wanted
        .checked_next_power_of_two()
        .filter(|_| wanted >= MIN_RING)
        .ok_or(EINVAL)
}

fn check_moderation(wanted: Moderation, supported: bool, extack: &ExtAck<'_>) -> Result {
    let within = |value, max| (Moderator::MIN..=max).contains(&value);
    if !supported {
        (wanted == Moderation::default())
            .then_some(())
            .ok_or_else(|| extack.set_msg(EOPNOTSUPP, c"the device has no interrupt moderation"))
    } else if within(wanted.delay.usecs, Moderator::MAX_MICROSECONDS)
        && within(wanted.delay.frames, Moderator::MAX_COMPLETIONS)
    {
        Ok(())
    } else {
        Err(extack.set_msg(
            EINVAL,
            c"an interrupt can wait for 1 to 1023 us and 1 to 255 frames",
        ))
    }
}

/// `mana_ethtool_ops` in C.
impl Ethtool for Port {
    /// `mana_priv_flag_bits` and `mana_get_strings_priv_flags()` in C. Bit 0 is
    /// `MANA_PRIV_FLAG_USE_FULL_PAGE_RXBUF`.
    const PRIV_FLAGS: &'static [&'static str] = &["full-page-rx"];

    const HASH_TYPES: &'static [HashType] = steering::STANDARD_HASH_TYPES;

    /// `mana_get_link_ksettings()` in C.
    fn link_speed(&self) -> Option<u32> {
        self.state.lock().max_speed(&self.status).ok()
    }

    /// `mana_get_channels()` and `mana_get_rx_ring_count()` in C.
    fn get_channels(&self) -> Setting<u16> {
        let state = self.state.lock();
        Setting {
            current: state.settings.channels,
            max: state.vport.max_queues().min(self.channels.len() as u16),
        }
    }

    /// `mana_set_channels()` in C.
    fn set_channels(&self, ndev: &Locked<'_>, count: u16) -> Result {
        if count == 0 {
            return Err(EINVAL);
        }
        self.reconfigure(ndev, |settings| settings.channels = count)
    }

    /// `mana_get_ringparam()` in C.
    fn get_ringparam(&self) -> Setting<Rings> {
        Setting {
            current: self.state.lock().settings.rings,
            max: MAX_RINGS,
        }
    }

    /// `mana_set_ringparam()` in C.
    fn set_ringparam(&self, ndev: &Locked<'_>, rings: Rings) -> Result {
        let rings = Rings {
            rx: ring_size(rings.rx)?,
            tx: ring_size(rings.tx)?,
        };
        self.reconfigure(ndev, |settings| settings.rings = rings)
    }

    fn update_stats(&self) {
        self.query_stats();
    }

    fn get_ethtool_stats(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        self.visit_stats(visit);
    }

    /// `mana_get_priv_flags()` in C.
    fn get_priv_flags(&self) -> u32 {
        self.state.lock().settings.full_page.into()
    }

    /// `mana_set_priv_flags()` in C.
    fn set_priv_flags(&self, ndev: &Locked<'_>, flags: u32) -> Result {
        if flags == self.get_priv_flags() {
            return Ok(());
        }
        self.reconfigure(ndev, |settings| settings.full_page = flags != 0)
    }

    /// `mana_get_coalesce()` in C.
    fn get_coalesce(&self) -> Result<Coalesce> {
        let state = self.state.lock();
        let rx_cqe_frames = state.steering.rx_cqe_frames;
        Ok(Coalesce {
            rx: state.settings.rx_moderation,
            tx: state.settings.tx_moderation,
            rx_cqe_frames,
            rx_cqe_nsecs: match state.rx_cqe_nsecs {
                0 if state.queues.is_some() && rx_cqe_frames > 1 => DEFAULT_RX_CQE_NSECS,
                wait => wait,
            },
        })
    }

    /// `mana_set_coalesce()` in C.
    fn set_coalesce(&self, wanted: &Coalesce, extack: &ExtAck<'_>) -> Result {
        let state = &mut *self.state.lock();
        for moderation in [wanted.rx, wanted.tx] {
            check_moderation(moderation, state.vport.gd.caps().moderation(), extack)?;
        }
        if !matches!(
            (wanted.rx_cqe_frames, state.vport.properties.coalesce_8),
            (1 | 4, _) | (8, true)
        ) {
            return Err(extack.set_msg(
                EINVAL,
                c"a completion reports 1 or 4 frames, or on newer devices 8",
            ));
        }

        if wanted.rx_cqe_frames != state.steering.rx_cqe_frames {
            let mut steering = state.steering.with(None, None)?;
            steering.rx_cqe_frames = wanted.rx_cqe_frames;
            if let Some(queues) = &state.queues {
                state.rx_cqe_nsecs = queues.steer(Some((&steering, Changes::default())))?;
            }
            state.steering = steering;
        }
        let settings = &mut state.settings;
        if (settings.rx_moderation, settings.tx_moderation) != (wanted.rx, wanted.tx) {
            (settings.rx_moderation, settings.tx_moderation) = (wanted.rx, wanted.tx);
            state
                .queues
                .iter()
                .for_each(|queues| queues.moderate(settings));
        }
        Ok(())
    }

    /// `mana_get_rxfh()`, `mana_get_rxfh_key_size()` and `mana_rss_indir_size()` in C.
    fn get_rxfh(&self, visit: &mut dyn FnMut(Rss<'_>)) {
        let steering = &self.state.lock().steering;
        visit(Rss {
            key: &steering.key,
            table: &steering.table,
        });
    }

    /// `mana_set_rxfh()` in C.
    fn set_rxfh(&self, key: Option<&[u8]>, table: Option<&[u32]>) -> Result {
        let state = &mut *self.state.lock();
        if table
            .into_iter()
            .flatten()
            .any(|&channel| channel >= state.settings.channels.into())
        {
            return Err(EINVAL);
        }
        let steering = state.steering.with(key, table)?;
        if let Some(queues) = &state.queues {
            let changes = Changes {
                key: key.is_some(),
                table: table.is_some(),
            };
            queues.steer(Some((&steering, changes))).inspect_err(|_| {
                // The device may have applied the request anyway, so restore the old values. A
                // second failure is logged.
                let _ = queues.steer(Some((&state.steering, changes)));
            })?;
        }
        state.steering = steering;
        Ok(())
    }
}
