// SPDX-License-Identifier: GPL-2.0

//! TCP segmentation offload (TSO).
//!
//! Everything here runs on the TX path, and does not sleep.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use super::IpVersion;
use crate::bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

const TCP: u32 = 6;
const TCP_HEADER: usize = 20;
const TCP_CHECKSUM: usize = 16;

/// How the hardware must segment a packet. All headers are in the first DMA range, which may hold
/// payload too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tso {
    /// The IP version. An IPv6 header may have extension headers.
    pub network: IpVersion,
    /// The offset of the TCP header in the frame.
    #[doc(alias = "skb_transport_offset")]
    pub offset: u16,
    /// The length of the headers that each segment repeats. It is less than the packet's length.
    #[doc(alias = "skb_tcp_all_headers")]
    pub header_len: u16,
    /// The payload length of each segment but the last. At least 1.
    #[doc(alias = "gso_size")]
    pub mss: u16,
}

/// Zeroes the IP length and checksum, and stores the TCP pseudo-header sum for a length of 0.
fn make_template(ip: &mut [u8], tcp: &mut [u8], network: IpVersion) -> Option<()> {
    let addresses = match network {
        IpVersion::V4 => {
            ip.get_mut(2..4)?.fill(0);
            ip.get_mut(10..12)?.fill(0);
            ip.get(12..20)?
        }
        IpVersion::V6 => {
            ip.get_mut(4..6)?.fill(0);
            ip.get(8..40)?
        }
    };
    let words = addresses
        .chunks_exact(2)
        .map(|word| word.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte)));
    let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
    let sum = fold(fold(words.sum::<u32>() + TCP)) as u16;
    tcp.get_mut(..TCP_HEADER)?[TCP_CHECKSUM..][..2].copy_from_slice(&sum.to_be_bytes());
    Some(())
}

/// Prepares a TCP GSO skb for TSO, and updates `fields`. Returns `None` for any other GSO skb, and
/// `EINVAL` for a malformed one.
///
/// # Safety
///
/// The caller must be the only owner of `skb`, which `fields` must describe.
#[doc(alias("skb_is_gso", "skb_cow_head"))]
#[inline(never)]
pub(super) unsafe fn prepare(
    skb: *mut bindings::sk_buff,
    fields: &mut bindings::rdma_rs_tx,
) -> Result<Option<Tso>> {
    let mut request = bindings::rdma_rs_skb_gso::default();
    // SAFETY: The skb is valid, and `request` has room.
    if !unsafe { bindings::skb_gso_request(skb, &mut request) } {
        return Ok(None);
    }
    let tso = Tso {
        network: if request.ipv6 {
            IpVersion::V6
        } else {
            IpVersion::V4
        },
        offset: request.transport_offset.try_into()?,
        header_len: request.headers.try_into()?,
        mss: request.gso_size,
    };
    let length = u32::from(tso.header_len);
    if tso.mss == 0 || length >= fields.len || length > fields.headlen {
        return Err(EINVAL);
    }
    // SAFETY: We are the skb's only owner. The bytes are in the linear part, and after
    // `skb_cow_head` no clone shares the headers.
    let headers = unsafe {
        to_result(bindings::skb_cow_head(skb))?;
        bindings::skb_read_fields(skb, fields);
        core::slice::from_raw_parts_mut(fields.data.cast::<u8>(), length as usize)
    };
    let (before, tcp) = headers
        .split_at_mut_checked(tso.offset.into())
        .ok_or(EINVAL)?;
    let ip = before
        .get_mut(usize::try_from(request.network_offset)?..)
        .ok_or(EINVAL)?;
    make_template(ip, tcp, tso.network).ok_or(EINVAL)?;
    Ok(Some(tso))
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_tx_segmentation)]
mod tests {
    use super::*;

    #[test]
    fn a_template_has_no_lengths_and_the_sum_of_its_addresses() {
        let (mut ip, mut tcp) = ([0xff; 20], [0xff; 20]);
        ip[12..].copy_from_slice(&[192, 0, 2, 1, 192, 0, 2, 2]);
        assert_eq!(make_template(&mut ip, &mut tcp, IpVersion::V4), Some(()));
        assert_eq!(
            ip[..12],
            [255, 255, 0, 0, 255, 255, 255, 255, 255, 255, 0, 0]
        );
        assert_eq!(tcp[15..19], [0xff, 0x84, 0x0a, 0xff]);
    }

    #[test]
    fn short_headers_are_refused() {
        assert_eq!(
            make_template(&mut [0; 39], &mut [0; 20], IpVersion::V6),
            None
        );
        assert_eq!(
            make_template(&mut [0; 40], &mut [0; 19], IpVersion::V6),
            None
        );
    }
}
