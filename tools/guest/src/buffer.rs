// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DMA target memory: anonymous mappings, huge pages and dma-bufs.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU32, AtomicU8, Ordering};
use std::{ptr, slice};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{fallocate, fcntl, FallocateFlags, FcntlArg, SealFlag};
use nix::libc;
use nix::sys::memfd::{memfd_create, MFdFlags};

use crate::sys;
use crate::verbs::status;

/// The size of a small page.
pub const PAGE: usize = 4096;
/// The size of a huge page.
pub const HUGE_PAGE: usize = 2 << 20;

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// A mapping that a device may write at any time, so it is accessed only by copying.
pub struct Buffer {
    address: usize,
    len: usize,
}

impl Buffer {
    /// Maps `len` bytes of `fd` at `offset` with the `MAP_*` bits `flags`.
    fn map(len: usize, flags: i32, fd: i32, offset: u64) -> io::Result<Self> {
        // SAFETY: No caller passes MAP_FIXED, so no existing memory is replaced.
        let address =
            unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, flags, fd, offset as _) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            address: address as usize,
            len,
        })
    }

    /// Returns page-aligned zeroed memory made of small pages.
    pub fn new(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let buffer = Self::map(len, flags, -1, 0)?;
        buffer.advise(0, len, libc::MADV_NOHUGEPAGE)?;
        Ok(buffer)
    }

    /// Calls `madvise()` on a part of the buffer. Panics if it is out of bounds.
    pub fn advise(&self, offset: usize, len: usize, advice: i32) -> io::Result<()> {
        let start = self.bytes()[offset..][..len].as_ptr();
        // SAFETY: The range is in the buffer, whose contents may change at any time.
        status(unsafe { libc::madvise(start as _, len, advice) })
    }

    /// Maps part of a file so that stores reach the file.
    pub fn shared(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        Self::map(len, libc::MAP_SHARED, file.as_raw_fd(), offset)
    }

    /// Maps part of a file copy-on-write.
    pub fn private(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        Self::map(len, libc::MAP_PRIVATE, file.as_raw_fd(), offset)
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: The range stays mapped while `self` lives, and atomics may
        // change under a shared reference.
        unsafe { slice::from_raw_parts(self.address as *const AtomicU8, self.len) }
    }

    /// Copies bytes out. Panics if they are out of bounds.
    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let bytes = &self.bytes()[offset..][..len];
        bytes
            .iter()
            .map(|byte| byte.load(Ordering::Relaxed))
            .collect()
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        let word = self.bytes()[offset..][..4].as_ptr().cast::<AtomicU32>();
        assert!(word.is_aligned(), "offset {offset} is not aligned");
        // SAFETY: The word is mapped and aligned, and atomics may change under a
        // shared reference.
        unsafe { &*word }
    }

    /// Stores a word in one access, as a doorbell needs. Panics if it is out of
    /// bounds or not aligned.
    pub fn store(&self, offset: usize, value: u32) {
        self.word(offset).store(value, Ordering::Release);
    }

    /// Loads a word in one access. Panics if it is out of bounds or not aligned.
    pub fn load(&self, offset: usize) -> u32 {
        self.word(offset).load(Ordering::Acquire)
    }

    /// Copies bytes in. Panics if they are out of bounds.
    pub fn write(&self, offset: usize, data: &[u8]) {
        for (byte, &value) in self.bytes()[offset..][..data.len()].iter().zip(data) {
            byte.store(value, Ordering::Relaxed);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours and nothing borrows it any more.
        unsafe { libc::munmap(self.address as _, self.len) };
    }
}

/// A memory file of huge pages: memory whose physical layout is known.
pub struct HugePages(File);

impl HugePages {
    /// Allocates `count` huge pages, growing the kernel's pool if need be.
    pub fn new(count: usize) -> Result<Self> {
        // Surplus pages go back to the kernel when the file is closed.
        fs::write("/proc/sys/vm/nr_overcommit_hugepages", "64")
            .context("cannot allow huge pages; run as root")?;
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_HUGETLB | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(c"rdma-guest", flags).context("memfd_create")?);
        fallocate(&file, FallocateFlags::empty(), 0, (count * HUGE_PAGE) as _)
            .with_context(|| format!("no room for {count} huge pages; add guest memory"))?;
        // udmabuf requires this seal.
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        Ok(Self(file))
    }

    /// Maps the huge pages with the given indices end to end. An index may
    /// repeat, so a very large buffer needs little memory.
    pub fn map(&self, pages: &[usize]) -> io::Result<Buffer> {
        let len = pages.len() * HUGE_PAGE;
        // Mapping the file picks an aligned range; every part is then replaced.
        let fd = self.0.as_raw_fd();
        let buffer = Buffer::map(len, libc::MAP_PRIVATE | libc::MAP_NORESERVE, fd, 0)?;
        let size = self.0.metadata()?.len() as usize;
        for (slot, page) in pages.iter().enumerate() {
            assert!(page * HUGE_PAGE < size, "no huge page {page}");
            let at = (buffer.address + slot * HUGE_PAGE) as _;
            let flags = libc::MAP_SHARED | libc::MAP_FIXED;
            let offset = (page * HUGE_PAGE) as _;
            // SAFETY: This replaces only a part of `buffer`, which is unused so far.
            if unsafe { libc::mmap(at, HUGE_PAGE, READ_WRITE, flags, fd, offset) }
                == libc::MAP_FAILED
            {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(buffer)
    }

    /// Exports the small pages with the given indices, in that order, as a
    /// dma-buf. Returns the dma-buf and a mapping of it.
    pub fn export<const N: usize>(&self, pages: [usize; N]) -> Result<(File, Buffer)> {
        #[repr(C)]
        struct Request<const N: usize>(sys::udmabuf_create_list, [sys::udmabuf_create_item; N]);

        let request = Request(
            sys::udmabuf_create_list {
                flags: sys::UDMABUF_FLAGS_CLOEXEC,
                count: N as u32,
                ..Default::default()
            },
            pages.map(|page| sys::udmabuf_create_item {
                memfd: self.0.as_raw_fd() as u32,
                offset: (page * PAGE) as u64,
                size: PAGE as u64,
                ..Default::default()
            }),
        );
        let device = File::open("/dev/udmabuf").context("cannot open /dev/udmabuf")?;
        let code = sys::UDMABUF_CREATE_LIST_REQUEST.into();
        // SAFETY: The header is followed by `count` items.
        let fd = Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), code, &request) });
        // SAFETY: The descriptor is new, and has no other owner.
        let file = unsafe { File::from_raw_fd(fd.context("UDMABUF_CREATE_LIST")?) };
        let buffer = Buffer::shared(&file, 0, N * PAGE).context("cannot map the dma-buf")?;
        Ok((file, buffer))
    }
}
