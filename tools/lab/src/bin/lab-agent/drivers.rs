// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loads the drivers, and finds the devices that they have not started.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Context, Result};
use rdma_lab::protocol::{Device, Setup};

use crate::system::{entries, output_of};

/// The parameters that the kernel itself gives every module.
const GENERIC_PARAMETERS: [&str; 2] = ["async_probe", "dyndbg"];

/// Writes each `MODULE.KEY=VALUE` where any later modprobe finds it too. The last value of a key
/// holds, because a Rust module refuses to load with two.
fn set_options(options: &[String]) -> Result<()> {
    let mut values = BTreeMap::new();
    for option in options {
        let (name, value) = option.split_once('=').context("an option has no value")?;
        let name = name.replace('-', "_");
        let (module, key) = name.split_once('.').context("an option has no module")?;
        // The kernel would only log an unknown parameter.
        let listing = output_of(Command::new("modinfo").args(["--field=parm", module]))
            .with_context(|| format!("--module-option {option}"))?;
        let is_listed = |line: &str| line.starts_with(&format!("{key}:"));
        ensure!(
            GENERIC_PARAMETERS.contains(&key) || listing.lines().any(is_listed),
            "--module-option {option}: this {module} has no parameter '{key}'"
        );
        values.insert(format!("{module} {key}"), value);
    }
    let mut text = String::new();
    for (name, value) in values {
        writeln!(text, "options {name}={value}")?;
    }
    fs::create_dir("/run/modprobe.d")?;
    Ok(fs::write("/run/modprobe.d/lab.conf", text)?)
}

pub fn load(setup: &Setup) -> Result<()> {
    set_options(&setup.module_options)?;
    let output = Command::new("modprobe")
        .args(["--all", "ib_uverbs", "rdma_ucm"])
        .args(&setup.modules)
        .output()?;
    // modprobe takes the C driver if the Rust one of that name has not been built.
    let is_rust = |module: &String| {
        let version = fs::read_to_string(format!("/sys/module/{module}/version"));
        version.is_ok_and(|version| version.ends_with("-rust\n"))
    };
    let loaded = |module: &String| Path::new("/sys/module").join(module).exists();
    let complaint = String::from_utf8_lossy(&output.stderr);
    for module in setup.modules.iter().filter(|_| setup.rust) {
        let absent = complaint.contains(&format!("Module {module} not found"));
        ensure!(
            is_rust(module) || !(loaded(module) || absent),
            "the Rust {module} was not built for this kernel; use --driver c"
        );
    }
    // With --all, modprobe only warns of a module that it cannot find.
    ensure!(
        output.status.success() && setup.modules.iter().all(loaded),
        "cannot load the drivers: {}",
        complaint.trim()
    );
    Ok(())
}

fn folder(device: &Device) -> PathBuf {
    Path::new("/sys/bus/pci/devices").join(&device.address)
}

/// The Rust `mana` stays bound to a device that it could not start, so this looks at the result.
fn has_started(device: &Device) -> bool {
    let class = if device.mana { "net" } else { "infiniband" };
    !entries(&folder(device).join(class)).is_empty()
}

/// Whether `mana_ib` has refused the RoCE function of a MANA.
fn lacks_roce(device: &Device) -> bool {
    let is_unbound = |child: &PathBuf| {
        let name = child.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("mana.rdma.") && !child.join("driver").exists()
    };
    Path::new("/sys/module/mana_ib").exists() && entries(&folder(device)).iter().any(is_unbound)
}

/// Returns a line for each device that has failed to probe. Renumbers the RDMA devices after it,
/// so that none has the failed one's name.
pub fn check_probes(devices: &[Device]) -> Result<String> {
    let failed: Vec<_> = (devices.iter())
        .filter(|device| !has_started(device) || lacks_roce(device))
        .collect();
    for device in devices.iter().rev() {
        for rdma in entries(&folder(device).join("infiniband")) {
            let name = rdma.file_name().unwrap_or_default().to_string_lossy();
            let (prefix, number) = name.rsplit_once('_').context("a device has no number")?;
            let earlier = (failed.iter())
                .filter(|other| other.mana == device.mana && other.address < device.address);
            // A MANA that only lacks RoCE has its manae_N.
            let gaps = earlier.filter(|other| prefix != "manae" || !has_started(other));
            if let gaps @ 1.. = gaps.count() {
                let new = format!("{prefix}_{}", number.parse::<usize>()? + gaps);
                output_of(Command::new("rdma").args(["dev", "set", &name, "name", &new]))?;
            }
        }
    }
    let mut lines = String::new();
    for Device { flag, address, .. } in failed {
        writeln!(
            lines,
            "--device {flag} at {address} has failed to probe; dmesg says why"
        )?;
    }
    Ok(lines)
}
