// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Destroying objects on a device that refuses, or answers late.

use std::fs;

use anyhow::{ensure, Context as _, Result};
use nix::libc::{EBUSY, EINVAL, EPROTO, ETIME};
use rdma_guest::any::{is_efa, Kind, Pool};
use rdma_guest::buffer::{Buffer, PAGE};
use rdma_guest::orders::Mailbox;
use rdma_guest::sys::*;
use rdma_guest::verbs::{qp_cap, Context, Destroy, PORT};
use rdma_guest::wait::wait_until;

use super::removal::await_fatal_event;

use crate::expect::{equal, errno, ACCEPTED};
use crate::mana::raw::RawPd;
use crate::Target;

/// Makes the device refuse destroy commands.
struct Refuser {
    mailbox: Mailbox,
    errno: i32,
}

impl Refuser {
    fn open(device: &str) -> Result<Self> {
        Ok(Self {
            mailbox: Mailbox::open(device)?,
            errno: if is_efa(device)? { EINVAL } else { EPROTO },
        })
    }

    /// Destroys `object` while the device refuses `command`, which must fail.
    fn refuse(&self, command: &str, object: &mut impl Destroy) -> Result<()> {
        self.mailbox.order(&format!("fail@{command}"))?;
        errno(command, object.destroy(), self.errno)
    }

    /// Destroys `object` again, which must succeed by sending `command`.
    fn retry(&self, command: &str, object: &mut impl Destroy) -> Result<()> {
        self.mailbox.order(&format!("delay-1@{command}"))?;
        errno(&format!("{command} again"), object.destroy(), ACCEPTED)?;
        equal("the number of unsent commands", self.mailbox.pending()?, 0)
    }

    fn check(&self, command: &str, mut object: impl Destroy) -> Result<()> {
        self.refuse(command, &mut object)?;
        self.retry(command, &mut object)
    }
}

pub fn refused(Target { device, .. }: &Target) -> Result<()> {
    let (context, refuser) = (Context::open(device)?, Refuser::open(device)?);
    let channel = context.create_channel()?;
    refuser.check("destroy_cq", context.create_cq(16, Some((&channel, 0)))?)?;
    if is_efa(device)? {
        refuser.check("destroy_ah", context.alloc_pd()?.create_ah(context.gid()?)?)?;
        // A counter is two objects in the device.
        let mut counter = context.create_comp_counter()?;
        refuser.refuse("destroy_event_counter:1", &mut counter)?;
        refuser.refuse("destroy_event_counter:2", &mut counter)?;
        refuser.retry("destroy_event_counter", &mut counter)?;
        return refuser.check("dealloc_pd", context.alloc_pd()?);
    }
    refuser.check("destroy_pd", context.alloc_pd()?)?;
    refuser.check("destroy_mr", context.alloc_pd()?.alloc_mw(IBV_MW_TYPE_2)?)?;
    refuser.check("destroy_dm", context.alloc_dm(PAGE, 3)?)
}

/// MANA refuses to destroy a QP for good. The QP's CQ and PD must then stay in the device too, and
/// destroying them must succeed without a request.
pub fn refused_child(Target { device, .. }: &Target) -> Result<()> {
    let (mailbox, context) = (Mailbox::open(device)?, Context::open(device)?);
    let (mut pd, mut cq) = (context.alloc_pd()?, context.create_cq(16, None)?);
    let mut qp = pd.create_connected_qp(IBV_QPT_RC, [&cq, &cq], &mut qp_cap(1, 0, 0))?;
    // The last two orders stay pending unless their requests are sent.
    for order in [
        "fail@destroy_qp",
        "delay-1@destroy_cq",
        "delay-1@destroy_pd",
    ] {
        mailbox.order(order)?;
    }
    errno("destroying the QP", qp.destroy(), ACCEPTED)?;
    drop(qp);
    errno("destroying its CQ", cq.destroy(), ACCEPTED)?;
    errno("destroying its PD", pd.destroy(), ACCEPTED)?;
    equal("the number of unsent commands", mailbox.pending()?, 2)?;
    mailbox.order("clear")
}

/// The interface of port 1 must be down.
pub fn refused_raw(Target { device, .. }: &Target) -> Result<()> {
    let (raw, other_pd) = (RawPd::new(device, 1)?, RawPd::new(device, 1)?);
    let refuser = Refuser::open(device)?;
    refuser.check("destroy_pd", raw.context.alloc_pd()?)?;
    refuser.check("destroy_region", raw.cq()?)?;
    refuser.check("destroy_region", raw.wqs(1)?.remove(0))?;

    let mut sender = raw.sender()?;
    let mut receiver = raw.receiver(&raw.wqs(2)?)?;
    refuser.refuse("configure_rx", &mut receiver)?;
    refuser.refuse("destroy_wq:2", &mut receiver)?;
    refuser.retry("destroy_wq", &mut receiver)?;

    refuser.refuse("destroy_wq", &mut sender)?;
    errno("another PD's QP on the held port", other_pd.sender(), EBUSY)?;
    refuser.retry("destroy_wq", &mut sender)?;
    errno("a QP on the free port", other_pd.sender(), ACCEPTED)
}

/// Returns how many pages are pinned in the whole guest.
fn pinned() -> Result<i64> {
    fs::write("/proc/sys/vm/stat_refresh", "1")?;
    let text = fs::read_to_string("/proc/vmstat")?;
    let count = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        anyhow::Ok(value.context("no count of pins")?.trim().parse::<i64>()?)
    };
    Ok(count("nr_foll_pin_acquired")? - count("nr_foll_pin_released")?)
}

/// MS must be above the device's timeout. In each step a command on a child of a PD times out, and
/// the process then frees the PD. The driver must destroy both when the late reply comes.
pub fn late_memory(target @ Target { device, .. }: &Target) -> Result<()> {
    let (mailbox, context) = (Mailbox::open(device)?, Context::open(device)?);
    let efa = is_efa(device)?;
    let [register, deregister, free_pd] = match efa {
        true => ["reg_mr", "dereg_mr", "dealloc_pd"],
        false => ["create_mr", "destroy_mr", "destroy_pd"],
    };
    let before = pinned()?;
    let delay = |command: &str| mailbox.order(&format!("delay-{}@{command}", target.numbers[0]));
    // `watch_pd` adds an order that fires on the PD's destroy command, which the driver sends last.
    let await_release = || wait_until(|| Ok(mailbox.pending()? == 0 && pinned()? == before));
    let watch_pd = || mailbox.order(&format!("delay-1@{free_pd}"));

    for (command, refused) in [(register, false), (register, true), (deregister, false)] {
        let mut pd = context.alloc_pd()?;
        delay(command)?;
        if refused {
            mailbox.order(&format!("fail@{command}"))?;
        }
        let region = pd.register(Buffer::new(64 * PAGE)?, IBV_ACCESS_LOCAL_WRITE);
        if command == register {
            errno(command, region, ETIME)?;
        } else {
            let mut region = region?;
            errno(command, region.destroy(), ETIME)?;
            region.destroy()?;
        }
        watch_pd()?;
        pd.destroy()?;
        await_release()?;
    }

    // Only MANA's QPs pin rings in user memory.
    if !efa {
        let pool = Pool::open(device)?;
        delay("create_rc_qp")?;
        errno("a QP", pool.create(Kind::Reliable, PORT), ETIME)?;
        watch_pd()?;
        drop(pool);
        await_release()?;
    }
    ensure!(
        context.event(Default::default())?.is_none(),
        "the device was reset"
    );
    Ok(())
}

/// The device may reuse the handle of an object whose destruction has timed out.
pub fn stale_handles(Target { device, .. }: &Target) -> Result<()> {
    let (mailbox, context) = (Mailbox::open(device)?, Context::open(device)?);
    let time_out = |command: &str, object: &mut dyn Destroy| {
        mailbox.order(&format!("drop@{command}"))?;
        errno(command, object.destroy(), ETIME)
    };
    let (mut stale_pd, mut stale_cq) = (context.alloc_pd()?, context.create_cq(16, None)?);
    let mut stale_dm = context.alloc_dm(PAGE, 3)?;
    time_out("destroy_pd", &mut stale_pd)?;
    time_out("destroy_cq", &mut stale_cq)?;
    time_out("destroy_dm", &mut stale_dm)?;

    let (pd, cq) = (context.alloc_pd()?, context.create_cq(16, None)?);
    let region = stale_pd.register(Buffer::new(PAGE)?, IBV_ACCESS_LOCAL_WRITE);
    errno("a region in the PD", region, EINVAL)?;
    errno(
        "a window in the PD",
        stale_pd.alloc_mw(IBV_MW_TYPE_2),
        EINVAL,
    )?;
    let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED;
    errno(
        "a region of the memory",
        pd.register_dm(&stale_dm, 0, 64, access),
        EINVAL,
    )?;
    for (what, pd, cq) in [
        ("a QP in the PD", &stale_pd, &cq),
        ("a QP on the CQ", &pd, &stale_cq),
    ] {
        let qp = pd.create_connected_qp(IBV_QPT_RC, [cq, cq], &mut qp_cap(1, 0, 0));
        errno(what, qp, EINVAL)?;
    }

    let raw = RawPd::new(&device.replace("mana", "manae"), 1)?;
    let (_sender, mut wqs) = (raw.sender()?, raw.wqs(1)?);
    time_out("destroy_region", &mut wqs[0])?;
    errno("a QP on the WQ", raw.receiver(&wqs), EINVAL)
}

pub fn hold(target @ Target { device, .. }: &Target) -> Result<()> {
    let context = Context::open(device)?;
    let pd = context.alloc_pd()?;
    let region = |_| pd.register(Buffer::new(PAGE)?, IBV_ACCESS_LOCAL_WRITE);
    let _regions: Vec<_> = (0..target.numbers[0])
        .map(region)
        .collect::<Result<_, _>>()?;
    println!("ready");
    await_fatal_event(&context)?;
    // The objects can no longer be destroyed.
    std::process::exit(0)
}
