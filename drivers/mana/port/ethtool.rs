// SPDX-License-Identifier: GPL-2.0

//! A port's settings.

use super::Port;
use crate::steering::Changes;
use gdma::Moderator;
use kernel::{
    fmt,
    prelude::*, //
};
use netdev::{
    ethtool::{
        Coalescing,
        Ethtool,
        Moderation,
        Rings,
        Rss,
        Setting, //
    },
    Control,
    Reason, //
};

/// A work queue of this many entries is the one page that the device needs.
const MIN_RING: u32 = 128;
const MAX_RINGS: Rings = Rings {
    rx: 8192,
    tx: 16384,
};

/// What to report for a device too old to say how long a completion waits.
const DEFAULT_COMPLETION_WAIT_NS: u32 = 2048;

/// Rounds a ring's size up to one that the device takes.
fn ring_size(wanted: u32) -> Result<u32> {
    wanted
        .checked_next_power_of_two()
        .filter(|_| wanted >= MIN_RING)
        .ok_or(EINVAL)
}

fn check_moderation(wanted: Moderation, supported: bool, reason: &Reason<'_>) -> Result {
    let within = |value, max| (Moderator::MIN..=max).contains(&value);
    if !supported {
        (wanted == Moderation::default())
            .then_some(())
            .ok_or_else(|| reason.refuse(EOPNOTSUPP, c"the device has no interrupt moderation"))
    } else if within(wanted.delay.microseconds, Moderator::MAX_MICROSECONDS)
        && within(wanted.delay.frames, Moderator::MAX_COMPLETIONS)
    {
        Ok(())
    } else {
        Err(reason.refuse(
            EINVAL,
            c"an interrupt can wait for 1 to 1023 us and 1 to 255 frames",
        ))
    }
}

impl Ethtool for Port {
    const FLAGS: &'static [&'static str] = &["full-page-rx"];

    fn speed(&self) -> Option<u32> {
        self.state.lock().max_speed(&self.status).ok()
    }

    fn channels(&self) -> Setting<u16> {
        let state = self.state.lock();
        Setting {
            current: state.settings.channels,
            max: state.vport.max_queues().min(self.channels.len() as u16),
        }
    }

    fn set_channels(&self, control: &Control<'_>, count: u16) -> Result {
        if count == 0 {
            return Err(EINVAL);
        }
        self.reconfigure(control, |settings| settings.channels = count)
    }

    fn rings(&self) -> Setting<Rings> {
        Setting {
            current: self.state.lock().settings.rings,
            max: MAX_RINGS,
        }
    }

    fn set_rings(&self, control: &Control<'_>, rings: Rings) -> Result {
        let rings = Rings {
            rx: ring_size(rings.rx)?,
            tx: ring_size(rings.tx)?,
        };
        self.reconfigure(control, |settings| settings.rings = rings)
    }

    fn refresh_counters(&self) {
        self.query_counters();
    }

    fn counters(&self, visit: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        self.visit_counters(visit);
    }

    fn flags(&self) -> u32 {
        self.state.lock().settings.whole_pages.into()
    }

    fn set_flags(&self, control: &Control<'_>, flags: u32) -> Result {
        if flags == self.flags() {
            return Ok(());
        }
        self.reconfigure(control, |settings| settings.whole_pages = flags != 0)
    }

    fn coalescing(&self) -> Result<Coalescing> {
        let state = self.state.lock();
        let completion_frames = state.steering.completion_frames;
        Ok(Coalescing {
            rx: state.settings.rx_moderation,
            tx: state.settings.tx_moderation,
            completion_frames,
            completion_nanoseconds: match state.completion_wait {
                0 if state.queues.is_some() && completion_frames > 1 => DEFAULT_COMPLETION_WAIT_NS,
                wait => wait,
            },
        })
    }

    fn set_coalescing(&self, wanted: &Coalescing, reason: &Reason<'_>) -> Result {
        let state = &mut *self.state.lock();
        for moderation in [wanted.rx, wanted.tx] {
            check_moderation(moderation, state.vport.gd.caps().moderation(), reason)?;
        }
        if !matches!(
            (wanted.completion_frames, state.vport.properties.coalesce_8),
            (1 | 4, _) | (8, true)
        ) {
            return Err(reason.refuse(
                EINVAL,
                c"a completion reports 1 or 4 frames, or on newer devices 8",
            ));
        }

        if wanted.completion_frames != state.steering.completion_frames {
            let mut steering = state.steering.with(None, None)?;
            steering.completion_frames = wanted.completion_frames;
            if let Some(queues) = &state.queues {
                state.completion_wait = queues.steer(Some((&steering, Changes::default())))?;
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

    fn rss(&self, visit: &mut dyn FnMut(Rss<'_>)) {
        let steering = &self.state.lock().steering;
        visit(Rss {
            key: &steering.key,
            table: &steering.table,
        });
    }

    fn set_rss(&self, key: Option<&[u8]>, table: Option<&[u32]>) -> Result {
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
                // The request may have been carried out all the same. A second failure is logged.
                let _ = queues.steer(Some((&state.steering, changes)));
            })?;
        }
        state.steering = steering;
        Ok(())
    }
}
