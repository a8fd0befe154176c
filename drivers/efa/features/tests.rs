// SPDX-License-Identifier: GPL-2.0

//! Tests of the feature query, against fake firmware that builds its responses byte by byte.

use super::*;
use core::cell::Cell;

/// The `supported_features` of old firmware: features 1 to 5 and 7.
const BASE: u64 = 0b1011_1110;
const FEATURE_8: u64 = 1 << 8;
const FEATURE_9: u64 = 1 << 9;

struct FakeFirmware {
    /// The `supported_features` to report.
    mask: u64,
    /// The feature id whose query fails with `EINVAL`.
    failing_id: Option<u8>,
    api_version: u8,
    aenq_groups: u8,
    eq_depth: u32,
    /// One bit for each feature id that has been queried.
    queried: Cell<u64>,
}

impl FakeFirmware {
    fn new(mask: u64) -> Self {
        Self {
            mask,
            failing_id: None,
            api_version: 1,
            aenq_groups: 0x1e,
            eq_depth: 1024,
            queried: Cell::new(0),
        }
    }

    fn features(&self) -> Result<Features> {
        Features::query(self).map_err(|failure| failure.error)
    }

    fn failure(&self) -> Option<(&'static str, Error)> {
        let failure = Features::query(self).err()?;
        Some((failure.feature, failure.error))
    }
}

impl FeatureSource for FakeFirmware {
    fn get(&self, query: &GetFeature) -> Result<Payload> {
        let id = query.as_bytes()[13];
        self.queried.set(self.queried.get() | query.id.mask());
        if self.failing_id == Some(id) {
            return Err(EINVAL);
        }
        let mut bytes = [0; 56];
        match id {
            1 => {
                bytes[..8].copy_from_slice(&self.mask.to_le_bytes());
                bytes[20] = self.api_version;
            }
            2 => bytes[0] = self.aenq_groups,
            4 => bytes[8] = 32,
            7 => {
                bytes[0] = 16;
                bytes[4..8].copy_from_slice(&self.eq_depth.to_le_bytes());
            }
            8 => bytes.fill(0xa5),
            // `inline_buf_size_ex` has 16 bits. The driver must ignore the two bytes after it.
            9 => bytes[..4].copy_from_slice(&[80, 0, 0xff, 0xff]),
            _ => {}
        }
        Ok(Payload { bytes })
    }
}

#[kunit_tests(efa_rs_features)]
mod suite {
    use super::*;

    #[test]
    fn extended_inline_size_comes_from_feature_9() -> Result {
        let firmware = FakeFirmware::new(BASE | FEATURE_9);
        let features = firmware.features()?;
        assert_eq!(
            (features.inline_size(), features.extended_inline_size()),
            (32, 80)
        );
        assert_eq!(firmware.queried.get(), BASE | FEATURE_9);
        Ok(())
    }

    #[test]
    fn old_firmware_has_one_inline_size() -> Result {
        let firmware = FakeFirmware::new(BASE);
        let features = firmware.features()?;
        assert_eq!(
            (features.inline_size(), features.extended_inline_size()),
            (32, 32)
        );
        assert_eq!(firmware.queried.get(), BASE);
        Ok(())
    }

    #[test]
    fn feature_8_is_never_read() -> Result {
        for (mask, size) in [(BASE, 32), (BASE | FEATURE_9, 80)] {
            let firmware = FakeFirmware::new(mask | FEATURE_8);
            assert_eq!(firmware.features()?.extended_inline_size(), size);
            assert_eq!(firmware.queried.get(), mask);
        }
        Ok(())
    }

    #[test]
    fn a_failed_query_reports_its_feature() {
        for (id, name) in [
            (1, "device attributes"),
            (2, "asynchronous event groups"),
            (3, "network attributes"),
            (4, "queue attributes 1"),
            (5, "hardware hints"),
            (7, "event queue attributes"),
            (9, "queue attributes 2"),
        ] {
            let mut firmware = FakeFirmware::new(BASE | FEATURE_9);
            firmware.failing_id = Some(id);
            assert_eq!(firmware.failure(), Some((name, EINVAL)));
        }
    }

    #[test]
    fn a_device_without_required_features_is_refused() {
        let no_queue_attr_1 = FakeFirmware::new((BASE | FEATURE_9) & !(1 << 4));
        assert_eq!(
            no_queue_attr_1.failure(),
            Some(("queue attributes 1", EOPNOTSUPP))
        );

        let mut firmware = FakeFirmware::new(BASE);
        firmware.aenq_groups = 0x0e;
        assert_eq!(
            firmware.failure(),
            Some(("asynchronous event groups", EOPNOTSUPP))
        );
        firmware.api_version = 0;
        assert_eq!(firmware.failure(), Some(("device attributes", EINVAL)));
    }

    #[test]
    fn eq_depth_is_a_power_of_two_within_16_bits() -> Result {
        for (reported, count, depth) in [
            (1024, 16, 1024),
            (1000, 16, 512),
            (1 << 16, 16, 1 << 15),
            (1, 16, 1),
            (0, 0, 0),
        ] {
            let mut firmware = FakeFirmware::new(BASE);
            firmware.eq_depth = reported;
            let features = firmware.features()?;
            assert_eq!(
                (features.event_queue_count(), features.event_queue_depth()),
                (count, depth)
            );
        }
        assert_eq!(
            FakeFirmware::new(BASE & !(1 << 7))
                .features()?
                .event_queue_count(),
            0
        );
        Ok(())
    }

    #[test]
    fn link_speed_has_a_default() -> Result {
        assert_eq!(FakeFirmware::new(BASE).features()?.link_gbps(), 100);
        Ok(())
    }
}
