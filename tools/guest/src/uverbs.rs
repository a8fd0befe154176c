// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's uverbs ABI, with no library in between.
//!
//! Providers refuse or correct many requests themselves. This reaches the
//! driver with whatever the caller asks for.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{ptr, slice};

use crate::sys;
use crate::verbs::status;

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

    /// Passes the request to the kernel, with `input` for the driver. `response`
    /// takes the core's part and then the driver's.
    fn submit(&self, node: &Uverbs, input: &[u8], response: &mut [u8]) -> io::Result<()> {
        let size = size_of::<sys::ib_uverbs_cmd_hdr>() + size_of::<Self>() + input.len();
        let header = sys::ib_uverbs_cmd_hdr {
            command: Self::COMMAND,
            in_words: (size / 4) as u16,
            out_words: (response.len() / 4) as u16,
        };
        let address = (response.as_mut_ptr() as u64).to_ne_bytes();
        let rest = &self.bytes()[address.len()..];
        node.file()
            .write_all(&[header.bytes(), &address, rest, input].concat())
    }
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

plain!(
    ib_uverbs_cmd_hdr,
    ib_uverbs_create_cq,
    ib_uverbs_create_cq_resp
);
requests! {
    IB_USER_VERBS_CMD_GET_CONTEXT: ib_uverbs_get_context => ib_uverbs_get_context_resp,
    IB_USER_VERBS_CMD_ALLOC_PD: ib_uverbs_alloc_pd => ib_uverbs_alloc_pd_resp,
    IB_USER_VERBS_CMD_REG_MR: ib_uverbs_reg_mr => ib_uverbs_reg_mr_resp,
    IB_USER_VERBS_CMD_CREATE_AH: ib_uverbs_create_ah => ib_uverbs_create_ah_resp,
    IB_USER_VERBS_CMD_CREATE_QP: ib_uverbs_create_qp => ib_uverbs_create_qp_resp,
    IB_USER_VERBS_CMD_DESTROY_QP: ib_uverbs_destroy_qp => ib_uverbs_destroy_qp_resp,
}

/// An attribute of an ioctl: `len` bytes at the address `data`, or in `data`
/// itself if they are an input of up to eight.
fn attribute(id: u32, len: usize, data: u64) -> sys::ib_uverbs_attr {
    let mut attribute = sys::ib_uverbs_attr {
        attr_id: id as u16,
        len: len as u16,
        ..Default::default()
    };
    attribute.__bindgen_anon_1.data = data;
    attribute
}

/// The kernel offers this `write()` command only to drivers with a `create_cq`
/// operation, and EFA has only `create_user_cq`. So it goes by ioctl, without a
/// completion channel.
impl Request for sys::ib_uverbs_create_cq {
    const COMMAND: u32 = sys::UVERBS_METHOD_CQ_CREATE;
    type Response = sys::ib_uverbs_create_cq_resp;

    fn submit(&self, node: &Uverbs, input: &[u8], response: &mut [u8]) -> io::Result<()> {
        #[repr(C)]
        struct Ioctl(sys::ib_uverbs_ioctl_hdr, [sys::ib_uverbs_attr; 7]);

        let (handle, rest) = response.split_at_mut(size_of::<u32>());
        let (depth, output) = rest.split_at_mut(size_of::<u32>());
        let data = match input.len() {
            0..=8 => input
                .iter()
                .rfold(0, |data, &byte| data << 8 | u64::from(byte)),
            _ => input.as_ptr() as u64,
        };
        let attributes = [
            attribute(sys::UVERBS_ATTR_CREATE_CQ_HANDLE, 0, 0),
            attribute(sys::UVERBS_ATTR_CREATE_CQ_CQE, 4, self.cqe.into()),
            attribute(sys::UVERBS_ATTR_CREATE_CQ_USER_HANDLE, 8, self.user_handle),
            attribute(
                sys::UVERBS_ATTR_CREATE_CQ_COMP_VECTOR,
                4,
                self.comp_vector.into(),
            ),
            attribute(
                sys::UVERBS_ATTR_CREATE_CQ_RESP_CQE,
                4,
                depth.as_mut_ptr() as u64,
            ),
            attribute(sys::UVERBS_ATTR_UHW_IN, input.len(), data),
            attribute(
                sys::UVERBS_ATTR_UHW_OUT,
                output.len(),
                output.as_mut_ptr() as u64,
            ),
        ];
        let header = sys::ib_uverbs_ioctl_hdr {
            length: size_of::<Ioctl>() as u16,
            object_id: sys::UVERBS_OBJECT_CQ as u16,
            method_id: Self::COMMAND as u16,
            num_attrs: attributes.len() as u16,
            driver_id: node.driver_id,
            ..Default::default()
        };
        let mut ioctl = Ioctl(header, attributes);
        let request = sys::UVERBS_IOCTL_REQUEST.into();
        // SAFETY: The header counts its attributes, and each address among them
        // is that of a live slice of the stated length.
        status(unsafe { libc::ioctl(node.file.as_raw_fd(), request, &mut ioctl) })?;
        // SAFETY: Both members of the union are plain 64-bit numbers.
        let number = unsafe { ioctl.1[0].__bindgen_anon_1.data } as u32;
        handle.copy_from_slice(&number.to_ne_bytes());
        Ok(())
    }
}

/// What a response buffer holds before the call.
const POISON: u8 = 0xa5;
/// How many bytes past a response buffer are watched.
const GUARD: usize = 64;

/// An open uverbs node. Closing it destroys all that was made through it.
pub struct Uverbs {
    file: File,
    driver_id: u32,
}

impl Uverbs {
    /// Opens the node at `path`, which belongs to an `RDMA_DRIVER_*` driver.
    pub fn open(path: &Path, driver_id: u32) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self { file, driver_id })
    }

    /// The node, for mapping.
    pub fn file(&self) -> &File {
        &self.file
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
        request.submit(self, input, &mut response[..core + room])?;
        if response.split_off(core + room) != [POISON; GUARD] {
            return Err(io::Error::other(
                "the kernel wrote past the response buffer",
            ));
        }
        let driver = response.split_off(core);
        Ok((Plain::from_bytes(&response), driver))
    }
}
