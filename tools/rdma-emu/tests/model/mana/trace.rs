// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What normalising a MANA trace hides and keeps.

use super::driver::boot_traced;
use super::verbs::{Endpoint, Rnic, Service};
use crate::trace::{capture, command};
use mana_wire::rdma::ModifyQp;
use rdma_emu::trace::normalise;
use serde_json::{json, Value};

fn record(shift: u64, adjust: fn(&mut ModifyQp)) -> Vec<Value> {
    let text = capture(|trace| {
        let [function] = boot_traced(["mana"], trace);
        function.allocate(shift);
        let mut p = Endpoint::new(Rnic::new(function), Service::Rc);
        p.rnic.register(&[0; 20_000], 3);
        p.connect(p.attributes(&p), adjust);
    });
    normalise(&text).unwrap()
}

#[test]
fn normalising_hides_chance_and_keeps_meaning() {
    let events = record(0, |_| {});
    assert_eq!(
        events,
        record(1 << 20, |qp| (qp.sq_psn, qp.qkey) = (5.into(), 6.into()))
    );
    assert_ne!(events, record(0, |qp| qp.timeout += 1));
    let create = &command(&events, "create_rc_qp")["request"];
    assert_eq!(
        create["regions"],
        json!(["region#2", "region#5", 0, "region#4", "region#3"])
    );
    assert_eq!(command(&events, "create_cq")["request"]["eq"], "eq#0");
    let parameters = &command(&events, "create_mr")["request"]["parameters"];
    assert_eq!(
        [&parameters["address"], &parameters["access"]["local_write"]],
        [&json!("*"), &json!(true)]
    );
}
