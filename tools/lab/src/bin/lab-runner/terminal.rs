// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The user's terminal, for `scripts/lab shell`.

use std::io::{self, stdin};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::termios::{self, SetArg, Termios};
use rdma_lab::protocol::WindowSize;
use rdma_lab::Remote;

/// While this lives, every key goes to the guest, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = termios::tcgetattr(stdin())?;
        let mut raw = saved.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

pub fn size() -> io::Result<WindowSize> {
    // The fields of a `struct winsize`.
    let mut size = [0u16; 4];
    // SAFETY: `TIOCGWINSZ` writes one `struct winsize`.
    Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCGWINSZ, &mut size) })?;
    let [rows, columns, ..] = size;
    Ok(WindowSize { rows, columns })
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
