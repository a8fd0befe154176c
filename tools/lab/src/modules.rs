// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's `/lib/modules`: the kernel's own modules, and this project's under `updates`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Context, Result};

use crate::sys::{bind_mount, mount};
use crate::Driver;

/// The sources of a guest's `/lib/modules`.
pub(crate) struct Tree {
    /// The kernel's build tree, with its modules installed under `install`.
    pub kernel: PathBuf,
    /// Kbuild's output for this project.
    pub modules: PathBuf,
    /// The drivers that `modprobe` is to find.
    pub driver: Driver,
}

impl Tree {
    /// Makes the tree under `root`, in the mount namespace of this thread.
    pub fn mount(&self, root: &Path) -> Result<()> {
        let installed = fs::read_dir(self.kernel.join("install/lib/modules"))?
            .next()
            .context("the kernel's modules are not installed")??;
        let top = root.join("usr/lib/modules");
        fs::create_dir_all(&top)?;
        mount("tmpfs", &top, "tmpfs", "mode=755")?;
        let tree = top.join(installed.file_name());
        let installed = installed.path();

        fs::create_dir_all(tree.join("kernel"))?;
        bind_mount(installed.join("kernel"), tree.join("kernel"))?;
        for list in ["order", "builtin", "builtin.modinfo"] {
            let name = format!("modules.{list}");
            fs::copy(installed.join(&name), tree.join(&name))?;
        }
        self.install_updates(&tree.join("updates"))?;

        let rules = top.join("depmod.conf");
        let rule = match self.driver {
            Driver::C => "exclude updates\n",
            Driver::Rust => "",
        };
        fs::write(&rules, rule)?;
        let output = Command::new("depmod")
            .arg("--config")
            .arg(&rules)
            .arg("--basedir")
            .arg(root.join("usr"))
            .args(["--moduledir", "/lib/modules"])
            .args(tree.file_name())
            .output()
            .context("cannot start depmod")?;
        ensure!(
            output.status.success(),
            "depmod failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(fs::remove_file(rules)?)
    }

    /// Copies the modules in `modules.order`, which leaves out stale ones from earlier builds.
    fn install_updates(&self, updates: &Path) -> Result<()> {
        fs::create_dir(updates)?;
        let order = match fs::read_to_string(self.modules.join("modules.order")) {
            // Only the C drivers have been used so far.
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            order => order?,
        };
        for object in order.lines() {
            let name = Path::new(object).with_extension("ko");
            match fs::copy(self.modules.join(&name), updates.join(&name)) {
                // A build that has failed does not keep the C drivers from running.
                Err(_) if self.driver == Driver::C => {}
                copied => drop(copied.with_context(|| format!("cannot copy {}", name.display()))?),
            }
        }
        Ok(())
    }
}
