// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests about the function: its version, devices, event queues and doorbell pages.

use super::{Call, Failure, Handler, Outcome};
use crate::mana::config::{MAX_EQ, MAX_WQ};
use crate::mana::memory::device_key;
use crate::mana::ring::{Eq, Ring};
use crate::mana::{state::own_id, Mana};
use mana_wire::gdma::*;
use mana_wire::hwc::DEFAULT_TIMEOUT_MS;
use mana_wire::message::{DeviceKind, Empty};
use mana_wire::ring::{EventKind, EQE_SIZE};

impl Handler for VerifyVersion {
    fn run(&self, mana: &mut Mana, _: &mut Call) -> Outcome<VersionInfo> {
        let spoken = self.protocol_min.get()..=self.protocol_max.get();
        expect!(spoken.contains(&PROTOCOL_VERSION), "no protocol is shared");
        mana.state.version_verified = true;
        Ok(VersionInfo {
            protocol: PROTOCOL_VERSION.into(),
            caps: FunctionCaps::default()
                .with_timeout_reconfig(true)
                .with_huge_pages(mana.config.huge_pages)
                .with_moderation(mana.config.moderation),
            ..Default::default()
        })
    }
}

impl Handler for QueryTimeout {
    fn run(&self, mana: &mut Mana, _: &mut Call) -> Outcome<Timeout> {
        let default = self.timeout_ms.get().max(DEFAULT_TIMEOUT_MS);
        Ok(Timeout {
            timeout_ms: mana.config.timeout_ms.unwrap_or(default).into(),
            ..Default::default()
        })
    }
}

impl Handler for QueryMaxResources {
    fn run(&self, mana: &mut Mana, _: &mut Call) -> Outcome<MaxResources> {
        let config = &mana.config;
        Ok(MaxResources {
            max_sq: (MAX_WQ / 2).into(),
            max_rq: (MAX_WQ / 2).into(),
            max_cq: MAX_WQ.into(),
            max_eq: MAX_EQ.into(),
            max_doorbells: config.max_doorbells.into(),
            max_mr: config.max_mr.into(),
            max_vectors: u32::from(config.vectors).into(),
            ..Default::default()
        })
    }
}

impl Handler for ListDevices {
    fn run(&self, mana: &mut Mana, _: &mut Call) -> Outcome<DeviceList> {
        let (devices, mut list) = (mana.devices(), DeviceList::default());
        list.count = (devices.len() as u32).into();
        list.devices[..devices.len()].copy_from_slice(&devices);
        Ok(list)
    }
}

impl Handler for RegisterDevice {
    fn run(&self, mana: &mut Mana, call: &mut Call) -> Outcome<Registration> {
        let registered = &mut mana.state.registered;
        require!(
            call.device != DeviceKind::HWC && !registered.contains(&call.device),
            "the device is already registered"
        );
        registered.push(call.device);
        Ok(Registration {
            pd: own_id(call.device).into(),
            memory_key: device_key(call.device).into(),
            doorbell: own_id(call.device).into(),
        })
    }
}

impl Handler for DeregisterDevice {
    fn run(&self, mana: &mut Mana, call: &mut Call) -> Outcome<Empty> {
        let (state, device) = (&mut mana.state, call.device);
        state.unused(
            state.rings.eqs.values().any(|eq| eq.owner == device),
            "an EQ",
        )?;
        state.unused(
            state.rings.cqs.values().any(|cq| cq.owner == device),
            "a CQ",
        )?;
        state.registered.retain(|&other| other != device);
        Ok(Empty {})
    }
}

impl Handler for GenerateTestEvent {
    fn run(&self, mana: &mut Mana, call: &mut Call) -> Outcome<Empty> {
        let eq = mana.state.eq_of(call.device, self.eq.get())?;
        let rings = &mut mana.state.rings;
        rings.post_event(&mut mana.bus, eq, EventKind::TEST, 0);
        Ok(Empty {})
    }
}

impl Handler for CreateQueue {
    fn run(&self, mana: &mut Mana, call: &mut Call) -> Outcome<CreatedQueue> {
        let (own, size) = (own_id(call.device), u64::from(self.size.get()));
        require!(
            self.kind == QueueKind::EQ && call.device != DeviceKind::HWC,
            "only the EQs of Ethernet and RDMA are created this way"
        );
        require!(
            self.pd == own && self.doorbell == own,
            "the PD or the doorbell page is not the device's"
        );
        let vector = mana.vector(self.vector.get())?;
        mana.check_rings(&[(self.region, 0)])?;
        let state = &mut mana.state;
        require!(
            state.region(self.region)?.length == size,
            "the size is not the DMA region's"
        );
        require!(
            self.log2_throttle_limit.get() <= (size / EQE_SIZE as u64).ilog2(),
            "the throttle limit exceeds the ring"
        );
        Failure::unless(!state.rings.eqs.is_full(), || Failure::exhausted("EQs"))?;
        let eq = Eq {
            ring: Ring::new(state.take_region(self.region), EQE_SIZE, own),
            owner: call.device,
            vector,
        };
        let id = state.rings.eqs.add(|_| eq).unwrap_or_default();
        Ok(CreatedQueue { id: id.into() })
    }
}

impl Handler for DisableQueue {
    fn run(&self, mana: &mut Mana, call: &mut Call) -> Outcome<Empty> {
        let state = &mut mana.state;
        require!(
            self.kind == QueueKind::EQ && self.release_id == 1,
            "only EQs whose id the device chose are destroyed this way"
        );
        let id = state.eq_of(call.device, self.id.get())?;
        state.unused(state.rings.cqs.values().any(|cq| cq.eq == Some(id)), "a CQ")?;
        let adapter = state.roce.adapter.as_ref();
        state.unused(
            adapter.is_some_and(|adapter| adapter.eq == id),
            "the adapter",
        )?;
        state.rings.eqs.remove(&id);
        Ok(Empty {})
    }
}

impl Handler for AllocateRange {
    fn run(&self, mana: &mut Mana, _: &mut Call) -> Outcome<AllocatedRange> {
        require!(
            self.kind == ResourceKind::DOORBELL_PAGE,
            "there is no such resource"
        );
        expect!(
            self.count == 1 && self.alignment.get() <= 1 && self.start == 0,
            "only one page at a time, anywhere, is modelled"
        );
        let page = mana.state.doorbells.add(|_| ());
        let page = page.ok_or_else(|| Failure::exhausted("doorbell pages"))?;
        Ok(AllocatedRange { first: page.into() })
    }
}

impl Handler for DestroyRange {
    fn run(&self, mana: &mut Mana, _: &mut Call) -> Outcome<Empty> {
        let (state, page) = (&mut mana.state, self.first.get());
        require!(
            self.kind == ResourceKind::DOORBELL_PAGE
                && self.count == 1
                && state.doorbells.contains_key(&page),
            "no such range was allocated"
        );
        state.unused(
            state.rings.cqs.values().any(|cq| cq.ring.doorbell == page),
            "a CQ",
        )?;
        state.unused(
            state.roce.qps.values().any(|qp| qp.sq.doorbell == page),
            "a QP",
        )?;
        state.doorbells.remove(&page);
        Ok(Empty {})
    }
}
