// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Misuse of EFA's event counters, which the guest tests never provoke.

use crate::guest::boot;
use crate::slot::{MEMORY_SIZE, PAGE};
use crate::verbs::{srd, Process};
use efa_wire::admin::*;

#[test]
fn misuse_of_an_event_counter_is_a_violation() {
    let mut p = Process::new(boot("efa"), srd);
    p.move_to(QpState::RESET);
    let word = p.device.buffer(&[0; PAGE as usize]).address.get();
    let (uar, other_uar) = (p.create_qp.uar, p.device.run(AllocUar {}).uar);
    let mut create = |uar, address: u64| {
        let command = CreateEventCounter {
            uar,
            address: address.into(),
            ..Default::default()
        };
        p.device.try_run(command).map(|created| created.counter)
    };
    let (counter, foreign) = (create(uar, word).unwrap(), create(other_uar, word).unwrap());
    assert_eq!(create(uar, word + 4), Err(Status::ILLEGAL_PARAMETER));
    assert_eq!(
        create(uar, MEMORY_SIZE << 8),
        Err(Status::ILLEGAL_PARAMETER)
    );

    let attachment = Attachment {
        counter,
        qp_handle: p.qp.qp_handle,
        events: QpEvents::default().with_send(true),
        ..Default::default()
    };
    let results = [
        p.device.try_run(DetachEventCounter { attachment }),
        p.device.try_run(AttachEventCounter {
            attachment: Attachment {
                counter: foreign,
                ..attachment
            },
        }),
    ];
    assert_eq!(results, [Err(Status::ILLEGAL_PARAMETER); 2]);

    p.device.run(AttachEventCounter { attachment });
    let results = [
        p.device.try_run(DestroyEventCounter { counter }),
        p.device.try_run(DeallocUar {
            uar: other_uar,
            ..Default::default()
        }),
    ];
    assert_eq!(results, [Err(Status::RESOURCE_BUSY); 2]);

    p.device.run(DetachEventCounter { attachment });
    p.device.run(DestroyEventCounter { counter });
    assert_eq!(p.device.report().violations.len(), 6);
}
