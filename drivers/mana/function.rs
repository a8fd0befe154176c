// SPDX-License-Identifier: GPL-2.0

//! The life of one PCI function: probe, shutdown and removal.

use crate::port::Port;
use gdma::{
    rdma::{
        EthernetOffer,
        Offer, //
    },
    Adapter,
    Published,
    Registered, //
};
use kernel::{
    pci,
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};
use kernel_ext::pci::{
    Driver,
    Probe, //
};
use mana_wire::eth::{
    DeviceConfig,
    MAX_PORTS, //
};

const STANDARD_MTU: u32 = 1500;
/// The least that IPv4 allows.
const MIN_MTU: u32 = 68;

/// Returns the number of ports and their highest MTU, unless the device leaves nothing to drive.
fn ports_and_mtu(config: &DeviceConfig) -> Option<(u16, u32)> {
    let ports = config.ports.get().min(MAX_PORTS as u16);
    let mtu = match config.max_frame.get() {
        0 => STANDARD_MTU,
        frame => u32::from(frame).saturating_sub(netdev::HEADER_LEN),
    };
    (ports != 0 && mtu >= MIN_MTU).then_some((ports, mtu))
}

/// A device at work. The fields are in teardown order.
struct Running {
    _rdma: Option<Offer>,
    _raw: EthernetOffer,
    _published: Published,
    _ports: KVec<netdev::Registration<Port>>,
    _ethernet: Registered,
    _adapter: Adapter,
}

impl Running {
    fn start(probe: Probe<'_, '_>) -> Result<Self> {
        let (adapter, pdev) = Adapter::start(probe)?;
        let query = || {
            ports_and_mtu(&adapter.ethernet_config()?)
                .ok_or(EPROTO)
                .inspect_err(|_| dev_err!(pdev, "the device has no port, or too small an MTU\n"))
        };
        // A device that is of no use is not registered. One that is may then report other values.
        query()?;
        let ethernet = adapter.register_ethernet()?;
        let (count, max_mtu) = query()?;

        let mut ports = KVec::new();
        for index in 0..count {
            let port = Port::register(pdev.as_ref(), &ethernet, index, max_mtu)
                .inspect_err(|error| dev_err!(pdev, "cannot add port {}: {:?}\n", index, error))?;
            ports.push(port, GFP_KERNEL)?;
        }
        // After `ports`, as unregistering those waits for these references.
        let mut devices = KVec::new();
        for port in &ports {
            devices.push(port.device().ok_or(ENODEV)?, GFP_KERNEL)?;
        }
        let published = adapter.publish(devices);

        let raw = EthernetOffer::new(pdev, &ethernet)?;
        let rdma = adapter
            .register_rdma()?
            .map(|function| Offer::new(pdev, function));
        Ok(Self {
            _rdma: rdma.transpose()?,
            _raw: raw,
            _published: published,
            _ports: ports,
            _ethernet: ethernet,
            _adapter: adapter,
        })
    }
}

/// A bound device, which is empty after a shutdown.
pub(crate) struct Function(Pin<KBox<Mutex<Option<Running>>>>);

impl Driver for Function {
    const ID_TABLE: pci::IdTable<()> = &crate::PCI_TABLE;

    fn probe(probe: Probe<'_, '_>) -> Result<Self> {
        let running = Running::start(probe)?;
        KBox::pin_init(new_mutex!(Some(running)), GFP_KERNEL).map(Self)
    }

    fn shutdown(&self) {
        let running = self.0.lock().take();
        drop(running);
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(mana_rs_device_config)]
mod tests {
    use super::*;

    fn parse(ports: u16, max_frame: u16) -> Option<(u16, u32)> {
        ports_and_mtu(&DeviceConfig {
            ports: ports.into(),
            max_frame: max_frame.into(),
            ..Default::default()
        })
    }

    #[test]
    fn limits_are_capped_and_defaulted() {
        assert_eq!(parse(2, 9014), Some((2, 9000)));
        assert_eq!(parse(u16::MAX, 0), Some((256, 1500)));
    }

    #[test]
    fn a_device_of_no_use_is_refused() {
        assert_eq!(parse(0, 1514), None);
        assert_eq!(parse(1, 81), None);
        assert_eq!(parse(1, 13), None);
    }
}
