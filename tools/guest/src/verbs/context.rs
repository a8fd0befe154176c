// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Devices, protection domains and address handles.

use std::ffi::CStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{query, readable, Handle, PORT};
use crate::sys;

/// A port's address.
pub type Gid = [u8; 16];

/// Calls `visit` with the name of each device and a pointer that is valid during the call.
fn each_device(mut visit: impl FnMut(String, *mut sys::ibv_device)) -> io::Result<()> {
    let mut count = 0;
    // SAFETY: The list holds `count` devices with terminated names until freed.
    unsafe {
        let list = sys::ibv_get_device_list(&mut count);
        if list.is_null() {
            return Err(io::Error::last_os_error());
        }
        for &device in std::slice::from_raw_parts(list, count as usize) {
            let name = CStr::from_ptr(sys::ibv_get_device_name(device));
            visit(name.to_string_lossy().into(), device);
        }
        sys::ibv_free_device_list(list);
    }
    Ok(())
}

/// The names of all RDMA devices, sorted.
pub fn device_names() -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    each_device(|name, _| names.push(name))?;
    names.sort();
    Ok(names)
}

/// An open device.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Handle<sys::ibv_context>>);

impl Context {
    /// Opens the device called `name`.
    pub fn open(name: &str) -> io::Result<Self> {
        let missing = format!("no RDMA device {name}; ibv_devices lists them");
        let mut opened = Err(io::Error::new(io::ErrorKind::NotFound, missing));
        each_device(|candidate, device| {
            if candidate == name {
                // SAFETY: The device is valid, and its context outlives the list.
                opened = unsafe {
                    Handle::new(sys::ibv_open_device(device), sys::ibv_close_device, vec![])
                };
            }
        })?;
        Ok(Self(Arc::new(opened?)))
    }

    /// The path of the device's uverbs node.
    pub fn node(&self) -> PathBuf {
        // SAFETY: A live context points to its device, whose name is terminated.
        let name = unsafe { CStr::from_ptr((*(*self.0.raw()).device).dev_name.as_ptr()) };
        Path::new("/dev/infiniband").join(&*name.to_string_lossy())
    }

    /// The number of completion vectors.
    pub fn completion_vectors(&self) -> u32 {
        // SAFETY: The context is live.
        unsafe { (*self.0.raw()).num_comp_vectors as u32 }
    }

    /// The device's attributes.
    pub fn attributes(&self) -> io::Result<sys::ibv_device_attr> {
        // SAFETY: The context is live and `out` has the right type.
        query(|out| unsafe { sys::ibv_query_device(self.0.raw(), out) })
    }

    /// The port's attributes.
    pub fn port(&self) -> io::Result<sys::ibv_port_attr> {
        // SAFETY: The context is live and `out` has the right type.
        query(|out| unsafe { sys::___ibv_query_port(self.0.raw(), PORT, out) })
    }

    /// The port's speed in units of 100 Mb/s.
    pub fn port_speed(&self) -> io::Result<u64> {
        // SAFETY: The context is live and `out` has the right type.
        query(|out| unsafe { sys::ibv_query_port_speed(self.0.raw(), PORT.into(), out) })
    }

    /// The port's first GID.
    pub fn gid(&self) -> io::Result<Gid> {
        self.gid_at(0)
    }

    /// An entry of the port's GID table.
    pub fn gid_at(&self, index: u8) -> io::Result<Gid> {
        // SAFETY: The context is live, and any bytes are a valid `raw`.
        unsafe { Ok(query(|out| sys::ibv_query_gid(self.0.raw(), PORT, index.into(), out))?.raw) }
    }

    /// The port's first partition key.
    pub fn pkey(&self) -> io::Result<u16> {
        // SAFETY: The context is live and `out` has the right type.
        query(|out| unsafe { sys::ibv_query_pkey(self.0.raw(), PORT, 0, out) }).map(u16::from_be)
    }

    /// Waits up to `timeout` for an asynchronous event, and returns its
    /// `IBV_EVENT_*` type.
    pub fn event(&self, timeout: Duration) -> io::Result<Option<u32>> {
        // SAFETY: The context is live.
        if !readable(unsafe { (*self.0.raw()).async_fd }, timeout)? {
            return Ok(None);
        }
        // SAFETY: The context is live, and the event is acknowledged once.
        unsafe {
            let mut event = query(|out| sys::ibv_get_async_event(self.0.raw(), out))?;
            sys::ibv_ack_async_event(&mut event);
            Ok(Some(event.event_type))
        }
    }

    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> io::Result<Pd> {
        // SAFETY: The context is live, and is the new object's only parent.
        let handle = unsafe {
            let pd = sys::ibv_alloc_pd(self.0.raw());
            Handle::new(pd, sys::ibv_dealloc_pd, vec![self.0.clone()])
        };
        Ok(Pd(Arc::new(handle?)))
    }
}

/// A protection domain.
#[derive(Clone)]
pub struct Pd(pub(crate) Arc<Handle<sys::ibv_pd>>);

impl Pd {
    /// Creates an address handle for the port at `gid`.
    pub fn create_ah(&self, gid: Gid) -> io::Result<Ah> {
        let mut attr = sys::ibv_ah_attr {
            is_global: 1,
            port_num: PORT,
            ..Default::default()
        };
        attr.grh.dgid.raw = gid;
        // SAFETY: The PD is live, and is the new object's only parent.
        let handle = unsafe {
            let ah = sys::ibv_create_ah(self.0.raw(), &mut attr);
            Handle::new(ah, sys::ibv_destroy_ah, vec![self.0.clone()])
        };
        handle.map(Ah)
    }

    /// Allocates a memory window.
    pub fn alloc_mw(&self, kind: sys::ibv_mw_type) -> io::Result<Mw> {
        // SAFETY: The PD is live, and is the new object's only parent.
        let handle = unsafe {
            let mw = sys::ibv_alloc_mw(self.0.raw(), kind);
            Handle::new(mw, sys::ibv_dealloc_mw, vec![self.0.clone()])
        };
        handle.map(Mw)
    }
}

/// A memory window.
pub struct Mw(Handle<sys::ibv_mw>);

impl Mw {
    /// The window's remote key.
    pub fn rkey(&self) -> u32 {
        // SAFETY: The window is live.
        unsafe { (*self.0.raw()).rkey }
    }
}

/// An address handle.
pub struct Ah(pub(crate) Handle<sys::ibv_ah>);

super::impl_destroy!(Pd: 0, Mw: 0, Ah: 0);
