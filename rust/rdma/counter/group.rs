// SPDX-License-Identifier: GPL-2.0

//! Which counter a QP joins in auto mode, and whose a counter is.
//!
//! The core chooses a counter, but Linux 7.3's choice can be wrong in three ways:
//!
//! - It looks for the group's counter and allocates one with no lock in between, so threads that
//!   start together get one each.
//! - It lists a counter and all its QPs in one netlink message, and retries for ever if they do not
//!   fit.
//! - It takes a new thread for an exited one that had the same ID, even in another process.
//!
//! So the bind op chooses again, under the table's lock. A group has one counter until that is full.

use crate::{
    bindings,
    stats::{
        Stat,
        StatSet, //
    }, //
};
use core::ptr::NonNull;
use kernel::prelude::*;

/// The most QPs in one counter.
const MAX_QPS: usize = 128;

/// Returns how many QPs fit in the listing of a counter that has these statistics.
pub(super) fn capacity(names: &[Stat]) -> Result<usize> {
    /// `NLMSG_GOODSIZE` with 4 KiB pages, less the headers and the counter's own attributes.
    const ROOM: usize = 3500;
    const QP_ENTRY: usize = 12;
    /// The nest, the name's header, and the value with its padding.
    const STAT_ENTRY: usize = 24;

    let entry =
        |stat: &Stat| STAT_ENTRY + stat.name().to_bytes_with_nul().len().next_multiple_of(4);
    let left = ROOM.saturating_sub(names.iter().map(entry).sum());
    match left / QP_ENTRY {
        0 => Err(E2BIG),
        count => Ok(count.min(MAX_QPS)),
    }
}

/// What the QPs of an auto-mode counter have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Group {
    pub(super) port: u32,
    pub(super) qp_type: Option<c_int>,
    /// The IDs of the thread and its process. The first alone is reused once the thread exits.
    pub(super) thread: Option<[bindings::pid_t; 2]>,
}

/// What is kept for each counter besides its sums.
#[derive(Default)]
pub(super) struct Info {
    /// The core's counter. Each of its QPs holds a reference to it.
    pub(super) counter: Option<NonNull<bindings::rdma_counter>>,
    pub(super) port: u32,
    /// [`None`] for a counter that was made by hand.
    pub(super) group: Option<Group>,
    /// All zeros if its QPs are the kernel's, or have come from several processes.
    pub(super) owner: bindings::rdma_rs_process,
    pub(super) counted: Counted,
}

// SAFETY: A `struct rdma_counter` may be used from any thread.
unsafe impl Send for Info {}

/// The driver's statistics that each of some QPs counts, once one of them has been read.
#[derive(Clone, Copy, Default)]
pub(super) struct Counted(pub(super) Option<StatSet>);

impl Counted {
    /// Records that a QP counts only `set`, if it could be read.
    pub(super) fn narrow(&mut self, set: Option<StatSet>) {
        if let Some(set) = set {
            self.0 = Some(StatSet(self.0.unwrap_or(set).0 & set.0));
        }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_counter_group)]
mod tests {
    use super::*;

    #[test]
    fn long_names_leave_room_for_fewer_qps() {
        let stats = [Stat::new(c"a_name_that_has_31_characters__"); 64];
        assert_eq!(capacity(&stats[..4]), Ok(MAX_QPS));
        assert_eq!(capacity(&stats[..60]), Ok(11));
        assert_eq!(capacity(&stats), Err(E2BIG));
    }

    #[test]
    fn a_counter_lists_only_what_all_its_qps_count() {
        let mut counted = Counted::default();
        counted.narrow(None);
        assert_eq!(counted.0, None);
        for set in [Some(StatSet(0b110)), None, Some(StatSet(0b011))] {
            counted.narrow(set);
        }
        assert_eq!(counted.0, Some(StatSet(0b010)));
    }
}
