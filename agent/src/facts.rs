//! What the controller needs to know of a host before it changes anything there. Gathering them changes nothing.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use anyhow::Result;
use towline_proto::{Facts, Survey, Traits};

use crate::{
    command,
    resource::{kernel, unit},
};

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub fn gather(survey: &Survey) -> Result<Facts> {
    let system = nix::sys::utsname::uname()?;
    let missing = survey.modules.iter().filter(|module| !kernel::is_available(module));
    let glibc = command::run(&["getconf", "GNU_LIBC_VERSION"]).unwrap_or_default();
    // Reading these walks every socket of the kernel's, and matters only before units first start.
    let tables: &[&str] = if survey.units.is_empty() { &[] } else { &["/proc/net/tcp", "/proc/net/tcp6"] };
    Ok(Facts {
        survey: survey.id,
        hostname: system.nodename().to_string_lossy().to_lowercase(),
        architecture: std::env::consts::ARCH.into(),
        os: os_name().unwrap_or_else(|| "Linux".into()),
        kernel: system.release().to_string_lossy().into(),
        systemd: has_systemd(),
        cgroup_version: if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() { 2 } else { 1 },
        systemd_resolved: Path::new("/run/systemd/resolve/resolv.conf").exists(),
        glibc: glibc.trim().trim_start_matches("glibc ").into(),
        traits: Some(traits()),
        addresses: addresses()?,
        interfaces: crate::resource::link::interfaces::facts()?,
        listening: tables.iter().flat_map(|table| listening(table)).collect(),
        free_bytes: survey.disks.iter().filter_map(|path| Some((path.clone(), free_bytes(path)?))).collect(),
        present_paths: survey.paths.iter().filter(|path| holds_something(path)).cloned().collect(),
        active_units: unit::active_among(&survey.units)?,
        missing_modules: missing.map(|module| module.name.clone()).collect(),
        unix_millis: towline_common::unix_millis(),
    })
}

fn traits() -> Traits {
    let exists = |path: &str| Path::new(path).exists();
    let has_line = |path, wanted| fs::read_to_string(path).is_ok_and(|it| it.lines().any(|line| line.trim() == wanted));
    Traits {
        // Its step, like NetworkManager's, does nothing while it is off, and is in place for the day it is turned on.
        firewalld: unit::is_installed("firewalld.service"),
        // Its unit is active even while it is off.
        ufw: has_line("/etc/ufw/ufw.conf", "ENABLED=yes"),
        network_manager: unit::is_installed("NetworkManager.service"),
        // With the policy that container-selinux extends. A permissive host may be made enforcing at any time.
        selinux: exists("/sys/fs/selinux/enforce") && exists("/etc/selinux/targeted"),
        apparmor: has_line("/sys/module/apparmor/parameters/enabled", "Y") && exists("/sys/kernel/security/apparmor"),
        fapolicyd: unit::is_in_force("fapolicyd.service"),
        needrestart: exists("/etc/needrestart/conf.d"),
        multiarch: exists(&format!("/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH)),
    }
}

fn os_name() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    Some(release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?.trim_matches('"').into())
}

/// The MTU behind each IPv4 address.
pub fn addresses() -> Result<BTreeMap<String, u32>> {
    let with_mtu = |entry: nix::ifaddrs::InterfaceAddress| {
        let address = entry.address?.as_sockaddr_in()?.ip();
        let link = entry.interface_name.split(':').next()?;
        let mtu = fs::read_to_string(format!("/sys/class/net/{link}/mtu")).ok()?.trim().parse().ok()?;
        Some((address.to_string(), mtu))
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(with_mtu).collect())
}

fn listening(table: &str) -> Vec<String> {
    let table = fs::read_to_string(table).unwrap_or_default();
    table.lines().filter_map(listener).map(|socket| socket.to_string()).collect()
}

/// One row of `/proc/net/tcp` or `tcp6`, if it is of a listening socket.
fn listener(row: &str) -> Option<SocketAddr> {
    let [_, local, _, "0A", ..] = *row.split_whitespace().collect::<Vec<_>>() else { return None };
    let (address, port) = local.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let v4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

/// Of the file system that `path` is on, or would be.
fn free_bytes(path: &str) -> Option<u64> {
    let stats = Path::new(path).ancestors().find_map(|path| nix::sys::statvfs::statvfs(path).ok())?;
    Some(stats.blocks_available().saturating_mul(stats.fragment_size()))
}

/// An empty directory, or a freshly formatted disk mounted there, is no sign of anything. Nor is data that was set aside.
fn holds_something(path: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| entry.file_name())
            .any(|name| name != "lost+found" && !name.as_encoded_bytes().starts_with(b"towline-aside-")),
        Err(_) => Path::new(path).exists(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_listening_port_is_seen_with_its_address() {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(listening("/proc/net/tcp").contains(&socket.local_addr().unwrap().to_string()));
    }
}
