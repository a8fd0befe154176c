// SPDX-License-Identifier: GPL-2.0

//! Completion counters. Each is two of the device's event counters, for successes and for errors.

use super::{
    context::Uar,
    Qp,
    User, //
};
use crate::{
    device::Efa,
    object::HwObject, //
};
use efa_wire::admin::{
    AttachEventCounter,
    AttachKind,
    Attachment,
    CounterOperation,
    CreateEventCounter,
    DestroyEventCounter,
    DetachEventCounter,
    ModifyEventCounter,
    QpEvents, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    comp_counter::{
        Change,
        CompCounterCaps,
        CompCounterInit,
        Count,
        Operation,
        Operations, //
    },
    umem::Umem, //
};
use rdma_bindings::uapi;

const SUCCESS_BUFFER: u16 = uapi::EFA_IB_ATTR_CREATE_COMP_CNTR_COMP_BUFFER as u16;
const ERROR_BUFFER: u16 = uapi::EFA_IB_ATTR_CREATE_COMP_CNTR_ERR_BUFFER as u16;

pub(super) type HwCounter = HwObject<DestroyEventCounter, (Umem, Arc<Uar>)>;

pub(crate) struct CompCounter {
    successes: Arc<HwCounter>,
    errors: Arc<HwCounter>,
}

/// Returns the events that make up `count` for `operations`. A peer's errors are not seen.
fn events(operations: Operations, count: Count) -> QpEvents {
    let has = |operation| operations.contains(operation);
    match count {
        Count::Successes => QpEvents::default()
            .with_send(has(Operation::Send))
            .with_recv(has(Operation::Recv))
            .with_read(has(Operation::Read))
            .with_write(has(Operation::Write))
            .with_remote_read(has(Operation::RemoteRead))
            .with_remote_write(has(Operation::RemoteWrite)),
        Count::Errors => QpEvents::default()
            .with_send_error(has(Operation::Send))
            .with_recv_error(has(Operation::Recv))
            .with_read_error(has(Operation::Read))
            .with_write_error(has(Operation::Write)),
    }
}

/// Returns the operations for which a device with the `known` events can keep both counts.
fn countable(known: QpEvents) -> Operations {
    [
        Operation::Send,
        Operation::Recv,
        Operation::Read,
        Operation::Write,
        Operation::RemoteRead,
        Operation::RemoteWrite,
    ]
    .into_iter()
    .map(Operations::from)
    .filter(|&one| {
        known.contains(events(one, Count::Successes)) && known.contains(events(one, Count::Errors))
    })
    .fold(Operations::empty(), |all, one| all | one)
}

fn supported(efa: &Efa) -> Operations {
    countable(QpEvents::new(
        efa.features.queues2().event_counter_qp_events.get(),
    ))
}

/// The place in a process's memory where the device shows a count.
struct Word {
    memory: Umem,
    address: u64,
}

impl Word {
    fn pin(init: &CompCounterInit<'_>, attribute: u16) -> Result<Self> {
        let mut memory = init.user_buffer(attribute, size_of::<u64>())?;
        let address = memory.start_address();
        // This also keeps the word within one page.
        if address % size_of::<u64>() as u64 != 0 {
            return Err(EINVAL);
        }
        Ok(Self { memory, address })
    }

    fn into_counter(self, efa: &Efa, uar: &Arc<Uar>) -> Result<Arc<HwCounter>> {
        let command = CreateEventCounter {
            uar: uar.name().uar,
            address: self.address.into(),
            ..Default::default()
        };
        let resources = (self.memory, uar.clone());
        let (hw, _) = HwCounter::create(&efa.admin, &command, resources, |created| {
            DestroyEventCounter {
                counter: created.counter,
            }
        })?;
        Ok(Arc::new(hw, GFP_KERNEL)?)
    }
}

impl CompCounter {
    fn hw(&self, count: Count) -> &Arc<HwCounter> {
        match count {
            Count::Successes => &self.successes,
            Count::Errors => &self.errors,
        }
    }
}

impl rdma::comp_counter::CompCounter<Efa> for CompCounter {
    const BUFFERS: &'static [u16] = &[SUCCESS_BUFFER, ERROR_BUFFER];

    fn query_caps(efa: &Efa, caps: &mut CompCounterCaps) -> Result {
        let limits = efa.features.queues2();
        caps.max_counters = limits.max_event_counters.get() / 2;
        caps.max_value = limits.event_counter_max_value.get();
        caps.operations = supported(efa);
        Ok(())
    }

    fn new(efa: &Efa, init: &CompCounterInit<'_>, user: &User<'_>) -> Result<Self> {
        if !efa.features.device.caps.event_counters() {
            return Err(EOPNOTSUPP);
        }
        let successes = Word::pin(init, SUCCESS_BUFFER)?;
        let errors = Word::pin(init, ERROR_BUFFER)?;
        let uar = &user.context().uar;
        Ok(Self {
            successes: successes.into_counter(efa, uar)?,
            errors: errors.into_counter(efa, uar)?,
        })
    }

    fn attach(&self, efa: &Efa, qp: &Qp, operations: Operations) -> Result {
        if !supported(efa).contains_all(operations) {
            return Err(EOPNOTSUPP);
        }
        let attachment = |count| Attachment {
            counter: self.hw(count).name().counter,
            kind: AttachKind::QP_EVENTS,
            qp_handle: qp.handle(),
            events: events(operations, count),
            ..Default::default()
        };
        let attach = |count| {
            efa.admin.run(&AttachEventCounter {
                attachment: attachment(count),
            })
        };

        // The QP keeps whatever the device has attached, even half a counter that the core takes
        // for unused.
        let mut attached = qp.counters().lock();
        attached.reserve(2, GFP_KERNEL)?;
        attach(Count::Successes)?;
        attached.push_within_capacity(self.successes.clone())?;
        if let Err(error) = attach(Count::Errors) {
            let undo = DetachEventCounter {
                attachment: attachment(Count::Successes),
            };
            if efa.admin.run(&undo).is_ok() {
                attached.pop();
            }
            return Err(error);
        }
        Ok(attached.push_within_capacity(self.errors.clone())?)
    }

    fn modify(&self, efa: &Efa, count: Count, change: Change) -> Result {
        let (operation, value) = match change {
            Change::Set(value) => (CounterOperation::SET, value),
            Change::Add(value) => (CounterOperation::ADD, value),
        };
        efa.admin.run(&ModifyEventCounter {
            counter: self.hw(count).name().counter,
            operation,
            value: value.into(),
            ..Default::default()
        })?;
        Ok(())
    }
}

#[cfg(RDMA_RS_KUNIT)]
#[kunit_tests(efa_rs_comp_counter)]
mod tests {
    use super::*;

    #[test]
    fn each_operation_has_its_own_events() {
        for (operation, successes, errors) in [
            (Operation::Send, 0x001, 0x02),
            (Operation::Recv, 0x004, 0x08),
            (Operation::Read, 0x010, 0x20),
            (Operation::Write, 0x040, 0x80),
            (Operation::RemoteRead, 0x100, 0),
            (Operation::RemoteWrite, 0x200, 0),
        ] {
            assert_eq!(events(operation.into(), Count::Successes).get(), successes);
            assert_eq!(events(operation.into(), Count::Errors).get(), errors);
        }
    }

    #[test]
    fn an_operation_needs_all_of_its_events() {
        let offered = |known| u32::from(countable(QpEvents::new(known)));
        assert_eq!(offered(0), 0);
        assert_eq!(offered(u32::MAX), 0x3f);
        // Only successes, and only errors.
        assert_eq!(offered(0x055), 0);
        assert_eq!(offered(0x0aa), 0);
        assert_eq!(
            countable(QpEvents::new(0x20d)),
            Operation::Recv | Operation::RemoteWrite
        );
    }
}
