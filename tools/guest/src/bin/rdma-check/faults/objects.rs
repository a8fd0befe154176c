// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A way to make each kind of object that a device has.

use std::any::Any;
use std::io;

use anyhow::Result;
use rdma_guest::any::{is_efa, Kind, Pool};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::mana::alloc_short_pd;
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, PORT};

/// A kind of object, and the function that makes one.
pub struct Maker {
    pub name: &'static str,
    make: Box<dyn Fn() -> io::Result<Box<dyn Any>> + Sync>,
}

impl Maker {
    fn new<T: Any>(name: &'static str, make: impl Fn() -> io::Result<T> + Sync + 'static) -> Self {
        let make = Box::new(move || Ok(Box::new(make()?) as _));
        Self { name, make }
    }

    /// Makes an object, which lasts until the result is dropped.
    pub fn make(&self) -> io::Result<Box<dyn Any>> {
        (self.make)()
    }
}

/// The makers for `device`. They share a context, which lasts as long as the process.
pub fn makers(device: &str) -> Result<Vec<Maker>> {
    let pool: &Pool = Box::leak(Box::new(Pool::open(device)?));
    let (context, name) = (&pool.context, device.to_owned());
    let (pd, channel) = &*Box::leak(Box::new((context.alloc_pd()?, context.create_channel()?)));
    let region =
        |pages: usize| move || pd.register(Buffer::new(pages * PAGE)?, IBV_ACCESS_LOCAL_WRITE);
    let mut makers = vec![
        Maker::new("a context", move || Context::open(&name)),
        Maker::new("a PD", || context.alloc_pd()),
        Maker::new("a CQ", || context.create_cq(16, Some((channel, 0)))),
        Maker::new("a small region", region(1)),
        Maker::new("a large region", region(600)),
        Maker::new("a reliable QP", || pool.create(Kind::Reliable, PORT)),
        Maker::new("an unreliable QP", || pool.create(Kind::Unreliable, PORT)),
    ];
    if is_efa(device)? {
        let gid = context.gid()?;
        makers.extend([
            // Those of one PD would share a handle.
            Maker::new("an AH", move || context.alloc_pd()?.create_ah(gid)),
            Maker::new("a counter", || context.create_comp_counter()),
        ]);
    } else {
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED;
        let device_memory = move || pd.register_dm(&context.alloc_dm(16 * PAGE, 3)?, 0, 64, access);
        makers.extend([
            Maker::new("a short PD", || alloc_short_pd(context)),
            Maker::new("a window", || pd.alloc_mw(IBV_MW_TYPE_2)),
            Maker::new("device memory", device_memory),
        ]);
    }
    Ok(makers)
}
