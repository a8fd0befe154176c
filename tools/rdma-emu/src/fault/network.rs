// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A network that loses, reorders and delays what one device sends.

use super::Random;
use std::time::Duration;

/// The longest lag in milliseconds, which bounds what can pile up in a device.
const MAX_LAG: u64 = 1000;

/// One way in which the network is bad.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Impairment {
    Loss(usize),
    Reorder(usize),
    Lag(Duration),
}

impl Impairment {
    /// Returns `None` for a text that is about something else.
    pub(super) fn parse(text: &str) -> Option<Result<Self, String>> {
        let (name, number) = text.split_once('-')?;
        let (limit, make): (_, fn(u64) -> Self) = match name {
            "loss" => (100, |percent| Self::Loss(percent as usize)),
            "reorder" => (100, |percent| Self::Reorder(percent as usize)),
            "lag" => (MAX_LAG, |ms| Self::Lag(Duration::from_millis(ms))),
            _ => return None,
        };
        let number = number.parse().ok().filter(|&number| number <= limit);
        let error = || format!("'{text}' is out of range; use {name}-0 to {name}-{limit}");
        Some(number.map(make).ok_or_else(error))
    }
}

/// What becomes of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Delivered,
    Lost,
    /// It arrives, and its answer does not.
    AnswerLost,
    /// It arrives after a later one, and too late for its answer to count.
    Reordered,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Network {
    /// In percent.
    loss: usize,
    reorder: usize,
    /// How long the device waits between two turns at sending.
    pub(crate) lag: Duration,
}

impl Network {
    pub(super) fn impair(&mut self, impairment: Impairment) {
        match impairment {
            Impairment::Loss(percent) => self.loss = percent,
            Impairment::Reorder(percent) => self.reorder = percent,
            Impairment::Lag(lag) => self.lag = lag,
        }
    }

    /// Whether a missing answer may mean something else than a missing peer.
    pub(crate) fn is_lossy(&self) -> bool {
        self.loss != 0 || self.reorder != 0
    }

    pub(crate) fn delivery(&self, random: &mut Random) -> Delivery {
        let mut happens = |percent| percent != 0 && random.below(100) < percent;
        if happens(self.loss) {
            Delivery::Lost
        } else if happens(self.reorder) {
            Delivery::Reordered
        } else if happens(self.loss) {
            Delivery::AnswerLost
        } else {
            Delivery::Delivered
        }
    }
}
