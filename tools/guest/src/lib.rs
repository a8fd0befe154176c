// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the programs inside the guest share: safe wrappers over the stock
//! libibverbs, the raw uverbs ABI, netlink and sysfs. [`efa`] and [`mana`] are
//! vendor-specific, and [`any`] chooses between [`efa`] and [`roce`] at run time.

pub mod any;
pub mod buffer;
pub mod cm;
pub mod efa;
pub mod hosts;
pub mod interface;
pub mod mana;
pub mod netdev;
pub mod nldev;
pub mod orders;
pub mod pattern;
pub mod roce;
pub mod slot;
pub mod statistic;
pub mod sysfs;
pub mod uverbs;
pub mod verbs;
pub mod wait;
pub mod worker;
pub mod xdp;
pub mod xsk;

/// Generated bindings to the headers named in `headers.h`.
#[allow(nonstandard_style, unnecessary_transmutes, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
