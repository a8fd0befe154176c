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

use nix::libc;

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
    ib_uverbs_create_cq_resp,
    ib_uverbs_attach_mcast,
    ib_uverbs_dealloc_pd,
    ib_uverbs_dereg_mr,
    ib_uverbs_destroy_ah,
    ib_uverbs_modify_qp,
    ib_uverbs_req_notify_cq,
);
requests! {
    IB_USER_VERBS_CMD_GET_CONTEXT: ib_uverbs_get_context => ib_uverbs_get_context_resp,
    IB_USER_VERBS_CMD_ALLOC_PD: ib_uverbs_alloc_pd => ib_uverbs_alloc_pd_resp,
    IB_USER_VERBS_CMD_REG_MR: ib_uverbs_reg_mr => ib_uverbs_reg_mr_resp,
    IB_USER_VERBS_CMD_CREATE_AH: ib_uverbs_create_ah => ib_uverbs_create_ah_resp,
    IB_USER_VERBS_CMD_CREATE_QP: ib_uverbs_create_qp => ib_uverbs_create_qp_resp,
    IB_USER_VERBS_CMD_DESTROY_QP: ib_uverbs_destroy_qp => ib_uverbs_destroy_qp_resp,
    IB_USER_VERBS_CMD_DESTROY_CQ: ib_uverbs_destroy_cq => ib_uverbs_destroy_cq_resp,
    IB_USER_VERBS_CMD_QUERY_PORT: ib_uverbs_query_port => ib_uverbs_query_port_resp,
    IB_USER_VERBS_CMD_QUERY_QP: ib_uverbs_query_qp => ib_uverbs_query_qp_resp,
    IB_USER_VERBS_CMD_CREATE_SRQ: ib_uverbs_create_srq => ib_uverbs_create_srq_resp,
    IB_USER_VERBS_CMD_ALLOC_MW: ib_uverbs_alloc_mw => ib_uverbs_alloc_mw_resp,
    IB_USER_VERBS_CMD_REREG_MR: ib_uverbs_rereg_mr => ib_uverbs_rereg_mr_resp,
    IB_USER_VERBS_CMD_RESIZE_CQ: ib_uverbs_resize_cq => ib_uverbs_resize_cq_resp,
    IB_USER_VERBS_CMD_POLL_CQ: ib_uverbs_poll_cq => ib_uverbs_poll_cq_resp,
}

/// An attribute of an ioctl, with its id.
pub enum Attribute<'a> {
    /// The object that the method creates. It must be the first attribute.
    New(u32),
    /// An object that exists, by its handle.
    Object(u32, u32),
    /// Bytes for the kernel to read.
    Input(u32, &'a [u8]),
    /// A buffer for the kernel to write.
    Output(u32, &'a mut [u8]),
}

impl Attribute<'_> {
    fn encode(&mut self) -> sys::ib_uverbs_attr {
        let (id, len, data) = match self {
            Self::New(id) => (*id, 0, 0),
            Self::Object(id, handle) => (*id, 0, u64::from(*handle)),
            // An input of up to 8 bytes is passed inline, in place of its address.
            Self::Input(id, bytes) if bytes.len() <= 8 => {
                let pack = |data, &byte| data << 8 | u64::from(byte);
                (*id, bytes.len(), bytes.iter().rfold(0, pack))
            }
            Self::Input(id, bytes) => (*id, bytes.len(), bytes.as_ptr() as u64),
            Self::Output(id, room) => (*id, room.len(), room.as_mut_ptr() as u64),
        };
        let mut attribute = sys::ib_uverbs_attr {
            attr_id: id as u16,
            len: len as u16,
            ..Default::default()
        };
        attribute.__bindgen_anon_1.data = data;
        attribute
    }
}

impl Uverbs {
    /// Calls `method` of the object type `object`. Returns the new handle, if it creates an object.
    ///
    /// Memory that an input describes must be a [`Buffer`](crate::buffer::Buffer).
    pub fn ioctl(&self, object: u32, method: u32, attributes: &mut [Attribute]) -> io::Result<u32> {
        #[derive(Default)]
        #[repr(C)]
        struct Ioctl(sys::ib_uverbs_ioctl_hdr, [sys::ib_uverbs_attr; 16]);

        let mut ioctl = Ioctl::default();
        let used = &mut ioctl.1[..attributes.len()];
        for (slot, attribute) in used.iter_mut().zip(attributes.iter_mut()) {
            *slot = attribute.encode();
        }
        ioctl.0 = sys::ib_uverbs_ioctl_hdr {
            length: (size_of::<sys::ib_uverbs_ioctl_hdr>() + size_of_val(used)) as u16,
            object_id: object as u16,
            method_id: method as u16,
            num_attrs: attributes.len() as u16,
            driver_id: self.driver_id,
            ..Default::default()
        };
        let request = sys::UVERBS_IOCTL_REQUEST.into();
        // SAFETY: The header counts its attributes, and each address among them
        // is that of a live slice of the stated length.
        status(unsafe { libc::ioctl(self.file.as_raw_fd(), request, &mut ioctl) })?;
        // SAFETY: Both members of the union are plain 64-bit numbers.
        Ok(unsafe { ioctl.1[0].__bindgen_anon_1.data } as u32)
    }

    /// Issues a `write()` command that has no response.
    pub fn command(&self, command: u32, request: &impl Plain) -> io::Result<()> {
        let header = sys::ib_uverbs_cmd_hdr {
            command,
            in_words: ((size_of::<sys::ib_uverbs_cmd_hdr>() + size_of_val(request)) / 4) as u16,
            out_words: 0,
        };
        self.file()
            .write_all(&[header.bytes(), request.bytes()].concat())
    }

    /// Creates a CQ as [`Request::submit`] does, with `more` attributes.
    pub fn create_cq(
        &self,
        request: &sys::ib_uverbs_create_cq,
        input: &[u8],
        response: &mut [u8],
        more: &[(u32, &[u8])],
    ) -> io::Result<()> {
        use Attribute::{Input, New, Output};

        let (handle, rest) = response.split_at_mut(size_of::<u32>());
        let (depth, output) = rest.split_at_mut(size_of::<u32>());
        let (cqe, vector) = (request.cqe.to_ne_bytes(), request.comp_vector.to_ne_bytes());
        let cookie = request.user_handle.to_ne_bytes();
        let mut attributes = vec![
            New(sys::UVERBS_ATTR_CREATE_CQ_HANDLE),
            Input(sys::UVERBS_ATTR_CREATE_CQ_CQE, &cqe),
            Input(sys::UVERBS_ATTR_CREATE_CQ_USER_HANDLE, &cookie),
            Input(sys::UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, &vector),
            Output(sys::UVERBS_ATTR_CREATE_CQ_RESP_CQE, depth),
            Input(sys::UVERBS_ATTR_UHW_IN, input),
            Output(sys::UVERBS_ATTR_UHW_OUT, output),
        ];
        attributes.extend(more.iter().map(|&(id, bytes)| Input(id, bytes)));
        let method = sys::UVERBS_METHOD_CQ_CREATE;
        let number = self.ioctl(sys::UVERBS_OBJECT_CQ, method, &mut attributes)?;
        handle.copy_from_slice(&number.to_ne_bytes());
        Ok(())
    }
}

/// The kernel offers this `write()` command only to drivers with a `create_cq`
/// operation, and EFA has only `create_user_cq`. So this uses the ioctl, without a
/// completion channel.
impl Request for sys::ib_uverbs_create_cq {
    const COMMAND: u32 = sys::UVERBS_METHOD_CQ_CREATE;
    type Response = sys::ib_uverbs_create_cq_resp;

    fn submit(&self, node: &Uverbs, input: &[u8], response: &mut [u8]) -> io::Result<()> {
        node.create_cq(self, input, response, &[])
    }
}

/// Fills a response buffer before the call.
const POISON: u8 = 0xa5;
/// How many bytes past a response buffer are checked for overruns.
const GUARD: usize = 64;

/// An open uverbs node. Closing it destroys the objects of its context.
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
