// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP counters on both Rust drivers. The C drivers bind no QP.

use std::collections::BTreeMap;

use anyhow::{ensure, Context, Result};
use rdma_lab::{pci_address, Driver};
use serde_json::Value;

use super::checkers::build_module;
use super::lifecycle::DRIVER_FOLDER;
use super::mana::run;
use crate::harness::{Case, Session};

pub const DEVICES: [&str; 7] = [
    "efa,max-qp=1024",
    "efa,queue-stats=reject",
    "efa,queue-stats=ignore",
    "efa,fault=fatal@query_qp",
    "efa",
    "mana",
    "mana,ports=2",
];

/// What differs between the drivers.
#[derive(Clone, Copy)]
struct Vendor {
    name: &'static str,
    module: &'static str,
    /// The index of its first device in [`DEVICES`].
    index: usize,
    /// The command that allocates a PD.
    pd_command: &'static str,
    /// How many commands it takes to read a QP's counters, and the port's.
    reads: [usize; 2],
    /// What the model puts before the name of a port counter.
    prefix: &'static str,
    /// How many port counters the model also keeps.
    shared: usize,
}

const VENDORS: [Vendor; 2] = [
    Vendor {
        name: "efa",
        module: "efa",
        index: 0,
        pd_command: "alloc_pd",
        reads: [5, 5],
        prefix: "",
        shared: 22,
    },
    Vendor {
        name: "mana",
        module: "mana_ib",
        index: 5,
        pd_command: "create_pd",
        reads: [0, 1],
        prefix: "roce_",
        shared: 34,
    },
];

fn check(guest: &mut Session, device: &str, name: &str) -> Result<String> {
    guest.run(&format!("rdma-check counters-{name} --device {device}"))
}

/// On firmware without per-QP statistics, counters list no traffic and one log line says why.
fn without_queue_scope(guest: &mut Session, device: &str, behaviour: &str) -> Result<()> {
    check(guest, device, "processes 0")?;
    check(guest, device, "events")?;
    let line = format!("traffic is not counted per QP: the firmware {behaviour} the queue scope");
    let log = guest.run("dmesg")?;
    let times = log.matches(&line).count();
    ensure!(times == 1, "{line:?} is in the log {times} times");
    Ok(())
}

/// Firmware that answers the test of the scope with `unknown_error` fails no bind.
fn unknown_status(guest: &mut Session) -> Result<()> {
    let listing = guest.run(
        "coproc rdma-check counters-job --device efa_4 1 1
        read -r <&${COPROC[0]}
        rdma-fault efa_4 fail@get_stats
        rdma statistic qp bind link efa_4/1 lqpn 0
        rdma statistic qp show link efa_4/1
        job=$COPROC_PID; exec {COPROC[1]}>&-; wait $job",
    )?;
    ensure!(
        listing.contains("qp_binds 1") && !listing.contains("tx_bytes"),
        "{listing}"
    );
    check(guest, "efa_4", "processes 0")?;
    // Another test counts these lines.
    guest
        .run("logged '0c.0: traffic is not counted'; dmesg --clear")
        .map(drop)
}

fn cost(guest: &mut Session, vendor: Vendor) -> Result<()> {
    for qps in [1, 256] {
        check(guest, &format!("{}_0", vendor.name), &format!("cost {qps}"))?;
        let mut trace = guest.raw_trace()?;
        trace.retain(|event| event["device"] == vendor.index && event["event"] == "command");
        // MANA's Ethernet driver sends this every two seconds.
        trace.retain(|event| event["name"] != "query_stats");
        let between_pds = trace.rsplit(|event| event["name"] == vendor.pd_command);
        let got: Vec<_> = between_pds.skip(1).take(2).map(<[_]>::len).collect();
        let want = [vendor.reads[1], vendor.reads[0] * qps];
        ensure!(
            got == want,
            "the port and the counters of {qps} QPs cost {got:?} commands, not {want:?}"
        );
    }
    Ok(())
}

/// The port counters must equal the model's at three stages of a workload. A model reports only at
/// shutdown, so each stage has its own device of each kind.
fn totals(guest: &mut Session) -> Result<()> {
    let mut readings = Vec::new();
    for vendor in VENDORS {
        for stage in 0..3 {
            let device = format!("{}_{stage}", vendor.name);
            let output = check(guest, &device, &format!("totals {stage}"))?;
            let totals: BTreeMap<String, u64> =
                serde_json::from_str(output.lines().next().unwrap_or_default())?;
            readings.push((vendor, device, totals));
        }
    }
    for ((vendor, device, mut totals), report) in readings.into_iter().zip(guest.finish()?) {
        totals.retain(|name, _| !name.starts_with("qp_"));
        ensure!(
            totals.len() == vendor.shared && totals["tx_bytes"] >= 2 * 10 * 20 * 300,
            "{device} has {totals:?}"
        );
        for (name, value) in totals {
            let counted = report.counters.get(&format!("{}{name}", vendor.prefix));
            ensure!(
                counted == Some(&value),
                "{name} of {device} is {value}, but the model counted {counted:?}"
            );
        }
    }
    Ok(())
}

/// The packets and bytes that the first counter in `json` has sent and received.
fn traffic(json: &str) -> Result<[u64; 4]> {
    let counters: Value = serde_json::from_str(json).with_context(|| format!("odd: {json}"))?;
    let names = ["tx_packets", "tx_bytes", "rx_packets", "rx_bytes"];
    Ok(names.map(|name| counters[0][name].as_u64().unwrap_or(u64::MAX)))
}

fn kernel_ud(guest: &mut Session) -> Result<()> {
    let module = build_module("kverbs", guest.kernel())?;
    let output = guest.run(&format!(
        r#"insmod {module} device=mana_0 pause=1 &
        pause=/sys/module/kverbs/parameters/pause
        until [[ $(rdma resource show qp link mana_0/1) =~ lqpn\ ([0-9]+)\ type\ UD\ state\ RTS ]]
        do kill -0 $!; done
        rdma statistic qp bind link mana_0/1 lqpn "${{BASH_REMATCH[1]}}"
        echo 0 >$pause
        until [ "$(<$pause)" = Y ]; do sleep 0.05; done
        rdma -j statistic qp show link mana_0/1
        echo 0 >$pause
        wait $!
        rmmod kverbs"#
    ))?;
    // Half of these sends are not signalled.
    let (got, want) = (traffic(&output)?, [300, 300 * 200, 300, 300 * 200]);
    ensure!(got == want, "the counter has {got:?}, not {want:?}");
    Ok(())
}

/// The connection manager keeps its own count of the MADs that it sends on the GSI QP.
fn gsi(guest: &mut Session) -> Result<()> {
    const MAD: u64 = 256;
    let output = run(
        guest,
        r#"sent() { echo $(($(cat /sys/class/infiniband/mana_0/ports/1/cm_tx_msgs/* | tr '\n' +)0)); }
        before=$(sent)
        rdma statistic qp bind link mana_0/1 lqpn 16777217
        pair cm 'rping -s -a 192.0.2.1 -C 2' 'rping -c -a 192.0.2.1 -C 2' >/dev/null
        until [ "${json-}" = "${last-none}" ]; do
            last=${json-}
            sleep 0.5
            json=$(rdma -j statistic qp show link mana_0/1)
        done
        echo $(($(sent) - before)) "$json"
        [[ $json =~ \"cntn\":([0-9]+) ]]
        rdma statistic qp unbind link mana_0/1 cntn "${BASH_REMATCH[1]}" lqpn 16777217"#,
    )?;
    let (sent, json) = output.split_once(' ').context("no output")?;
    let sent: u64 = sent.parse()?;
    let (got, want) = (traffic(json)?, [sent, sent * MAD, sent, sent * MAD]);
    ensure!(
        sent >= 3 && got == want,
        "the counter has {got:?}, not {want:?}"
    );
    Ok(())
}

fn storm(guest: &mut Session, Vendor { name, module, .. }: Vendor) -> Result<()> {
    // EFA's module cannot be unloaded while a context is open.
    let [remove, restore] = match name {
        "efa" => ["unbind", "bind"]
            .map(|file| format!("echo {} >{DRIVER_FOLDER}/{file}", pci_address(0))),
        _ => ["rmmod", "modprobe"].map(|tool| format!("{tool} {module}")),
    };
    let script = format!(
        "rdma-check counters-storm --device {name}_0 | {{ read -r; {remove}; cat; }}
        {restore}
        until [ -e /sys/class/infiniband/{name}_0 ] && [ -e /sys/class/infiniband/{name}_1 ]; do sleep 0.05; done"
    );
    guest.run(&script).map(drop)
}

fn case(name: &str, body: impl Fn(&mut Session) -> Result<()> + Send + Sync + 'static) -> Case {
    Case::guest(format!("counters::{name}"), body)
        .devices(&DEVICES)
        .driver(Driver::Rust)
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for vendor in VENDORS {
        let name = vendor.name;
        cases.push(case(&format!("{name}::cost"), move |guest| {
            cost(guest, vendor)
        }));
    }
    for (device, behaviour) in [("efa_1", "rejects"), ("efa_2", "ignores")] {
        let title = format!("efa::firmware_{behaviour}_the_queue_scope");
        cases.push(case(&title, move |guest| {
            without_queue_scope(guest, device, behaviour)
        }));
    }
    cases.push(case("efa::any_status_means_no_queue_scope", unknown_status));
    cases.push(case("mana::kernel_ud_traffic", kernel_ud));
    cases.push(case("mana::gsi_traffic", gsi));
    for vendor in VENDORS {
        let title = format!("{}::storm", vendor.name);
        cases.push(case(&title, move |guest| storm(guest, vendor)));
    }
    let three_of_each = [["efa"; 3], ["mana"; 3]].concat();
    cases.push(
        case("totals_match_the_models", totals)
            .devices(&three_of_each)
            .alone(),
    );
    cases
}
