//! Packages from the host's own distribution. They are installed where missing, and never upgraded or removed.

use std::sync::Mutex;

use anyhow::{Result, bail};
use towline_common::lock;
use towline_proto::Package;

use super::{Drift, Resource};
use crate::command::{find, run};

/// Package managers run one at a time.
static MANAGER: Mutex<()> = Mutex::new(());

fn is_installed(package: &Package) -> bool {
    if !package.program.is_empty() {
        find(&package.program).is_some()
    } else if find("apt-get").is_some() {
        let status = run(&["dpkg-query", "--show", "--showformat=${db:Status-Status}", "--", &package.apt]);
        status.is_ok_and(|status| status.starts_with("installed"))
    } else {
        run(&["rpm", "--query", "--whatprovides", "--", &package.dnf]).is_ok()
    }
}

impl Resource for Package {
    fn observe(&self) -> Result<Drift> {
        Ok((!is_installed(self)).then(|| format!("package {} was not installed", self.apt)))
    }

    fn converge(&self) -> Result<()> {
        let _sole = lock(&MANAGER);
        if find("apt-get").is_some() {
            let options = ["--yes", "--no-install-recommends", "--no-remove", "--option=DPkg::Lock::Timeout=120"];
            let install = || run(&[&["apt-get", "install"], &options[..], &["--", &self.apt]].concat());
            // A new host has no package lists, and an old one has stale ones.
            // A power cut may also have left dpkg halfway.
            let mend = || run(&["dpkg", "--configure", "--pending"]).and_then(|_| run(&["apt-get", "update"]));
            install().or_else(|_| mend().and_then(|_| install())).map(drop)
        } else if find("dnf").is_some() {
            run(&["dnf", "install", "--assumeyes", &self.dnf]).map(drop)
        } else {
            bail!("this host has neither apt nor dnf; install it by hand")
        }
    }
}
