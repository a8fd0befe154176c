// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Property tests of rings, WQEs and addresses.
//!
//! The seed is fixed. Set `PROPTEST_RNG_SEED` to use another.

use mana_wire::mailbox::{Establish, Rings};
use mana_wire::rdma::{AddressVector, Path, Route, SendOob};
use mana_wire::ring::{Cursor, Entry, LAPS};
use mana_wire::wqe::*;
use proptest::{prelude::*, test_runner::RngSeed};
use zerocopy::FromBytes;

fn fixed_seed_config() -> ProptestConfig {
    let default = ProptestConfig::default();
    ProptestConfig {
        failure_persistence: None,
        rng_seed: match default.rng_seed {
            RngSeed::Random => RngSeed::Fixed(0x1414),
            chosen => chosen,
        },
        ..default
    }
}

/// Generates IPv6 and IPv4-mapped routes. The ECN bits of the traffic class are clear.
fn routes() -> impl Strategy<Value = Route> {
    any::<([[u8; 16]; 2], bool, [u8; 6], u16, u8, u8)>().prop_map(
        |(mut gids, ipv4, destination_mac, source_port, hop_limit, class)| {
            for gid in gids.iter_mut().filter(|_| ipv4) {
                gid[..12].copy_from_slice(b"\0\0\0\0\0\0\0\0\0\0\xff\xff");
            }
            let ([source, destination], traffic_class) = (gids, class & !3);
            Route {
                source,
                destination,
                destination_mac,
                source_port,
                hop_limit,
                traffic_class,
            }
        },
    )
}

proptest! {
    #![proptest_config(fixed_seed_config())]

    #[test]
    fn a_reader_sees_exactly_what_was_written(log2 in 0..7u32, bursts in prop::collection::vec(0..=64u32, 0..40)) {
        let mut writer = Cursor::new(1 << log2).unwrap();
        let (mut reader, mut owners) = (writer, vec![0; 1 << log2]);
        for burst in bursts.into_iter().map(|burst| burst.min(1 << log2)) {
            for _ in 0..burst {
                owners[writer.index()] = writer.owner();
                writer.advance();
            }
            prop_assert_eq!(writer.since(reader.position()), burst);
            for _ in 0..burst {
                prop_assert_eq!(reader.check(owners[reader.index()]), Entry::Ready);
                reader.advance();
            }
            prop_assert_eq!(reader.check(owners[reader.index()]), Entry::Empty);
            prop_assert_eq!(reader.check((reader.owner() + 1) % 8), Entry::Overflow);
            prop_assert!(reader.doorbell(1, true).position() < LAPS << log2);
        }
    }

    #[test]
    fn a_wqe_has_the_pushed_sges_or_a_dummy(count in 0..40usize, oob_in_sgl: bool) {
        let header = WqeHeader::default().with_oob_in_sgl(oob_in_sgl);
        let mut wqe = SendWqe::with_oob(header, &SendOob::default());
        let sges = (0..count).map(|n| Sge::new(n as u64, 5, 6));
        let mut sges: Vec<_> = sges.take_while(|&sge| wqe.push(sge).is_ok()).collect();
        prop_assert_eq!(sges.len(), count.min(MAX_SEND_SGES));
        sges.resize(sges.len().max(1 + usize::from(oob_in_sgl)), Sge::DUMMY);
        let bytes = wqe.finish();
        prop_assert_eq!(bytes.len(), wqe_size(LARGE_OOB, sges.len()));
        let (header, rest) = WqeHeader::read_from_prefix(bytes).unwrap();
        prop_assert_eq!((header.sges().into(), header.oob_size()), (sges.len(), Some(LARGE_OOB)));
        prop_assert_eq!(<[Sge]>::ref_from_prefix_with_elems(&rest[LARGE_OOB..], sges.len()).unwrap().0, sges);
    }

    #[test]
    fn a_ring_is_the_smallest_that_fits(entries in prop_oneof![0..5000u32, any::<u32>()], sges in 0..=MAX_RECEIVE_SGES) {
        let entry = wqe_size(SMALL_OOB, sges);
        prop_assert!((UNIT..=MAX_RECEIVE_SIZE).contains(&entry));
        let needed = (u64::from(entries) * entry as u64).max(4096);
        match ring_size(entries, entry).map(u64::from) {
            Some(size) => prop_assert!(size.is_power_of_two() && (needed..2 * needed).contains(&size)),
            None => prop_assert!(needed > 1 << 31),
        }
    }

    #[test]
    fn smc_ring_addresses_round_trip(addresses: [u64; 4], vector: u16) {
        let [eq, cq, rq, sq] = addresses.map(|address| address & !0xfff);
        let rings = Rings { eq, cq, rq, sq };
        let body = Establish::new(rings, vector);
        prop_assert_eq!(body.rings(), rings);
        prop_assert_eq!((body.words()[0], body.words()[6] >> 16), ((eq >> 12) as u32, vector.into()));
    }

    #[test]
    fn routes_round_trip_in_both_encodings(route in routes()) {
        prop_assert_eq!(AddressVector::new(&route).route(), route);
        prop_assert_eq!(Path::new(&route, [0; 6], 0).route(), route);
    }
}
