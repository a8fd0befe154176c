// SPDX-License-Identifier: GPL-2.0

//! RDMA driver for the Microsoft Azure Network Adapter (MANA).
//!
//! It binds to the RoCE v2 function that `mana` offers on the auxiliary bus. Processes own their
//! rings and ring their own doorbells, so for them the driver only creates objects ([`verbs`]). For
//! the kernel's connection manager it also moves datagrams ([`datagram`]).
//!
//! It also binds to the Ethernet function, whose ports it lends to processes as raw queues ([`raw`]).

#![forbid(unsafe_code)]

use device::Mana;
use kernel::{
    auxiliary,
    device::{
        Bound,
        Core, //
    },
    prelude::*,
    sync::Arc, //
};

mod adapter;
mod common;
mod datagram;
mod device;
mod limits;
mod raw;
mod stats;
mod verbs;

/// Which function an auxiliary device is.
enum Kind {
    Rdma,
    Ethernet,
}

kernel::auxiliary_device_table!(
    AUXILIARY_TABLE,
    Kind,
    [
        (gdma::rdma::DEVICE_ID, Kind::Rdma),
        (gdma::rdma::ETHERNET_ID, Kind::Ethernet),
    ]
);

kernel::module_driver!(<T>, kernel_ext::auxiliary::Adapter<T>, {
    type: Driver,
    name: "mana_ib",
    description: "Microsoft Azure Network Adapter (MANA) RDMA driver in Rust",
    license: "GPL",
});

/// The RDMA device of a function.
enum Device {
    Roce {
        gsi: Arc<datagram::GsiWatchdog>,
        _rdma: rdma::Registration<Mana>,
    },
    Raw {
        _rdma: rdma::Registration<raw::Raw>,
    },
}

/// A bound function.
struct Driver {
    gd: Arc<gdma::GdmaDev>,
    /// Present until the drop.
    device: Option<Device>,
}

impl Driver {
    fn new(adev: &auxiliary::Device<Bound>, kind: &Kind) -> Result<Self> {
        let gd = gdma::rdma::gdma_dev(adev, kernel::module::this_module::<LocalModule>())?;
        let device = match kind {
            Kind::Rdma => {
                let gsi = datagram::GsiWatchdog::new()?;
                let _rdma = Mana::register(adev, gd.clone(), gsi.clone())?;
                Device::Roce { gsi, _rdma }
            }
            Kind::Ethernet => Device::Raw {
                _rdma: raw::Raw::register(adev, gd.clone())?,
            },
        };
        Ok(Self {
            gd,
            device: Some(device),
        })
    }
}

impl auxiliary::Driver for Driver {
    type IdInfo = Kind;
    type Data<'bound> = Self;
    const ID_TABLE: auxiliary::IdTable<Kind> = &AUXILIARY_TABLE;

    fn probe<'bound>(
        adev: &'bound auxiliary::Device<Core<'_>>,
        kind: &'bound Kind,
    ) -> impl PinInit<Self, Error> + 'bound {
        Self::new(adev, kind)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _removal = self.gd.begin_removal();
        let _timer = match &self.device {
            Some(Device::Roce { gsi, .. }) if self.gd.is_stopped() => {
                gsi.drain();
                None
            }
            Some(Device::Roce { gsi, .. }) => Some(gsi.start_timer()),
            _ => None,
        };
        self.device = None;
    }
}
