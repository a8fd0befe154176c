// SPDX-License-Identifier: GPL-2.0

//! The netdev of a vPort, and its `net_device_ops`.
//!
//! A port has queues in the device only while it is up. Across a suspend or a device reset it is
//! detached: the netdev and its settings stay, and the queues are created again on attach.
//!
//! The lock order is RTNL, the netdev's instance lock, and then `Port::state`. The data path and
//! `ndo_get_stats64` take none of them.
//!
//! C counterpart: `struct mana_port_context` and `mana_devops` in `mana_en.c`.
//! `mana_select_queue()` and `mana_get_tx_queue()` have no counterpart, as the stack picks the TX
//! queue.

use crate::{
    debugfs::{
        self,
        Status, //
    },
    moderation,
    properties::DEFAULT_CHANNELS,
    queues::{
        Queues,
        Settings, //
    },
    stats::ChannelCounters,
    steering::Steering,
    tx::TSO_LIMITS,
    vport::Vport, //
};
use gdma::PortClaim;
use kernel::{
    device::{
        Bound,
        Device, //
    },
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use kernel_ext::{
    debugfs::DebugfsDir,
    ratelimit::RatelimitedLog,
    word::SharedU64, //
};
use mana_wire::eth;
use netdev::{
    ethtool::Rings,
    stats::Counters,
    xdp::Program,
    Config,
    Driver,
    ExtAck,
    Features,
    Locked,
    Registration,
    Stats, //
};

mod counters;
mod ethtool;
mod link;
mod restart;

use link::Link;

#[doc(alias("DEF_RX_BUFFERS_PER_QUEUE", "DEF_TX_BUFFERS_PER_QUEUE"))]
const DEFAULT_RINGS: Rings = Rings { rx: 1024, tx: 256 };
/// The TX timeout. It is longer than the pause while the host reprograms the device.
const WATCHDOG_MS: u32 = 15_000;

/// The control path's state.
struct State {
    /// While the port is detached, this belongs to the stopped device.
    vport: Vport,
    settings: Settings,
    steering: Steering,
    /// How long the device waits to fill a coalesced RX CQE, as it last reported.
    #[doc(alias = "cqe_coalescing_timeout_ns")]
    rx_cqe_nsecs: u32,
    /// `None` while the port is down or detached, or after a failed restart.
    #[doc(alias = "port_is_up")]
    queues: Option<KBox<Queues>>,
    /// Held from open to stop, so that no raw QP takes the vPort while the queues are recreated.
    #[doc(alias("vport_use_count", "channel_changing"))]
    claim: Option<PortClaim>,
    /// `None` while the port is detached.
    #[doc(alias = "mana_port_debugfs")]
    debugfs: Option<DebugfsDir>,
    link: Link,
    /// The last reply to `MANA_QUERY_GF_STAT`.
    #[doc(alias = "mana_ethtool_hc_stats")]
    hc_stats: eth::Stats,
    /// The last reply to `MANA_QUERY_PHY_STAT`.
    #[doc(alias = "mana_ethtool_phy_stats")]
    phy_stats: eth::PhyStats,
}

impl State {
    fn is_detached(&self) -> bool {
        self.debugfs.is_none()
    }

    /// Returns the highest MTU, which an XDP program without support for fragments lowers.
    #[doc(alias = "MANA_XDP_MTU_MAX")]
    fn max_mtu(&self) -> u32 {
        let limit = self
            .settings
            .program
            .as_ref()
            .map_or(u32::MAX, Program::max_mtu);
        limit.min(self.vport.properties.max_mtu)
    }
}

/// The private data of a netdev.
#[doc(alias = "mana_port_context")]
#[pin_data]
pub(crate) struct Port {
    /// The counters of each channel that the port can have. The first `Settings::channels` are in use.
    channels: KVec<ChannelCounters>,
    status: Arc<Status>,
    /// Frames that the device dropped for lack of an RX WQE, on all ports together.
    #[doc(alias = "rx_missed_errors")]
    missed: SharedU64,
    #[pin]
    log: RatelimitedLog,
    #[pin]
    state: Mutex<State>,
}

impl Port {
    /// Creates and registers the netdev. The `netdev` crate enforces `TSO_LIMITS` in
    /// `ndo_features_check`.
    #[doc(alias("mana_probe_port", "mana_features_check"))]
    pub(crate) fn register(
        dev: &Device<Bound>,
        vport: Vport,
        dir: DebugfsDir,
    ) -> Result<Registration<Self>> {
        let config = Config {
            mac: vport.config().mac,
            port: vport.index,
            max_queues: vport.vectors().1,
            max_mtu: vport.properties.max_mtu,
            features: Features::SG
                | Features::TXCSUM
                | Features::TSO
                | Features::RXCSUM
                | Features::RXHASH,
            fixed_features: Features::HW_VLAN_CTAG,
            watchdog: WATCHDOG_MS,
            tso: TSO_LIMITS,
            xdp: true,
            shaper: true,
        };
        Registration::new(dev, &config, Self::new(dev, vport, dir)?)
    }

    /// Not inlined, to keep `State` out of the caller's stack frame.
    #[doc(alias("mana_init_port", "mana_init_port_context"))]
    #[inline(never)]
    fn new(dev: &Device<Bound>, vport: Vport, mut dir: DebugfsDir) -> Result<Pin<KBox<Self>>> {
        let mut channels = KVec::new();
        for _ in 0..vport.max_queues() {
            channels.push(ChannelCounters::new()?, GFP_KERNEL)?;
        }
        let moderation = moderation::default(vport.gd.caps().moderation());
        let settings = Settings {
            channels: vport.max_queues().min(DEFAULT_CHANNELS),
            rings: DEFAULT_RINGS,
            // Read from the netdev when the port is started.
            mtu: 0,
            full_page: false,
            program: None,
            rx_moderation: moderation,
            tx_moderation: moderation,
        };
        let status = Arc::new(Status::default(), GFP_KERNEL)?;
        debugfs::port(&mut dir, &vport, &status);
        let steering = Steering::new(vport.table_size(), settings.channels)?;
        let state = init!(State {
            vport,
            settings,
            steering,
            rx_cqe_nsecs: 0,
            queues: None,
            claim: None,
            debugfs: Some(dir),
            link: Link::default(),
            hc_stats: Default::default(),
            phy_stats: Default::default(),
        });
        let port = pin_init!(Self {
            channels,
            status,
            missed: SharedU64::default(),
            log <- RatelimitedLog::new(dev.into()),
            state <- new_mutex!(state),
        });
        KBox::pin_init(port, GFP_KERNEL)
    }

    /// Destroys the queues before the device stops. The netdev and its settings stay.
    #[doc(alias("mana_detach", "mana_cleanup_port_context"))]
    pub(crate) fn detach(&self, ndev: &Locked<'_>) {
        let state = &mut *self.state.lock();
        ndev.set_present(false);
        state.stop();
        (state.claim, state.debugfs) = (None, None);
    }

    /// Attaches a detached port to the restarted device, whose limits may be lower than before.
    #[doc(alias = "mana_attach")]
    pub(crate) fn attach(&self, ndev: &Locked<'_>, vport: Vport, mut dir: DebugfsDir) -> Result {
        let state = &mut *self.state.lock();
        state.settings.channels = state.settings.channels.min(vport.max_queues());
        let moderates = vport.gd.caps().moderation();
        if moderates != state.vport.gd.caps().moderation() {
            state.settings.rx_moderation = moderation::default(moderates);
            state.settings.tx_moderation = moderation::default(moderates);
        }
        if !vport.properties.coalesce_8 {
            state.steering.rx_cqe_frames = state.steering.rx_cqe_frames.min(4);
        }
        debugfs::port(&mut dir, &vport, &self.status);
        (state.vport, state.debugfs) = (vport, Some(dir));
        self.claim_and_start(ndev, state)?;
        state.restore_link();
        ndev.set_present(true);
        Ok(())
    }

    /// Stores the device's counters, which cover all ports together.
    pub(crate) fn set_hc_stats(&self, counters: &eth::Stats) {
        self.state.lock().hc_stats = *counters;
        self.missed.set(counters.rx_no_wqe.get());
    }

    /// Returns the sum of a counter over all channels.
    fn total(&self, counter: impl Fn(&ChannelCounters) -> &SharedU64) -> u64 {
        self.channels
            .iter()
            .fold(0, |sum, channel| sum.wrapping_add(counter(channel).get()))
    }
}

/// `mana_devops` in C.
impl Driver for Port {
    /// `mana_open()` in C.
    fn open(&self, ndev: &Locked<'_>) -> Result {
        let state = &mut *self.state.lock();
        if state.is_detached() {
            return Err(ENODEV);
        }
        self.claim_and_start(ndev, state)
    }

    /// `mana_close()` in C.
    fn stop(&self, _: &Locked<'_>) {
        let state = &mut *self.state.lock();
        state.stop();
        state.claim = None;
    }

    /// `mana_change_mtu()` in C.
    fn change_mtu(&self, ndev: &Locked<'_>, mtu: u32) -> Result {
        self.reconfigure(ndev, |settings| settings.mtu = mtu)
    }

    /// `mana_per_port_queue_reset_work_handler()` in C.
    fn reset_queues(&self, ndev: &Locked<'_>) -> Result {
        let state = &mut *self.state.lock();
        if state.is_detached() {
            return Err(ENODEV);
        }
        self.rebuild(ndev, state)
    }

    /// The `ndo_tx_timeout` handler: `mana_tx_timeout()` in C.
    fn tx_timeout(&self, queue: u32) -> bool {
        let keep = self.status.tx_timeout_skip_reset.get() != 0;
        if keep {
            self.log.error(fmt!(
                "leaving transmit queue {} stalled, as debugfs asks\n",
                queue
            ));
        }
        !keep
    }

    /// `mana_bpf()` and `mana_xdp_set()` in C.
    fn set_xdp_prog(&self, ndev: &Locked<'_>, program: Option<Program>) -> Result {
        let removes = program.is_none();
        let outcome = self.reconfigure(ndev, |settings| settings.program = program);
        if outcome.is_ok() || !removes {
            return outcome;
        }
        // Detaching must not fail. Reuse the old RX buffers, which also work without a program.
        let state = &mut *self.state.lock();
        state.settings.program = None;
        if self.rebuild(ndev, state).is_err() {
            ndev.schedule_reset();
        }
        Ok(())
    }

    fn xsk_changed(&self, ndev: &Locked<'_>, attached: bool) -> Result {
        if attached {
            return self.reconfigure(ndev, |_| ());
        }
        let state = &mut *self.state.lock();
        match state.queues {
            Some(_) => self.rebuild(ndev, state),
            None => Ok(()),
        }
    }

    fn counters(&self, index: u16) -> Option<&Counters> {
        Some(&self.channels.get(usize::from(index))?.netdev)
    }

    /// `mana_shaper_set()` and `mana_shaper_del()` of `mana_shaper_ops` in C. The `netdev` crate
    /// reports the capabilities, as `mana_shaper_cap()` does.
    fn set_rate_limit(&self, limit: Option<u64>, extack: &ExtAck<'_>) -> Result {
        let mbps = limit.map(link::megabits).map(|mbps| {
            mbps.ok_or_else(|| extack.set_msg(EINVAL, c"the limit must be a multiple of 100 Mb/s"))
        });
        self.state.lock().set_limit(mbps.transpose()?, &self.status)
    }

    /// `mana_get_stats64()` in C.
    fn get_stats64(&self) -> Stats {
        Stats {
            rx_packets: self.total(|channel| &channel.netdev.rx.packets),
            rx_bytes: self.total(|channel| &channel.netdev.rx.bytes),
            rx_errors: self.total(|channel| &channel.netdev.rx.errors),
            rx_dropped: (self.total(|channel| &channel.netdev.rx.xdp_drop))
                .wrapping_add(self.total(|channel| &channel.netdev.rx.alloc_fail)),
            rx_missed_errors: self.missed.get(),
            tx_packets: self.total(|channel| &channel.netdev.tx.packets),
            tx_bytes: self.total(|channel| &channel.netdev.tx.bytes),
            tx_errors: self.total(|channel| &channel.mana.tx_errors),
            tx_dropped: self.total(|channel| &channel.netdev.tx.dropped),
        }
    }
}
