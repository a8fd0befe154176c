// SPDX-License-Identifier: GPL-2.0 OR MIT

//! For the same workload, the C and Rust MANA drivers must leave the same trace in the model.

use anyhow::{ensure, Result};
use rdma_lab::Driver;
use serde_json::{json, Value};

use super::lifecycle::UNLOAD;
use super::run;
use crate::cases::traces::compare;
use crate::harness::{Case, Lab};

/// The workload must cause each of these, or the comparison would prove little.
const COMMANDS: &str = "establish verify_version register_device create_queue generate_test_event \
    query_port configure_tx create_wq configure_rx fence_rq destroy_wq query_adapter \
    create_adapter configure_mac configure_ip allocate_range destroy_range create_pd destroy_pd \
    create_region create_mr destroy_mr create_cq destroy_cq create_rc_qp create_uc_qp \
    create_ud_qp modify_qp destroy_qp destroy_ud_qp query_port_counters query_device_counters \
    alloc_dm destroy_dm destroy_adapter disable_queue deregister_device destroy";

/// The names of both sets of counters, in the drivers' order.
const COUNTER_NAMES: &str = "cd /sys/class/infiniband/mana_0
    for set in hw_counters ports/1/hw_counters; do ls -i $set | sort -n | grep -o '[a-z_]*$'; done";

/// Makes the C driver's requests for queues what they are from Linux commit 325e921a7aa1 on: no
/// moderation if the device has none, and otherwise at least 1 microsecond and 1 completion.
pub(super) fn apply_moderation_floor(driver: Driver, trace: &mut [Value]) {
    let moderates = |event: &&mut Value| {
        driver == Driver::C && event["name"] == "create_wq" && event["request"]["moderate"] == 1
    };
    for event in trace.iter_mut().filter(moderates) {
        if event["response"]["moderated"] == 0 {
            event["request"]["moderate"] = 0.into();
            continue;
        }
        for part in ["request", "response"] {
            for field in ["moderation_microseconds", "moderation_completions"] {
                let value = &mut event[part][field];
                *value = value.as_u64().map(|value| value.max(1)).into();
            }
        }
    }
}

/// Documentation/testing.rst gives the reasons.
fn erase_intended_differences(trace: &mut [Value]) {
    // The core passes on addresses from a work queue, while the interface comes up.
    trace.sort_by_key(|event| event["name"] == "configure_ip");

    for index in 0..trace.len() {
        match trace[index]["name"].as_str() {
            Some("verify_version") => trace[index]["request"]["caps"] = Value::Null,
            // The GSI QP's send ring is the first of the two regions just made.
            Some("create_ud_qp") => trace[index - 2]["request"]["length"] = Value::Null,
            Some("configure_rx") if trace[index]["request"]["update_default"] == 0 => {
                trace[index]["request"]["default_wq"] = Value::Null
            }
            _ => {}
        }
    }
}

fn record(lab: &mut Lab, driver: Driver) -> Result<Vec<Value>> {
    let mut guest = lab.boot(driver, &["mana"])?;
    let mut names = guest.run(COUNTER_NAMES)?;
    if driver == Driver::Rust {
        let appended = "qp_binds\nqp_state_changes\nqp_failed_cmds\nqp_fatal_events\nlifespan\n";
        ensure!(names.ends_with(appended), "the counters are:\n{names}");
        names = names.replace(appended, "lifespan\n");
    }
    ensure!(
        names.lines().count() == 34 + 6 + 2,
        "the counters are:\n{names}"
    );
    run(
        &mut guest,
        &format!(
            "rdma-check mana-each-verb --device mana_0; ip link set eth0 down
            rdma-check mana-raw-each-verb --device manae_0; {UNLOAD}"
        ),
    )?;
    guest.finish()?;
    let mut trace = guest.trace()?;
    for command in COMMANDS.split_whitespace() {
        ensure!(
            trace.iter().any(|event| event["name"] == command),
            "the {driver} trace has no {command}"
        );
    }
    apply_moderation_floor(driver, &mut trace);
    erase_intended_differences(&mut trace);
    // The Rust driver first needs the link's speed for `manae_0`, and C only for `mana_0`.
    trace.sort_by_key(|event| event["name"] == "query_link");
    trace.extend(names.lines().map(|name| json!({ "counter": name })));
    Ok(trace)
}

pub fn cases() -> Vec<Case> {
    vec![Case::lab("mana::traces_and_counter_names_agree", |lab| {
        compare(lab, record)
    })]
}
