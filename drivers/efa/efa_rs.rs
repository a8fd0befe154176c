// SPDX-License-Identifier: GPL-2.0

//! Driver for Amazon's Elastic Fabric Adapter (EFA).
//!
//! Data moves between a process and the device without the kernel. The driver creates the device's
//! objects with admin commands, and lets processes map their rings and doorbells.
//!
//! | In `drivers/infiniband/hw/efa` | Here                                                      |
//! |--------------------------------|-----------------------------------------------------------|
//! | `efa_main.c`                   | [`driver`], [`com`], [`host_info`]                        |
//! | `efa_verbs.c`                  | [`device`], [`verbs`], [`stats`]                          |
//! | `efa_com.c`                    | [`regs`], [`admin`], [`aenq`], [`eq`], [`ring`]           |
//! | `efa_com_cmd.c`                | [`features`]; each verb builds its own commands           |
//! | `efa_ah_cache.c`               | `verbs/ah.rs`                                             |
//! | `efa_*_defs.h`                 | [`efa_wire`]                                              |
//!
//! The C driver has no recovery, so [`health`] and [`context_list`] have no counterpart. [`object`]
//! ties the lifetime of memory to the device objects that use it.

#![forbid(unsafe_code)]

use efa_wire::{
    PCI_DEVICES,
    PCI_VENDOR, //
};
use kernel::{
    pci,
    prelude::*, //
};

mod admin;
mod aenq;
mod com;
mod context_list;
mod device;
mod driver;
mod eq;
mod features;
mod health;
mod host_info;
mod object;
mod regs;
mod ring;
mod stats;
mod verbs;

/// The name under which the driver claims BARs.
#[doc(alias = "DRV_MODULE_NAME")]
const NAME: &CStr = <LocalModule as kernel::ModuleMetadata>::NAME;

static_assert!(pci::Vendor::AMAZON.as_raw() == PCI_VENDOR);

const fn id(generation: usize) -> pci::DeviceId {
    pci::DeviceId::from_id(pci::Vendor::AMAZON, PCI_DEVICES[generation] as u32)
}

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [
        (id(0), ()),
        (id(1), ()),
        (id(2), ()),
        (id(3), ()),
        (id(4), ())
    ]
);

kernel::module_driver!(<T>, kernel_ext::pci::Adapter<T>, {
    type: driver::EfaPci,
    name: "efa",
    description: "Elastic Fabric Adapter (EFA) driver in Rust",
    license: "GPL",
    params: {
        recover: bool {
            default: true,
            description: "Reset a device that has failed, once no process holds it (default: on)",
        },
        poll_us: u32 {
            default: 10,
            description: "Microseconds to poll for a reply before sleeping (default: 10, at most 1000)",
        },
    },
});
