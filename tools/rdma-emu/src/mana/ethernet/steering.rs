// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RX steering (RSS): a Toeplitz hash and an indirection table choose each frame's RQ.
//!
//! The driver sets it up with `configure_rx`, which is `mana_cfg_vport_steering` in the C driver.

use super::offload::{Headers, TCP, UDP};
use mana_wire::eth::{HashTypes, HASH_KEY_SIZE};

/// A vPort's RX settings. RQs are given by slot.
#[derive(Clone)]
pub(in crate::mana) struct Steering {
    pub(in crate::mana) receive: bool,
    pub(in crate::mana) rss: bool,
    pub(in crate::mana) default: Option<u32>,
    pub(in crate::mana) table: Vec<u32>,
    pub(in crate::mana) key: [u8; HASH_KEY_SIZE],
    pub(in crate::mana) hash_types: HashTypes,
    /// The most packets in one completion.
    pub(in crate::mana) coalesce: usize,
}

impl Default for Steering {
    fn default() -> Self {
        Self {
            receive: false,
            rss: false,
            default: None,
            table: Vec::new(),
            key: [0; HASH_KEY_SIZE],
            hash_types: HashTypes::STANDARD,
            coalesce: 1,
        }
    }
}

fn toeplitz<'a>(key: &[u8], input: impl Iterator<Item = &'a u8>) -> u32 {
    input.zip(key.windows(5)).fold(0, |hash, (byte, window)| {
        let window = window
            .iter()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let set_bits = (0..8).filter(|bit| byte & (0x80 >> bit) != 0);
        set_bits.fold(hash, |hash, bit| hash ^ (window >> (8 - bit)) as u32)
    })
}

impl Steering {
    /// Whether frames are being steered to the RQ in `slot`.
    pub(in crate::mana) fn steers_to(&self, slot: u32) -> bool {
        self.receive && (self.default == Some(slot) || (self.rss && self.table.contains(&slot)))
    }

    /// The hash type and the hash of `frame`, if RSS is on for its type.
    pub(super) fn hash(&self, frame: &[u8], headers: &Headers) -> Option<(HashTypes, u32)> {
        let (none, ipv6) = (HashTypes::default(), headers.ipv6);
        let with_ports = match headers.protocol {
            Some(TCP) => none.with_tcp_ipv4(!ipv6).with_tcp_ipv6(ipv6),
            Some(UDP) => none.with_udp_ipv4(!ipv6).with_udp_ipv6(ipv6),
            _ => none,
        };
        let choices = [
            (with_ports, frame.get(headers.ip.end..headers.ip.end + 4)),
            (none.with_ipv4(!ipv6).with_ipv6(ipv6), Some(&[][..])),
        ];
        let (kind, ports) = choices.into_iter().find_map(|(kind, ports)| {
            let enabled = self.rss && kind.get() & self.hash_types.get() != 0;
            Some((kind, ports.filter(|_| enabled)?))
        })?;
        let input = frame[headers.addresses.clone()].iter().chain(ports);
        Some((kind, toeplitz(&self.key, input)))
    }

    /// The slot of the RQ for a frame with this hash, or `None` if RX is disabled.
    pub(super) fn queue(&self, hash: Option<u32>) -> Option<u32> {
        let index = hash.and_then(|hash| (hash as usize).checked_rem(self.table.len()));
        let slot = index.map(|index| self.table[index]).or(self.default);
        slot.filter(|_| self.receive)
    }
}
