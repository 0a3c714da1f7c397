//! The OCI bundle that runc boots. It keeps a host away from the settings of the shared kernel.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Host;
use crate::{Run, command::command, files, hub, paths};

/// Kernel-wide settings that kubelet and installers write. A host gets plain files in their place.
const PRIVATE_SYSCTLS: [&str; 11] = [
    "fs/inotify/max_user_instances",
    "fs/inotify/max_user_watches",
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/pid_max",
    "vm/max_map_count",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "vm/swappiness",
];

const WITHHELD_CAPABILITIES: [&str; 3] = ["sys_module", "sys_rawio", "sys_time"];

/// runc refuses these mounts under /proc, so the host makes them before it starts systemd.
const INIT: &str = r#"
mount --make-rshared /
ln -s null /dev/kmsg
for tree in fs kernel vm; do mount --bind -o ro /proc/sys/$tree /proc/sys/$tree; done
cd /run/lab-proc
for file in $(find . -type f); do [ ! -e /proc/$file ] || mount --bind $file /proc/$file; done
cd /
exec /sbin/init"#;

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/share/bin";

pub fn write(host: &Host) -> Result<()> {
    let home = host.home();
    write_private_proc(&home.join("proc"))?;
    let capabilities = capabilities()?;
    let mut namespaces = Vec::from(["cgroup", "ipc", "mount", "pid", "uts"].map(|kind| json!({"type": kind})));
    namespaces.push(json!({"type": "network", "path": hub::namespace_path(&host.namespace())}));
    // On cgroup v2 only the root is sure to pass every controller down.
    let parent = if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() { "/" } else { "" };

    let config = json!({
        "ociVersion": "1.0.2",
        "hostname": host.name,
        "root": {"path": "root"},
        "process": {
            "args": ["sh", "-ec", INIT],
            "cwd": "/",
            "env": [PATH, "container=towline-lab", "KUBECONFIG=/share/kubeconfig"],
            "user": {"uid": 0, "gid": 0},
            "capabilities":
                {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": [
            virtual_mount("proc", "/proc", &[]),
            virtual_mount("tmpfs", "/dev", &["mode=755"]),
            virtual_mount("devpts", "/dev/pts", &["newinstance", "ptmxmode=0666"]),
            virtual_mount("tmpfs", "/dev/shm", &[]),
            virtual_mount("sysfs", "/sys", &["ro"]),
            virtual_mount("cgroup", "/sys/fs/cgroup", &["rw"]),
            virtual_mount("tmpfs", "/run", &["mode=755"]),
            bind(&home.join("var"), "/var", "rw"),
            bind(&home.join("proc"), "/run/lab-proc", "rw"),
            bind(&paths::share(), "/share", "ro"),
        ],
        "linux": {
            "cgroupsPath": format!("{parent}{}", host.namespace()),
            "namespaces": namespaces,
            "resources": {"devices": [{"allow": true, "access": "rwm"}]},
        },
    });
    files::write(home.join("config.json"), config.to_string())
}

fn write_private_proc(directory: &Path) -> Result<()> {
    for name in PRIVATE_SYSCTLS {
        if let Ok(value) = files::read(Path::new("/proc/sys").join(name)) {
            files::write(directory.join("sys").join(name), value)?;
        }
    }
    // Each boot has its own id, as on a real host.
    files::write(directory.join("sys/kernel/random/boot_id"), files::read("/proc/sys/kernel/random/uuid")?)?;
    // With no swap in sight, kubelet starts, and `swapoff -a` leaves the machine's alone.
    files::write(directory.join("swaps"), "Filename\tType\tSize\tUsed\tPriority\n")
}

/// runc fails if it is asked for a capability that this machine lacks.
fn capabilities() -> Result<Vec<String>> {
    let dump = command!("setpriv", "--dump").env("LC_ALL", "C").run()?;
    let held = dump.lines().find_map(|line| line.strip_prefix("Capability bounding set: "));
    let held = held.context("setpriv shows no capability bounding set")?.split(',');
    let granted = held.filter(|name| !WITHHELD_CAPABILITIES.contains(name));
    Ok(granted.map(|name| format!("CAP_{}", name.to_uppercase())).collect())
}

fn virtual_mount(kind: &str, at: &str, options: &[&str]) -> Value {
    json!({"type": kind, "source": kind, "destination": at, "options": options})
}

fn bind(from: &Path, at: &str, mode: &str) -> Value {
    json!({"type": "bind", "source": from, "destination": at, "options": ["rbind", mode]})
}
