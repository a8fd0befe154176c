// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory that a device may change at any time, and the files behind it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU8, Ordering};
use std::{ptr, slice};

use anyhow::{Context, Result};

use crate::sys;

/// The size of a small page.
pub const PAGE: usize = 4096;
/// The size of a huge page.
pub const HUGE_PAGE: usize = 2 << 20;

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// A mapping, accessed only by copying.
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
        // SAFETY: The range is ours, and the advice leaves its contents alone.
        if unsafe { libc::madvise(buffer.address as _, len, libc::MADV_NOHUGEPAGE) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(buffer)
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

    /// Stores a word in one access, as a doorbell needs. Panics if it is out of
    /// bounds or not aligned.
    pub fn store(&self, offset: usize, value: u32) {
        let word = self.bytes()[offset..][..4].as_ptr().cast::<AtomicU32>();
        assert!(word.is_aligned(), "offset {offset} is not aligned");
        // SAFETY: The word is mapped and aligned, and atomics may change under a
        // shared reference.
        unsafe { &*word }.store(value, Ordering::Release);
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
        let flags = libc::MFD_CLOEXEC | libc::MFD_HUGETLB | libc::MFD_ALLOW_SEALING;
        // SAFETY: The name is a C string, and the call returns a new descriptor.
        let fd = unsafe { owned_fd(libc::memfd_create(c"rdma-guest".as_ptr(), flags)) };
        let file = File::from(fd.context("memfd_create")?);
        let fd = file.as_raw_fd();
        // SAFETY: Neither call touches our memory. udmabuf demands the seal.
        let failed = unsafe {
            libc::fallocate(fd, 0, 0, (count * HUGE_PAGE) as _) != 0
                || libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) != 0
        };
        if failed {
            return Err(io::Error::last_os_error())
                .with_context(|| format!("no room for {count} huge pages; add guest memory"));
        }
        Ok(Self(file))
    }

    /// Maps the huge pages with the given indices end to end. An index may
    /// repeat, so a vast buffer needs little memory.
    pub fn map(&self, pages: &[usize]) -> io::Result<Buffer> {
        let len = pages.len() * HUGE_PAGE;
        // Mapping the file picks an aligned range; every part is then replaced.
        let buffer = Buffer::map(
            len,
            libc::MAP_PRIVATE | libc::MAP_NORESERVE,
            self.0.as_raw_fd(),
            0,
        )?;
        let size = self.0.metadata()?.len() as usize;
        for (slot, page) in pages.iter().enumerate() {
            assert!(page * HUGE_PAGE < size, "no huge page {page}");
            let at = (buffer.address + slot * HUGE_PAGE) as _;
            let flags = libc::MAP_SHARED | libc::MAP_FIXED;
            let offset = (page * HUGE_PAGE) as _;
            // SAFETY: This replaces only a part of `buffer`, which is unused so far.
            let mapped =
                unsafe { libc::mmap(at, HUGE_PAGE, READ_WRITE, flags, self.0.as_raw_fd(), offset) };
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(buffer)
    }

    /// Exports the small pages with the given indices, in that order, as a
    /// dma-buf. Returns it with a mapping of it.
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
        // SAFETY: The header is followed by `count` items, and the call returns
        // a new descriptor.
        let fd = unsafe { owned_fd(libc::ioctl(device.as_raw_fd(), code, &request)) };
        let file = File::from(fd.context("UDMABUF_CREATE_LIST")?);
        let buffer = Buffer::shared(&file, 0, N * PAGE).context("cannot map the dma-buf")?;
        Ok((file, buffer))
    }
}

/// Takes the result of a system call that makes a descriptor.
///
/// # Safety
///
/// `fd` is negative, or an open descriptor that nothing else owns.
unsafe fn owned_fd(fd: i32) -> io::Result<OwnedFd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: The caller promises it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
