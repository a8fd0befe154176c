// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options of a MANA device, and the limits that have none.

use crate::describe::code_name;
use crate::fault::{Action, Order};
use crate::options::Setting;
use mana_wire::eth::{DEFAULT_TABLE_SIZE, MAX_TABLE_SIZE};
use mana_wire::message::MessageType;
use mana_wire::{PCI_DEVICE_PF, PCI_DEVICE_PF2, PCI_DEVICE_VF};
use std::time::Duration;

/// Requests that the management channel's one-page rings have room for.
const CHANNEL_DEPTH: u32 = 32;
pub(super) const MAX_EQ: u32 = 1024;
/// Ethernet work queues, of both directions and all ports.
pub(super) const MAX_WQ: u32 = 1024;
/// The bound on the ids of completion queues of all kinds.
pub(super) const CQ_IDS: u32 = 8192;
pub(super) const MAX_RING_SIZE: u64 = 1 << 26;
/// Pages in one DMA region.
pub(super) const MAX_REGION_PAGES: u32 = 1 << 22;
pub(super) const DEVICE_MEMORY: u64 = 1 << 20;
/// One fewer than a WQE holds, as a write's immediate takes the place of one.
pub(super) const MAX_SEND_SGE: u32 = 29;
pub(super) const MAX_READS: u32 = 16;

/// What a fault's order calls the opening of the management channel, and its closing.
pub(super) const ESTABLISH: &str = "establish";
pub(super) const TEARDOWN: &str = "teardown";

/// The `n`-th request of a type in the whole run, from 1.
pub(super) type Occasion = (MessageType, u64);

/// The settings of one MANA device. `Documentation/emulator.rst` describes them.
#[derive(Clone, Debug)]
pub struct Config {
    pub(super) id: u16,
    pub(super) bare_metal: bool,
    pub(super) ports: u8,
    pub(super) queues: u32,
    pub(super) vectors: u8,
    pub(super) max_mtu: u16,
    pub(super) table_size: usize,
    pub(super) link_speed_gbps: u32,
    pub(super) moderation: bool,
    /// Whether a CQ that is moderated with a delay or a count of 0 raises no event.
    pub(super) starve_cqs: bool,
    pub(super) coalesce_8: bool,
    pub(super) huge_pages: bool,
    pub(super) rdma: bool,
    pub(super) multi_port: bool,
    pub(super) error_cqes: bool,
    pub(super) device_counters: bool,
    pub(super) max_qp: u32,
    pub(super) max_qp_wr: u32,
    pub(super) max_cq: u32,
    pub(super) max_mr: u32,
    pub(super) max_pd: u32,
    pub(super) max_doorbells: u32,
    /// The ordinal of the RC or UC work request that kills its queue pair.
    pub(super) qp_fatal: Option<u64>,
    pub(super) link_down: Option<Occasion>,
    pub(super) link_up: Option<Occasion>,
    pub(super) reset: Option<Occasion>,
    pub(super) rdma_suspend: Option<Occasion>,
    pub(super) rdma_resume: Option<Occasion>,
    pub(super) stall: Option<Occasion>,
    pub(super) disable_sq: Option<Occasion>,
    /// One in so many Ethernet sends fails.
    pub(super) tx_error: Option<u64>,
    /// One in so many completion events of the Ethernet device is a throttling event instead.
    pub(super) throttle: Option<u64>,
    /// How long the device tells a driver to wait for a reply, in place of the default.
    pub(super) timeout_ms: Option<u32>,
    /// How long each request takes, however many there are.
    pub(super) latency: Duration,
    pub(super) channel_depth: u32,
    /// A reply ends with its last byte that is not zero.
    pub(super) short_replies: bool,
    /// Every reply repeats its request's type, device and activity id, and not only its slot.
    pub(super) echo: bool,
    /// The reserved bits of a datagram's completion are set.
    pub(super) reserved_bits: bool,
    /// The vendor and device ids can be read after the device has vanished.
    pub(super) cached_ids: bool,
    pub(super) refusals: Vec<Occasion>,
    pub(super) faults: Vec<Order>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: PCI_DEVICE_VF,
            bare_metal: false,
            ports: 1,
            queues: 16,
            vectors: 17,
            max_mtu: 9000,
            table_size: DEFAULT_TABLE_SIZE,
            link_speed_gbps: 200,
            moderation: true,
            starve_cqs: false,
            coalesce_8: true,
            huge_pages: true,
            rdma: true,
            multi_port: true,
            error_cqes: true,
            device_counters: true,
            max_qp: 1024,
            max_qp_wr: 4096,
            max_cq: 2048,
            max_mr: 65536,
            max_pd: 1024,
            max_doorbells: 1000,
            qp_fatal: None,
            link_down: None,
            link_up: None,
            reset: None,
            rdma_suspend: None,
            rdma_resume: None,
            stall: None,
            disable_sq: None,
            tx_error: None,
            throttle: None,
            timeout_ms: None,
            latency: Duration::ZERO,
            channel_depth: CHANNEL_DEPTH,
            short_replies: false,
            echo: true,
            reserved_bits: false,
            cached_ids: false,
            refusals: Vec::new(),
            faults: Vec::new(),
        }
    }
}

options! { s, ("fault", "ORDER", |config, s| fault(s.value).map(|order| config.faults.push(order)));
    "id" ["vf"] => id = s.choice(&[("vf", PCI_DEVICE_VF), ("pf", PCI_DEVICE_PF), ("pf2", PCI_DEVICE_PF2)]),
    "bare-metal" ["off"] => bare_metal = s.switch(),
    "ports" ["1"] => ports = s.number(1..=8),
    "queues" ["16"] => queues = s.number(1..=64),
    "vectors" ["17"] => vectors = s.number(2..=65),
    "max-mtu" ["9000"] => max_mtu = s.number(1500..=16000),
    "table-size" ["64"] => table_size =
        s.choice(&[("64", 64), ("128", 128), ("256", 256), ("512", MAX_TABLE_SIZE)]),
    "link-speed" ["200"] => link_speed_gbps = s.number(1..=1600),
    "moderation" ["on"] => moderation = s.switch(),
    "starve-cqs" ["off"] => starve_cqs = s.switch(),
    "coalesce-8" ["on"] => coalesce_8 = s.switch(),
    "huge-pages" ["on"] => huge_pages = s.switch(),
    "rdma" ["on"] => rdma = s.switch(),
    "multi-port" ["on"] => multi_port = s.switch(),
    "error-cqes" ["on"] => error_cqes = s.switch(),
    "device-counters" ["on"] => device_counters = s.switch(),
    "max-qp" ["1024"] => max_qp = s.number(1..=16384),
    "max-qp-wr" ["4096"] => max_qp_wr = s.number(1..=65536),
    "max-cq" ["2048"] => max_cq = s.number(1..=4096),
    "max-mr" ["65536"] => max_mr = s.number(1..=1 << 20),
    "max-pd" ["1024"] => max_pd = s.number(1..=0x8000),
    "max-doorbells" ["1000"] => max_doorbells = s.number(1..=1000),
    "qp-fatal" ["N"] => qp_fatal = s.number(1..=u64::MAX).map(Some),
    "link-down" ["COMMAND:N"] => link_down = refusal(s).map(Some),
    "link-up" ["COMMAND:N"] => link_up = refusal(s).map(Some),
    "reset" ["COMMAND:N"] => reset = refusal(s).map(Some),
    "rdma-suspend" ["COMMAND:N"] => rdma_suspend = refusal(s).map(Some),
    "rdma-resume" ["COMMAND:N"] => rdma_resume = refusal(s).map(Some),
    "stall" ["COMMAND:N"] => stall = refusal(s).map(Some),
    "disable-sq" ["COMMAND:N"] => disable_sq = refusal(s).map(Some),
    "tx-error" ["N"] => tx_error = s.number(1..=u64::MAX).map(Some),
    "throttle" ["N"] => throttle = s.number(1..=u64::MAX).map(Some),
    "latency-us" ["0"] => latency = s.number(0..=1_000_000).map(Duration::from_micros),
    "channel-depth" ["32"] => channel_depth = s.number(1..=CHANNEL_DEPTH),
    "short-replies" ["off"] => short_replies = s.switch(),
    "echo" ["on"] => echo = s.switch(),
    "reserved-bits" ["off"] => reserved_bits = s.switch(),
    "cached-ids" ["off"] => cached_ids = s.switch(),
    "timeout-ms" ["N"] => timeout_ms = s.number(1..=600_000).map(Some),
}

fn refusal(setting: Setting<'_>) -> Result<Occasion, String> {
    setting.occasion(MessageType::KNOWN, |kind| code_name(kind.name(), kind))
}

pub(super) fn fault(text: &str) -> Result<Order, String> {
    let names = MessageType::KNOWN.iter();
    let names = names.map(|kind| code_name(kind.name(), kind));
    let order = Order::parse(
        text,
        &names
            .chain([ESTABLISH, TEARDOWN].map(String::from))
            .collect::<Vec<_>>(),
    )?;
    match order.action() {
        Some((action, Some(ESTABLISH))) if !matches!(action, Action::Fail | Action::Corrupt) => {
            Err(format!("{ESTABLISH} has no reply; use fail or corrupt"))
        }
        Some((action, Some(TEARDOWN))) if action != Action::Fail => {
            Err(format!("{TEARDOWN} has no reply; use fail"))
        }
        _ => Ok(order),
    }
}

impl Config {
    /// The options and their defaults, as `--help` lists them.
    pub(crate) fn help() -> String {
        crate::options::list(OPTIONS)
    }

    pub(crate) fn parse(settings: &[Setting<'_>]) -> Result<Self, String> {
        let config: Self = crate::options::configure("mana", OPTIONS, settings)?;
        if config.registers_port() && config.ports > 1 {
            return Err(
                "a physical function has one port; leave ports out or add bare-metal=on".into(),
            );
        }
        Ok(config)
    }

    pub(super) fn is_physical(&self) -> bool {
        self.id != PCI_DEVICE_VF
    }

    /// Whether the driver has to make its port in the adapter's switch.
    pub(super) fn registers_port(&self) -> bool {
        self.is_physical() && !self.bare_metal
    }

    /// Bytes in the largest frame, with its header and without a VLAN tag.
    pub(super) fn max_frame(&self) -> u16 {
        self.max_mtu + 14
    }
}
