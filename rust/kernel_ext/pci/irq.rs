// SPDX-License-Identifier: GPL-2.0

//! MSI-X interrupts.

use crate::bindings;
use kernel::{
    cpu::CpuId,
    device::Bound,
    devres::Devres,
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
    sync::Arc, //
};

/// A device's MSI-X vectors. They stay allocated while this value or any of its [`Irq`]s lives.
pub struct MsixVectors {
    vectors: Arc<Devres<IrqVectorRegistration<'static>>>,
    count: usize,
    cpus: KVec<CpuId>,
}

impl MsixVectors {
    /// Allocates at least one vector and at most `max`, or gives `EBUSY` if the device has some.
    pub fn new(pdev: &pci::Device<Bound>, max: u32) -> Result<Self> {
        // SAFETY: The device is valid.
        if unsafe { bindings::pci_dev_msi_enabled(super::raw(pdev)) } {
            return Err(EBUSY);
        }
        let vectors = pdev.alloc_irq_vectors(1, max, IrqTypes::default().with(IrqType::MsiX))?;
        let count = vectors.len();
        // SAFETY: The lifetime stands for the device being bound. `Devres` drops the value before
        // unbinding ends, and nothing that carries `'static` leaves this module.
        let vectors = unsafe {
            core::mem::transmute::<IrqVectorRegistration<'_>, IrqVectorRegistration<'static>>(
                vectors,
            )
        };
        Ok(Self {
            vectors: Arc::new(Devres::new(pdev.as_ref(), vectors)?, GFP_KERNEL)?,
            count,
            cpus: super::affinity::spread(pdev.as_ref(), count)?,
        })
    }

    /// Returns how many vectors there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Runs `handler` in hard interrupt context for vector `index`.
    ///
    /// The interrupt is steered to the `cpu`-th CPU, if that is less than [`Self::count`]. The CPUs
    /// nearest to the device come first, and among those one thread of each core.
    pub fn request<H: Handler + Send + 'static>(
        &self,
        pdev: &pci::Device<Bound>,
        index: usize,
        cpu: u32,
        name: fmt::Arguments<'_>,
        handler: Arc<H>,
    ) -> Result<Irq<H>> {
        let dev = pdev.as_ref();
        let request = IrqRequest::from(self.vectors.access(dev)?.index(index)?);
        let number = request.irq();
        // SAFETY: The lifetime stands for the vector being allocated. `Irq` holds the vectors and
        // drops its line first; at unbind, the line's managed resource is the younger one and so is
        // released first.
        let request =
            unsafe { core::mem::transmute::<IrqRequest<'_>, IrqRequest<'static>>(request) };

        let name = CString::try_from_fmt(name)?;
        // SAFETY: The string is on the heap, and `Line` frees it after the registration, which is
        // the only user of this reference.
        let borrowed = unsafe { CStr::from_char_ptr(name.as_char_ptr()) };

        let line = try_pin_init!(Line {
            name,
            number,
            // SAFETY: `Devres` drops the registration at unbind even if the `Irq` is leaked.
            registration <- unsafe {
                irq::Registration::new(request, irq::Flags::TRIGGER_NONE, borrowed, Ok(Shared(handler)))
            },
        });
        let line = Devres::new(dev, line)?;
        if let Some(cpu) = self.cpus.get(cpu as usize) {
            // Affinity is advice, so failing to set it is no error.
            // SAFETY: The interrupt is requested, the CPU's number is valid, and `Line` clears the
            // hint before the interrupt is freed.
            unsafe { bindings::irq_set_cpu(number, cpu.as_u32()) };
        }
        Ok(Irq {
            number,
            _line: line,
            _vectors: self.vectors.clone(),
        })
    }
}

/// A requested interrupt. Dropping it waits for a handler that is running.
pub struct Irq<H: Handler + Send + 'static> {
    number: u32,
    _line: Devres<Line<H>>,
    _vectors: Arc<Devres<IrqVectorRegistration<'static>>>,
}

impl<H: Handler + Send + 'static> Irq<H> {
    /// Returns the number that `/proc/interrupts` shows.
    pub fn number(&self) -> u32 {
        self.number
    }
}

#[pin_data(PinnedDrop)]
struct Line<H: Handler + Send + 'static> {
    #[pin]
    registration: irq::Registration<'static, Shared<H>>,
    name: CString,
    number: u32,
}

#[pinned_drop]
impl<H: Handler + Send + 'static> PinnedDrop for Line<H> {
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
