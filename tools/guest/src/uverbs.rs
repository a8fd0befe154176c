// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's uverbs `write()` ABI, with no library in between.
//!
//! Providers refuse or correct many requests themselves. This reaches the
//! driver with whatever the caller asks for.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::{ptr, slice};

use crate::sys;

/// A struct of the kernel ABI.
///
/// # Safety
///
/// The type has no padding, and any bytes are a valid value.
pub unsafe trait Plain: Default {
    /// The struct's bytes.
    fn bytes(&self) -> &[u8] {
        // SAFETY: There is no padding, so every byte is initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    /// Reads the struct from the start of `bytes`, padded with zeroes.
    fn from_bytes(bytes: &[u8]) -> Self {
        let mut bytes = bytes.to_vec();
        bytes.resize(size_of::<Self>(), 0);
        // SAFETY: There are enough bytes, and any are valid.
        unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() }
    }
}

/// Implements [`Plain`] for structs of the uverbs headers.
macro_rules! plain {
    ($($name:ident),* $(,)?) => {$(
        // SAFETY: uverbs structs hold only integers, and spell out their padding.
        unsafe impl $crate::uverbs::Plain for $crate::sys::$name {}
    )*};
}
pub(crate) use plain;

/// A request whose first field is the address of its response.
pub trait Request: Plain {
    /// The command's number.
    const COMMAND: u32;
    /// The core's part of the response.
    type Response: Plain;
}

macro_rules! requests {
    ($($command:ident: $request:ident => $response:ident,)*) => {$(
        plain!($request, $response);
        impl Request for sys::$request {
            const COMMAND: u32 = sys::$command;
            type Response = sys::$response;
        }
    )*};
}

plain!(ib_uverbs_cmd_hdr);
requests! {
    IB_USER_VERBS_CMD_GET_CONTEXT: ib_uverbs_get_context => ib_uverbs_get_context_resp,
    IB_USER_VERBS_CMD_ALLOC_PD: ib_uverbs_alloc_pd => ib_uverbs_alloc_pd_resp,
    IB_USER_VERBS_CMD_REG_MR: ib_uverbs_reg_mr => ib_uverbs_reg_mr_resp,
    IB_USER_VERBS_CMD_CREATE_AH: ib_uverbs_create_ah => ib_uverbs_create_ah_resp,
    IB_USER_VERBS_CMD_CREATE_CQ: ib_uverbs_create_cq => ib_uverbs_create_cq_resp,
    IB_USER_VERBS_CMD_CREATE_QP: ib_uverbs_create_qp => ib_uverbs_create_qp_resp,
    IB_USER_VERBS_CMD_DESTROY_QP: ib_uverbs_destroy_qp => ib_uverbs_destroy_qp_resp,
}

/// What a response buffer holds before the call.
pub const POISON: u8 = 0xa5;
/// How many bytes past a response buffer are watched.
const GUARD: usize = 64;

/// An open uverbs node. Closing it destroys all that was made through it.
pub struct Uverbs(File);

impl Uverbs {
    /// Opens the node at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    /// The node, for mapping.
    pub fn file(&self) -> &File {
        &self.0
    }

    /// Issues `request` with `input` for the driver, and `room` bytes for the
    /// driver's response. Both lengths are multiples of four. Returns the core's
    /// response and the driver's, or an error if the kernel wrote past them.
    ///
    /// Memory registered this way must never be the target of a transfer.
    pub fn call<R: Request>(
        &self,
        request: &R,
        input: &[u8],
        room: usize,
    ) -> io::Result<(R::Response, Vec<u8>)> {
        let core = size_of::<R::Response>();
        let mut response = vec![POISON; core + room + GUARD];
        let header = sys::ib_uverbs_cmd_hdr {
            command: R::COMMAND,
            in_words: ((size_of::<sys::ib_uverbs_cmd_hdr>() + size_of::<R>() + input.len()) / 4)
                as u16,
            out_words: ((core + room) / 4) as u16,
        };
        let address = (response.as_mut_ptr().expose_provenance() as u64).to_ne_bytes();
        let rest = &request.bytes()[address.len()..];
        (&self.0).write_all(&[header.bytes(), &address, rest, input].concat())?;

        if response.split_off(core + room) != [POISON; GUARD] {
            return Err(io::Error::other(
                "the kernel wrote past the response buffer",
            ));
        }
        let driver = response.split_off(core);
        Ok((Plain::from_bytes(&response), driver))
    }
}
