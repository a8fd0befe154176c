// SPDX-License-Identifier: GPL-2.0

//! Ethernet driver for the Microsoft Azure Network Adapter (MANA).
//!
//! The driver binds the PCI function, registers a netdev for each vPort, and adds auxiliary devices
//! for `mana_ib`. It is the counterpart of `drivers/net/ethernet/microsoft/mana`. The HWC, the IRQs
//! and the rings are in the crate `gdma`.
//!
//! Each layer calls only those after it:
//!
//! 1. [`driver`]: the PCI callbacks, and recovery.
//! 2. [`context`]: the device between a start and a stop.
//! 3. [`port`]: a netdev.
//! 4. [`queues`]: the queues of a netdev that is up.
//! 5. [`tx`], [`rx`] and [`cq`]: the data path.
//! 6. [`vport`] and [`memory`]: a vPort's requests, and the memory of its rings.

#![forbid(unsafe_code)]

use kernel::{
    pci,
    prelude::*, //
};
use mana_wire::{
    PCI_DEVICE_PF,
    PCI_DEVICE_PF2,
    PCI_DEVICE_VF,
    PCI_VENDOR, //
};

mod context;
mod cq;
mod debugfs;
mod driver;
mod memory;
mod moderation;
mod port;
mod properties;
mod queues;
mod rx;
mod stats;
mod steering;
mod tx;
mod vport;

static_assert!(pci::Vendor::MICROSOFT.as_raw() == PCI_VENDOR);

const fn id(device: u16) -> pci::DeviceId {
    pci::DeviceId::from_id(pci::Vendor::MICROSOFT, device as u32)
}

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [
        (id(PCI_DEVICE_PF), ()),
        (id(PCI_DEVICE_PF2), ()),
        (id(PCI_DEVICE_VF), ())
    ]
);

// `mana_driver_init()` and `mana_driver_exit()` in C, with `mana_pci_driver_register()` and
// `mana_pci_driver_unregister()`.
kernel::module_driver!(<T>, kernel_ext::pci::Adapter<T>, {
    type: driver::ManaPci,
    name: "mana",
    description: "Microsoft Azure Network Adapter (MANA) Ethernet driver in Rust",
    license: "GPL",
    params: {
        recover: bool {
            default: true,
            description: "Start a device again after it has failed (default: on)",
        },
        hwc_depth: usize {
            default: 1,
            description: "HWC requests in flight, from 1 to 8 (default: 1, as in the C driver)",
        },
        poll_us: u32 {
            default: 10,
            description: "Microseconds to poll for a reply before sleeping (default: 10, at most 1000)",
        },
    },
});
