// SPDX-License-Identifier: GPL-2.0

//! A port as the network stack sees it.

use crate::{
    queues::{
        Channel,
        Queues,
        Settings, //
    },
    rx::Receiver,
    stats::Counter,
    tx::Sender,
    vport::Vport, //
};
use gdma::{
    Function,
    PortClaim, //
};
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
use mana_wire::eth;
use netdev::{
    ethtool::Rings,
    tx::Packet,
    Config,
    Control,
    Driver,
    Features,
    Interface,
    Registration,
    Stats, //
};

mod ethtool;

const DEFAULT_CHANNELS: u16 = 16;
const DEFAULT_RINGS: Rings = Rings { rx: 1024, tx: 256 };
/// Longer than the pause in which the host reprograms the device.
const WATCHDOG_MS: u32 = 15_000;

struct State {
    vport: Vport,
    settings: Settings,
    /// Missing while the port is down, or could not be restarted.
    queues: Option<Queues>,
    /// Held from open to stop, so that no process takes the port during a restart.
    claim: Option<PortClaim>,
    /// The answer about the link's speed, once there is one that will not change.
    speed: Option<Option<u32>>,
    /// The device's counters when they were last asked for.
    device_counters: eth::Stats,
}

#[pin_data]
pub(crate) struct Port {
    /// As many as can be in use.
    channels: KVec<Channel>,
    #[pin]
    state: Mutex<State>,
}

impl Port {
    pub(crate) fn register(
        dev: &Device<Bound>,
        function: &Arc<Function>,
        index: u16,
        max_mtu: u32,
    ) -> Result<Registration<Self>> {
        let vport = Vport::query(function, index)?;
        let mut config = Config::new(vport.mac());
        config.port = index;
        config.max_queues = vport.max_queues();
        config.max_mtu = max_mtu;
        config.features = Features::SCATTER_GATHER
            | Features::TX_CHECKSUM
            | Features::RX_CHECKSUM
            | Features::RX_HASH;
        config.fixed_features = Features::VLAN_TAGS;
        config.watchdog = WATCHDOG_MS;

        let mut channels = KVec::new();
        for index in 0..config.max_queues {
            let channel = Channel {
                sender: Sender::new(dev, index)?,
                receiver: Receiver::new(dev, index)?,
            };
            channels.push(channel, GFP_KERNEL)?;
        }
        let settings = Settings {
            channels: config.max_queues.min(DEFAULT_CHANNELS),
            rings: DEFAULT_RINGS,
            // Taken from the stack when the port is opened.
            mtu: 0,
        };
        let state = State {
            vport,
            settings,
            queues: None,
            claim: None,
            speed: None,
            device_counters: Default::default(),
        };
        let port = KBox::pin_init(
            pin_init!(Self { channels, state <- new_mutex!(state) }),
            GFP_KERNEL,
        )?;
        Registration::new(dev, &config, port)
    }

    fn restart(&self, control: &Control<'_>, state: &mut State, settings: Settings) -> Result {
        if let Some(queues) = state.queues.take() {
            queues.stop(control);
        }
        state.vport.refresh()?;
        if control.is_running() {
            state.queues = Some(Queues::start(
                control,
                &state.vport,
                &self.channels,
                &settings,
            )?);
        }
        state.settings = settings;
        Ok(())
    }

    /// Restarts the port with a `change` to its settings, or else with the old ones.
    ///
    /// If that fails too, the stack stays stopped, and so its watchdog has the port try again.
    fn reconfigure(&self, control: &Control<'_>, change: impl FnOnce(&mut Settings)) -> Result {
        let state = &mut *self.state.lock();
        let (old, mut new) = (state.settings, state.settings);
        change(&mut new);
        self.restart(control, state, new).inspect_err(|_| {
            if let Err(error) = self.restart(control, state, old) {
                state
                    .vport
                    .function
                    .log()
                    .error(fmt!("cannot restart a port: {:?}\n", error));
            }
        })
    }

    /// Returns the sum of a counter over all channels.
    fn total(&self, counter: impl Fn(&Channel) -> &Counter) -> u64 {
        self.channels
            .iter()
            .fold(0, |sum, channel| sum.wrapping_add(counter(channel).get()))
    }
}

impl Driver for Port {
    fn open(&self, control: &Control<'_>) -> Result {
        let state = &mut *self.state.lock();
        let claim = state.vport.reserve()?;
        state.settings.mtu = control.mtu();
        state.queues = Some(Queues::start(
            control,
            &state.vport,
            &self.channels,
            &state.settings,
        )?);
        state.claim = Some(claim);
        Ok(())
    }

    fn stop(&self, control: &Control<'_>) {
        let state = &mut *self.state.lock();
        if let Some(queues) = state.queues.take() {
            queues.stop(control);
        }
        state.claim = None;
    }

    fn transmit(&self, interface: &Interface, packet: Packet<'_>, more: bool) {
        if let Some(channel) = self.channels.get(usize::from(packet.queue())) {
            channel.sender.transmit(interface, packet, more);
        }
    }

    fn change_mtu(&self, control: &Control<'_>, mtu: u32) -> Result {
        self.reconfigure(control, |settings| settings.mtu = mtu)
    }

    fn recover(&self, control: &Control<'_>) {
        // A failure is logged.
        let _ = self.reconfigure(control, |_| ());
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.rx_packets = self.total(|channel| &channel.receiver.counters.packets);
        stats.rx_bytes = self.total(|channel| &channel.receiver.counters.bytes);
        stats.rx_errors = self.total(|channel| &channel.receiver.counters.errors);
        stats.rx_dropped = self.total(|channel| &channel.receiver.counters.dropped);
        stats.tx_packets = self.total(|channel| &channel.sender.counters.packets);
        stats.tx_bytes = self.total(|channel| &channel.sender.counters.bytes);
        stats.tx_errors = self.total(|channel| &channel.sender.counters.errors);
        stats.tx_dropped = self.total(|channel| &channel.sender.counters.dropped);
        stats
    }
}
