//! The bare Debian that every host starts from.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{Run, command::command, files, paths};

/// The newest Debian whose systemd boots on cgroup v1 as well as v2.
pub const SUITE: &str = "bookworm";

const PACKAGES: &str = "systemd,systemd-sysv,dbus,iproute2,iptables,nftables,conntrack,\
                        dnsmasq-base,kmod,curl,ca-certificates,procps,iputils-ping";

pub fn path() -> PathBuf {
    paths::cache().join("rootfs")
}

pub fn ensure() -> Result<()> {
    super::build_once(&path(), "the hosts' Debian", |root| {
        // A machine that is not Debian has no such mirror, and mmdebstrap then picks its default.
        let mirrors = command!("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").run()?;
        command!("mmdebstrap", "--variant=minbase", "--include", PACKAGES, SUITE, root)
            .args(mirrors.lines().next())
            .run()?;
        // This machine's own; each host writes others.
        files::remove(root.join("etc/resolv.conf"))?;
        files::remove(root.join("var/lib/dbus/machine-id"))
    })
}

/// The Debian mirror that the hosts' root came from.
pub fn mirror() -> Result<String> {
    let sources = files::read(path().join("etc/apt/sources.list"))?;
    let mirror = sources.split_whitespace().find(|word| word.contains(":/"));
    Ok(mirror.context("the hosts' sources.list names no mirror")?.into())
}
