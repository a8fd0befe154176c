// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's `/lib/modules`: the kernel's own modules, and this project's under `updates`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{ensure, Context, Result};
use nix::unistd::gettid;

use crate::sys::{bind_mount, mount};
use crate::Driver;

/// The sources of a guest's `/lib/modules`.
pub(crate) struct Tree {
    /// A folder like `build/release`. Its `kernel` has the kernel's modules under `install`, and
    /// its `modules` is Kbuild's output for this project.
    pub folder: PathBuf,
    /// The drivers that `modprobe` is to find.
    pub driver: Driver,
}

/// Copies the files named `modules.*`: depmod's lists and its index.
fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name.as_encoded_bytes().starts_with(b"modules.") {
            fs::copy(from.join(&name), to.join(&name))?;
        }
    }
    Ok(())
}

impl Tree {
    /// Makes the tree under `root`, in the mount namespace of this thread.
    pub fn mount(&self, root: &Path) -> Result<()> {
        let installed = fs::read_dir(self.folder.join("kernel/install/lib/modules"))?
            .next()
            .context("the kernel's modules are not installed")??;
        let top = root.join("usr/lib/modules");
        fs::create_dir_all(&top)?;
        mount("tmpfs", &top, "tmpfs", "mode=755")?;
        let tree = top.join(installed.file_name());
        fs::create_dir(&tree)?;

        for entry in fs::read_dir(installed.path())? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::create_dir(tree.join(entry.file_name()))?;
                bind_mount(entry.path(), tree.join(entry.file_name()))?;
            }
        }
        let mut hasher = DefaultHasher::new();
        installed.metadata()?.modified()?.hash(&mut hasher);
        self.install_updates(&tree.join("updates"), &mut hasher)?;

        // depmod takes seconds on a distribution's modules, so its index is kept.
        let indexes = self.folder.join(format!("index-{}", self.driver));
        let kept = indexes.join(format!("{:016x}", hasher.finish()));
        if copy_index(&kept, &tree).is_err() {
            copy_index(&installed.path(), &tree)?;
            self.depmod(root, &tree)?;
            // The checkout may be read-only, or another guest may be doing the same.
            let _ = fs::remove_dir_all(&indexes);
            let new = indexes.join(gettid().to_string());
            let _ = fs::create_dir_all(&new)
                .and_then(|()| copy_index(&tree, &new))
                .and_then(|()| fs::rename(&new, &kept));
        }
        Ok(())
    }

    fn depmod(&self, root: &Path, tree: &Path) -> Result<()> {
        let rules = tree.with_file_name("depmod.conf");
        let rule = match self.driver {
            Driver::C => "search extra built-in\nexclude updates\n",
            Driver::Rust => "search updates extra built-in\n",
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
    /// Adds to `hasher` what changes with them.
    fn install_updates(&self, updates: &Path, hasher: &mut impl Hasher) -> Result<()> {
        let modules = self.folder.join("modules");
        fs::create_dir(updates)?;
        let order = match fs::read_to_string(modules.join("modules.order")) {
            // Only the C drivers have been used so far.
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            order => order?,
        };
        for object in order.lines() {
            let name = Path::new(object).with_extension("ko");
            let source = modules.join(&name);
            let modified = fs::metadata(&source).and_then(|file| file.modified());
            let copied = fs::copy(&source, updates.join(&name)).and(modified);
            // A build that has failed does not keep the C drivers from running.
            if self.driver == Driver::Rust {
                let time = copied.with_context(|| format!("cannot copy {}", name.display()))?;
                (name, time).hash(hasher);
            }
        }
        Ok(())
    }
}
