// SPDX-License-Identifier: GPL-2.0

//! Completion counters, which count a QP's completed work requests without a CQ being polled.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! Only user space has them, and all ops may sleep. They are unrelated to `struct rdma_counter`,
//! which is behind `rdma statistic qp`. A driver enables them with [`OptionalOps::comp_counter`].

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
    #[doc(alias = "op_mask")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Operations(u32);

    /// A kind of work request that a counter can count.
    #[doc(alias = "ib_qp_attach_comp_cntr_op")]
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Operation {
        /// The QP's sends.
        Send = bindings::IB_QP_ATTACH_COMP_CNTR_OP_SEND,
        /// The QP's receives.
        Recv = bindings::IB_QP_ATTACH_COMP_CNTR_OP_RECV,
        /// The QP's RDMA reads.
        Read = bindings::IB_QP_ATTACH_COMP_CNTR_OP_RDMA_READ,
        /// RDMA reads by the QP's peers.
        RemoteRead = bindings::IB_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ,
        /// The QP's RDMA writes.
        Write = bindings::IB_QP_ATTACH_COMP_CNTR_OP_RDMA_WRITE,
        /// RDMA writes by the QP's peers.
        RemoteWrite = bindings::IB_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_WRITE,
    }
);

/// One of the two values of a counter.
#[doc(alias = "ib_comp_cntr_entry")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Work requests that succeeded.
    #[doc(alias = "IB_COMP_CNTR_ENTRY_COMP")]
    Successes,
    /// Work requests that failed.
    #[doc(alias = "IB_COMP_CNTR_ENTRY_ERR")]
    Errors,
}

/// A change that user space makes to a [`Count`].
#[doc(alias = "ib_comp_cntr_modify_op")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Sets the count to this value.
    #[doc(alias = "IB_COMP_CNTR_MODIFY_OP_SET")]
    Set(u64),
    /// Adds this value to the count.
    #[doc(alias = "IB_COMP_CNTR_MODIFY_OP_INC")]
    Add(u64),
}

/// The capabilities of a device's completion counters.
#[doc(alias = "ib_comp_cntr_caps")]
#[derive(Default)]
#[non_exhaustive]
pub struct CompCounterCaps {
    /// The maximum number of counters.
    pub max_counters: u32,
    /// The value after which a count wraps to zero.
    pub max_value: u64,
    /// The operations that a counter can be attached for.
    #[doc(alias = "supported_qp_attach_ops")]
    pub operations: Operations,
}

/// A driver's data for a completion counter.
///
/// The core destroys a counter only after every QP that it was attached to.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{comp_counter::*, umem::Umem, Driver, User};
///
/// const ATTR_BUFFER: u16 = 0x1000;
///
/// struct MyCounter(Umem);
///
/// impl<D: Driver> CompCounter<D> for MyCounter {
///     const BUFFERS: &'static [u16] = &[ATTR_BUFFER];
///
///     fn query_caps(_: &D, caps: &mut CompCounterCaps) -> Result {
///         caps.max_counters = 16;
///         caps.operations = Operation::Send | Operation::Recv;
///         Ok(())
///     }
///
///     fn new(_: &D, init: &CompCounterInit<'_>, _: &User<'_, D>) -> Result<Self> {
///         init.user_buffer(ATTR_BUFFER, size_of::<u64>()).map(Self)
///     }
///
///     // `attach` and `modify` each send a command to the device.
/// #   fn attach(&self, _: &D, _: &D::Qp, _: Operations) -> Result { Ok(()) }
/// #   fn modify(&self, _: &D, _: Count, _: Change) -> Result { Ok(()) }
/// }
/// ```
#[doc(alias = "ib_comp_cntr")]
pub trait CompCounter<D: Driver>: Send + Sync + Sized + 'static {
    /// The IDs of the driver's buffer attributes in `UVERBS_METHOD_COMP_CNTR_CREATE`. All are
    /// mandatory.
    #[doc(alias = "ib_uverbs_buffer_desc")]
    const BUFFERS: &'static [u16] = &[];

    /// Fills in the capabilities of the device's counters.
    #[doc(alias = "query_comp_cntr_caps")]
    fn query_caps(driver: &D, caps: &mut CompCounterCaps) -> Result;

    /// Creates a counter with both counts at zero.
    #[doc(alias = "create_comp_cntr")]
    fn new(driver: &D, init: &CompCounterInit<'_>, user: &User<'_, D>) -> Result<Self>;

    /// Counts `operations` of `qp` until the QP is destroyed.
    ///
    /// `operations` is not empty, and `qp` has no counter for any of them yet.
    #[doc(alias = "qp_attach_comp_cntr")]
    fn attach(&self, driver: &D, qp: &D::Qp, operations: Operations) -> Result;

    /// Changes a count.
    #[doc(alias = "modify_comp_cntr")]
    fn modify(&self, driver: &D, count: Count, change: Change) -> Result;

    /// Destroys the counter in the device, just before it is dropped.
    ///
    /// After an error user space may retry; see [Objects](crate#objects).
    #[doc(alias = "destroy_comp_cntr")]
    fn destroy(&self, _driver: &D) -> Result {
        Ok(())
    }
}

/// The arguments of `create_comp_cntr`.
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
    /// Pins the buffer in the attribute `id`, for the device to write.
    ///
    /// Fails with `EINVAL` if the buffer has fewer than `size` bytes, or `id` is not in
    /// [`CompCounter::BUFFERS`].
    #[doc(alias = "ib_umem_get_attr")]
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
    // SAFETY: The device is valid, by the callback contract.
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
    // SAFETY: The device is valid, by the callback contract.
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

/// Validates `entry` and `op`, which the core passes on from user space unchecked.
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
    // SAFETY: The arguments are this callback's, and the core has ended every verb on the object.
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
