// SPDX-License-Identifier: GPL-2.0

//! Tests of the counter table. A QP is a letter, and has two statistics.

use super::*;

type Table = CounterTable<char, ()>;

const HOUR: Delta = Delta::from_secs(3600);

fn at(values: [u64; 2]) -> impl Fn(char, &mut [u64]) -> Result {
    move |_, out| crate::stats::fill(out, &values)
}

fn failing(_: char, _: &mut [u64]) -> Result {
    Err(EIO)
}

/// Returns a counter's sums once each of its QPs has been read as `values`.
fn sums(table: &mut Table, id: u32, values: [u64; 2]) -> Option<[u64; 2]> {
    table.refresh(id, Delta::ZERO, at(values));
    table.totals(id)?.try_into().ok()
}

#[kunit_tests(rdma_rs_counter_table)]
mod suite {
    use super::*;

    #[test]
    fn what_came_before_the_bind_is_left_out() -> Result {
        let mut table = Table::new(2)?;
        let id = table.bind(NEW, 'a', at([100, 7]))?;
        assert_eq!(sums(&mut table, id, [100, 7]), Some([0, 0]));
        assert_eq!(sums(&mut table, id, [130, 8]), Some([30, 1]));
        assert_eq!(sums(&mut table, id, [130, 8]), Some([30, 1]));
        Ok(())
    }

    #[test]
    fn a_qp_that_leaves_is_folded_in_and_not_read_again() -> Result {
        let mut table = Table::new(2)?;
        let id = table.bind(NEW, 'a', at([0, 0]))?;
        assert_eq!(table.bind(id, 'b', at([5, 0])), Ok(id));
        table.unbind(id, 'a', at([40, 2]));
        table.unbind(id, 'a', at([90, 9]));
        assert_eq!(sums(&mut table, id, [6, 1]), Some([41, 3]));
        Ok(())
    }

    #[test]
    fn a_qp_that_moves_counts_once() -> Result {
        let mut table = Table::new(2)?;
        let first = table.bind(NEW, 'a', at([0, 0]))?;
        table.bind(first, 'b', at([0, 0]))?;
        table.unbind(first, 'b', at([10, 1]));
        let second = table.bind(NEW, 'b', at([10, 1]))?;
        assert_eq!(sums(&mut table, second, [25, 3]), Some([15, 2]));
        assert_eq!(sums(&mut table, first, [0, 0]), Some([10, 1]));
        Ok(())
    }

    #[test]
    fn a_counter_keeps_its_sums_while_it_has_no_qp() -> Result {
        let mut table = Table::new(2)?;
        let id = table.bind(NEW, 'a', at([0, 0]))?;
        table.unbind(id, 'a', at([10, 1]));
        assert_eq!(table.get(id), Some((0, &mut ())));
        assert_eq!(table.totals(id), Some(&[10, 1][..]));
        table.bind(id, 'b', at([0, 0]))?;
        assert_eq!(sums(&mut table, id, [1, 1]), Some([11, 2]));
        Ok(())
    }

    #[test]
    fn a_failed_or_lower_reading_loses_nothing() -> Result {
        let mut table = Table::new(2)?;
        let id = table.bind(NEW, 'a', at([0, 0]))?;
        assert_eq!(sums(&mut table, id, [10, 1]), Some([10, 1]));
        table.refresh(id, Delta::ZERO, failing);
        assert_eq!(sums(&mut table, id, [4, 2]), Some([10, 2]));
        assert_eq!(sums(&mut table, id, [12, 2]), Some([12, 2]));
        Ok(())
    }

    #[test]
    fn sums_wrap() -> Result {
        let mut table = Table::new(2)?;
        let id = table.bind(NEW, 'a', at([0, 0]))?;
        table.bind(id, 'b', at([0, 0]))?;
        assert_eq!(sums(&mut table, id, [u64::MAX, 1]), Some([u64::MAX - 1, 2]));
        Ok(())
    }

    #[test]
    fn a_failed_bind_changes_nothing() -> Result {
        let mut table = Table::new(2)?;
        assert_eq!(table.bind(NEW, 'a', failing), Err(EIO));
        assert!(table.counters.is_empty());
        let id = table.bind(NEW, 'a', at([0, 0]))?;
        assert_eq!(table.bind(id, 'b', failing), Err(EIO));
        assert_eq!(table.bind(id + 1, 'b', at([0, 0])), Err(ENOENT));
        assert_eq!(sums(&mut table, id, [3, 1]), Some([3, 1]));
        Ok(())
    }

    #[test]
    fn values_are_cached_until_they_expire_or_a_qp_joins() -> Result {
        let mut table = Table::new(2)?;
        let id = table.bind(NEW, 'a', at([0, 0]))?;
        let reads = |table: &mut Table, lifespan| {
            let mut count = 0;
            table.refresh(id, lifespan, |_, _| {
                count += 1;
                Ok(())
            });
            count
        };
        assert_eq!([reads(&mut table, HOUR), reads(&mut table, HOUR)], [1, 0]);
        assert_eq!(reads(&mut table, Delta::ZERO), 1);
        table.bind(id, 'b', at([0, 0]))?;
        assert_eq!([reads(&mut table, HOUR), reads(&mut table, HOUR)], [2, 0]);
        Ok(())
    }

    #[test]
    fn ids_go_round_and_skip_those_in_use() -> Result {
        let mut table = Table::new(2)?;
        assert_eq!(table.bind(NEW, 'a', at([0, 0])), Ok(1));
        assert_eq!(table.bind(NEW, 'b', at([0, 0])), Ok(2));
        table.close(2);
        assert_eq!(table.bind(NEW, 'c', at([0, 0])), Ok(3));
        table.last_id = MAX_ID - 1;
        assert_eq!(table.bind(NEW, 'd', at([0, 0])), Ok(MAX_ID));
        assert_eq!(table.bind(NEW, 'e', at([0, 0])), Ok(2));
        Ok(())
    }
}
