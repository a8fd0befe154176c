// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Admin commands that create, modify, attach and detach event counters.
//!
//! A counter can be attached only to a QP of the same UAR that is in RESET or INIT. The C driver's
//! side is `efa_com_create_event_counter` and its neighbours in `efa_com_cmd.c`.

use super::{Efa, Failure, Handler, Object, Outcome};
use crate::efa::config::MAX_EVENT_COUNT;
use crate::efa::{data::Qp, event_counter::EventCounter};
use crate::memory::Access;
use efa_wire::admin::*;

impl Handler for CreateEventCounter {
    fn run(&self, efa: &mut Efa, _: ControlData) -> Outcome<CreateEventCounterResponse> {
        // Not a violation: Linux sends this without looking at the capability.
        if !efa.config.has_event_counters() {
            let cause = "event counters are not advertised";
            return Err(Failure::refusal(Status::UNSUPPORTED_OPCODE, cause));
        }
        let (uar, address) = (efa.check_exists(Object::Uar, self.uar)?, self.address.get());
        require!(
            address.is_multiple_of(size_of::<u64>() as u64),
            "the count at {address:#x} is not aligned"
        );
        require!(
            address != 0 && efa.bus.reaches(address, size_of::<u64>(), Access::Write),
            "the count at {address:#x} is not mapped for DMA"
        );
        let make = |_| EventCounter::new(&mut efa.bus, uar, address);
        let counter = efa.objects.event_counters.add(make);
        Ok(CreateEventCounterResponse {
            counter: counter.ok_or(Failure::exhausted("event counters"))?.into(),
            ..Default::default()
        })
    }
}

impl Handler for ModifyEventCounter {
    fn run(&self, efa: &mut Efa, _: ControlData) -> Outcome<Empty> {
        let (id, value) = (self.counter.get(), self.value.get());
        let counter = efa.objects.event_counters.get_mut(&id);
        let counter = counter.ok_or_else(|| format!("there is no {}", Object::EventCounter(id)))?;
        expect!(value <= MAX_EVENT_COUNT, "{value} is over the limit");
        match self.operation {
            CounterOperation::SET => counter.set(&mut efa.bus, value),
            CounterOperation::ADD => counter.add(&mut efa.bus, value),
            other => return Err(format!("there is no operation {other}").into()),
        }
        Ok(Empty {})
    }
}

impl Efa {
    /// Looks up an attachment's QP, and returns it with the entry for its `event_counters`.
    fn resolve(&mut self, attachment: &Attachment) -> Outcome<(&mut Qp, (u32, QpEvents))> {
        require!(
            attachment.kind == AttachKind::QP_EVENTS,
            "there is no attachment of kind {}",
            attachment.kind
        );
        let id = self.check_exists(Object::EventCounter, attachment.counter)?;
        let slot = self.qp_slot(attachment.qp_handle)?;
        let uar = self.objects.event_counters[&id].uar;
        let qp = self.objects.qp(slot);
        require!(qp.uar == uar, "the QP and the counter differ in their UAR");
        Ok((qp, (id, attachment.events)))
    }
}

impl Handler for AttachEventCounter {
    fn run(&self, efa: &mut Efa, _: ControlData) -> Outcome<Empty> {
        let (qp, (id, events)) = efa.resolve(&self.attachment)?;
        expect!(
            matches!(qp.state, QpState::RESET | QpState::INIT),
            "the QP is in state {}",
            qp.state
        );
        let mut attached = qp.event_counters.iter();
        expect!(
            attached.all(|(_, taken)| taken.get() & events.get() == 0),
            "one of the events has a counter already"
        );
        qp.event_counters.push((id, events));
        Ok(Empty {})
    }
}

impl Handler for DetachEventCounter {
    fn run(&self, efa: &mut Efa, _: ControlData) -> Outcome<Empty> {
        let (qp, entry) = efa.resolve(&self.attachment)?;
        let index = qp.event_counters.iter().position(|other| *other == entry);
        let index =
            index.ok_or_else(|| "the counter is not attached for these events".to_owned())?;
        qp.event_counters.remove(index);
        Ok(Empty {})
    }
}
