// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Safe, vendor-neutral wrappers over libibverbs.
//!
//! Each object holds a reference to its parents (an MR to its PD, say), so they
//! can be dropped in any order. Attributes are libibverbs' own plain structs. Failures carry
//! the errno that the library reported.

mod comp_counter;
mod context;
mod cq;
mod dm;
mod memory;
mod qp;

use std::any::Any;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use nix::libc;

pub use comp_counter::CompCounter;
pub use context::{device_names, Ah, Context, Gid, Mw, Pd};
pub use cq::{Channel, Completion, Cq};
pub use dm::{Dm, DmMr};
pub use memory::{Mr, RemoteAddress};
pub use qp::{qp_cap, Destination, Operation, Payload, Qp};

/// The port that every program uses.
pub const PORT: u8 = 1;

/// An object that must outlive a [`Handle`].
pub(crate) type Parent = Arc<dyn Any + Send + Sync>;

/// An object that can be destroyed before its drop, to see the errno.
pub trait Destroy {
    /// After a failure the object is still usable. After a success, any use panics.
    fn destroy(&mut self) -> io::Result<()>;
}

/// Implements [`Destroy`] for wrappers, given the field that holds their [`Handle`].
macro_rules! impl_destroy {
    ($($type:ty: $field:tt),*) => {$(
        impl $crate::verbs::Destroy for $type {
            fn destroy(&mut self) -> std::io::Result<()> {
                self.$field.destroy()
            }
        }
    )*};
}
pub(crate) use impl_destroy;

/// A shared object can be destroyed only when its children and clones are gone.
impl<T> Destroy for Arc<Handle<T>> {
    fn destroy(&mut self) -> io::Result<()> {
        let this = Arc::get_mut(self).ok_or_else(|| io::Error::other("the object is in use"))?;
        this.destroy()
    }
}

/// Owns one libibverbs object.
pub(crate) struct Handle<T> {
    /// Live until `destroy` succeeds on it, and then `None`.
    object: Option<NonNull<T>>,
    destroy: unsafe extern "C" fn(*mut T) -> i32,
    parents: Vec<Parent>,
}

// SAFETY: libibverbs objects are not tied to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: libibverbs locks its objects, unless a thread domain is asked for.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the result of a constructor that returns null and sets errno.
    ///
    /// # Safety
    ///
    /// `object` is null, or a new object that `destroy` frees and that depends
    /// on nothing but `parents`.
    pub(crate) unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> i32,
        parents: Vec<Parent>,
    ) -> io::Result<Self> {
        let object = Some(NonNull::new(object).ok_or_else(io::Error::last_os_error)?);
        Ok(Self {
            object,
            destroy,
            parents,
        })
    }

    /// The live object. Panics once it has been destroyed.
    pub(crate) fn raw(&self) -> *mut T {
        self.object.expect("the object was destroyed").as_ptr()
    }

    /// Destroys the object, which stays usable if that fails.
    pub(crate) fn destroy(&mut self) -> io::Result<()> {
        // SAFETY: The object is live, and `&mut self` excludes other users.
        status(unsafe { (self.destroy)(self.raw()) })?;
        self.object = None;
        Ok(())
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // A failed destroy must fail the check, and `drop` cannot return an error.
        if let Some(Err(error)) = self.object.map(|_| self.destroy()) {
            eprintln!("cannot destroy {}: {error}", std::any::type_name::<T>());
            std::process::exit(1);
        }
    }
}

/// Converts a result that is zero, an errno, or -1 with errno set.
pub(crate) fn status(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// Waits up to `timeout` for `fd` to become readable, and says whether it did.
fn readable(fd: i32, timeout: Duration) -> io::Result<bool> {
    let mut entry = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: There is one entry.
    match unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) } {
        -1 => Err(io::Error::last_os_error()),
        ready => Ok(ready > 0),
    }
}

/// Returns the struct that `call` fills in.
pub(crate) fn query<T: Default>(call: impl FnOnce(&mut T) -> i32) -> io::Result<T> {
    let mut value = T::default();
    status(call(&mut value))?;
    Ok(value)
}
