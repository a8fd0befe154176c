// SPDX-License-Identifier: GPL-2.0

//! The debugfs files of the PCI function and of each vPort, with the C driver's names.
//!
//! Each queue adds its own files. Removing a directory waits for its files' readers, so no file may
//! take a lock that is held during the removal.

use crate::{
    properties::Properties,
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
use kernel_ext::{
    debugfs::{
        DebugfsDir,
        DebugfsRoot, //
    },
    word::SharedU64, //
};

#[doc(alias = "mana_debugfs_root")]
static ROOT: DebugfsRoot = DebugfsRoot::new(c"mana");

/// The values behind a vPort's files that can change.
#[derive(Default)]
pub(crate) struct Status {
    /// The vPort's handle. On a physical function it changes when the vPort is registered.
    #[doc(alias = "port_handle")]
    pub(crate) handle: SharedU64,
    pub(crate) steer_rx: SharedU64,
    pub(crate) steer_rss: SharedU64,
    pub(crate) steer_update_tab: SharedU64,
    pub(crate) steer_cqe_coalescing: SharedU64,
    /// The speed in Mb/s, after the shaper's limit.
    pub(crate) speed: SharedU64,
    /// Set by the user: a TX timeout does not reset the queues, so that they can be examined.
    pub(crate) tx_timeout_skip_reset: SharedU64,
}

fn write_flag(f: &mut fmt::Formatter<'_>, flag: &SharedU64) -> fmt::Result {
    f.write_str(if flag.get() != 0 { "Y" } else { "N" })
}

struct SkipResetFile(Arc<Status>);

impl Writer for SkipResetFile {
    fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_flag(f, &self.0.tx_timeout_skip_reset)?;
        f.write_str("\n")
    }
}

impl Reader for SkipResetFile {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        // Two characters tell "on" from "off".
        let mut text = [0; 2];
        let len = reader.len().min(text.len());
        reader.read_slice(&mut text[..len])?;
        self.0
            .tx_timeout_skip_reset
            .set(kstrtobool_bytes(&text[..len])?);
        Ok(())
    }
}

/// Creates the directory of the PCI function.
#[doc(alias = "mana_pci_debugfs")]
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

/// Adds a vPort's files to `dir`.
#[doc(alias = "mana_port_debugfs")]
pub(crate) fn port(dir: &mut DebugfsDir, vport: &Vport, status: &Arc<Status>) {
    let (config, table_size) = (*vport.config(), vport.table_size() as u64);
    status.handle.set(config.port.get());
    dir.number(c"max_sq", move || config.max_sq.get());
    dir.number(c"max_rq", move || config.max_rq.get());
    dir.number(c"indir_table_sz", move || table_size);
    let mut show = |name, select: fn(&Status) -> &SharedU64| {
        let status = status.clone();
        dir.number(name, move || select(&status).get());
    };
    show(c"port_handle", |status| &status.handle);
    show(c"steer_rx", |status| &status.steer_rx);
    show(c"steer_rss", |status| &status.steer_rss);
    show(c"steer_cqe_coalescing", |status| {
        &status.steer_cqe_coalescing
    });
    show(c"current_speed", |status| &status.speed);
    let shared = status.clone();
    dir.text(c"steer_update_tab", move |f| {
        write_flag(f, &shared.steer_update_tab)
    });
    dir.setting(c"tx_timeout_skip_reset", SkipResetFile(status.clone()));
}
