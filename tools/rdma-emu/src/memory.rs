// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory, and the DMA address space through which a device reaches it.
//!
//! QEMU passes the guest's memory as files, and maps ranges of them at DMA addresses. Behind an
//! IOMMU, only what the driver has mapped is reachable.

use nix::fcntl::{fallocate, FallocateFlags};
use nix::sys::memfd::{memfd_create, MFdFlags};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

/// A DMA access to an address that is not mapped, or a write to a read-only mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unmapped;

/// The direction of a DMA access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The device reads.
    Read,
    /// The device writes. A mapping that allows writes allows reads too.
    Write,
}

/// A whole file, mapped shared.
pub struct SharedMemory {
    file: Arc<File>,
    region: MmapRegion,
}

impl SharedMemory {
    /// Allocates zeroed memory. The host backs only the pages that are touched.
    pub fn new(size: u64) -> io::Result<Self> {
        let file = File::from(memfd_create("rdma-emu", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(size)?;
        Self::from_file(file)
    }

    fn from_file(file: File) -> io::Result<Self> {
        let size = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        let file = Arc::new(file);
        let region = MmapRegion::from_file(FileOffset::from_arc(file.clone(), 0), size);
        Ok(Self {
            file,
            region: region.map_err(io::Error::other)?,
        })
    }

    /// The file behind the memory.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Bytes in the memory.
    pub fn size(&self) -> u64 {
        self.region.size() as u64
    }

    /// Fills `data` from `offset`.
    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        let slice = self.region.get_slice(offset as usize, data.len());
        slice.map_err(|_| Unmapped)?.copy_to(data);
        Ok(())
    }

    /// Stores `data` at `offset`. An aligned store of 2, 4 or 8 bytes is not torn.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<(), Unmapped> {
        let slice = self.region.get_slice(offset as usize, data.len());
        slice.map_err(|_| Unmapped)?.copy_from(data);
        Ok(())
    }

    /// Frees the host pages behind a range, on a best-effort basis.
    pub(crate) fn discard(&self, offset: u64, length: u64) {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        // Failure only leaves the pages allocated.
        let _ = fallocate(&*self.file, mode, offset as i64, length as i64);
    }
}

#[derive(Clone)]
struct Mapping {
    end: u64,
    memory: Arc<SharedMemory>,
    offset: u64,
    access: Access,
}

/// A device's DMA address space.
#[derive(Default)]
pub struct GuestMemory {
    /// By first address. No two overlap.
    mappings: BTreeMap<u64, Mapping>,
    /// The mapped files, by device and inode. Behind an IOMMU each page is its own DMA mapping,
    /// which would exceed the host's limit on `mmap` regions. So each file is mapped only once.
    files: HashMap<(u64, u64), Weak<SharedMemory>>,
}

impl GuestMemory {
    /// Maps `size` bytes of `file`, from `offset`, at `address`. This replaces any earlier mapping.
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        file: File,
        offset: u64,
        access: Access,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let in_file = offset
            .checked_add(size)
            .is_some_and(|end| end <= metadata.len());
        let end = address.checked_add(size).filter(|_| in_file && size > 0);
        let end = end.ok_or(io::ErrorKind::InvalidInput)?;

        let known = self
            .files
            .entry((metadata.dev(), metadata.ino()))
            .or_default();
        let memory = match known.upgrade() {
            Some(memory) if memory.size() == metadata.len() => memory,
            _ => Arc::new(SharedMemory::from_file(file)?),
        };
        *known = Arc::downgrade(&memory);

        self.unmap(address, size);
        self.mappings.insert(
            address,
            Mapping {
                end,
                memory,
                offset,
                access,
            },
        );
        Ok(())
    }

    /// Removes a range, which may cover several mappings or part of one.
    pub fn unmap(&mut self, address: u64, size: u64) {
        let end = address.saturating_add(size);
        self.split(address);
        self.split(end);
        while let Some((&start, _)) = self.mappings.range(address..end).next() {
            self.mappings.remove(&start);
        }
    }

    /// Makes `address` a boundary between mappings.
    fn split(&mut self, address: u64) {
        let Some((&start, head)) = self.mappings.range_mut(..address).next_back() else {
            return;
        };
        if head.end > address {
            let tail = Mapping {
                offset: head.offset + (address - start),
                ..head.clone()
            };
            head.end = address;
            self.mappings.insert(address, tail);
        }
    }

    /// Calls `visit` with the memory, the offset in it, and the part of the
    /// access, for each mapping that the access touches.
    fn walk(
        &self,
        address: u64,
        length: usize,
        access: Access,
        mut visit: impl FnMut(&SharedMemory, u64, Range<usize>) -> Result<(), Unmapped>,
    ) -> Result<(), Unmapped> {
        let end = address.checked_add(length as u64).ok_or(Unmapped)?;
        let mut at = address;
        while at < end {
            let (start, mapping) = self.mappings.range(..=at).next_back().ok_or(Unmapped)?;
            if mapping.end <= at || (access, mapping.access) == (Access::Write, Access::Read) {
                return Err(Unmapped);
            }
            let next = mapping.end.min(end);
            let part = (at - address) as usize..(next - address) as usize;
            visit(&mapping.memory, mapping.offset + (at - start), part)?;
            at = next;
        }
        Ok(())
    }

    /// Checks that an access would succeed.
    pub fn check(&self, address: u64, length: usize, access: Access) -> Result<(), Unmapped> {
        self.walk(address, length, access, |_, _, _| Ok(()))
    }

    /// Fills `data` from `address`.
    pub fn read(&self, address: u64, data: &mut [u8]) -> Result<(), Unmapped> {
        self.walk(address, data.len(), Access::Read, |memory, offset, part| {
            memory.read(offset, &mut data[part])
        })
    }

    /// Stores `data` at `address`.
    pub fn write(&self, address: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.walk(
            address,
            data.len(),
            Access::Write,
            |memory, offset, part| memory.write(offset, &data[part]),
        )
    }
}
