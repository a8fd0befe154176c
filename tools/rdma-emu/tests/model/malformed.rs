// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Property tests: the EFA model neither panics nor hangs on malformed commands, WQEs and stores.

use crate::guest::{boot, boot_traced};
use crate::verbs::{pair, srd, Process};
use efa_wire::{admin::*, feature::NetworkAttr, io::*};
use proptest::{collection::vec, prelude::*, sample::Index};
use rdma_emu::trace::Trace;
use zerocopy::{FromBytes, IntoBytes};

/// Changes up to two bytes. Mostly valid input reaches more code than random input does.
pub fn mutations() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(
        (any::<Index>(), prop_oneof![0..4u8, Just(0xff), any::<u8>()]),
        0..3,
    )
}

pub fn apply(mutations: &[(Index, u8)], bytes: &mut [u8]) {
    for (index, value) in mutations {
        *index.get_mut(bytes) = *value;
    }
}

/// The payload of a valid command on the objects of `p`, or zeros for the other opcodes.
pub fn payload(p: &Process, opcode: Opcode) -> [u8; MAX_COMMAND_PAYLOAD] {
    let mut payload = match opcode {
        Opcode::CREATE_QP => p.create_qp.as_bytes().to_vec(),
        Opcode::CREATE_CQ => p.create_cq.as_bytes().to_vec(),
        Opcode::MODIFY_QP => p.modify(ModifyMask::new(1)).as_bytes().to_vec(),
        Opcode::QUERY_QP | Opcode::DESTROY_QP => p.qp.qp_handle.as_bytes().to_vec(),
        Opcode::REG_MR => crate::guest::Device::region(p.create_qp.pd, 9, Default::default())
            .as_bytes()
            .to_vec(),
        _ => vec![0; 16],
    };
    payload.resize(MAX_COMMAND_PAYLOAD, 0);
    payload.try_into().unwrap()
}

/// A valid send WQE for 64 bytes of `p`. Operation 0 is a send, which ignores `remote`.
pub fn wqe(p: &Process, mut header: SendHeader, operation: u8, remote: RemoteBuffer) -> Vec<u8> {
    header.flags = header.flags.with_operation(Operation::new(operation));
    header.length = 1.into();
    let remote = if operation == 0 {
        &[]
    } else {
        remote.as_bytes()
    };
    [header.as_bytes(), remote, p.local(0, 64).as_bytes()].concat()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damaged_commands_are_each_completed(steps in vec((0..21u8, mutations()), 1..60)) {
        let [device] = boot_traced(["efa"], &Trace::new(std::io::sink()));
        let mut p = Process::new(device, srd);
        for (opcode, mutations) in steps {
            let opcode = Opcode::new(opcode);
            let mut payload = payload(&p, opcode);
            apply(&mutations, &mut payload);
            let entry = p.device.protocol.encode_raw(5, p.device.phase(), ControlData::None, opcode, &payload);
            prop_assert_eq!(p.device.submit(entry.as_bytes()).tag.id(), 5);
        }
    }

    #[test]
    fn damaged_requests_are_each_completed(steps in vec((0..3u8, mutations(), mutations()), 1..14)) {
        let (mut a, mut b, header) = pair("efa", srd);
        a.set_rnr_retry(0);
        for (operation, wqe_mutations, descriptor_mutations) in steps {
            let address = b.create_qp.rq_address.get() + u64::from(b.descriptors) * 16;
            b.receive(0, &[b.local(0, 64)]);
            let mut descriptor: RecvDescriptor = b.device.load(address);
            apply(&descriptor_mutations, descriptor.as_mut_bytes());
            b.device.memory.write(address, descriptor.as_bytes()).unwrap();

            let mut wqe = wqe(&a, header, operation, b.remote(0, 64));
            apply(&wqe_mutations, &mut wqe);
            let (header, body) = SendHeader::read_from_prefix(&wqe).unwrap();
            a.post(SendHeader { flags: header.flags.with_signaled(true), ..header }, body);
            prop_assert_eq!(a.sent().map(|sent| sent.header.request_id), Some(header.request_id));
        }
    }

    #[test]
    fn a_reset_recovers_from_any_stores(
        stores in vec((0..6u8, prop_oneof![(0..28u64).prop_map(|word| word * 4), any::<u64>()], prop_oneof![0..40u32, any::<u32>()], 1..=4usize), 0..60),
    ) {
        let mut device = Process::new(boot("efa"), srd).device;
        for (bar, offset, value, size) in stores {
            device.store(bar, offset, &value.to_le_bytes()[..size]);
            device.store(0, offset, &value.to_le_bytes());
        }
        let violations = device.report().violations.len();
        device.reset(efa_wire::regs::ResetReason::NORMAL);
        device.start();
        prop_assert_eq!(device.feature::<NetworkAttr>().mtu, 8928);
        prop_assert_eq!(device.report().violations.len(), violations);
    }
}
