//! A host's disk: its own changes, laid over the root that all hosts share.

use std::os::unix::fs::symlink;

use anyhow::Result;

use super::Host;
use crate::{Run, cache::rootfs, command::command, files, hub};

/// These would reach past the host, to the machine's kernel or hardware, or only waste its time.
const MASKED_UNITS: [&str; 14] = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "getty.target",
    "proc-sys-fs-binfmt_misc.automount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-remount-fs.service",
    "systemd-sysctl.service",
];

pub fn mount(host: &Host) -> Result<()> {
    let home = host.home();
    if !home.join("root").exists() {
        format(host)?;
    }
    let options = format!("lowerdir={},upperdir=upper,workdir=work", rootfs::path().display());
    command!("mount", "-t", "overlay", "-o", options, "overlay", "root").current_dir(home).run()?;
    Ok(())
}

pub fn unmount(host: &Host) -> Result<()> {
    let root = host.home().join("root");
    if root.join("etc").exists() {
        command!("umount", root).run()?;
    }
    Ok(())
}

fn format(host: &Host) -> Result<()> {
    let home = host.home();
    files::remove(home.join("upper"))?;
    // containerd cannot stack its overlays on an overlay, so /var is a plain copy.
    command!("cp", "-aT", rootfs::path().join("var"), home.join("var")).run()?;

    let etc = home.join("upper/etc");
    let machine_id = files::read("/proc/sys/kernel/random/uuid")?.replace('-', "");
    files::write(etc.join("machine-id"), machine_id)?;
    files::write(etc.join("hostname"), format!("{}\n", host.name))?;
    files::write(etc.join("hosts"), format!("127.0.0.1 localhost\n127.0.1.1 {}\n", host.name))?;
    files::write(etc.join("resolv.conf"), format!("nameserver {}\n", hub::ADDRESS))?;
    files::make_directory(etc.join("systemd/system"))?;
    for unit in MASKED_UNITS {
        symlink("/dev/null", etc.join("systemd/system").join(unit))?;
    }
    files::make_directory(home.join("work"))?;
    files::make_directory(home.join("root"))
}
