// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Faults on order.

use super::driver::{boot, encode, Function};
use super::verbs::{pair, Service};
use mana_wire::eth::{QueryStats, ALL_STATS};
use mana_wire::gdma::CreatePd;
use mana_wire::message::DeviceKind;
use mana_wire::ring::EventKind;
use std::time::Duration;

fn order(function: &Function, text: &str) {
    function.fabric().inject(function.index, text).unwrap();
}

fn ask(function: &mut Function) -> Option<Vec<u8>> {
    function.exchange(&encode(DeviceKind::NONE, CreatePd::default(), &[]))
}

#[test]
fn a_response_can_be_dropped_or_delayed() {
    let mut function = boot("mana,fault=drop@create_pd,fault=delay-40@create_pd:2");
    assert_eq!((ask(&mut function), ask(&mut function)), (None, None));
    function.fabric().advance(Duration::from_millis(39));
    assert_eq!(function.response(), None);
    function.fabric().advance(Duration::from_millis(40));
    assert!(function.response().is_some());
    assert_eq!(function.counter("faults"), 2);
    function.assert_clean();
}

#[test]
fn the_periodic_request_counts_only_by_name() {
    let mut function = boot("mana");
    function.client(DeviceKind::ETHERNET);
    let stats = QueryStats {
        selection: ALL_STATS.into(),
    };
    order(&function, "fail");
    assert!(function.try_run(stats).is_ok());
    order(&function, "fail@query_stats");
    assert!(function.try_run(stats).is_err());
    assert!(function.try_run(CreatePd::default()).is_err());
}

#[test]
fn a_failed_device_is_silent_until_it_is_opened_anew() {
    for (fault, announced) in [("fatal", true), ("silence", false)] {
        let mut function = boot("mana");
        function.eq.events();
        order(&function, fault);
        let kinds: Vec<_> = function
            .eq
            .events()
            .iter()
            .map(|event| event.info.kind())
            .collect();
        assert_eq!(kinds.contains(&EventKind::RESET_REQUEST), announced);
        assert_eq!(ask(&mut function), None);
        assert!(ask(&mut Function::open(&function)).is_some());
    }
}

#[test]
fn a_lagging_network_holds_packets_back() {
    let [mut a, mut b] = pair("mana", Service::Uc, |_| {});
    let ((source, _), (sink, _)) = (a.rnic.register(&[1; 8], 15), b.rnic.register(&[0; 8], 15));
    b.rq.receive(&[sink]);
    order(&a.rnic.function, "lag-5");
    a.send(&[source]);
    assert_eq!(b.outcomes(), []);
    a.fabric().advance(Duration::from_millis(5));
    assert_eq!(b.outcomes().len(), 1);
}

#[test]
fn a_lost_datagram_stays_lost() {
    let [mut a, mut b] = pair("mana", Service::Uc, |_| {});
    let ((source, _), (sink, _)) = (a.rnic.register(&[1; 8], 15), b.rnic.register(&[0; 8], 15));
    b.rq.receive(&[sink]);
    for (fault, arrivals) in [("loss-100", 0), ("clear", 1)] {
        order(&a.rnic.function, fault);
        a.send(&[source]);
        assert_eq!((a.outcomes().len(), b.outcomes().len()), (1, arrivals));
    }
}
