// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Assertions that return errors.

use std::fmt::Debug;
use std::{io, thread};

use anyhow::{anyhow, ensure, Result};

/// The errno of a call that succeeded.
pub const ACCEPTED: i32 = 0;

/// Fails unless `got` equals `want`.
pub fn equal<T: Debug + PartialEq>(what: &str, got: T, want: T) -> Result<()> {
    ensure!(got == want, "{what} is {got:?}, expected {want:?}");
    Ok(())
}

/// Fails unless `result` is the error `want`, or a success and `want` is
/// [`ACCEPTED`].
pub fn errno<T>(what: &str, result: io::Result<T>, want: i32) -> Result<()> {
    let got = result
        .err()
        .unwrap_or(io::Error::from_raw_os_error(ACCEPTED));
    let want = io::Error::from_raw_os_error(want);
    ensure!(
        got.raw_os_error() == want.raw_os_error(),
        "{what}: {got}, expected {want}"
    );
    Ok(())
}

/// Collects the outcomes of a table's rows, so that one run names every bad row.
#[derive(Default)]
pub struct Table(Vec<String>);

impl Table {
    /// Records one outcome.
    pub fn row(&mut self, outcome: Result<()>) {
        self.0
            .extend(outcome.err().map(|error| format!("{error:#}")));
    }

    /// Fails if any row did.
    pub fn finish(self) -> Result<()> {
        ensure!(self.0.is_empty(), "{}", self.0.join("\n  "));
        Ok(())
    }
}

/// Runs `work` on `count` threads that start together, passing each its index.
pub fn in_parallel(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let (start, work) = (&std::sync::Barrier::new(count), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    })
}
