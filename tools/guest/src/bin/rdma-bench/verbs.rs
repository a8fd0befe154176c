// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows of the control path.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, Result};
use nix::libc;
use rdma_guest::any::{Kind, Pool};
use rdma_guest::buffer::{Buffer, HugePages, HUGE_PAGE, PAGE};
use rdma_guest::sys::IBV_ACCESS_LOCAL_WRITE;
use rdma_guest::sysfs::Counters;
use rdma_guest::verbs::{Context, Qp};

use crate::meter::{Meter, ADDRESSES};

const GIB: usize = 1 << 30;
/// A little more than a jiffy of the guest kernel.
const TICK: Duration = Duration::from_millis(5);
/// The GiB of huge pages maps this many distinct pages repeatedly, which saves zeroing the rest.
const HUGE_PAGES: usize = 16;

/// A GiB of huge pages and one of small ones, which all rounds share.
#[derive(Default)]
pub struct Memory(OnceCell<[Arc<Buffer>; 2]>);

impl Memory {
    fn get(&self) -> Result<&[Arc<Buffer>; 2]> {
        if let Some(buffers) = self.0.get() {
            return Ok(buffers);
        }
        let pages: Vec<_> = (0..HUGE_PAGES).cycle().take(GIB / HUGE_PAGE).collect();
        let buffers = [HugePages::new(HUGE_PAGES)?.map(&pages)?, Buffer::new(GIB)?];
        for (buffer, size) in buffers.iter().zip([HUGE_PAGE, PAGE]) {
            (0..GIB)
                .step_by(size)
                .for_each(|offset| buffer.write(offset, &[1]));
        }
        Ok(self.0.get_or_init(|| buffers.map(Arc::new)))
    }
}

fn regions(meter: &Meter, context: &Context, memory: &Memory) -> Result<()> {
    let pd = context.alloc_pd()?;
    for (size, label) in [(PAGE, "4 KiB"), (HUGE_PAGE, "2 MiB"), (GIB, "1 GiB")] {
        for (index, pages) in [(1, "small"), (0, "huge")] {
            let row = format!("MR of {label}, {pages} pages");
            if meter.wants(&row) {
                let buffer = &memory.get()?[index];
                let (iova, access) = (buffer.address(), IBV_ACCESS_LOCAL_WRITE);
                let register = || pd.register_range(buffer.clone(), 0..size, iova, access);
                meter.repeat(&row, register)?;
            }
        }
    }
    Ok(())
}

fn queue_pairs(meter: &Meter, pool: &Pool) -> Result<()> {
    let (create, activate) = (|| pool.create_idle(Kind::Reliable), pool.activator()?);
    meter.repeat("QP", create)?;
    meter.laps("QP to RTS", |cost| {
        let qps = (0..16).map(|_| create()).collect::<Result<Vec<_>, _>>()?;
        meter.time(cost, || {
            qps.iter().try_for_each(&activate).map(|()| qps.len())
        })
    })?;

    let set_up = || -> Result<Vec<Qp>> {
        let one = |_| {
            create()
                .map_err(Into::into)
                .and_then(|qp| activate(&qp).map(|()| qp))
        };
        (0..32).map(one).collect()
    };
    meter.laps("8 x 32 QPs at once", |cost| {
        // The QPs are destroyed when the clock has stopped.
        let mut qps = Vec::new();
        meter.time(cost, || {
            thread::scope(|scope| {
                for thread in [(); 8].map(|()| scope.spawn(set_up)) {
                    qps.extend(thread.join().map_err(|_| anyhow!("a thread panicked"))??);
                }
                Ok(qps.len())
            })
        })
    })
}

pub fn rows(meter: &Meter, memory: &Memory) -> Result<()> {
    let (device, pool) = (&meter.device, Pool::open(&meter.device)?);
    let context = &pool.context;
    meter.repeat("open and close", || Context::open(device))?;
    meter.repeat("PD", || context.alloc_pd())?;
    meter.repeat("CQ", || context.create_cq(256, None))?;
    if meter.is_efa() {
        let (pd, gid) = (context.alloc_pd()?, context.gid()?);
        meter.repeat("AH", || pd.create_ah(gid))?;
    }
    queue_pairs(meter, &pool)?;
    regions(meter, context, memory)?;

    // Reading one counter makes the driver fetch all of them, at most once in a jiffy.
    Counters::port(device).set_lifespan(0)?;
    let counter = File::open(format!(
        "/sys/class/infiniband/{device}/ports/1/hw_counters/rx_bytes"
    ))?;
    meter.laps("port counters", |cost| {
        thread::sleep(TICK);
        meter.time(cost, || Ok(counter.read_at(&mut [0; 32], 0).map(|_| 1)?))
    })
}

/// The device must not be open. This leaves MANA's netdev without its IP addresses.
pub fn probe(meter: &Meter) -> Result<()> {
    let (address, state) = (
        ADDRESSES[0],
        format!("/sys/class/infiniband/{}/ports/1/state", meter.device),
    );
    let driver = fs::canonicalize(format!("/sys/bus/pci/devices/{address}/driver"))?;
    meter.laps("probe to active port", |cost| {
        fs::write(driver.join("unbind"), address)?;
        meter.time(cost, || {
            fs::write(driver.join("bind"), address)?;
            if !meter.is_efa() {
                let up = libc::IFF_UP | libc::IFF_BROADCAST | libc::IFF_MULTICAST;
                fs::write("/sys/class/net/eth0/flags", up.to_string())?;
            }
            while !fs::read_to_string(&state)?.contains("ACTIVE") {
                thread::sleep(Duration::from_micros(200));
            }
            Ok(1)
        })
    })
}
