// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The time and the kernel memory for each object, when many objects exist at once.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Result;
use rdma_guest::any::{Kind, Pool};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::sys::IBV_ACCESS_LOCAL_WRITE;

use crate::meter::{Cost, Meter};

/// Adds up the numbers after any of `labels` in a file.
fn total(path: &str, labels: &[&str]) -> Result<i64> {
    let text = fs::read_to_string(path)?;
    let after = |line: &str| {
        let rest = labels
            .iter()
            .find_map(|label| line.trim_start().strip_prefix(label));
        rest?.trim().parse::<i64>().ok()
    };
    Ok(text.lines().filter_map(after).sum())
}

/// Bytes in slabs that no object uses.
fn unused_slab() -> Result<i64> {
    let mut unused = 0;
    for line in fs::read_to_string("/proc/slabinfo")?.lines().skip(2) {
        let numbers = line
            .split_whitespace()
            .skip(1)
            .filter_map(|word| word.parse().ok());
        if let [objects, _, size, _, pages, .., slabs, _] = *numbers.collect::<Vec<i64>>() {
            unused += slabs * pages * PAGE as i64 - objects * size;
        }
    }
    Ok(unused)
}

/// Bytes that are free or belong to processes, and so not the kernel's.
fn not_kernel_memory() -> Result<i64> {
    // Some memory is freed only after a grace period, and then waits in a cache.
    thread::sleep(Duration::from_millis(100));
    for cache in fs::read_dir("/sys/kernel/slab")? {
        let cache = cache?;
        if cache.file_type()?.is_dir() {
            fs::write(cache.path().join("shrink"), "1")?;
        }
    }
    fs::write("/proc/sys/vm/stat_refresh", "1")?;
    let free = total("/proc/zoneinfo", &["pages free", "count:"])?;
    let processes = total(
        "/proc/vmstat",
        &["nr_anon_pages", "nr_file_pages", "nr_page_table_pages"],
    )?;
    Ok((free + processes) * PAGE as i64 + unused_slab()?)
}

fn hold<T>(
    meter: &Meter,
    count: usize,
    name: &str,
    make: impl Fn() -> io::Result<T>,
) -> Result<()> {
    let row = format!("{count} {name}");
    if meter.wants(&row) {
        drop(make()?);
        let (mut held, mut cost) = (Vec::with_capacity(count), Cost::default());
        let before = not_kernel_memory()?;
        meter.measure(&mut cost, || {
            (0..count).try_for_each(|_| make().map(|object| held.push(object)))?;
            Ok(count)
        })?;
        cost.memory = Some(before - not_kernel_memory()?);
        meter.report(&row, &cost);
    }
    Ok(())
}

pub fn rows(meter: &Meter) -> Result<()> {
    let pool = Pool::open(&meter.device)?;
    let (context, page) = (&pool.context, Arc::new(Buffer::new(PAGE)?));
    let pd = context.alloc_pd()?;
    hold(meter, 1000, "PDs", || context.alloc_pd())?;
    hold(meter, 1000, "CQs", || context.create_cq(16, None))?;
    for count in [100, 1000] {
        hold(meter, count, "QPs", || pool.create_idle(Kind::Reliable))?;
    }
    for count in [1000, 10_000] {
        let (iova, access) = (page.address(), IBV_ACCESS_LOCAL_WRITE);
        let register = || pd.register_range(page.clone(), 0..PAGE, iova, access);
        hold(meter, count, "MRs", register)?;
    }
    Ok(())
}
