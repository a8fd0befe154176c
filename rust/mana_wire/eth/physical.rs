// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requests with which a physical function creates its own port. A bare-metal host does not use
//! them.
//!
//! C header: [`include/net/mana/mana.h`](srctree/include/net/mana/mana.h)

use crate::message::Empty;
use crate::{Mac, U16, U64};

requests! {
    RegisterFilter => Filter: REGISTER_FILTER, 1, 1, Ethernet;
    DeregisterFilter => Empty: DEREGISTER_FILTER, 1, 1, Ethernet;
    RegisterPort => RegisteredPort: REGISTER_PORT, 1, 1, Ethernet;
    DeregisterPort => Empty: DEREGISTER_PORT, 1, 1, Ethernet;
}

records! {
    /// Creates a port in the adapter's switch.
    #[doc(alias = "mana_register_hw_vport_req")]
    struct RegisterPort {
        /// The PCI function that owns the port: [`Self::OWN_FUNCTION`].
        #[doc(alias = "attached_gfid")]
        function: U16,
        /// Whether this is the physical function's default port.
        #[doc(alias = "is_pf_default_vport")]
        is_default: u8, _ reserved: 1,
        /// Whether it may send any EtherType.
        #[doc(alias = "allow_all_ether_types")]
        any_ethertype: u8, _ reserved2: 3,
    }

    /// The response to [`RegisterPort`].
    #[doc(alias = "mana_register_hw_vport_resp")]
    struct RegisteredPort {
        /// The port's handle, to use instead of the one in [`PortConfig`](super::PortConfig).
        #[doc(alias = "hw_vport_handle")]
        port: U64,
    }

    /// Destroys a port that has no queues and no filter.
    #[doc(alias = "mana_deregister_hw_vport_req")]
    struct DeregisterPort {
        /// The handle.
        #[doc(alias = "hw_vport_handle")]
        port: U64,
    }

    /// Makes the adapter's switch forward the frames for a MAC address to a port.
    #[doc(alias = "mana_register_filter_req")]
    struct RegisterFilter {
        /// The port's handle.
        #[doc(alias = "vport")]
        port: U64,
        /// The address.
        #[doc(alias = "mac_addr")]
        mac: Mac, _ reserved: 18,
    }

    /// The response to [`RegisterFilter`].
    #[doc(alias = "mana_register_filter_resp")]
    struct Filter {
        /// The handle.
        #[doc(alias = "filter_handle")]
        filter: U64,
    }

    /// Destroys a filter.
    #[doc(alias = "mana_deregister_filter_req")]
    struct DeregisterFilter {
        /// The handle.
        #[doc(alias = "filter_handle")]
        filter: U64,
    }
}

impl RegisterPort {
    /// The id with which a physical function refers to itself.
    pub const OWN_FUNCTION: u16 = 1;
}
