// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The user's terminal, for `scripts/lab shell`.

use std::io::{self, stdin};
use std::thread;
use std::time::Duration;

use rdma_lab::protocol::WindowSize;
use rdma_lab::Remote;
use rustix::termios::{self, OptionalActions, Termios};

/// While this lives, every key goes to the guest, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = termios::tcgetattr(stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

pub fn size() -> io::Result<WindowSize> {
    let size = termios::tcgetwinsize(stdin())?;
    Ok(WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// Keeps the guest's terminal as large as the user's.
pub fn follow_size(remote: Remote) {
    thread::spawn(move || {
        let mut known = size().ok();
        while let Ok(now) = size() {
            if known.replace(now) != Some(now) {
                remote.resize(now);
            }
            thread::sleep(Duration::from_millis(250));
        }
    });
}
