// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Network faults: loss, reordering and lag of the frames that one device sends.

use super::Random;
use std::time::Duration;

/// The longest lag in milliseconds, which limits how many frames can queue up in a device.
const MAX_LAG: u64 = 1000;

/// A `loss`, `reorder` or `lag` order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Impairment {
    Loss(usize),
    Reorder(usize),
    Lag(Duration),
}

impl Impairment {
    /// Returns `None` if `text` is another kind of order.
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

/// What the network does with a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delivery {
    Delivered,
    Lost,
    /// The frame is delivered, and its response is lost.
    ResponseLost,
    /// The frame is delivered after a later one, and its response is lost.
    Reordered,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Network {
    /// In percent.
    loss: usize,
    reorder: usize,
    /// The interval between the device's bursts of sending.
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

    /// Whether a response can be missing even though the peer exists.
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
            Delivery::ResponseLost
        } else {
            Delivery::Delivered
        }
    }
}
