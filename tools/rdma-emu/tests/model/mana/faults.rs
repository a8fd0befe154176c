// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fault injection in the MANA model.

use super::driver::{boot, encode, GdmaContext};
use super::verbs::{pair, Service};
use mana_wire::eth::{QueryStats, ALL_STATS};
use mana_wire::gdma::{CreatePd, ListDevices};
use mana_wire::message::DeviceKind;
use mana_wire::ring::EventKind;
use std::time::Duration;

fn create_pd(function: &mut GdmaContext) -> Option<Vec<u8>> {
    function.exchange(&encode(DeviceKind::NONE, CreatePd::default(), &[]))
}

#[test]
fn a_response_can_be_dropped_or_delayed() {
    let mut function = boot("mana,fault=drop@create_pd,fault=delay-40@create_pd:2");
    assert_eq!(
        (create_pd(&mut function), create_pd(&mut function)),
        (None, None)
    );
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
    function.inject("fail");
    assert!(function.try_run(stats).is_ok());
    function.inject("fail@query_stats");
    assert!(function.try_run(stats).is_err());
    assert!(function.try_run(CreatePd::default()).is_err());
}

#[test]
fn a_failed_device_is_silent_until_it_is_opened_anew() {
    for (fault, announced) in [("fatal", true), ("silence", false)] {
        let mut function = boot("mana");
        function.eq.events();
        function.inject(fault);
        let kinds: Vec<_> = function
            .eq
            .events()
            .iter()
            .map(|event| event.info.kind())
            .collect();
        assert_eq!(kinds.contains(&EventKind::RESET_REQUEST), announced);
        assert_eq!(create_pd(&mut function), None);
        assert!(create_pd(&mut GdmaContext::open(&function)).is_some());
    }
}

#[test]
fn a_lagging_network_holds_packets_back() {
    let [mut a, mut b] = pair("mana", Service::Uc, |_| {});
    let ((source, _), (sink, _)) = (a.rnic.register(&[1; 8], 15), b.rnic.register(&[0; 8], 15));
    b.rq.receive(&[sink]);
    a.rnic.function.inject("lag-5");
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
        a.rnic.function.inject(fault);
        a.send(&[source]);
        assert_eq!((a.outcomes().len(), b.outcomes().len()), (1, arrivals));
    }
}

#[test]
fn set_reaches_an_element_of_an_array() {
    let mut function = boot("mana");
    let mut want = function.run(ListDevices {});
    function.inject("set@list_devices:devices.2.instance=7");
    want.devices[2].instance = 7.into();
    assert_eq!(function.run(ListDevices {}), want);
    let whole = function.fabric().inject(0, "set@list_devices:devices=0");
    assert!(whole.unwrap_err().contains("one of its elements"));
}

#[test]
fn an_option_raises_the_event_of_its_order_but_is_not_counted_as_a_fault() {
    for (option, action, kind) in [
        ("reset", "fatal", EventKind::RESET_REQUEST),
        ("link-down", "link-down", EventKind::RECONFIG),
        ("rdma-suspend", "rdma-suspend", EventKind::SERVICE),
        ("rdma-resume", "rdma-resume", EventKind::SERVICE),
    ] {
        let run = |options: String| {
            let mut function = boot(&options);
            let details = [(); 2].map(|()| {
                function.expect_response();
                function.send(&encode(DeviceKind::NONE, CreatePd::default(), &[]));
                let mut events = function.eq.events().into_iter();
                events
                    .find(|event| event.info.kind() == kind)
                    .map(|event| event.detail)
            });
            (details, function.counter("faults"))
        };
        // An option that is given twice keeps its last value.
        let (details, faults) = run(format!("mana,{option}=create_pd:1,{option}=create_pd:2"));
        assert!(
            matches!((details, faults), ([None, Some(_)], 0)),
            "{option}"
        );
        assert_eq!(
            run(format!("mana,fault={action}@create_pd:2")),
            (details, 1)
        );
    }
}
