// SPDX-License-Identifier: GPL-2.0

//! RDMA driver for the Microsoft Azure Network Adapter (MANA).
//!
//! It binds to the RoCE v2 function that `mana_rs` offers on the auxiliary bus. Processes own their
//! rings and ring their own doorbells, so for them the driver only creates objects ([`verbs`]). For
//! the kernel's connection manager it also moves datagrams ([`datagram`]).

#![forbid(unsafe_code)]

use device::Mana;
use kernel::{
    auxiliary,
    device::Core,
    prelude::*,
    sync::Arc, //
};

mod adapter;
mod datagram;
mod device;
mod limits;
mod stats;
mod verbs;

kernel::auxiliary_device_table!(AUXILIARY_TABLE, (), [(gdma::rdma::DEVICE_ID, ())]);

kernel::module_auxiliary_driver! {
    type: Driver,
    name: "mana_ib_rs",
    description: "Microsoft Azure Network Adapter (MANA) RDMA driver in Rust",
    license: "GPL",
}

/// A bound RDMA function.
struct Driver {
    gsi: Arc<datagram::Gsi>,
    _rdma: rdma::Registration<Mana>,
}

impl auxiliary::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Self;
    const ID_TABLE: auxiliary::IdTable<()> = &AUXILIARY_TABLE;

    fn probe<'bound>(
        adev: &'bound auxiliary::Device<Core<'_>>,
        _id_info: &'bound (),
    ) -> impl PinInit<Self, Error> + 'bound {
        datagram::Gsi::new().and_then(|gsi| {
            Ok(Self {
                _rdma: Mana::register(adev, gsi.clone())?,
                gsi,
            })
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Unregistering waits for management datagrams that a failed device would never complete.
        self.gsi.drain();
    }
}
