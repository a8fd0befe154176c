// SPDX-License-Identifier: GPL-2.0

//! debugfs dentries, and the file operations behind them.
//!
//! The `kernel` crate's files have `file_operations` with no `owner`, so closing one after `rmmod`
//! would read freed memory. These use `debugfs_short_fops`, which a close does not touch.

use crate::bindings;
use kernel::{
    error::from_err_ptr,
    fs::file::Offset,
    prelude::*,
    sync::Arc,
    uaccess::{
        UserSlice,
        UserSliceReader,
        UserSliceWriter, //
    }, //
};

/// The dentry of a debugfs directory or file.
///
/// # Invariants
///
/// `dentry` is a debugfs dentry in `_parent`, or in the debugfs root if `_parent` is `None`. Only
/// the drop removes the dentry.
pub(super) struct Entry {
    dentry: *mut bindings::dentry,
    _parent: Option<Arc<Entry>>,
}

// SAFETY: Any thread may remove an entry.
unsafe impl Send for Entry {}

// SAFETY: Any thread may add entries to a directory.
unsafe impl Sync for Entry {}

impl Entry {
    pub(super) fn dir(parent: Option<&Arc<Self>>, name: &CStr) -> Result<Arc<Self>> {
        let place = parent.map_or(core::ptr::null_mut(), |parent| parent.dentry);
        // SAFETY: `place` is null or valid, by the type invariant.
        let dentry = unsafe { bindings::debugfs_add_dir(name.as_char_ptr(), place) };
        // INVARIANT: The dentry was just created in `_parent`.
        let this = Self {
            dentry: from_err_ptr(dentry)?,
            _parent: parent.cloned(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: The entry is still there, by the type invariant.
        unsafe { bindings::debugfs_remove_entry(self.dentry) }
    }
}

/// A file's read and write operations.
pub(super) trait Contents: Send + Sync + 'static {
    const MODE: u16 = 0o400;

    fn read(&self, to: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize>;

    fn write(&self, _from: &mut UserSliceReader) -> Result {
        Err(EINVAL)
    }
}

type Transfer = unsafe extern "C" fn(*const c_void, *mut c_void, usize, *mut Offset, bool) -> isize;

/// A file's `i_private`. `helpers.c` calls the function at its start.
#[repr(C)]
struct Data<T> {
    transfer: Transfer,
    contents: T,
}

/// # Safety
///
/// `data` must point to a `Data<T>`, and nothing else may access `offset` during the call.
unsafe extern "C" fn transfer<T: Contents>(
    data: *const c_void,
    buffer: *mut c_void,
    count: usize,
    offset: *mut Offset,
    write: bool,
) -> isize {
    // SAFETY: By the safety requirements, `data` is valid and `offset` is not aliased.
    let (data, offset) = unsafe { (&*data.cast::<Data<T>>(), &mut *offset) };
    let slice = UserSlice::new(UserPtr::from_ptr(buffer), count);
    let done = if write {
        data.contents.write(&mut slice.reader()).map(|()| count)
    } else {
        data.contents.read(&mut slice.writer(), offset)
    };
    done.map_or_else(|error| error.to_errno() as isize, |done| done as isize)
}

/// A debugfs file. `_entry` is dropped first, as removing it waits for the reads and writes that
/// use `_data`.
pub(super) struct File {
    _entry: Entry,
    _data: Arc<dyn Send + Sync>,
}

impl File {
    pub(super) fn new<T: Contents>(dir: &Arc<Entry>, name: &CStr, contents: T) -> Result<Self> {
        let data = Data {
            transfer: transfer::<T>,
            contents,
        };
        let data = Arc::new(data, GFP_KERNEL)?;
        let (name, raw) = (name.as_char_ptr(), Arc::as_ptr(&data).cast_mut().cast());
        // SAFETY: `dir` is valid. `raw` starts with its own `transfer`, and outlives the dentry.
        let dentry = unsafe { bindings::debugfs_add_file(name, T::MODE, dir.dentry, raw) };
        Ok(Self {
            // INVARIANT: The dentry was just created in `_parent`.
            _entry: Entry {
                dentry: from_err_ptr(dentry)?,
                _parent: Some(dir.clone()),
            },
            _data: data,
        })
    }
}
