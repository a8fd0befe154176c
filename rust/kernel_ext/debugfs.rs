// SPDX-License-Identifier: GPL-2.0

//! Folders in debugfs whose files come from closures, below one root for the whole module.

use crate::bindings;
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
    sync::Arc,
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

/// The most bytes in a file that holds text.
const MAX_TEXT: usize = 128;

/// The module's root and the number of its users, under the lock of `debugfs_root_lock`.
static mut ROOT: (Option<Arc<Entry>>, usize) = (None, 0);

fn with_root<T>(body: impl FnOnce(&mut (Option<Arc<Entry>>, usize)) -> T) -> T {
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

/// Copies a part of what `write` makes.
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
    // A reader that has all of it must not get more if the value grows.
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

/// A folder and its files. Dropping it waits for their readers, and removes them.
///
/// Like debugfs itself it reports no errors: without memory, a file is missing. The folder stays
/// until its subfolders are dropped too.
pub struct DebugfsDir {
    files: KVec<File>,
    dir: Option<Arc<Entry>>,
    _root: Option<RootUser>,
}

impl DebugfsDir {
    /// Creates a folder in the module's root, which the first caller names.
    pub fn in_root(root: &CStr, name: &CStr) -> Self {
        let dir = with_root(|(dir, users)| {
            *users += 1;
            *dir = dir.take().or_else(|| Entry::folder(None, root).ok());
            Entry::folder(Some(dir.as_ref()?), name).ok()
        });
        Self {
            files: KVec::new(),
            dir,
            _root: Some(RootUser),
        }
    }

    /// Creates a subfolder.
    pub fn subdir(&self, name: fmt::Arguments<'_>) -> Self {
        let name = CString::try_from_fmt(name).ok();
        Self {
            files: KVec::new(),
            dir: self
                .dir
                .as_ref()
                .zip(name)
                .and_then(|(dir, name)| Entry::folder(Some(dir), &name).ok()),
            _root: None,
        }
    }

    fn add(&mut self, name: &CStr, contents: impl Contents) {
        if let Some(Ok(file)) = self.dir.as_ref().map(|dir| File::new(dir, name, contents)) {
            let _ = self.files.push(file, GFP_KERNEL);
        }
    }

    /// Adds a file with one line, which `write` makes.
    pub fn text(
        &mut self,
        name: &CStr,
        write: impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result + Send + Sync + 'static,
    ) {
        self.add(name, Text(write));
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
        self.add(name, Bytes(data));
    }

    /// Adds a file that can be written too.
    pub fn setting(&mut self, name: &CStr, data: impl Reader + Writer + Send + Sync + 'static) {
        self.add(name, Setting(data));
    }
}
