// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The shared memory channel (SMC): a 32-byte mailbox in the BAR that establishes and destroys the
//! HWC.
//!
//! C header: [`include/net/mana/shm_channel.h`](srctree/include/net/mana/shm_channel.h)
//!
//! A driver waits until [`Header::device_owns`] is clear, writes the body as 32-bit words, writes
//! the [`Header`], and waits until the bit is clear again. The header then holds the response.

use crate::{PAGE_SHIFT, U16};
use wire::{copy_prefix, to_union};

/// Bytes in the SMC. C also counts it in 32-bit words (`SMC_BASIC_UNIT`), as `SMC_APERTURE_DWORDS`.
#[doc(alias = "SMC_APERTURE_SIZE")]
pub const SIZE: usize = 32;
/// Offset of the [`Header`]. Writing the header passes the SMC to the device.
#[doc(alias = "SMC_LAST_DWORD")]
pub const HEADER_OFFSET: usize = 28;
/// What the header reads as while the function is being reset.
#[doc(alias = "SHMEM_VF_RESET_STATE")]
pub const IN_RESET: u32 = u32::MAX;

codes! {
    /// The type of an SMC request.
    enum Kind(u8) {
        /// Establishes the HWC. The body is an [`Establish`].
        #[doc(alias = "SMC_MSG_TYPE_ESTABLISH_HWC")]
        ESTABLISH = 1,
        /// Destroys the HWC. There is no body.
        #[doc(alias = "SMC_MSG_TYPE_DESTROY_HWC")]
        DESTROY = 2,
    }
}

bit_fields! {
    /// The last word of the SMC.
    #[doc(alias = "smc_proto_hdr")]
    struct Header(u32) {
        /// The request, echoed in the response.
        #[doc(alias = "msg_type")]
        kind, with_kind: Kind = 0..=2;
        /// Version of the request, which is 0.
        #[doc(alias(
            "msg_version",
            "SMC_MSG_TYPE_ESTABLISH_HWC_VERSION",
            "SMC_MSG_TYPE_DESTROY_HWC_VERSION"
        ))]
        version, with_version: u8 = 3..=5;
        /// Set by the device. Clear in a request: `SMC_MSG_DIRECTION_REQUEST`.
        #[doc(alias("direction", "SMC_MSG_DIRECTION_RESPONSE"))]
        is_response, with_is_response: bool = 7;
        /// 0 for success.
        status, with_status: u8 = 8..=15;
        /// Asks for a function reset as well.
        #[doc(alias = "reset_vf")]
        reset, with_reset: bool = 24;
        /// The device has not answered yet.
        #[doc(alias = "owner_is_pf")]
        device_owns, with_device_owns: bool = 31;
    }
}

impl Header {
    /// The header of a request.
    #[inline]
    pub fn request(kind: Kind) -> Self {
        Self::default().with_kind(kind)
    }

    /// Whether this is the successful response to a request of `kind`.
    #[inline]
    pub fn confirms(self, kind: Kind) -> bool {
        self.is_response() && self.kind() == kind && self.version() == 0 && self.status() == 0
    }
}

/// The page-aligned addresses of the HWC's rings, one page each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rings {
    /// The EQ.
    #[doc(alias = "eq_addr")]
    pub eq: u64,
    /// The CQ of both work queues.
    #[doc(alias = "cq_addr")]
    pub cq: u64,
    /// The RQ.
    #[doc(alias = "rq_addr")]
    pub rq: u64,
    /// The SQ.
    #[doc(alias = "sq_addr")]
    pub sq: u64,
}

records! {
    /// The body of [`Kind::ESTABLISH`].
    struct Establish {
        /// The low 48 bits of each ring's page number.
        #[doc(alias(
            "PAGE_FRAME_L48_MASK",
            "PAGE_FRAME_L48_WIDTH_BITS",
            "PAGE_FRAME_L48_WIDTH_BYTES"
        ))]
        frames_low: [u8; 24],
        /// The high 4 bits of each page number.
        #[doc(alias = "PAGE_FRAME_H4_WIDTH_BITS")]
        frames_high: U16,
        /// The MSI-X vector of the EQ.
        #[doc(alias("eq_msix_index", "VECTOR_MASK"))]
        vector: U16,
    }
}

const FRAME_SHIFTS: [u32; 4] = [0, 4, 8, 12];

impl Establish {
    /// Packs the rings' addresses.
    #[inline]
    pub fn new(rings: Rings, vector: u16) -> Self {
        let mut body = Self::default();
        let mut high = 0;
        let addresses = [rings.eq, rings.cq, rings.rq, rings.sq];
        let slots = body.frames_low.chunks_exact_mut(6).zip(FRAME_SHIFTS);
        for ((low, shift), address) in slots.zip(addresses) {
            copy_prefix(low, &(address >> PAGE_SHIFT).to_le_bytes());
            high |= ((address >> 60) as u16) << shift;
        }
        body.frames_high = high.into();
        body.vector = vector.into();
        body
    }

    /// Unpacks the rings' addresses.
    #[inline]
    pub fn rings(&self) -> Rings {
        let mut addresses = [0; 4];
        let slots = self.frames_low.chunks_exact(6).zip(FRAME_SHIFTS);
        for ((low, shift), address) in slots.zip(&mut addresses) {
            let mut frame = [0; 8];
            copy_prefix(&mut frame, low);
            let high = u64::from(self.frames_high.get() >> shift) << 60;
            *address = (u64::from_le_bytes(frame) << PAGE_SHIFT) | high;
        }
        let [eq, cq, rq, sq] = addresses;
        Rings { eq, cq, rq, sq }
    }

    /// The words to store from offset 0, up to the header.
    #[inline]
    pub fn words(&self) -> [u32; 7] {
        let words: [[u8; 4]; 7] = zerocopy::transmute!(to_union::<_, HEADER_OFFSET>(self));
        words.map(u32::from_le_bytes)
    }
}
