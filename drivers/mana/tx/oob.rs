// SPDX-License-Identifier: GPL-2.0

//! The header and the out-of-band (OOB) data of a TX WQE.
//!
//! The OOB data identifies the SQ, the CQ and the vPort, and requests offloads. The short format
//! has 8 bytes. The long format is needed for a VLAN tag, for a vPort offset above 255, and if the
//! vPort does not allow the short format.
//!
//! C counterpart: the part of `mana_start_xmit()` that fills in `struct mana_tx_package`.

use kernel::prelude::*;
use mana_wire::{
    eth::{
        TxConfig,
        TxFormat,
        TxLongOob,
        TxOob,
        TxShortOob,
        MAX_SHORT_PORT_OFFSET, //
    },
    wqe::WqeHeader, //
};
use netdev::tx::{
    Checksum,
    IpVersion,
    Offloads,
    Transport, //
};

/// Returns the OOB fields that are the same for every packet of a queue.
#[doc(alias("tx_vp_offset", "tx_shortform_allowed"))]
pub(super) fn base_oob(sq: u32, cq: u32, port: &TxConfig) -> Result<TxOob> {
    let (mut short, mut long) = (TxShortOob::for_queue(sq, cq), TxLongOob::default());
    let offset = port.port_offset.get();
    if offset <= MAX_SHORT_PORT_OFFSET {
        short = short.with_port_offset(offset as u8);
    } else {
        long = long.with_port_offset(offset);
        if long.port_offset() != offset {
            return Err(EPROTO);
        }
    }
    if offset > MAX_SHORT_PORT_OFFSET || port.short_form_allowed == 0 {
        short = short.with_format(TxFormat::LONG);
    }
    Ok(TxOob {
        short,
        long,
        ..Default::default()
    })
}

/// Returns the header and the OOB data of a WQE with `offloads`.
#[inline(always)]
pub(super) fn with_offloads(mut oob: TxOob, offloads: Offloads) -> Result<(WqeHeader, TxOob)> {
    let Offloads {
        tso,
        mut checksum,
        vlan_tag,
    } = offloads;
    let mut header = WqeHeader::default();
    if let Some(tso) = tso {
        header = header
            .with_oob_in_sgl(true)
            .with_last_bytes(tso.header_len.try_into()?)
            .with_segment_size(tso.mss);
        if header.segment_size() != tso.mss {
            return Err(EMSGSIZE);
        }
        oob.short = oob.short.with_ip_checksum(true);
        checksum = Some(Checksum {
            network: tso.network,
            transport: Transport::Tcp,
            offset: tso.offset,
        });
    }
    if let Some(Checksum {
        network,
        transport,
        offset,
    }) = checksum
    {
        let short = oob
            .short
            .with_ipv4(network == IpVersion::V4)
            .with_ipv6(network == IpVersion::V6);
        oob.short = match transport {
            Transport::Tcp => short.with_tcp_checksum(true).with_transport_offset(offset),
            Transport::Udp => short.with_udp_checksum(true),
        };
    }
    if let Some(tag) = vlan_tag {
        oob.short = oob.short.with_format(TxFormat::LONG);
        oob.long = oob
            .long
            .with_insert_vlan(true)
            .with_priority((tag >> 13) as u8)
            .with_drop_eligible(tag & 0x1000 != 0)
            .with_vlan(tag & 0xfff);
    }
    Ok((header, oob))
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(mana_rs_tx_oob)]
mod tests {
    use super::*;
    use netdev::tx::Tso;

    fn oob(port_offset: u16) -> Result<TxOob> {
        let port = TxConfig {
            port_offset: port_offset.into(),
            short_form_allowed: 1,
            ..Default::default()
        };
        base_oob(0x1403, 9, &port)
    }

    fn offloads(checksum: Option<Checksum>, vlan_tag: Option<u16>) -> Offloads {
        Offloads {
            tso: None,
            checksum,
            vlan_tag,
        }
    }

    /// Returns the format of OOB data, and its first two 64-bit values.
    fn words((_, oob): (WqeHeader, TxOob)) -> (TxFormat, u64, u64) {
        (oob.short.format(), oob.short.get(), oob.long.get())
    }

    #[test]
    fn checksums_fit_the_short_form() -> Result {
        let tcp = Checksum {
            network: IpVersion::V6,
            transport: Transport::Tcp,
            offset: 54,
        };
        let (format, short, _) = words(with_offloads(oob(3)?, offloads(Some(tcp), None))?);
        assert_eq!((format, short), (TxFormat::SHORT, 0x0300_1436_0000_0928));
        let udp = Checksum {
            network: IpVersion::V4,
            transport: Transport::Udp,
            offset: 34,
        };
        let (format, short, _) = words(with_offloads(oob(3)?, offloads(Some(udp), None))?);
        assert_eq!((format, short), (TxFormat::SHORT, 0x0300_1400_0000_0944));
        Ok(())
    }

    #[test]
    fn a_segment_size_that_the_entry_cannot_hold_is_refused() -> Result {
        let tso = |mss| Offloads {
            tso: Some(Tso {
                network: IpVersion::V4,
                offset: 34,
                header_len: 54,
                mss,
            }),
            ..Default::default()
        };
        assert_eq!(
            words(with_offloads(oob(3)?, tso(16383))?).1,
            0x0300_1422_0000_0934
        );
        assert_eq!(with_offloads(oob(3)?, tso(16384)).err(), Some(EMSGSIZE));
        Ok(())
    }

    #[test]
    fn a_tag_or_a_high_port_takes_the_long_form() -> Result {
        assert_eq!(
            words(with_offloads(oob(3)?, offloads(None, Some(0xb123)))?),
            (TxFormat::LONG, 0x0300_1400_0000_0901, 0x123d_0008)
        );
        assert_eq!(
            words(with_offloads(oob(256)?, offloads(None, None))?),
            (TxFormat::LONG, 0x1400_0000_0901, 256 << 48)
        );
        assert!(oob(4096).is_err());
        Ok(())
    }
}
