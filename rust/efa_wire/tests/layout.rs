// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks sizes, offsets and bit positions against literal values from the device's ABI.

use core::mem::offset_of;
use efa_wire::{admin::*, event::*, feature::*, io::*, page_list, regs, stats::*};

/// Checks each struct's size and field offsets, and that its alignment is 1.
macro_rules! assert_layouts {
    ($($type:ty = $size:literal { $($field:ident $offset:literal),* })*) => {$(
        assert_eq!(size_of::<$type>(), $size, "size of {}", stringify!($type));
        assert_eq!(align_of::<$type>(), 1);
        $(assert_eq!(offset_of!($type, $field), $offset, "{}", stringify!($type::$field));)*
    )*};
}

/// Checks each bit field's mask, by passing all ones to its `with_*` method.
macro_rules! assert_masks {
    ($($type:ty { $($with:ident($ones:expr) $mask:literal),* })*) => {$($(
        assert_eq!(<$type>::default().$with($ones).get(), $mask, "{}", stringify!($type::$with));
    )*)*};
}

#[test]
fn queue_entries() {
    assert_layouts! {
        CommandHeader = 4 { tag 0, opcode 2, flags 3 }
        CommandHeaderExtension = 8 { checksum 0, payload_version 2 }
        Completion = 64 { tag 0, status 2, flags 3, checksum 4, payload 8 }
        ControlBuffer = 12 { length 0, address 4 }
        regs::ReadResponse = 8 { id 0, offset 2, value 4 }
        AenqEntry = 64 { group 0, syndrome 2, flags 4, timestamp 8, data 16 }
        EqEntry = 16 { header 0, cq 8 }
    }
    assert_masks! {
        Tag { with_id(!0) 0xfff }
        CommandFlags { with_phase(true) 1, with_control_data(true) 2, with_indirect(true) 4 }
        EqHeader { with_phase(true) 1, with_event_type(EventType::new(!0)) 0x1fe }
    }
    assert_eq!(
        (page_list::CHUNK_ENTRIES, page_list::chunk_size(1 << 20, 0)),
        (510, 4092)
    );
}

#[test]
fn commands() {
    assert_layouts! {
        CreateQp = 60 {
            pd 0, qp_type 2, flags 3, sq_address 4, rq_address 12, send_cq 20, recv_cq 24,
            sq_lkey 28, rq_lkey 32, sq_ring_size 36, sq_depth 40, rq_ring_size 44, rq_depth 48,
            uar 52, service_level 54
        }
        CreateQpResponse = 24 {
            qp_handle 0, qp_num 4, send_sub_cq 8, recv_sub_cq 10, sq_doorbell_offset 12,
            rq_doorbell_offset 16, llq_offset 20
        }
        ModifyQp = 28 {
            mask 0, qp_handle 4, state 8, current_state 12, qkey 16, sq_psn 20,
            sq_drained_notify 24, rnr_retry 25
        }
        QueryQp = 4 {}
        QueryQpResponse = 16 { state 0, qkey 4, sq_psn 8, sq_draining 12, rnr_retry 13 }
        DestroyQp = 4 {}
        CreateAh = 20 { gid 0, pd 16 }
        CreateAhResponse = 4 { ah 0 }
        DestroyAh = 4 { ah 0, pd 2 }
        RegMr = 60 { pd 0, pages 4, length 36, flags 44, permissions 45, page_count 48, iova 52 }
        RegMrResponse = 12 {
            lkey 0, rkey 4, validity 8, recv_interconnect 9, rdma_read_interconnect 10,
            rdma_recv_interconnect 11
        }
        DeregMr = 4 {}
        CreateCq = 24 { flags 0, sub_cq_depth 2, eqn 4, address 8, lkey 16, sub_cq_count 20, uar 22 }
        CreateCqResponse = 12 { cq 0, sub_cq_depth 2, doorbell_offset 4, flags 8 }
        DestroyCq = 4 { cq 0 }
        AllocPd = 0 {}
        AllocPdResponse = 4 { pd 0 }
        DeallocPd = 4 { pd 0 }
        AllocUar = 0 {}
        AllocUarResponse = 4 { uar 0 }
        DeallocUar = 4 { uar 0 }
        CreateEq = 20 { depth 0, vector 2, flags 3, address 4, events 12 }
        CreateEqResponse = 4 { eqn 0 }
        DestroyEq = 4 { eqn 0 }
        CreateEventCounter = 12 { uar 0, address 4 }
        CreateEventCounterResponse = 8 { counter 0 }
        DestroyEventCounter = 4 { counter 0 }
        ModifyEventCounter = 20 { counter 0, operation 4, value 12 }
        Attachment = 16 { counter 0, kind 4, qp_handle 8, events 12 }
        AttachEventCounter = 16 {}
        DetachEventCounter = 16 {}
        GetFeature = 60 { buffer 0, id 13 }
        SetFeature = 60 { buffer 0, id 13, data 16 }
        GetStats = 16 { buffer 0, stats_type 12, scope 13, scope_modifier 14 }
    }
    assert_masks! {
        QpFlags { with_unsolicited_write_recv(true) 4, with_wide_request_ids(true) 8 }
        ModifyMask {
            with_state(true) 1, with_current_state(true) 2, with_qkey(true) 4,
            with_sq_psn(true) 8, with_sq_drained_notify(true) 16, with_rnr_retry(true) 32
        }
        QpEvents {
            with_send(true) 1, with_send_error(true) 2, with_recv(true) 4, with_recv_error(true) 8,
            with_read(true) 0x10, with_read_error(true) 0x20, with_write(true) 0x40,
            with_write_error(true) 0x80, with_remote_read(true) 0x100, with_remote_write(true) 0x200
        }
        MrFlags { with_page_shift(!0) 0x3f, with_relaxed_ordering(true) 0x40, with_physical(true) 0x80 }
        Permissions { with_local_write(true) 1, with_remote_write(true) 2, with_remote_read(true) 4 }
        CqFlags {
            with_interrupts(true) 0x20, with_entry_words(!0) 0x1f00, with_source_gid(true) 0x2000,
            with_wide_request_ids(true) 0x4000
        }
    }
    let opcodes: Vec<_> = Opcode::KNOWN.iter().map(|opcode| opcode.get()).collect();
    assert_eq!(opcodes, Vec::from_iter((1..=19).chain(25..=29)));
}

#[test]
fn features_and_statistics() {
    assert_layouts! {
        DeviceAttr = 56 {
            supported_features 0, page_sizes 8, firmware_version 16, admin_api_version 20,
            device_version 24, doorbell_bar 28, physical_address_width 30,
            virtual_address_width 31, caps 32, max_rdma_size 36, guid 40, max_link_speed_gbps 48
        }
        QueueAttr1 = 56 {
            max_qp 0, max_sq_depth 4, inline_size 8, max_rq_depth 12, max_cq 16, max_cq_depth 20,
            sub_cqs_per_cq 24, min_sq_depth 26, max_send_sges 28, max_recv_sges 30, max_mr 32,
            max_mr_pages 36, max_pd 40, max_ah 44, max_llq_size 48, max_rdma_sges 52,
            max_tx_batch 54
        }
        QueueAttr2 = 24 {
            inline_size_ex 0, event_counter_qp_events 8, max_event_counters 12,
            event_counter_max_value 16
        }
        AenqConfig = 8 { supported 0, enabled 4 }
        NetworkAttr = 20 { gid 0, mtu 16 }
        HwHints = 8 {
            register_read_timeout_ms 0, watchdog_timeout_ms 2, admin_timeout_ms 4,
            poll_interval_ms 6
        }
        EventQueueAttr = 12 { max_eq 0, max_eq_depth 4, events 8 }
        HostInfo = 180 {
            os_release 0, os_type 128, kernel_version_text 132, kernel_version 164,
            driver_version 168, bdf 172, spec_version 174, flags 176
        }
        BasicStats = 48 { tx_bytes 0, tx_pkts 8, rx_bytes 16, rx_pkts 24, rx_drops 32 }
        MessageStats = 32 { send_bytes 0, send_wrs 8, recv_bytes 16, recv_wrs 24 }
        RdmaReadStats = 32 { wrs 0, bytes 8, wr_errors 16, response_bytes 24 }
        RdmaWriteStats = 32 { wrs 0, bytes 8, wr_errors 16, recv_bytes 24 }
        NetworkStats = 40 { retrans_bytes 0, unresponsive_remote_events 24 }
    }
    assert_masks! {
        DeviceCaps {
            with_rdma_read(true) 1, with_rnr_retry(true) 2, with_data_polling_128(true) 4,
            with_rdma_write(true) 8, with_unsolicited_write_recv(true) 16,
            with_event_counters(true) 32, with_wide_request_ids(true) 1024
        }
    }
    assert_eq!((QueueAttr1::ID.get(), QueueAttr2::ID.get()), (4, 9));
}

#[test]
fn registers() {
    assert_masks! {
        regs::Version { with_minor(!0) 0xff, with_major(!0) 0xff00 }
        regs::Caps { with_reset_timeout(!0) 0x3e, with_dma_width(!0) 0xff00, with_admin_timeout(!0) 0xf0000 }
        regs::AqCaps { with_depth(!0) 0xffff, with_entry_size(!0) 0xffff_0000 }
        regs::RingCaps { with_depth(!0) 0xffff, with_entry_size(!0) 0xff_0000, with_vector(!0) 0xff00_0000 }
        regs::Control { with_reset(true) 1, with_reason(regs::ResetReason::new(!0)) 0xf000_0000 }
        regs::Status { with_ready(true) 1, with_reset_in_progress(true) 8, with_fatal_error(true) 0x20 }
        regs::ReadRequest { with_id(!0) 0xffff, with_offset(!0) 0xffff_0000 }
        regs::EqDoorbell { with_eqn(!0) 0xffff, with_arm(true) 0x8000_0000 }
    }
}

#[test]
fn data_path() {
    assert_layouts! {
        SendHeader = 32 {
            request_id 0, flags 2, dest_qp_num 4, length 6, immediate 8, ah 12, hints 14, qkey 16,
            request_id_high 26
        }
        SendBuffer = 16 { length 0, key 4, address 8 }
        RemoteBuffer = 16 { length 0, rkey 4, address 8 }
        RecvDescriptor = 16 { address 0, request_id 8, length 10, key 12 }
        CompletionHeader = 6 { request_id 0, status 2, flags 3, qp_num 4 }
        SendCompletion = 16 { request_id_high 6 }
        RecvCompletion = 16 { length 6, ah 8, src_qp_num 10, immediate 12 }
        WideRecvCompletion = 32 { extra 16 }
    }
    assert_masks! {
        SendFlags {
            with_operation(Operation::new(!0)) 0xf, with_has_immediate(true) 0x10,
            with_inline(true) 0x20, with_header(true) 0x80, with_phase(true) 0x100,
            with_first(true) 0x400, with_last(true) 0x800, with_signaled(true) 0x1000
        }
        RecvKey { with_lkey(!0) 0xff_ffff, with_first(true) 0x4000_0000, with_last(true) 0x8000_0000 }
        CompletionFlags {
            with_queue(QueueType::new(!0)) 6, with_has_immediate(true) 8,
            with_operation(Operation::new(!0)) 0x70, with_unsolicited(true) 0x80
        }
        CqDoorbell { with_consumed(!0) 0xffff, with_sequence(!0) 0x6000_0000, with_arm(true) 0x8000_0000 }
    }
}
