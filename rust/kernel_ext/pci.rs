// SPDX-License-Identifier: GPL-2.0

//! PCI drivers with shutdown, power management and SR-IOV callbacks.
//!
//! This extends [`kernel::pci`]. Every callback runs in process context with the device lock held,
//! so no two run at once on one device.
//!
//! C header: [`include/linux/pci.h`](srctree/include/linux/pci.h)

use crate::{
    bindings,
    dma::CoherentBuffer, //
};
use core::marker::PhantomData;
use kernel::{
    device::{
        Bound,
        Core,
        CoreInternal,
        DeviceContext, //
    },
    devres::{
        self,
        Devres, //
    },
    dma::{
        Device as _,
        DmaMask, //
    },
    driver::{
        DriverLayout,
        RegistrationOps, //
    },
    error::{
        from_result,
        to_result, //
    },
    pci::{
        self,
        DevresBar, //
    },
    prelude::*,
    sync::aref::ARef,
    types::Opaque, //
};

mod affinity;
mod doorbell;
mod irq;
mod irq_mutex;
mod region;
mod rescan;
mod work;

pub use doorbell::{
    DoorbellBar,
    DoorbellPage, //
};
pub use irq::{
    Irq,
    MsixVectors, //
};
pub use irq_mutex::{
    Exclusive,
    HandlerMut,
    IrqMutex, //
};
pub use region::Region;
pub use rescan::rescan_bridge;
pub use work::{
    DeviceWork,
    WorkHandle, //
};

fn raw<Ctx: DeviceContext>(pdev: &pci::Device<Ctx>) -> *mut bindings::pci_dev {
    // CAST: `pci::Device` is a transparent wrapper of `Opaque<bindings::pci_dev>`.
    core::ptr::from_ref(pdev).cast_mut().cast()
}

/// Resets the PCI function, with an FLR or a bus reset. The function does no DMA afterwards. May
/// sleep.
///
/// Fails with `ENOTTY` if neither the function nor its bridge supports a reset.
#[doc(alias = "pci_reset_function_locked")]
pub fn reset_function(pdev: &pci::Device<Core<'_>>) -> Result {
    // SAFETY: The device is valid, and the `Core` context holds its lock.
    to_result(unsafe { bindings::pci_reset_function_locked(raw(pdev)) })
}

/// A PCI driver. `Self` is the driver data of one bound device, and is dropped at unbind.
///
/// Register it with `kernel::module_driver!(<T>, kernel_ext::pci::Adapter<T>, { .. })`.
///
/// # Examples
///
/// ```
/// use kernel::{dma::DmaMask, pci, prelude::*};
/// use kernel_ext::pci::{BusMaster, Driver, Probe};
///
/// kernel::pci_device_table!(PCI_TABLE, (), [(pci::DeviceId::from_id(pci::Vendor::REDHAT, 0x5), ())]);
///
/// struct Nic {
///     bus_master: BusMaster,
/// }
///
/// impl Driver for Nic {
///     const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;
///
///     fn probe(probe: Probe<'_, '_>) -> Result<Self> {
///         let bus_master = probe.enable_bus_master()?;
///         probe.configure_dma(DmaMask::new::<64>(), u32::MAX)?;
///         Ok(Self { bus_master })
///     }
///
///     fn shutdown(&self) {
///         self.bus_master.disable();
///     }
/// }
/// ```
#[doc(alias = "pci_driver")]
pub trait Driver: Send + Sized + 'static {
    /// The devices that the driver binds to.
    const ID_TABLE: pci::IdTable<()>;

    /// Whether the driver has [`Self::suspend`] and [`Self::resume`].
    #[doc(alias = "dev_pm_ops")]
    const SUSPENDS: bool = false;

    /// Whether `sriov_numvfs` can enable VFs. They are disabled before the device is unbound.
    #[doc(alias = "sriov_configure")]
    const HAS_VIRTUAL_FUNCTIONS: bool = false;

    /// Binds a device. `pci_enable_device_mem` has been called.
    fn probe(probe: Probe<'_, '_>) -> Result<Self>;

    /// Stops the device's DMA and interrupts before a reboot or kexec. The driver stays bound.
    fn shutdown(&self);

    /// Called just before the driver data is dropped, when [`reset_function`] can still be used.
    #[doc(alias = "remove")]
    fn unbind(&self, _pdev: &pci::Device<Core<'_>>) {}

    /// Stops the device before the system sleeps or hibernates.
    fn suspend(&self, _pdev: &pci::Device<Bound>) -> Result {
        Ok(())
    }

    /// Restarts the device, which may have lost all state but its configuration space.
    fn resume(&self, _pdev: &pci::Device<Bound>) -> Result {
        Ok(())
    }
}

/// The first stage of a probe, which ends when the DMA mask is set.
///
/// Setting the mask must not race with DMA allocations. So the driver gets a `&Device<Bound>` only
/// from [`Self::configure_dma`], which consumes the `Probe`. Until then it can allocate only with
/// [`Self::alloc_coherent`], which is enough to ask the device for its address width.
pub struct Probe<'a, 'core>(&'a pci::Device<Core<'core>>);

impl<'a, 'core> Probe<'a, 'core> {
    /// Returns the device, for its ids and for messages.
    pub fn device(&self) -> &'a pci::Device {
        self.0
    }

    /// Enables bus mastering, until the result is dropped.
    #[doc(alias = "pci_set_master")]
    pub fn enable_bus_master(&self) -> Result<BusMaster> {
        self.0.set_master();
        Devres::new(self.0.as_ref(), Mastering(self.device().into())).map(BusMaster)
    }

    /// Claims and maps BAR `index`, which must have at least `SIZE` bytes.
    #[doc(alias = "pci_iomap")]
    pub fn map_bar<const SIZE: usize>(
        &self,
        index: u32,
        name: &'static CStr,
    ) -> Result<DevresBar<SIZE>> {
        self.0.iomap_region_sized(index, name)?.into_devres()
    }

    /// Allocates `len` zeroed bytes of coherent memory, with a 32-bit DMA address.
    pub fn alloc_coherent(&self, len: usize) -> Result<CoherentBuffer> {
        CoherentBuffer::new(self.0.as_ref(), len)
    }

    /// Sets the DMA mask and the largest DMA segment, and returns the bound device.
    #[doc(alias("dma_set_mask_and_coherent", "dma_set_max_seg_size"))]
    pub fn configure_dma(
        self,
        mask: DmaMask,
        max_segment: u32,
    ) -> Result<&'a pci::Device<Core<'core>>> {
        // SAFETY: No allocation or mapping runs concurrently. `self` is the driver's only way to
        // make one so far, and it is consumed.
        unsafe {
            self.0.dma_set_mask_and_coherent(mask)?;
            self.0.dma_set_max_seg_size(max_segment);
        }
        Ok(self.0)
    }
}

/// Owns the device's bus master bit, which is cleared when this is dropped or at unbind.
pub struct BusMaster(Devres<Mastering>);

impl BusMaster {
    /// Undoes [`Self::disable`].
    pub fn enable(&self, pdev: &pci::Device<Bound>) -> Result {
        let inner = self.0.access(pdev.as_ref())?;
        // SAFETY: We hold a reference to the device.
        unsafe { bindings::pci_set_master(raw(&inner.0)) };
        Ok(())
    }

    /// Clears the bit, which stops all DMA whatever state the firmware is in.
    #[doc(alias = "pci_clear_master")]
    pub fn disable(&self) {
        self.0.try_access_with(Mastering::clear);
    }

    /// Returns whether the device has been unplugged, and so will never do DMA again.
    pub fn device_is_gone(&self) -> bool {
        // `pci_device_is_present()` would not do: it reads the vendor and device IDs, which
        // Hyper-V's PCI driver caches.
        let read = |inner: &Mastering| {
            let (offset, mut value) = (bindings::PCI_COMMAND as c_int, 0);
            // SAFETY: We hold a reference to the device, and `value` is valid for the write.
            unsafe { bindings::pci_read_config_dword(raw(&inner.0), offset, &mut value) };
            value
        };
        self.0.try_access_with(read) == Some(u32::MAX)
    }
}

struct Mastering(ARef<pci::Device>);

impl Mastering {
    fn clear(&self) {
        // SAFETY: We hold a reference to the device.
        unsafe { bindings::pci_clear_master(raw(&self.0)) }
    }
}

impl Drop for Mastering {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Balances one successful `pci_enable_device_mem`.
struct Enabled(ARef<pci::Device>);

impl Drop for Enabled {
    fn drop(&mut self) {
        // SAFETY: We hold a reference to the device, and have enabled it once.
        unsafe { bindings::pci_disable_device(raw(&self.0)) }
    }
}

/// The action for a write to `sriov_numvfs`.
#[derive(Debug, PartialEq)]
enum VfChange {
    Enable,
    Disable,
}

impl VfChange {
    fn plan(count: c_int, any_is_assigned: bool) -> Result<Self> {
        match count {
            1.. => Ok(Self::Enable),
            _ if any_is_assigned => Err(EPERM),
            _ => Ok(Self::Disable),
        }
    }
}

/// Registers a [`Driver`] with the PCI bus.
#[doc(alias = "pci_register_driver")]
pub struct Adapter<T>(PhantomData<T>);

/// The [`pci::Driver`] that wraps a `T`. It is private, so that only [`Adapter`] can register it.
struct Callbacks<T>(PhantomData<T>);

impl<T: Driver> Callbacks<T> {
    fn start(pdev: &pci::Device<Core<'_>>) -> Result<T> {
        pdev.enable_device_mem()?;
        devres::register(pdev.as_ref(), Enabled(pdev.into()), GFP_KERNEL)?;
        // An earlier driver may have left a wider mask.
        // SAFETY: Nothing can allocate or map for the device before the driver has it.
        unsafe { pdev.dma_set_mask_and_coherent(DmaMask::new::<32>()) }?;
        T::probe(Probe(pdev))
    }
}

impl<T: Driver> pci::Driver for Callbacks<T> {
    type IdInfo = ();
    type Data<'bound> = T;
    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<T, Error> + 'bound {
        // `T::probe` runs only after the driver data is allocated. Otherwise a failure of that
        // allocation would drop a running driver without `unbind`.
        pin_init::pin_init_scope(move || Ok(Self::start(pdev)))
    }

    fn unbind<'bound>(pdev: &'bound pci::Device<Core<'_>>, this: Pin<&T>) {
        if T::HAS_VIRTUAL_FUNCTIONS {
            // SAFETY: The device is valid and locked. Without virtual functions nothing happens.
            unsafe { bindings::pci_disable_vfs(raw(pdev)) }
        }
        this.unbind(pdev);
    }
}

impl<T: Driver> Adapter<T> {
    /// # Safety
    ///
    /// `pdev` must be a locked device that this driver has bound.
    unsafe extern "C" fn shutdown(pdev: *mut bindings::pci_dev) {
        // SAFETY: `pci::Device` is a transparent wrapper, and this is a bus callback under the
        // device lock.
        let pdev = unsafe { &*pdev.cast::<pci::Device<CoreInternal<'_>>>() };
        // SAFETY: The probe stored a `T`, and the lock excludes both an unbind and any other
        // borrow.
        unsafe { pdev.as_ref().drvdata_borrow::<T>() }.shutdown();
    }

    const POWER: &'static bindings::dev_pm_ops = &bindings::dev_pm_ops {
        suspend: Some(Self::power::<false>),
        freeze: Some(Self::power::<false>),
        poweroff: Some(Self::power::<false>),
        resume: Some(Self::power::<true>),
        thaw: Some(Self::power::<true>),
        restore: Some(Self::power::<true>),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `dev` must be embedded in a locked PCI device that this driver has bound.
    unsafe extern "C" fn power<const ON: bool>(dev: *mut bindings::device) -> c_int {
        // SAFETY: `dev` is embedded in a `pci_dev`, of which `pci::Device` is a transparent
        // wrapper, and this is a bus callback under the device lock.
        let pdev = unsafe {
            &*kernel::container_of!(dev, bindings::pci_dev, dev)
                .cast::<pci::Device<CoreInternal<'_>>>()
        };
        // SAFETY: As in `shutdown`.
        let driver = unsafe { pdev.as_ref().drvdata_borrow::<T>() };
        let change = if ON { T::resume } else { T::suspend };
        from_result(|| change(&driver, pdev).map(|()| 0))
    }

    /// # Safety
    ///
    /// `pdev` must be a locked physical function.
    unsafe extern "C" fn configure_vfs(pdev: *mut bindings::pci_dev, count: c_int) -> c_int {
        // SAFETY: By the safety requirements `pdev` is a locked PF. The bus has checked `count`.
        from_result(|| unsafe {
            match VfChange::plan(count, bindings::pci_has_assigned_vfs(pdev))? {
                VfChange::Enable => to_result(bindings::pci_enable_vfs(pdev, count))?,
                VfChange::Disable => bindings::pci_disable_vfs(pdev),
            }
            Ok(count)
        })
    }
}

// SAFETY: The layout is that of the `kernel` crate's adapter, to which registration is delegated.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = T;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<Callbacks<T>>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: `register` succeeds only if the `kernel` crate's adapter does, and `unregister` calls
// that adapter's `unregister`.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        crate::announce_driver(name);
        // SAFETY: `driver` is initialised and not yet shared with the bus.
        let table = unsafe { &mut *driver.get() };
        table.shutdown = Some(Self::shutdown);
        if T::SUSPENDS {
            table.driver.pm = Self::POWER;
        }
        if T::HAS_VIRTUAL_FUNCTIONS {
            table.sriov_configure = Some(Self::configure_vfs);
        }
        // SAFETY: The caller meets the same requirements.
        unsafe { pci::Adapter::<Callbacks<T>>::register(driver, name, module) }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller meets the same requirements.
        unsafe { pci::Adapter::<Callbacks<T>>::unregister(driver) }
    }
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(rdma_rs_sriov)]
mod tests {
    use super::*;

    #[test]
    fn functions_that_a_guest_has_are_not_taken_away() {
        assert_eq!(VfChange::plan(4, false), Ok(VfChange::Enable));
        assert_eq!(VfChange::plan(0, false), Ok(VfChange::Disable));
        assert_eq!(VfChange::plan(0, true), Err(EPERM));
    }
}
