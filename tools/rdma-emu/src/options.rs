// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The argument of `--device`: `KIND[,key=value...]`.

use crate::{bus::Bus, efa, fabric::Model, mana};
use std::{fmt::Display, io, ops::RangeInclusive, str::FromStr};

/// A device's kind and settings.
#[derive(Clone, Debug)]
pub enum DeviceOptions {
    /// An Elastic Fabric Adapter.
    Efa(efa::Config),
    /// A Microsoft Azure Network Adapter.
    Mana(mana::Config),
}

impl DeviceOptions {
    /// Lists the options of each kind of device.
    pub fn help() -> String {
        format!(
            "Device options, with their defaults. One with a value in capitals is off unless given.\n\n\
            efa:\n{}\nmana:\n{}",
            efa::Config::help(),
            mana::Config::help()
        )
    }

    /// Makes the `index`-th device of a fabric.
    pub(crate) fn build(&self, index: usize, bus: Bus) -> io::Result<Box<dyn Model>> {
        match self {
            Self::Efa(config) => Ok(Box::new(efa::Efa::new(config.clone(), index, bus)?)),
            Self::Mana(config) => Ok(Box::new(mana::Mana::new(config.clone(), index, bus)?)),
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
            "mana" => mana::Config::parse(&settings).map(Self::Mana),
            _ => Err(format!("unknown device kind '{kind}'; use efa or mana")),
        }
    }
}

/// An option's key; its default, or in capitals the form of a value that is absent by default; and
/// what applies a value to a model's settings.
pub(crate) type Setter<C> = (
    &'static str,
    &'static str,
    fn(&mut C, Setting<'_>) -> Result<(), String>,
);

/// Makes a model's `OPTIONS` from `"key" ["default"] => field = value` rows, in which `$s` is the [`Setting`].
///
/// The model has a `Config` with `refusals`, and a function `refusal` that parses one.
macro_rules! options {
    ($s:ident $(, $extra:expr)*; $($key:literal [$default:literal] => $field:ident = $value:expr,)*) => {
        const OPTIONS: &[crate::options::Setter<Config>] = &[
            $(($key, $default, |config, $s| $value.map(|value| config.$field = value)),)*
            $($extra,)*
            ("refuse", "COMMAND:N", |config, s| refusal(s).map(|refusal| config.refusals.push(refusal))),
        ];
    };
}

pub(crate) fn list<C>(options: &[Setter<C>]) -> String {
    let line = |(key, default, _): &Setter<C>| format!("  {key}={default}\n");
    options.iter().map(line).collect()
}

/// Applies `settings` to the defaults of a device of `kind`.
pub(crate) fn configure<C: Default>(
    kind: &str,
    options: &[Setter<C>],
    settings: &[Setting<'_>],
) -> Result<C, String> {
    let mut config = C::default();
    for &setting in settings {
        let Some((.., set)) = options.iter().find(|(key, ..)| *key == setting.key) else {
            let keys = options.iter().map(|&(key, ..)| key);
            let nearest = keys.min_by_key(|key| strsim::damerau_levenshtein(key, setting.key));
            return Err(format!(
                "{kind} has no option '{}'; the nearest is '{}'",
                setting.key,
                nearest.unwrap_or_default()
            ));
        };
        set(&mut config, setting)?;
    }
    Ok(config)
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

    /// Parses `COMMAND:N`, which stands for the N-th use of one of `commands`.
    pub(crate) fn occasion<T: Copy>(
        self,
        commands: &[T],
        name: impl Fn(&T) -> String,
    ) -> Result<(T, u64), String> {
        let parse = || {
            let (wanted, ordinal) = self.value.split_once(':')?;
            let command = commands.iter().find(|command| name(command) == wanted)?;
            Some((*command, ordinal.parse().ok().filter(|&n| n > 0)?))
        };
        parse().ok_or_else(|| {
            let names: Vec<_> = commands.iter().map(&name).collect();
            self.bad(format!(
                "COMMAND:N, with N from 1 and COMMAND one of {}",
                names.join(", ")
            ))
        })
    }

    pub(crate) fn switch(self) -> Result<bool, String> {
        self.choice(&[("on", true), ("off", false)])
    }
}
