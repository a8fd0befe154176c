// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The mailbox, through which the management channel is opened and closed.
//!
//! A driver waits until [`Header::device_owns`] is clear, stores the body as
//! 32-bit words, then the [`Header`], and waits again for the response.

use crate::{PAGE_SHIFT, U16};
use wire::{copy_prefix, to_union};

/// Bytes in the mailbox.
pub const SIZE: usize = 32;
/// Offset of the [`Header`]. A store to it hands the mailbox to the device.
pub const HEADER_OFFSET: usize = 28;
/// What the header reads as while the function is being reset.
pub const IN_RESET: u32 = u32::MAX;

codes! {
    /// What the mailbox asks for.
    enum Kind(u8) {
        /// Open the management channel; the body is an [`Establish`].
        ESTABLISH = 1,
        /// Close it; there is no body.
        DESTROY = 2,
    }
}

bit_fields! {
    /// The last word of the mailbox.
    struct Header(u32) {
        /// The request, echoed in the response.
        kind, with_kind: Kind = 0..=2;
        /// Version of the request, which is 0.
        version, with_version: u8 = 3..=5;
        /// Set by the device.
        is_response, with_is_response: bool = 7;
        /// 0 for success.
        status, with_status: u8 = 8..=15;
        /// Asks for a function reset as well.
        reset, with_reset: bool = 24;
        /// The device has not answered yet.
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

/// The page-aligned addresses of the management channel's rings, one page each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rings {
    /// The event queue.
    pub eq: u64,
    /// The completion queue of both work queues.
    pub cq: u64,
    /// The receive queue.
    pub rq: u64,
    /// The send queue.
    pub sq: u64,
}

records! {
    /// The body of [`Kind::ESTABLISH`].
    struct Establish {
        /// The low 48 bits of each ring's page number.
        frames_low: [u8; 24],
        /// The high 4 bits of each.
        frames_high: U16,
        /// The MSI-X vector of the event queue.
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
