// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sends fault orders to an emulated device, from inside the guest.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use rdma_guest::orders::Mailbox;

/// Gives orders, such as fatal or drop@create_qp, to an emulated device. Without any, prints how
/// many are waiting.
#[derive(Parser)]
#[command(name = "rdma-fault")]
struct Arguments {
    /// The name of an RDMA device, or a PCI address.
    device: String,
    #[arg(value_name = "ORDER")]
    orders: Vec<String>,
}

fn run(Arguments { device, orders }: Arguments) -> Result<()> {
    let mailbox = Mailbox::open(&device)?;
    if orders.is_empty() {
        println!("{}", mailbox.pending()?);
    }
    orders.iter().try_for_each(|order| mailbox.order(order))
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("rdma-fault: {error:#}"));
    u8::from(outcome.is_err()).into()
}
