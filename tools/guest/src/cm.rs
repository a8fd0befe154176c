// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RC connections through librdmacm's synchronous interface.

use std::ffi::CStr;
use std::{io, ptr};

use crate::sys;
use crate::verbs::status;

/// A listener, or one end of a connection with its QP.
pub struct Endpoint(*mut sys::rdma_cm_id);

impl Endpoint {
    fn new(address: &CStr, port: &CStr, flags: u32) -> io::Result<Self> {
        let hints = sys::rdma_addrinfo {
            ai_flags: flags as i32,
            ai_port_space: sys::RDMA_PS_TCP as i32,
            ..Default::default()
        };
        let mut qp = sys::ibv_qp_init_attr::default();
        (qp.cap.max_send_wr, qp.cap.max_send_sge) = (1, 1);
        (qp.cap.max_recv_wr, qp.cap.max_recv_sge) = (1, 1);
        let (mut info, mut id) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The strings are terminated, and `info` is freed after its only use.
        unsafe {
            status(sys::rdma_getaddrinfo(
                address.as_ptr(),
                port.as_ptr(),
                &hints,
                &mut info,
            ))?;
            let made = status(sys::rdma_create_ep(&mut id, info, ptr::null_mut(), &mut qp));
            sys::rdma_freeaddrinfo(info);
            made.map(|()| Self(id))
        }
    }

    /// Starts to listen.
    pub fn listen(address: &CStr, port: &CStr) -> io::Result<Self> {
        let this = Self::new(address, port, sys::RAI_PASSIVE)?;
        // SAFETY: The id is live.
        status(unsafe { sys::rdma_listen(this.0, 8) }).map(|()| this)
    }

    /// Waits for a connection to this listener.
    pub fn accept(&self) -> io::Result<Self> {
        let mut id = ptr::null_mut();
        // SAFETY: The listener is live, and the new id is ours.
        unsafe {
            status(sys::rdma_get_request(self.0, &mut id))?;
            let new = Self(id);
            status(sys::rdma_accept(id, ptr::null_mut())).map(|()| new)
        }
    }

    /// Connects to a listener.
    pub fn connect(address: &CStr, port: &CStr) -> io::Result<Self> {
        let this = Self::new(address, port, 0)?;
        // SAFETY: The id is live.
        status(unsafe { sys::rdma_connect(this.0, ptr::null_mut()) }).map(|()| this)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: The id is live, and is not used again. Destroying it also disconnects.
        unsafe { sys::rdma_destroy_ep(self.0) }
    }
}
