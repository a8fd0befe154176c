// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `set` order: finds a field of a reply by the name that the trace gives it, and overwrites it.

use crate::describe::describe;
use efa_wire::{inspect::Inspect, Wire};
use serde_json::Value;
use std::net::Ipv6Addr;

/// The wire type of a reply's body.
#[derive(Clone, Copy)]
pub(crate) struct ReplyFormat {
    size: usize,
    /// Decodes the start of a reply for the trace.
    pub(crate) describe: fn(&[u8]) -> Value,
}

impl ReplyFormat {
    pub(crate) const fn of<T: Wire + Inspect>() -> Self {
        Self {
            size: size_of::<T>(),
            describe: |bytes| T::ref_from_prefix(bytes).map_or(Value::Null, |(t, _)| describe(t)),
        }
    }

    /// Decodes a reply that is all zeros, but for `bit`.
    fn with_bit(&self, bit: Option<usize>) -> Value {
        let mut bytes = vec![0; self.size];
        if let Some(bit) = bit {
            bytes[bit / 8] = 1 << (bit % 8);
        }
        (self.describe)(&bytes)
    }
}

/// A value for a range of bits in a reply, which is little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FieldValue {
    first_bit: usize,
    width: usize,
    value: u128,
}

/// Parses the value of a field of `width` bits, which the trace shows as `zero` when it is zero.
fn parse_value(text: &str, zero: &Value, width: usize) -> Result<u128, String> {
    if width > 128 {
        Err("name one of its elements".into())
    } else if zero == "::" {
        let gid: Ipv6Addr = text.parse().map_err(|_| "use an IPv6 address")?;
        Ok(u128::from_le_bytes(gid.octets()))
    } else if zero == "00".repeat(width.div_ceil(8)).as_str() {
        let bytes = u128::from_str_radix(text, 16).ok();
        let bytes = bytes.filter(|_| text.len() == width / 4 && !text.starts_with('+'));
        let bytes = bytes.ok_or_else(|| format!("use {} hex digits", width / 4))?;
        Ok(bytes.swap_bytes() >> (128 - width))
    } else {
        let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |hex| (hex, 16));
        let max = u128::MAX >> (128 - width);
        let number = u128::from_str_radix(digits, radix).ok();
        (number.filter(|&n| n <= max)).ok_or_else(|| format!("use 0 to {max:#x}"))
    }
}

impl FieldValue {
    /// Parses `field=text` for the reply to `command`. Also returns that reply's name in `formats`.
    pub(super) fn parse(
        formats: Vec<(String, ReplyFormat)>,
        command: &str,
        field: &str,
        text: &str,
    ) -> Result<(String, Self), String> {
        let mut known = Vec::new();
        for (name, format) in formats {
            let prefix = match name.split_once(':') {
                Some((union, subtype)) if union == command => format!("{subtype}."),
                None if name == command => String::new(),
                _ => continue,
            };
            let zeros = format.with_bit(None);
            let keys = zeros.as_object().into_iter().flatten();
            known.extend(keys.map(|(key, _)| format!("{prefix}{key}")));
            let Some(path) = field.strip_prefix(&prefix) else {
                continue;
            };
            let path = format!("/{}", path.replace('.', "/"));
            let Some(zero) = zeros.pointer(&path) else {
                continue;
            };
            // The wire types do not tell offsets: a field's bits are those that change its value.
            let changes = |&bit: &usize| format.with_bit(Some(bit)).pointer(&path) != Some(zero);
            let bits: Vec<_> = (0..8 * format.size).filter(changes).collect();
            let value = parse_value(text, zero, bits.len());
            let value = Self {
                first_bit: bits[0],
                width: bits.len(),
                value: value.map_err(|cure| format!("{field} cannot be '{text}'; {cure}"))?,
            };
            return Ok((name, value));
        }
        Err(match known.is_empty() {
            true => format!("'{command}' has no reply with fields, so '{field}' cannot be set"),
            false => format!(
                "{command}'s reply has no field '{field}'; use one of {}",
                known.join(", ")
            ),
        })
    }

    /// Writes the value to `body`, as far as the body reaches. A failed MANA request has no body.
    pub(super) fn store(&self, body: &mut [u8]) {
        for index in 0..self.width {
            let (at, bit) = (self.first_bit + index, (self.value >> index) as u8 & 1);
            if let Some(byte) = body.get_mut(at / 8) {
                *byte = *byte & !(1 << (at % 8)) | bit << (at % 8);
            }
        }
    }
}
