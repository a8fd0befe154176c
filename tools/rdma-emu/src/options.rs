// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The argument of `--device`: `KIND[,key=value...]`.

use crate::{bus::Bus, efa, fabric::Model};
use std::{fmt::Display, io, ops::RangeInclusive, str::FromStr};

/// A device's kind and settings.
#[derive(Clone, Debug)]
pub enum DeviceOptions {
    /// An Elastic Fabric Adapter.
    Efa(efa::Config),
}

impl DeviceOptions {
    /// Makes the `index`-th device of a fabric.
    pub(crate) fn build(&self, index: usize, bus: Bus) -> io::Result<Box<dyn Model>> {
        match self {
            Self::Efa(config) => Ok(Box::new(efa::Efa::new(config.clone(), index, bus)?)),
        }
    }
}

impl FromStr for DeviceOptions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let kind = parts.next().unwrap_or_default();
        let settings = parts.map(Setting::parse).collect::<Result<Vec<_>, _>>()?;
        match kind {
            "efa" => efa::Config::parse(&settings).map(Self::Efa),
            _ => Err(format!("unknown device kind '{kind}'; use efa")),
        }
    }
}

/// One `key=value`.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub(crate) key: &'a str,
    pub(crate) value: &'a str,
}

impl<'a> Setting<'a> {
    fn parse(text: &'a str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((key, value)) => Ok(Self { key, value }),
            None => Err(format!("option '{text}' has no value; write key=value")),
        }
    }

    /// The error for a value that is not `wanted`.
    pub(crate) fn bad(self, wanted: impl Display) -> String {
        format!("{} cannot be '{}'; use {wanted}", self.key, self.value)
    }

    pub(crate) fn number<T: FromStr + PartialOrd + Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Result<T, String> {
        let number = self.value.parse().ok().filter(|n| range.contains(n));
        number.ok_or_else(|| self.bad(format!("{} to {}", range.start(), range.end())))
    }

    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, String> {
        let chosen = choices.iter().find(|(name, _)| *name == self.value);
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.bad(format!("one of {}", names.join(", ")))
        })
    }

    pub(crate) fn switch(self) -> Result<bool, String> {
        self.choice(&[("on", true), ("off", false)])
    }
}
