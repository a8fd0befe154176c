// SPDX-License-Identifier: GPL-2.0

//! Completion counters, which count a QP's finished work without a CQ being polled.
//!
//! Only processes have them. They have nothing to do with the statistics of `rdma statistic qp`.

use crate::{
    bindings,
    device::{
        driver,
        errno,
        run_verb, //
    },
    mr::AccessFlag,
    object::Object,
    qp,
    umem::Umem,
    Caller,
    Driver,
    OptionalOps,
    User,
    Verb, //
};
use kernel::{
    error::from_err_ptr,
    impl_flags,
    prelude::*, //
};

impl_flags!(
    /// A set of [`Operation`]s.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Operations(u32);

    /// A kind of work that a counter can be attached for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Operation {
        /// The QP's sends.
        Send = bindings::IB_QP_ATTACH_COMP_CNTR_OP_SEND,
        /// Its receives.
        Recv = bindings::IB_QP_ATTACH_COMP_CNTR_OP_RECV,
        /// Its RDMA reads.
        Read = bindings::IB_QP_ATTACH_COMP_CNTR_OP_RDMA_READ,
        /// Its peers' RDMA reads.
        RemoteRead = bindings::IB_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ,
        /// Its RDMA writes.
        Write = bindings::IB_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE,
        /// Its peers' RDMA writes.
        RemoteWrite = bindings::IB_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE,
    }
);

/// One of the two counts of a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Work that succeeded.
    Successes,
    /// Work that failed.
    Errors,
}

/// A change that a process makes to a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The count becomes this.
    Set(u64),
    /// The count grows by this.
    Add(u64),
}

/// What a device's counters can do.
#[derive(Default)]
#[non_exhaustive]
pub struct CompCounterCaps {
    /// How many there can be.
    pub max_counters: u32,
    /// The value after which a count wraps to zero.
    pub max_value: u64,
    /// What they can be attached for.
    pub operations: Operations,
}

/// A driver's data for a completion counter.
///
/// The core destroys a counter only after every QP that it was attached to.
pub trait CompCounter<D: Driver>: Send + Sync + Sized + 'static {
    /// The attributes, in the drivers' namespace, in which a process must describe memory when it
    /// creates a counter.
    const BUFFERS: &'static [u16] = &[];

    /// Describes the device's counters.
    fn query_caps(driver: &D, caps: &mut CompCounterCaps) -> Result;

    /// Creates a counter with both counts at zero.
    fn new(driver: &D, init: &CompCounterInit<'_>, user: &User<'_, D>) -> Result<Self>;

    /// Counts `operations` of `qp` until that is destroyed.
    ///
    /// There is at least one, and `qp` has no counter for any of them.
    fn attach(&self, driver: &D, qp: &D::Qp, operations: Operations) -> Result;

    /// Changes a count.
    fn modify(&self, driver: &D, count: Count, change: Change) -> Result;

    /// Destroys the counter in the device, just before it is dropped.
    ///
    /// After an error a process may call it again; see [the crate's notes](crate#objects).
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

/// A request for a completion counter.
///
/// # Invariants
///
/// For all of `'a`, the current task is in a callback of `ibdev` that was given `bundle`. `buffers`
/// were declared as buffer attributes of that callback's method.
pub struct CompCounterInit<'a> {
    ibdev: *mut bindings::ib_device,
    bundle: *mut bindings::uverbs_attr_bundle,
    buffers: &'a [u16],
}

impl CompCounterInit<'_> {
    /// Pins the memory that the attribute `id` describes, for the device to write.
    ///
    /// Gives `EINVAL` if it has fewer than `size` bytes, or `id` is not in [`CompCounter::BUFFERS`].
    pub fn user_buffer(&self, id: u16, size: usize) -> Result<Umem> {
        if !self.buffers.contains(&id) {
            return Err(EINVAL);
        }
        let access = AccessFlag::LocalWrite as c_int;
        // SAFETY: By the type invariant a callback runs on the device with this bundle, in which
        // `id` describes a buffer. The core returns a new umem of that device, an error or null.
        unsafe {
            let umem = bindings::ib_umem_get_attr(self.ibdev, self.bundle, id, size, access);
            Umem::from_raw(self.ibdev, from_err_ptr(umem)?).ok_or(EINVAL)
        }
    }
}

impl<D: Driver> OptionalOps<D> {
    /// The completion counter ops, with a `C` as the driver's data for each counter.
    pub const fn comp_counter<C: CompCounter<D>>() -> Self {
        // INVARIANT: The function is instantiated for `D`, and `create` uses the same constant.
        Self::new(set_ops::<D, C>, C::BUFFERS)
    }
}

type CounterObject<C> = Object<bindings::ib_comp_cntr, C>;

/// # Safety
///
/// See the [callback contract](crate::device).
unsafe extern "C" fn query_caps<D: Driver, C: CompCounter<D>>(
    ibdev: *mut bindings::ib_device,
    out: *mut bindings::ib_comp_cntr_caps,
    _bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    let mut caps = CompCounterCaps::default();
    // SAFETY: The device is this callback's.
    let result = C::query_caps(unsafe { driver(ibdev) }, &mut caps);
    let raw = bindings::ib_comp_cntr_caps {
        max_value: caps.max_value,
        max_counters: caps.max_counters,
        supported_qp_attach_ops: caps.operations.into(),
    };
    // SAFETY: The output is valid for writes, by the callback contract.
    errno(result.map(|()| unsafe { out.write(raw) }))
}

/// # Safety
///
/// See the [callback contract](crate::device). The device's counters must have been sized for `C`.
unsafe extern "C" fn create<D: Driver, C: CompCounter<D>>(
    counter: *mut bindings::ib_comp_cntr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core has set the counter's device.
    let ibdev = unsafe { (*counter).device };
    let body = |driver: &D| {
        // SAFETY: The bundle is this callback's, which only an ioctl leads to.
        let caller = unsafe { Caller::new(bindings::uverbs_driver_udata(bundle)) }?;
        // INVARIANT: The arguments are this callback's, and the registration declared the buffers.
        let init = CompCounterInit {
            ibdev,
            bundle,
            buffers: C::BUFFERS,
        };
        let data = C::new(driver, &init, caller.user()?)?;
        // SAFETY: The core has just allocated the counter with our size, and has not published it.
        unsafe { CounterObject::init(counter, data) };
        Ok(())
    };
    // SAFETY: The device is this callback's.
    errno(unsafe { run_verb(ibdev, Verb::CreateCompCounter, body) })
}

/// # Safety
///
/// As for [`create`].
unsafe extern "C" fn attach<D: Driver, C: CompCounter<D>>(
    qp: *mut bindings::ib_qp,
    counter: *mut bindings::ib_comp_cntr,
    attr: *mut bindings::ib_qp_attach_comp_cntr_attr,
) -> c_int {
    // SAFETY: The arguments are this callback's. The core found both objects in one context, and
    // holds them during the call.
    let ((driver, qp), data, mask) = unsafe {
        let data = CounterObject::<C>::get(counter);
        (qp::parts::<D>(qp), data, (*attr).op_mask)
    };
    // The core has refused any other bits.
    let operations = Operations(mask & Operations::all_bits());
    errno(data.attach(driver, &qp.data, operations))
}

/// The core passes on whatever numbers a process gives.
fn decode(entry: u32, op: u32, value: u64) -> Result<(Count, Change)> {
    let count = match entry {
        bindings::IB_COMP_CNTR_ENTRY_COMP => Count::Successes,
        bindings::IB_COMP_CNTR_ENTRY_ERR => Count::Errors,
        _ => return Err(EINVAL),
    };
    match op {
        bindings::IB_COMP_CNTR_MODIFY_OP_SET => Ok((count, Change::Set(value))),
        bindings::IB_COMP_CNTR_MODIFY_OP_INC => Ok((count, Change::Add(value))),
        _ => Err(EINVAL),
    }
}

/// # Safety
///
/// As for [`create`].
unsafe extern "C" fn modify<D: Driver, C: CompCounter<D>>(
    counter: *mut bindings::ib_comp_cntr,
    entry: u32,
    op: u32,
    value: u64,
) -> c_int {
    // SAFETY: The counter is this callback's, and was created by `create`.
    let (driver, data) = unsafe { (driver((*counter).device), CounterObject::<C>::get(counter)) };
    errno(decode(entry, op, value).and_then(|(count, change)| data.modify(driver, count, change)))
}

/// # Safety
///
/// As for [`create`].
unsafe extern "C" fn destroy<D: Driver, C: CompCounter<D>>(
    counter: *mut bindings::ib_comp_cntr,
) -> c_int {
    // SAFETY: The arguments are this op's, and the core has ended every verb on the object.
    unsafe { CounterObject::destroy(counter, None, C::destroy) }
}

fn set_ops<D: Driver, C: CompCounter<D>>(
    ops: &mut bindings::ib_device_ops,
    rs_ops: &mut bindings::rdma_rs_ops,
) {
    ops.size_ib_comp_cntr = CounterObject::<C>::SIZE;
    ops.query_comp_cntr_caps = Some(query_caps::<D, C>);
    ops.create_comp_cntr = Some(create::<D, C>);
    ops.qp_attach_comp_cntr = Some(attach::<D, C>);
    ops.destroy_comp_cntr = Some(destroy::<D, C>);
    ops.modify_comp_cntr = Some(bindings::modify_comp_cntr);
    rs_ops.modify_comp_cntr = Some(modify::<D, C>);
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_comp_counter)]
mod tests {
    use super::*;

    #[test]
    fn only_known_changes_reach_the_driver() {
        assert_eq!(decode(0, 0, 7), Ok((Count::Successes, Change::Set(7))));
        assert_eq!(decode(1, 1, 7), Ok((Count::Errors, Change::Add(7))));
        assert_eq!(decode(2, 0, 7), Err(EINVAL));
        assert_eq!(decode(0, 2, 7), Err(EINVAL));
    }
}
