// SPDX-License-Identifier: GPL-2.0

//! MSI-X vectors and their IRQ handlers.
//!
//! Allocating vectors, requesting an IRQ and dropping either may sleep.
//!
//! C headers: [`include/linux/pci.h`](srctree/include/linux/pci.h),
//! [`include/linux/interrupt.h`](srctree/include/linux/interrupt.h)

use crate::bindings;
use core::marker::PhantomData;
use kernel::{
    cpu::CpuId,
    device::Bound,
    devres::DevresLt,
    fmt,
    irq::{
        self,
        Handler,
        IrqRequest,
        IrqReturn, //
    },
    pci::{
        self,
        IrqType,
        IrqTypes,
        IrqVectorRegistration, //
    },
    prelude::*,
    str::CString,
    sync::Arc,
    types::{
        CovariantForLt,
        ForLt, //
    }, //
};

type Vectors = DevresLt<CovariantForLt!(IrqVectorRegistration<'_>)>;

/// A device's MSI-X vectors. They stay allocated while this value or any of its [`Irq`]s lives.
///
/// # Examples
///
/// ```
/// use kernel::{device::Bound, irq::{Handler, IrqReturn}, pci, prelude::*, sync::Arc};
/// use kernel_ext::pci::{Irq, MsixVectors};
///
/// struct EventQueue;
///
/// impl Handler for EventQueue {
///     fn handle(&self) -> IrqReturn {
///         IrqReturn::Handled
///     }
/// }
///
/// fn request(pdev: &pci::Device<Bound>, eq: Arc<EventQueue>) -> Result<Irq<EventQueue>> {
///     MsixVectors::new(pdev, 1)?.request(pdev, 0, 0, fmt!("nic-eq{}", 0), eq)
/// }
/// ```
#[doc(alias = "pci_alloc_irq_vectors")]
pub struct MsixVectors {
    vectors: Arc<Vectors>,
    count: usize,
    cpus: KVec<CpuId>,
}

impl MsixVectors {
    /// Allocates at least one vector and at most `max`, or fails with `EBUSY` if MSI or MSI-X is
    /// enabled already.
    pub fn new(pdev: &pci::Device<Bound>, max: u32) -> Result<Self> {
        // SAFETY: The device is valid.
        if unsafe { bindings::pci_dev_msi_enabled(super::raw(pdev)) } {
            return Err(EBUSY);
        }
        let vectors = pdev.alloc_irq_vectors(1, max, IrqTypes::default().with(IrqType::MsiX))?;
        let count = vectors.len();
        // SAFETY: The vectors borrow only `pdev`, and are valid for as long as that is bound.
        let vectors = unsafe { DevresLt::new(pdev.as_ref(), vectors) }?;
        Ok(Self {
            vectors: Arc::new(vectors, GFP_KERNEL)?,
            count,
            cpus: super::affinity::spread(pdev.as_ref(), count)?,
        })
    }

    /// Returns how many vectors there are.
    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn vector<'a>(
        &'a self,
        pdev: &'a pci::Device<Bound>,
        index: usize,
    ) -> Result<IrqRequest<'a>> {
        Ok(self.vectors.access(pdev.as_ref())?.index(index)?.into())
    }

    /// Runs `handler` in hard interrupt context for vector `index`.
    ///
    /// If `cpu` is less than [`Self::count`], the IRQ's affinity is set to the `cpu`-th CPU. CPUs
    /// are ordered by NUMA distance, and then with one thread of each core before any sibling.
    #[doc(alias = "request_irq")]
    pub fn request<H: Handler + Send + 'static>(
        &self,
        pdev: &pci::Device<Bound>,
        index: usize,
        cpu: u32,
        name: fmt::Arguments<'_>,
        handler: Arc<H>,
    ) -> Result<Irq<H>> {
        let dev = pdev.as_ref();
        let request = self.vector(pdev, index)?;
        let number = request.irq();
        let name = CString::try_from_fmt(name)?;
        // SAFETY: The string is on the heap, and `Line` frees it after the registration, which is
        // the only user of this reference.
        let borrowed = unsafe { CStr::from_char_ptr(name.as_char_ptr()) };

        let line = try_pin_init!(Line {
            name,
            number,
            // SAFETY: devres drops the registration at unbind even if the `Irq` is leaked.
            registration <- unsafe {
                irq::Registration::new(request, irq::Flags::TRIGGER_NONE, borrowed, Ok(Shared(handler)))
            },
        });
        // SAFETY: The line borrows the vectors, which outlive it. `Irq` holds them and drops the
        // line first. At unbind, devres releases the line first, as it was added later.
        let line = unsafe { DevresLt::new(dev, line) }?;
        if let Some(cpu) = self.cpus.get(cpu as usize) {
            // The IRQ works without its affinity, so a failure is ignored.
            // SAFETY: The interrupt is requested, the CPU's number is valid, and `Line` clears the
            // hint before the interrupt is freed.
            unsafe { bindings::irq_set_cpu(number, cpu.as_u32()) };
        }
        Ok(Irq {
            _line: line,
            _vectors: self.vectors.clone(),
        })
    }
}

/// A requested IRQ. Dropping this frees the IRQ, and waits for a running handler.
#[doc(alias = "free_irq")]
pub struct Irq<H: Handler + Send + 'static> {
    _line: DevresLt<LineOf<H>>,
    _vectors: Arc<Vectors>,
}

#[pin_data(PinnedDrop)]
struct Line<'a, H: Handler + Send + 'static> {
    #[pin]
    registration: irq::Registration<'a, Shared<H>>,
    name: CString,
    number: u32,
}

struct LineOf<H>(PhantomData<H>);

impl<H: Handler + Send + 'static> ForLt for LineOf<H> {
    type Of<'a> = Line<'a, H>;
}

#[pinned_drop]
impl<H: Handler + Send + 'static> PinnedDrop for Line<'_, H> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The interrupt is still requested, as fields are dropped after this.
        unsafe { bindings::irq_clear_affinity_hint(self.number) }
    }
}

struct Shared<H>(Arc<H>);

impl<H: Handler + Send> Handler for Shared<H> {
    fn handle(&self) -> IrqReturn {
        self.0.handle()
    }
}
