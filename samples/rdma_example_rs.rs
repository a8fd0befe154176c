// SPDX-License-Identifier: GPL-2.0

//! Rust RDMA driver sample: a device with one port, whose only verbs objects are PDs.
//!
//! It binds to QEMU's `-device pci-testdev`, and does not access the hardware.

#![forbid(unsafe_code)]

use kernel::{dma::DmaMask, pci, prelude::*};
use kernel_ext::pci::Probe;
use rdma::{
    attr::{DeviceAttr, PortAttr},
    Caller, Config, Registration, Transport, Udata, Unsupported,
};

// QEMU's `pci-testdev`.
kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(pci::DeviceId::from_id(pci::Vendor::REDHAT, 5), ())]
);

kernel::module_driver!(<T>, kernel_ext::pci::Adapter<T>, {
    type: ExamplePci,
    name: "rdma_example_rs",
    description: "Example of an RDMA driver in Rust",
    license: "GPL",
});

/// The driver's data for the PCI device. Dropping it unregisters the RDMA device.
struct ExamplePci {
    _rdma: Registration<Example>,
}

impl kernel_ext::pci::Driver for ExamplePci {
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(probe: Probe<'_, '_>) -> Result<Self> {
        let pdev = probe.configure_dma(DmaMask::new::<64>(), u32::MAX)?;
        let config = Config::new("example", Transport::Vendor);
        Ok(Self {
            _rdma: Registration::new(pdev.as_ref(), &config, Example)?,
        })
    }

    fn shutdown(&self) {}
}

/// The driver's data for the RDMA device. A real driver has its command queue here.
struct Example;

#[vtable]
impl rdma::Driver for Example {
    const DRIVER_ID: u32 = 0;
    const UVERBS_ABI_VER: u32 = 1;

    type Context = Context;
    type Pd = Pd;
    // Creating one of these fails with `EOPNOTSUPP`.
    type Cq = Unsupported;
    type Qp = Unsupported;
    type Ah = Unsupported;
    type Mr = Unsupported;

    fn query_device(&self, attr: &mut DeviceAttr, _: Option<&Udata>) -> Result {
        attr.max_pd = 16;
        Ok(())
    }

    fn query_port(&self, _port: u32, attr: &mut PortAttr) -> Result {
        attr.active = true;
        (attr.max_mtu, attr.active_mtu) = (4096, 4096);
        Ok(())
    }
}

struct Context;

impl rdma::context::Context<Example> for Context {
    fn new(_: &Example, udata: &Udata) -> Result<Self> {
        udata.expect_empty().map(|()| Self)
    }
}

struct Pd;

impl rdma::pd::Pd<Example> for Pd {
    fn new(_: &Example, _: &Caller<'_, Example>) -> Result<Self> {
        pr_info!("a PD was allocated\n");
        Ok(Self)
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        pr_info!("a PD was freed\n");
    }
}
