// SPDX-License-Identifier: GPL-2.0

//! Ethernet driver for the Microsoft Azure Network Adapter (MANA).
//!
//! It owns the PCI function, makes a net device of each port, and offers the RDMA function to
//! `mana_ib_rs`. The management channel, interrupts and rings are in the crate `gdma`.
//!
//! Each layer calls only those below it: [`function`], then [`port`], then [`queues`], then [`tx`]
//! and [`rx`], then [`vport`].

#![forbid(unsafe_code)]

use kernel::{
    pci,
    prelude::*, //
};
use mana_wire::{
    PCI_DEVICE_VF,
    PCI_VENDOR, //
};

mod fifo;
mod function;
mod port;
mod queues;
mod rx;
mod stats;
mod tx;
mod vport;

static_assert!(pci::Vendor::MICROSOFT.as_raw() == PCI_VENDOR);

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(
        pci::DeviceId::from_id(pci::Vendor::MICROSOFT, PCI_DEVICE_VF as u32),
        ()
    )]
);

kernel::module_driver!(<T>, kernel_ext::pci::Adapter<T>, {
    type: function::Function,
    name: "mana_rs",
    description: "Microsoft Azure Network Adapter (MANA) Ethernet driver in Rust",
    license: "GPL",
});
