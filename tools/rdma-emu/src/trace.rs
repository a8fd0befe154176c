// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--trace`: writes a line of JSON for each register access, command, reset and violation.

mod normalise;
mod readable;

pub use normalise::normalise;
pub use readable::readable;

use serde_json::Value;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

/// The first line of a trace.
pub const HEADER: &str = r#"{"format":"rdma-emu-trace","version":1}"#;

/// The output, or the error that ended it.
type Sink = io::Result<Box<dyn Write + Send>>;

/// Where events go. The default drops them. Clones share one output.
#[derive(Clone, Default)]
pub struct Trace(Option<Arc<Mutex<Sink>>>);

impl Trace {
    /// Starts a trace. Each line is written at once, so a killed run leaves a usable one.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let trace = Self(Some(Arc::new(Mutex::new(Ok(Box::new(output))))));
        trace.line(|| format!("{HEADER}\n"));
        trace
    }

    pub(crate) fn event(&self, device: usize, event: &str, fields: impl FnOnce() -> Value) {
        self.line(|| {
            let mut fields = fields();
            fields["device"] = device.into();
            fields["event"] = event.into();
            format!("{fields}\n")
        });
    }

    fn line(&self, line: impl FnOnce() -> String) {
        let Some(Ok(mut sink)) = self.0.as_deref().map(Mutex::lock) else {
            return;
        };
        if let Ok(output) = &mut *sink {
            if let Err(error) = output.write_all(line().as_bytes()) {
                *sink = Err(error);
            }
        }
    }

    /// Ends the trace, and tells whether all of it was written.
    pub fn finish(&self) -> io::Result<()> {
        match self.0.as_deref().map(Mutex::lock) {
            Some(Ok(mut sink)) => std::mem::replace(&mut *sink, Ok(Box::new(io::sink())))?.flush(),
            _ => Ok(()),
        }
    }
}
