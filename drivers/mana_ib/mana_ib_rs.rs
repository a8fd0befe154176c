// SPDX-License-Identifier: GPL-2.0

//! RDMA driver for the Microsoft Azure Network Adapter (MANA).
//!
//! It binds to the RoCE v2 function that `mana_rs` offers on the auxiliary bus. Processes own their
//! rings and ring their own doorbells, so for them the driver only creates objects ([`verbs`]). For
//! the kernel's connection manager it also moves datagrams ([`datagram`]).
//!
//! It also binds to the Ethernet function, whose ports it lends to processes as raw queues ([`raw`]).

#![forbid(unsafe_code)]

use device::Mana;
use kernel::{
    auxiliary,
    device::Core,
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

kernel::module_auxiliary_driver! {
    type: Driver,
    name: "mana_ib_rs",
    description: "Microsoft Azure Network Adapter (MANA) RDMA driver in Rust",
    license: "GPL",
}

/// A bound function.
enum Driver {
    Roce {
        gsi: Arc<datagram::Gsi>,
        _rdma: rdma::Registration<Mana>,
    },
    Raw {
        _rdma: rdma::Registration<raw::Raw>,
    },
}

impl auxiliary::Driver for Driver {
    type IdInfo = Kind;
    type Data<'bound> = Self;
    const ID_TABLE: auxiliary::IdTable<Kind> = &AUXILIARY_TABLE;

    fn probe<'bound>(
        adev: &'bound auxiliary::Device<Core<'_>>,
        kind: &'bound Kind,
    ) -> impl PinInit<Self, Error> + 'bound {
        match kind {
            Kind::Rdma => datagram::Gsi::new().and_then(|gsi| {
                Ok(Self::Roce {
                    _rdma: Mana::register(adev, gsi.clone())?,
                    gsi,
                })
            }),
            Kind::Ethernet => raw::Raw::register(adev).map(|_rdma| Self::Raw { _rdma }),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Unregistering waits for management datagrams that a failed device would never complete.
        if let Self::Roce { gsi, .. } = self {
            gsi.drain();
        }
    }
}
