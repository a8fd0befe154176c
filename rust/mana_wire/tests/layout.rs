// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks sizes, offsets and encodings against the values that the C drivers and the provider use.

use core::mem::offset_of;
use mana_wire::message::{DeviceId, RequestHeader};
use mana_wire::{eth, gdma, hwc, mailbox, rdma, ring, wqe};
use zerocopy::IntoBytes;

#[test]
fn messages_have_their_types_and_sizes() {
    // Each row is the message type, the request size and the response size, headers included.
    macro_rules! assert_messages {
        ($($module:ident { $($body:ident = $type:literal, $request:literal, $response:literal;)* })*) => {$($(
            let header = RequestHeader::new::<$module::$body>(DeviceId::NONE, 0);
            let found = [header.request.message_type.get(), header.request.size.get(), header.response.size.get()];
            assert_eq!(found, [$type, $request, $response], stringify!($body));
        )*)*};
    }
    assert_messages! {
        gdma {
            VerifyVersion = 1, 640, 72; QueryMaxResources = 2, 40, 72; ListDevices = 3, 40, 296;
            RegisterDevice = 4, 40, 44; DeregisterDevice = 5, 40, 32; GenerateTestEvent = 10, 44, 32;
            CreateQueue = 12, 96, 36; DisableQueue = 13, 52, 32; AllocateRange = 22, 56, 36;
            DestroyRange = 24, 52, 32; CreateRegion = 25, 64, 40; AddPages = 26, 56, 32;
            DestroyRegion = 27, 48, 32; CreatePd = 29, 48, 48; DestroyPd = 30, 48, 32;
            CreateMr = 31, 88, 48; DestroyMr = 32, 48, 32; QueryTimeout = 84, 48, 40;
            AllocDm = 96, 56, 40; DestroyDm = 97, 48, 32;
        }
        eth {
            QueryDevice = 0x20001, 88, 80; QueryStats = 0x20002, 48, 256; ConfigureTx = 0x20003, 56, 36;
            CreateWq = 0x20004, 96, 56; DestroyWq = 0x20005, 56, 32; FenceRq = 0x20006, 48, 32;
            ConfigureRx = 0x20007, 120, 40; QueryPort = 0x20008, 44, 64; QueryLink = 0x2000a, 48, 48;
            SetBandwidth = 0x2000b, 56, 40; QueryPhyStats = 0x2000c, 48, 440;
            RegisterFilter = 0x28000, 72, 40; DeregisterFilter = 0x28001, 48, 32;
            RegisterPort = 0x28003, 48, 40; DeregisterPort = 0x28004, 48, 32;
        }
        rdma {
            QueryAdapter = 0x30001, 40, 112; CreateAdapter = 0x30002, 56, 40; DestroyAdapter = 0x30003, 48, 32;
            ConfigureIp = 0x30004, 72, 32; ConfigureMac = 0x30005, 64, 32; CreateUdQp = 0x30006, 112, 48;
            DestroyUdQp = 0x30007, 56, 32; CreateCq = 0x30008, 64, 48; DestroyCq = 0x30009, 56, 32;
            CreateRcQp = 0x3000a, 160, 64; DestroyQp = 0x3000b, 56, 32; ModifyQp = 0x3000d, 184, 32;
            CreateUcQp = 0x30020, 128, 56; QueryPortCounters = 0x30022, 48, 304;
            QueryDeviceCounters = 0x30023, 48, 64;
        }
    }
}

#[test]
fn entries_have_their_sizes_and_offsets() {
    assert_eq!(size_of::<ring::Cqe>(), ring::CQE_SIZE);
    assert_eq!(size_of::<ring::Eqe>(), ring::EQE_SIZE);
    assert_eq!(offset_of!(ring::Eqe, info), ring::EQE_INFO_OFFSET);
    assert_eq!(size_of::<mailbox::Establish>(), mailbox::HEADER_OFFSET);
    assert_eq!(size_of::<eth::RxCompletion>(), ring::CQE_DATA_SIZE);
    assert_eq!(size_of::<rdma::AddressVector>(), 48);
    assert_eq!(offset_of!(hwc::Completion, length), 24);
    assert_eq!(offset_of!(rdma::ReceiveCompletion, wqe_offset), 16);
    assert_eq!(offset_of!(rdma::ModifyQp, qkey), 128);
    let oobs = [
        size_of::<hwc::SendOob>(),
        size_of::<eth::TxOob>(),
        size_of::<rdma::SendOob>(),
    ];
    assert_eq!(oobs, [wqe::LARGE_OOB; 3]);
}

#[test]
fn create_region_holds_504_pages_and_add_pages_505() {
    use mana_wire::message::list_capacity;
    assert_eq!(
        list_capacity::<gdma::CreateRegion>(hwc::MAX_MESSAGE_SIZE),
        504
    );
    assert_eq!(list_capacity::<gdma::AddPages>(hwc::MAX_MESSAGE_SIZE), 505);
    assert_eq!(list_capacity::<gdma::AddPages>(0), 0);
}

#[test]
fn an_ipv4_address_vector_reverses_only_four_bytes() {
    let gid = |host| {
        std::net::Ipv4Addr::new(192, 0, 2, host)
            .to_ipv6_mapped()
            .octets()
    };
    let route = rdma::Route {
        source: gid(1),
        destination: gid(9),
        destination_mac: [1, 2, 3, 4, 5, 6],
        hop_limit: 64,
        traffic_class: 4,
        ..Default::default()
    };
    let vector = rdma::AddressVector::new(&route);
    assert_eq!(
        vector.as_bytes()[10..22],
        [255, 255, 9, 2, 0, 192, 6, 5, 4, 3, 2, 1]
    );
    assert_eq!(
        vector.as_bytes()[34..44],
        [0, 0, 1, 2, 0, 192, 64, 0, 0x10, 0]
    );
    assert_eq!(
        rdma::Path::new(&route, [0; 6], 0).source[..6],
        [1, 2, 0, 192, 255, 255]
    );
}
