// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A constructor for each kind of object that a device has.

use std::any::Any;
use std::io;

use anyhow::Result;
use rdma_guest::any::{is_efa, Kind, Pool};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::mana::alloc_short_pd;
use rdma_guest::sys::*;
use rdma_guest::verbs::{Context, PORT};

/// A kind of object, and its constructor.
pub struct Factory {
    pub name: &'static str,
    make: Box<dyn Fn() -> io::Result<Box<dyn Any>> + Sync>,
}

impl Factory {
    fn new<T: Any>(name: &'static str, make: impl Fn() -> io::Result<T> + Sync + 'static) -> Self {
        let make = Box::new(move || Ok(Box::new(make()?) as _));
        Self { name, make }
    }

    /// Creates an object, which lasts until the result is dropped.
    pub fn make(&self) -> io::Result<Box<dyn Any>> {
        (self.make)()
    }
}

/// The factories for `device`. They share a context, which lasts as long as the process.
pub fn factories(device: &str) -> Result<Vec<Factory>> {
    let pool: &Pool = Box::leak(Box::new(Pool::open(device)?));
    let (context, name) = (&pool.context, device.to_owned());
    let (pd, channel) = &*Box::leak(Box::new((context.alloc_pd()?, context.create_channel()?)));
    let region =
        |pages: usize| move || pd.register(Buffer::new(pages * PAGE)?, IBV_ACCESS_LOCAL_WRITE);
    let mut factories = vec![
        Factory::new("a context", move || Context::open(&name)),
        Factory::new("a PD", || context.alloc_pd()),
        Factory::new("a CQ", || context.create_cq(16, Some((channel, 0)))),
        Factory::new("a small region", region(1)),
        Factory::new("a large region", region(600)),
        Factory::new("a reliable QP", || pool.create(Kind::Reliable, PORT)),
        Factory::new("an unreliable QP", || pool.create(Kind::Unreliable, PORT)),
    ];
    if is_efa(device)? {
        let gid = context.gid()?;
        factories.extend([
            // AHs of one PD and GID would share a device object, so each gets a new PD.
            Factory::new("an AH", move || context.alloc_pd()?.create_ah(gid)),
            Factory::new("a counter", || context.create_comp_counter()),
        ]);
    } else {
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED;
        let device_memory = move || pd.register_dm(&context.alloc_dm(16 * PAGE, 3)?, 0, 64, access);
        factories.extend([
            Factory::new("a short PD", || alloc_short_pd(context)),
            Factory::new("a window", || pd.alloc_mw(IBV_MW_TYPE_2)),
            Factory::new("device memory", device_memory),
        ]);
    }
    Ok(factories)
}
