// SPDX-License-Identifier: GPL-2.0

//! Establishing the HWC. See `mana_hwc_establish_channel`.
//!
//! 1. The SMC gives the device the addresses of the four rings.
//! 2. The device posts the queue ids and the limits as EQEs, ending with `HWC_INIT_DONE`. The
//!    driver polls for them, because it cannot arm the EQ before it knows the EQ's id and doorbell
//!    page.
//! 3. The driver fills the RQ, and hands the EQ to the IRQ handler.
//! 4. A test EQE proves that requests and interrupts work.

use super::Hwc;
use crate::{
    doorbell::Doorbell,
    eq::{
        EqRegistration,
        Vector, //
    },
    queue::Reader,
    smc::{
        HwcTeardown,
        Smc, //
    },
    CqHandler,
    PciResources, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use mana_wire::{
    doorbell,
    hwc::{Destination, InitData, InitIds, InitKey, MAX_MESSAGE_SIZE},
    message::DeviceId,
    ring::{
        Eqe,
        EventKind, //
    }, //
};

/// The MSI-X vector of the HWC's EQ.
pub(crate) const HWC_VECTOR: u16 = 0;

/// How long the device may take to post `HWC_INIT_DONE`.
const TIMEOUT: Delta = Delta::from_secs(60);
const POLL: Delta = Delta::from_millis(1);

/// The parameters that the device has posted so far.
#[derive(Default)]
struct InitState {
    ids: Option<InitIds>,
    cq: Option<u32>,
    rq: Option<u32>,
    sq: Option<u32>,
    key: Option<u32>,
    max_request: Option<u32>,
    depth: Option<u32>,
    destination: Destination,
    #[doc(alias = "hwc_init_eqe_comp")]
    done: bool,
}

impl InitState {
    #[doc(alias = "mana_hwc_init_event_handler")]
    fn update(&mut self, event: &Eqe) {
        let data = InitData::new(event.detail.get());
        let value = Some(data.value());
        match (event.info.kind(), data.key()) {
            (EventKind::HWC_INIT_IDS, _) => self.ids = Some(InitIds::new(event.detail.get())),
            (EventKind::HWC_INIT_DATA, InitKey::CQ_ID) => self.cq = value,
            (EventKind::HWC_INIT_DATA, InitKey::RQ_ID) => self.rq = value,
            (EventKind::HWC_INIT_DATA, InitKey::SQ_ID) => self.sq = value,
            (EventKind::HWC_INIT_DATA, InitKey::MEMORY_KEY) => self.key = value,
            (EventKind::HWC_INIT_DATA, InitKey::QUEUE_DEPTH) => self.depth = value,
            (EventKind::HWC_INIT_DATA, InitKey::MAX_REQUEST) => self.max_request = value,
            (EventKind::HWC_INIT_DATA, InitKey::PF_DESTINATION_RQ) => {
                self.destination = self.destination.with_rq(data.value())
            }
            (EventKind::HWC_INIT_DATA, InitKey::PF_DESTINATION_CQ) => {
                self.destination = self.destination.with_cq(data.value())
            }
            (EventKind::HWC_INIT_DONE, _) => self.done = true,
            _ => (),
        }
    }
}

/// The ids of the HWC's queues, and its limits. They do not change while it is established.
pub(super) struct Parameters {
    eq: u16,
    pub(super) cq: u32,
    pub(super) rq: u32,
    pub(super) sq: u32,
    pub(super) doorbell: Doorbell,
    #[doc(alias = "gpa_mkey")]
    pub(super) key: u32,
    #[doc(alias = "hwc_init_max_req_msg_size")]
    pub(super) max_request: usize,
    /// How many requests may be in flight: at least one.
    #[doc(alias = "hwc_init_q_depth_max")]
    pub(super) depth: usize,
    pub(super) destination: Destination,
}

impl Parameters {
    /// Polls the EQ until `HWC_INIT_DONE`. Fails with `EPROTO` if a required parameter is missing.
    ///
    /// The depth is `max_depth`, unless the device allows less.
    fn read(smc: &Smc, reader: &mut Reader<Eqe>, max_depth: usize) -> Result<Self> {
        let mut init = InitState::default();
        let poll = || {
            let mut count = 0;
            while !init.done && count < reader.entries() {
                let Some(event) = reader.pop()? else {
                    break;
                };
                init.update(&event);
                count += 1;
            }
            // The device throttles the EQ while too many EQEs are unacknowledged.
            if let (Some(ids), 1.., false) = (init.ids, count, init.done) {
                let page = Doorbell::new(&smc.registers, ids.doorbell().into())?;
                page.ring(
                    doorbell::EQ,
                    reader.doorbell(ids.eq_id().into(), true).get(),
                );
            }
            Ok(init.done)
        };
        read_poll_timeout(poll, |done| *done, POLL, TIMEOUT)?;

        let ids = init.ids.ok_or(EPROTO)?;
        Ok(Self {
            eq: ids.eq_id(),
            cq: init.cq.ok_or(EPROTO)?,
            rq: init.rq.ok_or(EPROTO)?,
            sq: init.sq.ok_or(EPROTO)?,
            doorbell: Doorbell::new(&smc.registers, ids.doorbell().into())?,
            key: init.key.ok_or(EPROTO)?,
            destination: if smc.registers.is_pf() {
                init.destination
            } else {
                Destination::default()
            },
            depth: init
                .depth
                .map_or(1, |depth| max_depth.min(depth as usize).max(1)),
            max_request: init
                .max_request
                .map_or(MAX_MESSAGE_SIZE, |max| MAX_MESSAGE_SIZE.min(max as usize)),
        })
    }
}

/// An established HWC. Dropping it fails all requests, and then tears the HWC down.
///
/// The fields are in teardown order: the IRQ handler stops using the rings before the device does.
pub(crate) struct HwcGuard {
    pub(crate) hwc: Arc<Hwc>,
    _cq: CqHandler,
    #[doc(alias = "gdma_eq")]
    _eq: EqRegistration,
    _teardown: HwcTeardown,
}

impl HwcGuard {
    /// Establishes the HWC and tests its interrupt. `vector` must be number [`HWC_VECTOR`].
    ///
    /// `callback` gets the device's asynchronous events, possibly in hard IRQ context.
    #[doc(alias(
        "mana_hwc_create_channel",
        "mana_hwc_establish_channel",
        "mana_hwc_create_gdma_eq"
    ))]
    #[inline(never)]
    pub(crate) fn new(
        resources: &PciResources,
        vector: &Arc<Vector>,
        callback: impl Fn(&Hwc, &Eqe) + Send + 'static,
    ) -> Result<Self> {
        let smc = &resources.smc;
        let teardown = smc.setup_hwc(HWC_VECTOR)?;
        let mut reader = Reader::new(&smc.eq)?;
        let parameters = Parameters::read(smc, &mut reader, resources.hwc_depth)?;
        let hwc = Hwc::new(smc, &parameters, vector, resources.poll_us)?;

        let (for_eq, for_cq, doorbell) = (hwc.clone(), hwc.clone(), &parameters.doorbell);
        let callback = move |eqe: &Eqe| callback(&for_eq, eqe);
        let eq = EqRegistration::new(vector, parameters.eq, reader, doorbell, 1, callback)?;
        let cq = eq.add_cq(parameters.cq, move || for_cq.handle_completions())?;
        eq.arm();
        // The counterpart of `mana_hwc_test_channel`.
        eq.test(&hwc, |request| {
            Ok(hwc.exchange(DeviceId::HWC, request, &[]).map(drop)?)
        })?;
        Ok(Self {
            hwc,
            _cq: cq,
            _eq: eq,
            _teardown: teardown,
        })
    }
}

impl Drop for HwcGuard {
    /// The counterpart of `mana_hwc_destroy_channel`.
    fn drop(&mut self) {
        self.hwc.close();
    }
}
