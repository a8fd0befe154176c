// SPDX-License-Identifier: GPL-2.0 OR MIT

//! AF_XDP sockets in zero-copy mode. Each has a UMEM of its own, whose chunks go by their indices.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;
use nix::libc::{self, xdp_mmap_offsets, xdp_ring_offset};
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{recv, send, MsgFlags};

use crate::buffer::Buffer;
use crate::verbs::status;
use crate::{netdev, wait::wait_for};

/// The bytes in a chunk, of which XDP's headroom takes 256.
pub const CHUNK: usize = 2048;

/// One of a socket's four rings. An entry is `WORDS` words, and starts with an offset in the UMEM.
struct Ring<const WORDS: usize> {
    memory: Buffer,
    offsets: xdp_ring_offset,
    entries: u32,
}

impl<const WORDS: usize> Ring<WORDS> {
    fn map(file: &File, at: u64, offsets: xdp_ring_offset, entries: u32) -> io::Result<Self> {
        let len = offsets.desc as usize + entries as usize * WORDS * 4;
        Ok(Self {
            memory: Buffer::shared(file, at, len)?,
            offsets,
            entries,
        })
    }

    /// The producer's and the consumer's positions.
    fn positions(&self) -> [u32; 2] {
        [self.offsets.producer, self.offsets.consumer].map(|at| self.memory.load(at as usize))
    }

    fn word_offset(&self, position: u32, word: usize) -> usize {
        self.offsets.desc as usize + ((position % self.entries) as usize * WORDS + word) * 4
    }

    fn push(&mut self, entry: [u32; WORDS]) -> Result<()> {
        let [producer, consumer] = self.positions();
        let used = producer.wrapping_sub(consumer);
        ensure!(used < self.entries, "a ring of the socket is full");
        for (word, value) in entry.into_iter().enumerate() {
            self.memory.store(self.word_offset(producer, word), value);
        }
        let at = self.offsets.producer as usize;
        self.memory.store(at, producer.wrapping_add(1));
        Ok(())
    }

    fn pop(&mut self) -> Option<[u32; WORDS]> {
        let [producer, consumer] = self.positions();
        (producer != consumer).then(|| {
            let read = |word| self.memory.load(self.word_offset(consumer, word));
            let entry = std::array::from_fn(read);
            let at = self.offsets.consumer as usize;
            self.memory.store(at, consumer.wrapping_add(1));
            entry
        })
    }

    fn needs_wakeup(&self) -> bool {
        self.memory.load(self.offsets.flags as usize) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

fn set_option<T>(file: &File, name: i32, value: &T) -> io::Result<()> {
    let (fd, len) = (file.as_raw_fd(), size_of::<T>() as _);
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: The kernel reads `len` bytes. The only memory that an option lets it write later is
    // the UMEM, which is a `Buffer`.
    status(unsafe { libc::setsockopt(fd, libc::SOL_XDP, name, value, len) })
}

fn ring_offsets(file: &File) -> io::Result<xdp_mmap_offsets> {
    let (fd, mut len) = (file.as_raw_fd(), size_of::<xdp_mmap_offsets>() as _);
    // SAFETY: The struct has only integers, and the kernel writes at most `len` bytes of it.
    unsafe {
        let mut offsets: xdp_mmap_offsets = std::mem::zeroed();
        let (name, value) = (libc::XDP_MMAP_OFFSETS, (&raw mut offsets).cast());
        status(libc::getsockopt(fd, libc::SOL_XDP, name, value, &mut len)).map(|()| offsets)
    }
}

/// A socket. The UMEM is smaller than 4 GiB, so the second word of each entry is 0.
pub struct Socket {
    file: File,
    umem: Buffer,
    rx: Ring<4>,
    tx: Ring<4>,
    fill: Ring<2>,
    completion: Ring<2>,
    /// The interface, once the socket is bound.
    interface: String,
}

impl Socket {
    /// Creates a socket that is not bound yet. `chunks` must be a power of two.
    pub fn new(chunks: u32) -> Result<Self> {
        // SAFETY: The call takes no pointer.
        let fd = unsafe { libc::socket(libc::AF_XDP, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0) };
        let fd = Errno::result(fd).context("cannot create an AF_XDP socket")?;
        // SAFETY: The descriptor is new, and has no other owner.
        let file = unsafe { File::from_raw_fd(fd) };
        let umem = Buffer::new(chunks as usize * CHUNK)?;
        let region = libc::xdp_umem_reg {
            addr: umem.address(),
            len: umem.size() as u64,
            chunk_size: CHUNK as u32,
            headroom: 0,
            flags: 0,
            tx_metadata_len: 0,
        };
        set_option(&file, libc::XDP_UMEM_REG, &region)?;
        // The kernel is late in saying what it has taken from the fill ring.
        let entries = 2 * chunks;
        for ring in [
            libc::XDP_RX_RING,
            libc::XDP_TX_RING,
            libc::XDP_UMEM_FILL_RING,
            libc::XDP_UMEM_COMPLETION_RING,
        ] {
            set_option(&file, ring, &entries)?;
        }
        let xdp_mmap_offsets { rx, tx, fr, cr } = ring_offsets(&file)?;
        Ok(Self {
            rx: Ring::map(&file, libc::XDP_PGOFF_RX_RING as u64, rx, entries)?,
            tx: Ring::map(&file, libc::XDP_PGOFF_TX_RING as u64, tx, entries)?,
            fill: Ring::map(&file, libc::XDP_UMEM_PGOFF_FILL_RING, fr, entries)?,
            completion: Ring::map(&file, libc::XDP_UMEM_PGOFF_COMPLETION_RING, cr, entries)?,
            file,
            umem,
            interface: String::new(),
        })
    }

    /// Binds with `XDP_ZEROCOPY`, which fails where the kernel would fall back to copying.
    pub fn bind(&mut self, interface: &str, queue: u32, need_wakeup: bool) -> io::Result<()> {
        let address = libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as _,
            sxdp_flags: libc::XDP_ZEROCOPY | (libc::XDP_USE_NEED_WAKEUP * u16::from(need_wakeup)),
            sxdp_ifindex: if_nametoindex(interface)?,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: 0,
        };
        let (fd, len) = (self.file.as_raw_fd(), size_of_val(&address) as _);
        // SAFETY: The kernel reads `len` bytes of the address.
        status(unsafe { libc::bind(fd, (&raw const address).cast(), len) })?;
        self.interface = interface.into();
        Ok(())
    }

    /// Puts a chunk on the fill ring.
    pub fn fill(&mut self, chunk: u32) -> Result<()> {
        self.fill.push([chunk * CHUNK as u32, 0])
    }

    /// Takes a frame and its chunk from the RX ring.
    pub fn receive(&mut self) -> Option<(u32, Vec<u8>)> {
        let [offset, _, len, _] = self.rx.pop()?;
        let frame = self.umem.read(offset as usize, len as usize);
        Some((offset / CHUNK as u32, frame))
    }

    /// Copies a frame to a chunk, and puts that on the TX ring.
    pub fn send(&mut self, chunk: u32, frame: &[u8]) -> Result<()> {
        let offset = chunk * CHUNK as u32;
        self.umem.write(offset as usize, frame);
        self.tx.push([offset, 0, frame.len() as u32, 0])
    }

    /// Takes a chunk from the completion ring.
    pub fn completed(&mut self) -> Option<u32> {
        let [offset, _] = self.completion.pop()?;
        Some(offset / CHUNK as u32)
    }

    /// Whether the driver has asked to be told of new chunks on the fill ring.
    pub fn rx_needs_wakeup(&self) -> bool {
        self.fill.needs_wakeup()
    }

    /// Tells the driver of new chunks on the fill ring, if it has asked for that.
    pub fn wake_rx(&self) -> nix::Result<()> {
        if self.rx_needs_wakeup() {
            recv(self.file.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT)?;
        }
        Ok(())
    }

    /// Tells the driver of new frames on the TX ring, unless it has said that it needs no wakeup.
    pub fn wake_tx(&self) -> nix::Result<()> {
        if self.tx.needs_wakeup() {
            send(self.file.as_raw_fd(), &[], MsgFlags::MSG_DONTWAIT)?;
        }
        Ok(())
    }

    /// Closes a bound socket, and waits for the work item that takes it from the driver. The
    /// interface must have no other socket.
    pub fn close(self) -> Result<()> {
        let interface = self.interface.clone();
        drop(self);
        wait_for("the socket's release", Instant::now(), || {
            let queues = netdev::queues(&interface)?;
            Ok(queues.iter().all(|queue| !queue.has_xsk))
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
