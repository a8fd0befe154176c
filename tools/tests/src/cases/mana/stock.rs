// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The stock RDMA tools, on one device and between two.

use anyhow::Result;
use rdma_lab::Driver;

use super::{case, expect, Peer, FAR, NEAR};
use crate::harness::{Case, Session};

/// A server and its client. In the commands, `DEVICE` is that end's device and
/// `SERVER` is the server's address.
#[derive(Clone)]
pub struct Tool {
    name: String,
    listener: &'static str,
    server: String,
    client: String,
    /// Text that only a complete run prints, and how many times.
    expected: (&'static str, usize),
    /// Whether it needs the workaround for the C driver's inline size.
    uses_rsockets: bool,
}

impl Tool {
    /// A tool whose client has the server's flags and then `to_server`.
    fn new(
        listener: &'static str,
        command: &str,
        to_server: &str,
        expected: (&'static str, usize),
    ) -> Self {
        Self {
            name: command.split(' ').next().unwrap_or_default().into(),
            listener,
            server: command.into(),
            client: format!("{command} {to_server}"),
            expected,
            uses_rsockets: false,
        }
    }

    pub fn rping() -> Self {
        let command = "rping -V -v -C 10 -S 2000 -a SERVER";
        Self {
            server: format!("{command} -s"),
            ..Self::new("cm", command, "-c", ("ping data: rdma-ping-9:", 2))
        }
    }

    fn all() -> Vec<Self> {
        let mut tools = vec![
            Self::rping(),
            Self::new(
                "cm",
                "ucmatose -c 2 -C 10 -S 2000",
                "-s SERVER",
                ("return status 0", 2),
            ),
        ];
        for name in ["ibv_rc_pingpong", "ibv_uc_pingpong"] {
            let command = format!("{name} -d DEVICE -g 1 -n 50 -r 60 -e -c");
            tools.push(Self::new("tcp", &command, "SERVER", ("409600 bytes in", 2)));
        }
        for name in ["ib_send_bw", "ib_write_bw", "ib_read_bw"] {
            let command = format!("{name} -d DEVICE -F -n 50 -s 8192");
            tools.push(Self::new("tcp", &command, "SERVER", (" 8192 50 ", 2)));
        }
        for name in ["rstream", "riostream"] {
            for mode in ["blocking", "nonblocking", "async"] {
                // More than the buffers hold, so that both ends wait for credit.
                let command = format!("{name} -T verify -T {mode} -B 16384 -S 10000 -C 10 -I 3");
                // This client exits with POLLHUP if the server closes before it has read all.
                let to_server = match (name, mode) {
                    ("rstream", "async") => "-s SERVER || { [ $? = 16 ] && echo POLLHUP; }",
                    _ => "-s SERVER",
                };
                tools.push(Self {
                    name: format!("{name}_{mode}"),
                    uses_rsockets: true,
                    ..Self::new("cm", &command, to_server, (" 10 3 585k ", 2))
                });
            }
        }
        tools
    }

    /// Runs both ends, and checks that the peer's device served their requests.
    pub fn run(&self, guest: &mut Session, peer: Peer) -> Result<()> {
        let fill = |text: &str, device| text.replace("DEVICE", device).replace("SERVER", peer.ipv4);
        let (server, client) = (
            fill(&self.server, peer.device),
            fill(&self.client, NEAR.device),
        );
        let pair = peer.pair(self.listener, &server, &client);
        let mut script = format!("serving {} 10 {pair}", peer.device);
        if self.uses_rsockets && guest.driver() == Driver::C {
            script.insert_str(0, "no_inline_rsockets\n");
        }
        let output = peer.run(guest, &script)?;
        // The pingpongs report damaged data, but still exit with 0.
        expect(&output, "invalid data", 0)?;
        let (expected, times) = self.expected;
        expect(
            &output,
            expected,
            times - usize::from(output.contains("POLLHUP")),
        )
    }
}

/// The provider has no query_qp, which no kernel driver can change.
fn rdma_server_cannot_query(guest: &mut Session) -> Result<()> {
    let script = "rdma_server 2>&1 &
        until listens_cm; do sleep 0.05; done
        rdma_client -s 192.0.2.1 >/dev/null 2>&1 &
        fails wait %1";
    expect(&NEAR.run(guest, script)?, "ibv_query_qp:", 1)
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![case(
        "stock::rdma_server_cannot_query",
        rdma_server_cannot_query,
    )];
    for peer in [NEAR, FAR] {
        for tool in Tool::all() {
            let name = format!("stock::{}::{}", tool.name, peer.name);
            cases.push(case(&name, move |guest| tool.run(guest, peer)));
        }
    }
    cases
}
