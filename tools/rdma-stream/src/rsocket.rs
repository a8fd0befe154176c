// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A safe wrapper over the stream sockets of `<rdma/rsocket.h>`.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering};

use nix::libc::{self, off_t, sockaddr, socklen_t};
use socket2::SockAddr;

#[link(name = "rdmacm")]
unsafe extern "C" {
    safe fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    fn rbind(socket: c_int, address: *const sockaddr, len: socklen_t) -> c_int;
    fn rlisten(socket: c_int, backlog: c_int) -> c_int;
    fn raccept(socket: c_int, address: *mut sockaddr, len: *mut socklen_t) -> c_int;
    fn rconnect(socket: c_int, address: *const sockaddr, len: socklen_t) -> c_int;
    fn rclose(socket: c_int) -> c_int;
    fn rrecv(socket: c_int, data: *mut c_void, len: usize, flags: c_int) -> isize;
    fn rsend(socket: c_int, data: *const c_void, len: usize, flags: c_int) -> isize;
    fn rsetsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *const c_void,
        len: socklen_t,
    ) -> c_int;
    fn rgetsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        len: *mut socklen_t,
    ) -> c_int;
    fn riomap(
        socket: c_int,
        data: *mut c_void,
        len: usize,
        protection: c_int,
        flags: c_int,
        offset: off_t,
    ) -> off_t;
    fn riounmap(socket: c_int, data: *mut c_void, len: usize) -> c_int;
    /// Declared as `size_t`, but a failure is -1.
    fn riowrite(
        socket: c_int,
        data: *const c_void,
        len: usize,
        offset: off_t,
        flags: c_int,
    ) -> isize;
}

const SOL_RDMA: c_int = 0x10000;

/// An option at level `SOL_RDMA`. It can be set only before connecting, and an
/// accepted socket inherits the listener's.
#[derive(Clone, Copy)]
pub enum Setting {
    /// `RDMA_SQSIZE`: the entries of the send queue.
    SqSize = 0,
    /// `RDMA_RQSIZE`: the entries of the receive queue.
    RqSize = 1,
    /// `RDMA_INLINE`: the longest transfer that is sent inline.
    Inline = 2,
    /// `RDMA_IOMAPSIZE`: how many of the peer's mappings can be known at once.
    IomapSize = 3,
}

/// Repeats `call` after `EINTR` or `EAGAIN`, and turns -1 into the errno. Even a
/// blocking socket reports `EAGAIN` until its connection is fully accepted.
fn retry<T: TryInto<usize>>(mut call: impl FnMut() -> T) -> io::Result<usize> {
    loop {
        match checked(call()) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN)) => {}
            result => return result,
        }
    }
}

fn checked(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// A blocking stream socket.
pub struct Socket {
    /// Open until `self` is dropped.
    fd: c_int,
    /// Memory that the peer may write for as long as `fd` is open.
    window: Box<[AtomicU8]>,
}

impl Socket {
    fn from_fd(fd: usize) -> Self {
        Self {
            fd: fd as c_int,
            window: Box::default(),
        }
    }

    /// Creates a socket for the family of `address`.
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        let family = SockAddr::from(address).family().into();
        checked(rsocket(family, libc::SOCK_STREAM, 0)).map(Self::from_fd)
    }

    /// Asks for a value, which librdmacm may change when it connects.
    pub fn set(&self, setting: Setting, value: u32) -> io::Result<()> {
        let (name, value) = (setting as c_int, ptr::from_ref(&value).cast());
        // SAFETY: The socket is open, and every `Setting` takes four bytes.
        checked(unsafe { rsetsockopt(self.fd, SOL_RDMA, name, value, 4) }).map(drop)
    }

    /// Reads the value in force.
    pub fn get(&self, setting: Setting) -> io::Result<u32> {
        let (mut value, mut len) = (0u32, 4);
        let place = ptr::from_mut(&mut value).cast();
        // SAFETY: The socket is open, and every `Setting` gives four bytes.
        checked(unsafe { rgetsockopt(self.fd, SOL_RDMA, setting as c_int, place, &mut len) })?;
        Ok(value)
    }

    /// Chooses the local address.
    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: The socket is open, and the address has this length.
        checked(unsafe { rbind(self.fd, address.as_ptr().cast(), address.len()) }).map(drop)
    }

    /// Connects to a listening socket.
    pub fn connect(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: The socket is open, and the address has this length.
        checked(unsafe { rconnect(self.fd, address.as_ptr().cast(), address.len()) }).map(drop)
    }

    /// Starts to take connections.
    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: The socket is open.
        checked(unsafe { rlisten(self.fd, 1) }).map(drop)
    }

    /// Waits for a connection.
    pub fn accept(&self) -> io::Result<Self> {
        // SAFETY: The socket is open, and the peer's address is optional.
        retry(|| unsafe { raccept(self.fd, ptr::null_mut(), ptr::null_mut()) }).map(Self::from_fd)
    }

    /// Gives the peer `len` bytes to write, from offset 0 on. The peer learns of
    /// them with the next data that it receives. Panics if called twice.
    pub fn map_window(&mut self, len: usize) -> io::Result<()> {
        assert!(self.window.is_empty(), "a socket has one window");
        self.window = (0..len).map(|_| AtomicU8::new(0)).collect();
        let start = self.window.as_ptr().cast_mut().cast();
        // SAFETY: The socket is open. The window outlives it, and atomics may
        // change at any time.
        checked(unsafe { riomap(self.fd, start, len, libc::PROT_WRITE, 0, 0) }).map(drop)
    }

    /// Copies bytes out of this socket's window.
    pub fn read_window(&self, offset: usize, data: &mut [u8]) {
        let window = &self.window[offset..][..data.len()];
        for (to, from) in data.iter_mut().zip(window) {
            *to = from.load(Ordering::Relaxed);
        }
    }

    /// Writes to the peer's window. The bytes land before any that are sent later.
    pub fn write_window(&self, mut offset: usize, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let (start, len) = (data.as_ptr().cast(), data.len());
            // SAFETY: The socket is open, and `data` is only read, during the call.
            match retry(|| unsafe { riowrite(self.fd, start, len, offset as off_t, 0) })? {
                0 => return Err(io::Error::other("the peer has mapped no memory there")),
                written => (offset, data) = (offset + written, &data[written..]),
            }
        }
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, data: &mut [u8]) -> io::Result<usize> {
        // SAFETY: The socket is open, and `data` has room for this length.
        retry(|| unsafe { rrecv(self.fd, data.as_mut_ptr().cast(), data.len(), 0) })
    }
}

impl Write for Socket {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        // SAFETY: The socket is open, and `data` is only read, during the call.
        retry(|| unsafe { rsend(self.fd, data.as_ptr().cast(), data.len(), 0) })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // rclose never returns while a mapping is left (rdma-core 65).
        if !self.window.is_empty() {
            let start = self.window.as_ptr().cast_mut().cast();
            // SAFETY: The socket is open, and the address is only compared.
            unsafe { riounmap(self.fd, start, self.window.len()) };
        }
        // SAFETY: The socket is open and is not used again.
        unsafe { rclose(self.fd) };
    }
}
