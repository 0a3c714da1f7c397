//! The programs and kernel features that the lab needs of this machine.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{Run, command::command, files, paths::on_path};

/// Each program with its package. One that came from elsewhere, such as Docker's runc, will do.
const PROGRAMS: [(&str, &str); 13] = [
    ("curl", "curl"),
    ("dnsmasq", "dnsmasq-base"),
    ("docker-registry", "docker-registry"),
    ("ip", "iproute2"),
    ("lintian", "lintian"),
    ("mmdebstrap", "mmdebstrap"),
    ("nft", "nftables"),
    ("openssl", "openssl"),
    ("readelf", "binutils"),
    ("rpmbuild", "rpm"),
    ("rpmlint", "rpmlint"),
    ("runc", "runc"),
    ("tinyproxy", "tinyproxy-bin"),
];

/// Packages that no program on PATH gives away.
const PACKAGES: [&str; 4] = ["busybox-static", "ca-certificates", "debian-archive-keyring", "libcap2-bin"];

pub fn prepare() -> Result<()> {
    let programs = PROGRAMS.iter().filter(|(program, _)| !on_path(program));
    let missing: Vec<_> = programs
        .map(|&(_, package)| package)
        .chain(PACKAGES.into_iter().filter(|package| !is_installed(package)))
        .collect();
    if !missing.is_empty() {
        install(&missing)?;
    }
    // Hosts cannot load modules. The kernel loads the others that they need on first use.
    if !Path::new("/proc/sys/net/bridge").exists() {
        load("br_netfilter")?;
    }
    if !files::read("/proc/filesystems")?.contains("overlay") {
        load("overlay")?;
    }
    Ok(())
}

pub fn install(packages: &[&str]) -> Result<()> {
    eprintln!("lab: installing with apt: {}", packages.join(" "));
    command!("apt-get", "update").run().context("the lab needs Debian or Ubuntu")?;
    command!("apt-get", "install", "--yes", "--no-install-recommends")
        .args(packages)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run()
        .map(drop)
}

fn is_installed(package: &str) -> bool {
    let status = command!("dpkg-query", "--show", "--showformat=${db:Status-Status}", package).run();
    status.is_ok_and(|status| status == "installed")
}

fn load(module: &str) -> Result<()> {
    eprintln!("lab: loading the kernel module {module}");
    command!("modprobe", module).run().map(drop)
}
