// SPDX-License-Identifier: GPL-2.0

//! debugfs directories whose files are backed by closures.
//!
//! Unlike the `kernel` crate's files, these may stay open while their module is unloaded. Creating
//! and dropping a directory or a file may sleep.
//!
//! C header: [`include/linux/debugfs.h`](srctree/include/linux/debugfs.h)

use crate::bindings;
use core::cell::UnsafeCell;
use kernel::{
    debugfs::{
        BinaryWriter,
        Reader,
        Writer, //
    },
    fmt,
    fs::file::Offset,
    prelude::*,
    str::{
        CString,
        Formatter, //
    },
    sync::{
        Arc,
        Mutex, //
    },
    uaccess::{
        UserSliceReader,
        UserSliceWriter, //
    }, //
};

mod entry;

use entry::{
    Contents,
    Entry,
    File, //
};

/// The maximum size of a text file, in bytes.
const MAX_TEXT: usize = 128;

/// A directory at the top of debugfs, which exists while it has a [`DebugfsDir`] in it.
pub struct DebugfsRoot {
    name: &'static CStr,
    /// The directory and its number of users, under `debugfs_root_lock`.
    state: UnsafeCell<(Option<Arc<Entry>>, usize)>,
}

// SAFETY: `state` is `Send`, and is accessed only under a lock.
unsafe impl Sync for DebugfsRoot {}

impl DebugfsRoot {
    /// Returns a root for a `static`. It creates no directory yet.
    pub const fn new(name: &'static CStr) -> Self {
        let state = UnsafeCell::new((None, 0));
        Self { name, state }
    }

    fn with<T>(&self, body: impl FnOnce(&mut (Option<Arc<Entry>>, usize)) -> T) -> T {
        // SAFETY: The helper returns a static mutex that is initialised.
        let _guard = unsafe { Mutex::<()>::from_raw(bindings::debugfs_root_lock()) }.lock();
        // SAFETY: The lock is held, so this is the only reference.
        body(unsafe { &mut *self.state.get() })
    }

    /// Creates the directory `name` in the root.
    pub fn subdir(&'static self, name: &CStr) -> DebugfsDir {
        let dir = self.with(|(root, users)| {
            *users += 1;
            *root = root.take().or_else(|| Entry::dir(None, self.name).ok());
            Entry::dir(Some(root.as_ref()?), name).ok()
        });
        DebugfsDir {
            files: KVec::new(),
            dir,
            _root: Some(RootUser(self)),
        }
    }
}

/// Counts as one user of a root.
struct RootUser(&'static DebugfsRoot);

impl Drop for RootUser {
    fn drop(&mut self) {
        self.0.with(|(root, users)| {
            *users -= 1;
            root.take_if(|_| *users == 0);
        });
    }
}

/// Copies the text that `write` formats to user space, from `offset` on.
fn show(
    write: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result,
    to: &mut UserSliceWriter,
    offset: &mut Offset,
) -> Result<usize> {
    struct Shown<F>(F);

    impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> fmt::Debug for Shown<F> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            (self.0)(f)
        }
    }

    let mut buffer = [0; MAX_TEXT];
    let mut text = Formatter::new(&mut buffer);
    fmt::Write::write_fmt(&mut text, fmt!("{:?}", Shown(write)))?;
    let len = text.bytes_written();
    let copied = to.write_slice_file(buffer.get(..len).ok_or(EINVAL)?, offset)?;
    // A reader that has reached the end must not get more digits if the value grows.
    if *offset == len as Offset {
        *offset = MAX_TEXT as Offset;
    }
    Ok(copied)
}

struct Text<F>(F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result + Send + Sync + 'static> Contents for Text<F> {
    fn read(&self, to: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        show(|f| (self.0)(f).and_then(|()| f.write_str("\n")), to, offset)
    }
}

struct Bytes<T>(T);

impl<T: BinaryWriter + Send + Sync + 'static> Contents for Bytes<T> {
    fn read(&self, to: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        self.0.write_to_slice(to, offset)
    }
}

struct Setting<T>(T);

impl<T: Reader + Writer + Send + Sync + 'static> Contents for Setting<T> {
    const MODE: u16 = 0o600;

    fn read(&self, to: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        show(|f| self.0.write(f), to, offset)
    }

    fn write(&self, from: &mut UserSliceReader) -> Result {
        self.0.read_from_slice(from)
    }
}

/// A directory and its files. Dropping this removes the files, and waits for their readers.
///
/// The directory stays until its subdirectories are dropped too. As in C, errors are ignored: a
/// file that cannot be created is missing.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use kernel_ext::debugfs::{DebugfsDir, DebugfsRoot};
///
/// static ROOT: DebugfsRoot = DebugfsRoot::new(c"nic");
///
/// /// Creates `nic/DEVICE/max_queues`.
/// fn create(device: &CStr, max_queues: u32) -> DebugfsDir {
///     let mut dir = ROOT.subdir(device);
///     dir.number(c"max_queues", move || max_queues);
///     dir
/// }
/// ```
#[doc(alias = "debugfs_create_dir")]
pub struct DebugfsDir {
    files: KVec<File>,
    dir: Option<Arc<Entry>>,
    _root: Option<RootUser>,
}

impl DebugfsDir {
    /// Creates a subdirectory.
    pub fn subdir(&self, name: fmt::Arguments<'_>) -> Self {
        let name = CString::try_from_fmt(name).ok();
        Self {
            files: KVec::new(),
            dir: self
                .dir
                .as_ref()
                .zip(name)
                .and_then(|(dir, name)| Entry::dir(Some(dir), &name).ok()),
            _root: None,
        }
    }

    fn add(&mut self, name: &CStr, contents: impl Contents) {
        if let Some(Ok(file)) = self.dir.as_ref().map(|dir| File::new(dir, name, contents)) {
            let _ = self.files.push(file, GFP_KERNEL);
        }
    }

    /// Adds a file with one line, which `write` formats.
    #[doc(alias = "debugfs_create_file")]
    pub fn text(
        &mut self,
        name: &CStr,
        write: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result + Send + Sync + 'static,
    ) {
        self.add(name, Text(write));
    }

    /// Adds a file with the decimal number that `read` returns.
    #[doc(alias = "debugfs_create_u64")]
    pub fn number<N: Into<u64>>(
        &mut self,
        name: &CStr,
        read: impl Fn() -> N + Send + Sync + 'static,
    ) {
        self.text(name, move |f| f.write_fmt(fmt!("{}", read().into())));
    }

    /// Adds a binary file.
    pub fn bytes(&mut self, name: &CStr, data: impl BinaryWriter + Send + Sync + 'static) {
        self.add(name, Bytes(data));
    }

    /// Adds a file that root can read and write.
    pub fn setting(&mut self, name: &CStr, data: impl Reader + Writer + Send + Sync + 'static) {
        self.add(name, Setting(data));
    }
}
