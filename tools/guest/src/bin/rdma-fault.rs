// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Orders faults from an emulated device, inside the guest.

use std::process::ExitCode;

use anyhow::Result;
use rdma_guest::orders::Mailbox;

const USAGE: &str = "\
Usage: rdma-fault DEVICE [ORDER...]

Gives orders, such as fatal or drop@create_qp, to an emulated device. Without any, prints
how many are waiting. DEVICE is the name of an RDMA device, or a PCI address.";

fn run(device: &str, orders: &[String]) -> Result<()> {
    let mailbox = Mailbox::open(device)?;
    if orders.is_empty() {
        println!("{}", mailbox.pending()?);
    }
    orders.iter().try_for_each(|order| mailbox.order(order))
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [flag] if flag == "--help" || flag == "-h" => println!("{USAGE}"),
        [device, orders @ ..] => {
            if let Err(error) = run(device, orders) {
                eprintln!("rdma-fault: {error:#}");
                return ExitCode::FAILURE;
            }
        }
        [] => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
