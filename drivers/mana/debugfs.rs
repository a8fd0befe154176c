// SPDX-License-Identifier: GPL-2.0

//! The files of an adapter and of a port in debugfs, under the names that the C driver gives them.
//!
//! Each queue adds its own. No file takes a lock under which its folder is removed.

use crate::{
    properties::Properties,
    stats::Gauge,
    vport::Vport, //
};
use gdma::GdmaGuard;
use kernel::{
    debugfs::{
        Reader,
        Writer, //
    },
    device::Device,
    fmt,
    pci,
    prelude::*,
    str::kstrtobool_bytes,
    sync::Arc,
    uaccess::UserSliceReader, //
};
use kernel_ext::debugfs::{
    DebugfsDir,
    DebugfsRoot, //
};

#[doc(alias = "mana_debugfs_root")]
static ROOT: DebugfsRoot = DebugfsRoot::new(c"mana");

/// What a port shows, and the one thing that it is told.
#[derive(Default)]
pub(crate) struct Status {
    /// That of a physical function changes when it is registered.
    pub(crate) handle: Gauge,
    pub(crate) receives: Gauge,
    pub(crate) spreads: Gauge,
    pub(crate) updated_table: Gauge,
    pub(crate) coalesces: Gauge,
    /// In Mb/s, with the shaper's limit.
    pub(crate) speed: Gauge,
    /// Whether a stalled queue is left as it is, to be examined.
    pub(crate) keeps_stalls: Gauge,
}

fn write_flag(f: &mut fmt::Formatter<'_>, flag: &Gauge) -> fmt::Result {
    f.write_str(if flag.get() != 0 { "Y" } else { "N" })
}

struct KeepsStalls(Arc<Status>);

impl Writer for KeepsStalls {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flag(f, &self.0.keeps_stalls)?;
        f.write_str("\n")
    }
}

impl Reader for KeepsStalls {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        // Two characters tell "on" from "off".
        let mut text = [0; 2];
        let len = reader.len().min(text.len());
        reader.read_slice(&mut text[..len])?;
        self.0.keeps_stalls.set(kstrtobool_bytes(&text[..len])?);
        Ok(())
    }
}

pub(crate) fn pci_dir(pdev: &pci::Device, gdma: &GdmaGuard, properties: Properties) -> DebugfsDir {
    let dev: &Device = pdev.as_ref();
    let mut dir = ROOT.subdir(dev.name());
    gdma.add_debugfs(&mut dir);
    dir.number(c"adapter-MTU", move || {
        properties.max_mtu + netdev::ETH_HLEN
    });
    dir.number(c"num_vports", move || properties.ports);
    dir.number(c"bm_hostmode", move || properties.bare_metal);
    dir
}

pub(crate) fn port(dir: &mut DebugfsDir, vport: &Vport, status: &Arc<Status>) {
    let (config, table_size) = (*vport.config(), vport.table_size() as u64);
    status.handle.set(config.port.get());
    dir.number(c"max_sq", move || config.max_sq.get());
    dir.number(c"max_rq", move || config.max_rq.get());
    dir.number(c"indir_table_sz", move || table_size);
    let mut show = |name, select: fn(&Status) -> &Gauge| {
        let status = status.clone();
        dir.number(name, move || select(&status).get());
    };
    show(c"port_handle", |status| &status.handle);
    show(c"steer_rx", |status| &status.receives);
    show(c"steer_rss", |status| &status.spreads);
    show(c"steer_cqe_coalescing", |status| &status.coalesces);
    show(c"current_speed", |status| &status.speed);
    let shared = status.clone();
    dir.text(c"steer_update_tab", move |f| {
        write_flag(f, &shared.updated_table)
    });
    dir.setting(c"tx_timeout_skip_reset", KeepsStalls(status.clone()));
}
