// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--pcap`: writes the fabric's Ethernet frames in the format that tcpdump and Wireshark read.

use std::io::{self, Write};
use std::time::Duration;

const MAGIC: u32 = 0xa1b2_c3d4;
/// 2.4, as two 16-bit numbers.
const VERSION: u32 = 4 << 16 | 2;
/// The snapshot length, which no frame exceeds.
const LONGEST_FRAME: u32 = 65535;
const ETHERNET: u32 = 1;

/// A capture file. Its clock starts with the fabric.
pub struct Pcap(io::Result<Box<dyn Write + Send>>);

impl Pcap {
    /// Starts a capture. Each frame is written at once, so a killed run leaves a usable one.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let mut this = Self(Ok(Box::new(output)));
        this.write(&[MAGIC, VERSION, 0, 0, LONGEST_FRAME, ETHERNET], &[]);
        this
    }

    fn write(&mut self, header: &[u32], data: &[u8]) {
        let header = header.iter().flat_map(|word| word.to_le_bytes());
        let record: Vec<_> = header.chain(data.iter().copied()).collect();
        if let Ok(Err(error)) = self.0.as_mut().map(|output| output.write_all(&record)) {
            self.0 = Err(error);
        }
    }

    pub(crate) fn record(&mut self, time: Duration, frame: &[u8]) {
        let length = frame.len() as u32;
        self.write(
            &[time.as_secs() as u32, time.subsec_micros(), length, length],
            frame,
        );
    }

    /// Tells whether all of the capture was written.
    pub fn finish(self) -> io::Result<()> {
        self.0?.flush()
    }
}
