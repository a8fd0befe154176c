// SPDX-License-Identifier: GPL-2.0

//! Folders in debugfs whose files come from closures, below one root for the whole module.

use crate::bindings;
use kernel::{
    debugfs::{
        BinaryWriter,
        Dir,
        Reader,
        Writer, //
    },
    fmt,
    prelude::*,
    str::CString, //
};

/// The module's root and the number of its users, under the lock of `debugfs_root_lock`.
static mut ROOT: (Option<Dir>, usize) = (None, 0);

fn with_root<T>(body: impl FnOnce(&mut (Option<Dir>, usize)) -> T) -> T {
    let root = &raw mut ROOT;
    // SAFETY: The lock makes this the only reference.
    unsafe {
        bindings::debugfs_root_lock();
        let result = body(&mut *root);
        bindings::debugfs_root_unlock();
        result
    }
}

/// A share in the module's root, which goes with the last.
struct RootUser;

impl Drop for RootUser {
    fn drop(&mut self) {
        with_root(|(root, users)| {
            *users -= 1;
            if *users == 0 {
                *root = None;
            }
        });
    }
}

/// Shows what a closure writes.
struct Text<F>(F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> fmt::Debug for Text<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0)(f)
    }
}

/// A folder and its files. Dropping it waits for their readers, and removes them.
///
/// Like debugfs itself it reports no errors: without memory, a file is missing. The folder stays
/// until its subfolders are dropped too.
pub struct Folder {
    files: KVec<KBox<dyn Send + Sync>>,
    dir: Option<Dir>,
    _root: Option<RootUser>,
}

impl Folder {
    /// Creates a folder in the module's root, which the first caller names.
    pub fn in_root(root: &CStr, name: &CStr) -> Self {
        let dir = with_root(|(dir, users)| {
            *users += 1;
            dir.get_or_insert_with(|| Dir::new(root)).subdir(name)
        });
        Self {
            files: KVec::new(),
            dir: Some(dir),
            _root: Some(RootUser),
        }
    }

    /// Creates a subfolder.
    pub fn folder(&self, name: fmt::Arguments<'_>) -> Self {
        let name = CString::try_from_fmt(name).ok();
        Self {
            files: KVec::new(),
            dir: self
                .dir
                .as_ref()
                .zip(name)
                .map(|(dir, name)| dir.subdir(&name)),
            _root: None,
        }
    }

    fn keep<T: Send + Sync + 'static>(
        files: &mut KVec<KBox<dyn Send + Sync>>,
        file: impl PinInit<T>,
    ) {
        // A pinned box cannot be unsized, so it goes into another.
        if let Ok(file) =
            KBox::pin_init(file, GFP_KERNEL).and_then(|file| Ok(KBox::new(file, GFP_KERNEL)?))
        {
            let _ = files.push(file, GFP_KERNEL);
        }
    }

    /// Adds a file with one line, which `write` makes.
    pub fn text(
        &mut self,
        name: &CStr,
        write: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result + Send + Sync + 'static,
    ) {
        if let Some(dir) = &self.dir {
            Self::keep(&mut self.files, dir.read_only_file(name, Text(write)));
        }
    }

    /// Adds a file with the decimal number that `read` returns.
    pub fn number<N: Into<u64>>(
        &mut self,
        name: &CStr,
        read: impl Fn() -> N + Send + Sync + 'static,
    ) {
        self.text(name, move |f| f.write_fmt(fmt!("{}", read().into())));
    }

    /// Adds a file of bytes.
    pub fn bytes(&mut self, name: &CStr, data: impl BinaryWriter + Send + Sync + 'static) {
        if let Some(dir) = &self.dir {
            Self::keep(&mut self.files, dir.read_binary_file(name, data));
        }
    }

    /// Adds a file that can be written too.
    pub fn setting(&mut self, name: &CStr, data: impl Reader + Writer + Send + Sync + 'static) {
        if let Some(dir) = &self.dir {
            Self::keep(&mut self.files, dir.read_write_file(name, data));
        }
    }
}
