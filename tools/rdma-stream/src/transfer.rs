// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The protocol between client and server.
//!
//! The client announces a [`Plan`]. Then, for each [`Method`], the client sends
//! all its messages and the server sends all of its own. The receiver checks
//! every byte and acknowledges, so an end that finishes knows that both
//! directions were intact.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Result};

use crate::rsocket::Socket;

/// The longest message.
pub const MAX_SIZE: u32 = 1 << 28;
/// The first bytes of a plan. The last byte is the protocol's version.
const MAGIC: [u8; 4] = *b"RST\x01";
/// How many bytes of messages are written before the receiver checks them.
const WINDOW: usize = 1 << 20;

/// What each end sends with each method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The bytes in a message.
    pub size: u32,
    /// The number of messages.
    pub count: u32,
}

impl Plan {
    /// Announces the plan.
    pub fn send(self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(&[MAGIC, self.size.to_be_bytes(), self.count.to_be_bytes()].concat())
    }

    /// Reads the client's plan.
    pub fn receive(from: &mut impl Read) -> Result<Self> {
        let mut words = [[0; 4]; 3];
        from.read_exact(words.as_flattened_mut())?;
        let [_, size, count] = words.map(u32::from_be_bytes);
        ensure!(
            words[0] == MAGIC && (1..=MAX_SIZE).contains(&size) && count > 0,
            "the client speaks another protocol; connect with rdma-stream client"
        );
        Ok(Self { size, count })
    }

    /// The messages that fit in the window.
    fn slots(self) -> u32 {
        (WINDOW as u32 / self.size).clamp(1, self.count)
    }
}

/// A way to move data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Through the stream.
    Rsend,
    /// Straight into memory that the receiver has mapped.
    Riowrite,
}

impl Method {
    /// The name of the call.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rsend => "rsend",
            Self::Riowrite => "riowrite",
        }
    }
}

/// Fills `message` with bytes that depend on their offset and on `serial`, so
/// that a misplaced, repeated or stale range shows.
fn fill(message: &mut [u8], serial: u64) {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut state = serial.wrapping_add(1).wrapping_mul(ODD);
    for chunk in message.chunks_mut(8) {
        state = (state ^ (state >> 29)).wrapping_mul(ODD).wrapping_add(1);
        chunk.copy_from_slice(&state.to_be_bytes()[..chunk.len()]);
    }
}

fn verify(got: &[u8], want: &[u8], index: u32) -> Result<()> {
    if got != want {
        let at = got.iter().zip(want).take_while(|(a, b)| a == b).count();
        bail!(
            "data was damaged: byte {at} of message {index} is {:#04x}, not {:#04x}",
            got[at],
            want[at]
        );
    }
    Ok(())
}

/// One end of a connection whose plan is agreed.
pub struct Session {
    socket: Socket,
    plan: Plan,
    sends_first: bool,
    /// The latest message of either end, as it should be.
    message: Vec<u8>,
    /// How many messages both ends have sent together.
    serial: u64,
}

impl Session {
    /// Maps the window, and waits until the peer's is known.
    pub fn new(mut socket: Socket, plan: Plan, sends_first: bool) -> Result<Self> {
        socket.map_window(plan.slots() as usize * plan.size as usize)?;
        let mut session = Self {
            socket,
            plan,
            sends_first,
            message: vec![0; plan.size as usize],
            serial: 0,
        };
        session.signal()?;
        session.await_signal()?;
        Ok(session)
    }

    fn signal(&mut self) -> io::Result<()> {
        self.socket.write_all(&[0])
    }

    fn await_signal(&mut self) -> io::Result<()> {
        self.socket.read_exact(&mut [0])
    }

    fn next_message(&mut self) {
        fill(&mut self.message, self.serial);
        self.serial += 1;
    }

    /// The messages, in the batches that are acknowledged together.
    fn batches(&self, method: Method) -> impl Iterator<Item = std::ops::Range<u32>> {
        let count = self.plan.count;
        let step = match method {
            Method::Rsend => count,
            Method::Riowrite => self.plan.slots(),
        };
        let starts = (0..count).step_by(step as usize);
        starts.map(move |start| start..count.min(start.saturating_add(step)))
    }

    fn send(&mut self, method: Method) -> Result<()> {
        for batch in self.batches(method) {
            for slot in 0..batch.len() {
                self.next_message();
                match method {
                    Method::Rsend => self.socket.write_all(&self.message)?,
                    Method::Riowrite => {
                        let offset = slot * self.message.len();
                        self.socket.write_window(offset, &self.message)?;
                    }
                }
            }
            if method == Method::Riowrite {
                self.signal()?;
            }
            self.await_signal()?;
        }
        Ok(())
    }

    fn receive(&mut self, method: Method) -> Result<()> {
        let mut got = vec![0; self.message.len()];
        for batch in self.batches(method) {
            if method == Method::Riowrite {
                self.await_signal()?;
            }
            for (slot, index) in batch.enumerate() {
                match method {
                    Method::Rsend => self.socket.read_exact(&mut got)?,
                    Method::Riowrite => self.socket.read_window(slot * got.len(), &mut got),
                }
                self.next_message();
                verify(&got, &self.message, index)?;
            }
            self.signal()?;
        }
        Ok(())
    }

    /// Moves the plan's messages in both directions, and returns the time taken.
    pub fn exchange(&mut self, method: Method) -> Result<Duration> {
        let start = Instant::now();
        if self.sends_first {
            self.send(method)?;
            self.receive(method)?;
        } else {
            self.receive(method)?;
            self.send(method)?;
        }
        Ok(start.elapsed())
    }

    /// Closes the connection, the client first. If both ends did so at once, each
    /// could wait for an acknowledgement from a QP that is gone.
    pub fn close(mut self) {
        if !self.sends_first {
            // All is verified by now, so it does not matter how the stream ends.
            let _ = self.await_signal();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_survives_the_wire_and_a_bad_one_is_refused() {
        let through_wire = |size, count| {
            let mut wire = Vec::new();
            Plan { size, count }.send(&mut wire).unwrap();
            Plan::receive(&mut wire.as_slice()).ok()
        };
        assert_eq!(through_wire(5, 9), Some(Plan { size: 5, count: 9 }));
        assert_eq!(through_wire(0, 9), None);
        assert_eq!(through_wire(MAX_SIZE + 1, 9), None);
        assert_eq!(through_wire(5, 0), None);
        assert!(Plan::receive(&mut [1; 12].as_slice()).is_err());
    }

    #[test]
    fn damaged_stale_and_shifted_data_is_found() {
        let message = |serial| {
            let mut message = vec![0; 61];
            fill(&mut message, serial);
            message
        };
        let want = message(3);
        assert!(verify(&message(3), &want, 0).is_ok());
        assert!(verify(&message(2), &want, 0).is_err());
        assert!(verify(&want[8..], &want[..53], 0).is_err());
        let mut damaged = message(3);
        damaged[60] ^= 1;
        let error = verify(&damaged, &want, 7).unwrap_err().to_string();
        assert!(error.contains("byte 60 of message 7"), "{error}");
    }
}
