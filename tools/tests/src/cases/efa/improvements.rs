// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cases in which the C driver hangs or warns, and the Rust driver must not.

use anyhow::{ensure, Result};
use rdma_lab::{pci_address, Driver};

use super::verbs::check;
use crate::cases::lifecycle::DRIVER_FOLDER;
use crate::harness::{Case, Session};

/// The first refuses each destroy once. The second also refuses every retry.
const REFUSING: [&str; 2] = [
    "efa,refuse=destroy_qp:1,refuse=dereg_mr:1,refuse=destroy_cq:1",
    "efa,refuse=destroy_qp:1,refuse=destroy_qp:2,\
     refuse=dereg_mr:1,refuse=dereg_mr:2,refuse=dereg_mr:3,refuse=dereg_mr:4",
];

fn unbind_in_use(guest: &mut Session) -> Result<()> {
    check(guest, 1, "unbind-in-use")?;
    guest.run(&format!("echo {} >{}/bind", pci_address(1), DRIVER_FOLDER))?;
    check(guest, 1, "traffic")
}

/// The guest allocates huge pages on demand, so their count shows whether an MR is still pinned.
fn expect_huge_pages(guest: &mut Session, want: &str, when: &str) -> Result<()> {
    let count = guest.run("cat /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")?;
    ensure!(
        count.trim() == want,
        "{} huge pages are held {when}, not {want}",
        count.trim()
    );
    Ok(())
}

fn refused_at_exit(guest: &mut Session) -> Result<()> {
    guest.run("rdma-check abandon --device efa_0")?;
    expect_huge_pages(guest, "0", "after a retry")?;

    // The MR stays pinned while a process has the device open. Then the driver resets the device.
    guest.run(
        r#". /src/tools/tests/faults/efa.sh; target 1
        start_holder
        rdma-check abandon --device efa_1
        rdma-check traffic --peer efa_1
        [ "$(</sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages)" -eq 1 ]
        release_device
        await_restart "it has objects that could not be destroyed""#,
    )?;
    expect_huge_pages(guest, "0", "after the reset")?;

    let devices = guest.shutdown()?;
    let left = |device: usize| ["qp", "mr"].map(|kind| devices[device].abandoned[kind]);
    ensure!(
        [left(0), left(1)] == [[0, 0], [1, 2]],
        "the resets found {devices:?}"
    );
    Ok(())
}

pub fn cases() -> Vec<Case> {
    [
        Case::guest("efa::unbind_in_use", unbind_in_use),
        Case::guest("efa::refused_at_exit", refused_at_exit).devices(&REFUSING),
    ]
    .map(|case| case.driver(Driver::Rust))
    .into()
}
