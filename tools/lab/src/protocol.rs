// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages between the host, or `lab-rsh`, and a guest's agent.
//!
//! A frame is a 32-bit little-endian length and a message in postcard's
//! encoding. Both ends come from one build, so there is no version.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The most stream data that one message carries.
pub const CHUNK: usize = 32 << 10;
/// Larger than any command line that Linux accepts.
const MAX_FRAME: usize = 8 << 20;

/// Where the agent of each of several guests takes commands from `lab-rsh`.
pub const RSH_PORT: u16 = 514;

/// A guest's place among those on one fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// From zero.
    pub index: u8,
    pub count: u8,
}

impl Place {
    /// The host name of the guest, if it is one of several.
    pub fn name(self) -> String {
        format!("lab{}", self.index + 1)
    }

    /// The places of all the guests.
    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A program to run in the guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// Runs it on a terminal of this type and size instead of on pipes.
    pub terminal: Option<(String, WindowSize)>,
}

/// An emulated device.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// The value of its `--device`.
    pub flag: String,
    /// Its PCI address.
    pub address: String,
    pub mana: bool,
}

/// The part of a guest's set-up that the host chooses.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub share: bool,
    /// Whether the share is on virtiofs instead of 9p.
    pub virtiofs: bool,
    /// Each is `NAME=VALUE`.
    pub environment: Vec<OsString>,
    pub modules: Vec<String>,
    /// Each is `MODULE.KEY=VALUE`.
    pub module_options: Vec<String>,
    /// Whether `modules` must be the Rust drivers.
    pub rust: bool,
    pub devices: Vec<Device>,
    pub place: Place,
}

/// From the host to the agent.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Ends with [`Event::Done`], after a line of [`Event::Stdout`] for each device that has
    /// failed to probe.
    Prepare(Setup),
    /// Starts a command. Ends with [`Event::Done`].
    Run(Command),
    /// Data for the command's stdin. The sender waits for [`Event::InputTaken`],
    /// so that a command that reads nothing cannot block the channel.
    Input(ByteBuf),
    /// Closes the command's stdin.
    EndOfInput,
    /// Resizes the command's terminal.
    Resize(WindowSize),
    /// Reboots, which runs the drivers' shutdown hooks and ends QEMU.
    Shutdown,
}

/// From the agent to the host.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The agent is ready for requests.
    Hello,
    Stdout(ByteBuf),
    Stderr(ByteBuf),
    InputTaken,
    /// The request ended with this status, as a shell would give it. The agent
    /// has put `mark` in the kernel log: once the console shows it, the console
    /// has shown all that the request caused.
    Done {
        status: u8,
        mark: String,
    },
}

/// Writes one frame.
pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&frame)
}

/// Reads one frame.
pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_FRAME {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn frames_keep_their_bytes_and_their_order() {
        let requests = [
            Request::Run(Command {
                argv: vec![OsString::from_vec(vec![0xff, b' ']), OsString::new()],
                terminal: None,
            }),
            Request::Input((0..=255).collect::<Vec<u8>>().into()),
            Request::EndOfInput,
        ];
        let mut wire = Vec::new();
        for request in &requests {
            send(&mut wire, request).unwrap();
        }
        let mut wire = wire.as_slice();
        for request in &requests {
            assert_eq!(&receive::<Request>(&mut wire).unwrap(), request);
        }
        assert!(wire.is_empty());
    }

    #[test]
    fn truncated_and_oversized_frames_are_errors() {
        let kind = |wire: &[u8]| receive::<Event>(wire).unwrap_err().kind();
        assert_eq!(kind(&[2, 0, 0, 0, 1]), io::ErrorKind::UnexpectedEof);
        assert_eq!(kind(&[0xff; 4]), io::ErrorKind::InvalidData);
    }
}
