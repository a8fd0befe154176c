// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows of the control path.

use std::collections::HashMap;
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

use crate::meter::{Meter, Method, ADDRESSES};

const GIB: usize = 1 << 30;
/// A little more than a jiffy of the guest kernel.
const TICK: Duration = Duration::from_millis(5);
/// The GiB of huge pages maps this many distinct pages repeatedly, which saves zeroing the rest.
const HUGE_PAGES: usize = 16;

/// The buffers to register, which all rounds share. A registration is cheaper where neighbouring
/// pages happen to be contiguous in physical memory, so the even pages come before the odd ones.
#[derive(Default)]
pub struct Memory(HashMap<(usize, usize), Arc<Buffer>>);

impl Memory {
    /// A buffer of at least `size` bytes, whose pages have `page` bytes.
    fn get(&mut self, size: usize, page: usize) -> Result<Arc<Buffer>> {
        let size = if page == PAGE { size } else { GIB };
        if let Some(buffer) = self.0.get(&(size, page)) {
            return Ok(buffer.clone());
        }
        let even_then_odd = |count: usize| (0..count).step_by(2).chain((1..count).step_by(2));
        let buffer = Arc::new(if page == PAGE {
            Buffer::new(size)?
        } else {
            let pages = even_then_odd(HUGE_PAGES).cycle().take(size / page);
            HugePages::new(HUGE_PAGES)?.map(&Vec::from_iter(pages))?
        });
        even_then_odd(size / page).for_each(|index| buffer.write(index * page, &[1]));
        self.0.insert((size, page), buffer.clone());
        Ok(buffer)
    }
}

fn regions(meter: &Meter, context: &Context, memory: &mut Memory) -> Result<()> {
    let pd = context.alloc_pd()?;
    for (size, label) in [(PAGE, "4 KiB"), (HUGE_PAGE, "2 MiB"), (GIB, "1 GiB")] {
        for (page, pages) in [(PAGE, "small"), (HUGE_PAGE, "huge")] {
            let row = format!("MR of {label}, {pages} pages");
            if meter.wants(&row) {
                let buffer = memory.get(size, page)?;
                let (iova, access) = (buffer.address(), IBV_ACCESS_LOCAL_WRITE);
                let register = || pd.register_range(buffer.clone(), 0..size, iova, access);
                match size {
                    GIB => meter.repeat_long(&row, register)?,
                    _ => meter.repeat(&row, register)?,
                }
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
        meter.measure(cost, || {
            qps.iter().try_for_each(&activate).map(|()| qps.len())
        })
    })?;

    // The counts come from one CPU, where the next row would only repeat these two.
    if meter.method == Method::Count {
        return Ok(());
    }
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
        meter.measure(cost, || {
            thread::scope(|scope| {
                for thread in [(); 8].map(|()| scope.spawn(set_up)) {
                    qps.extend(thread.join().map_err(|_| anyhow!("a thread panicked"))??);
                }
                Ok(qps.len())
            })
        })
    })
}

pub fn rows(meter: &Meter, memory: &mut Memory) -> Result<()> {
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
        meter.measure(cost, || Ok(counter.read_at(&mut [0; 32], 0).map(|_| 1)?))
    })
}

/// The device must not be open. This leaves MANA's netdev without its IP addresses.
pub fn probe(meter: &Meter) -> Result<()> {
    let (address, state) = (
        ADDRESSES[0],
        format!("/sys/class/infiniband/{}/ports/1/state", meter.device),
    );
    let driver = fs::canonicalize(format!("/sys/bus/pci/devices/{address}/driver"))?;
    // Each look at the state is counted, so the second one must find the port active.
    let pause = match meter.method {
        Method::Time => Duration::from_micros(200),
        Method::Count => Duration::from_millis(300),
    };
    meter.laps("probe to active port", |cost| {
        fs::write(driver.join("unbind"), address)?;
        meter.measure(cost, || {
            fs::write(driver.join("bind"), address)?;
            if !meter.is_efa() {
                let up = libc::IFF_UP | libc::IFF_BROADCAST | libc::IFF_MULTICAST;
                fs::write("/sys/class/net/eth0/flags", up.to_string())?;
            }
            while !fs::read_to_string(&state)?.contains("ACTIVE") {
                thread::sleep(pause);
            }
            Ok(1)
        })
    })
}
