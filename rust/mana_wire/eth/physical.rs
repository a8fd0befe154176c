// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requests by which a physical function makes its own port, unless the host is bare metal.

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
    struct RegisterPort {
        /// The function that it belongs to: [`Self::OWN_FUNCTION`].
        function: U16,
        /// Whether it is the physical function's default port.
        is_default: u8, _ reserved: 1,
        /// Whether it may send any EtherType.
        any_ethertype: u8, _ reserved2: 3,
    }

    /// The response to [`RegisterPort`].
    struct RegisteredPort {
        /// The handle, which replaces that of [`PortConfig`](super::PortConfig).
        port: U64,
    }

    /// Destroys a port that has no queues and no filter.
    struct DeregisterPort {
        /// The handle.
        port: U64,
    }

    /// Has the frames for an address switched to a port.
    struct RegisterFilter {
        /// The port's handle.
        port: U64,
        /// The address.
        mac: Mac, _ reserved: 18,
    }

    /// The response to [`RegisterFilter`].
    struct Filter {
        /// The handle.
        filter: U64,
    }

    /// Destroys a filter.
    struct DeregisterFilter {
        /// The handle.
        filter: U64,
    }
}

impl RegisterPort {
    /// How a physical function names itself.
    pub const OWN_FUNCTION: u16 = 1;
}
