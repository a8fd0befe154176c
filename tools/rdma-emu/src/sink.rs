// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The output file behind `--trace` and `--pcap`.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

/// The writer, or the first error that it returned.
type Output = io::Result<Box<dyn Write + Send>>;

/// An unbuffered output that its clones share, so that a killed run still leaves a usable file.
///
/// The default discards everything.
#[derive(Clone, Default)]
pub(crate) struct Sink(Option<Arc<Mutex<Output>>>);

impl Sink {
    pub(crate) fn new(output: impl Write + Send + 'static) -> Self {
        Self(Some(Arc::new(Mutex::new(Ok(Box::new(output))))))
    }

    /// Writes a record. `record` is called only if there is an output that has not failed.
    pub(crate) fn write(&self, record: impl FnOnce() -> Vec<u8>) {
        if let Some(Ok(mut output)) = self.0.as_deref().map(Mutex::lock) {
            if let Ok(Err(error)) = output.as_mut().map(|output| output.write_all(&record())) {
                *output = Err(error);
            }
        }
    }

    /// Closes the output, and returns the first error that it had.
    pub(crate) fn finish(&self) -> io::Result<()> {
        match self.0.as_deref().map(Mutex::lock) {
            Some(Ok(mut output)) => {
                std::mem::replace(&mut *output, Ok(Box::new(io::sink())))?.flush()
            }
            _ => Ok(()),
        }
    }
}
