//! Names that reach the package manager, modprobe, sysctl and systemd.

use super::{Faults, syntax::is_made_of};
use crate::spec::{Host, KeyPath, Spec, report::quote};

const UNIT_TYPES: [&str; 9] = ["service", "timer", "socket", "path", "mount", "automount", "swap", "target", "slice"];

pub fn check(spec: &Spec, faults: &mut Faults) {
    for (at, components) in spec.component_layers() {
        host(&at.join("host"), &components.host, faults);
    }
}

fn host(at: &KeyPath, host: &Host, faults: &mut Faults) {
    for (key, kind, names, also) in
        [("packages", "package", &host.packages, "-_.+:=~*/@()^"), ("modules", "module", &host.modules, "-_")]
    {
        for (index, name) in names.iter().enumerate() {
            if !is_made_of(name, also) || name.starts_with('-') {
                let problem = format!("{} is not a {kind}'s name", quote(name));
                let fix = "give one name in each item, with no blanks and no '-' in front";
                faults.add(at.join(key).join(index), problem, fix);
            }
        }
    }
    for (key, value) in &host.sysctls {
        let at = at.join("sysctls").join(key);
        let is_part = |part: &str| is_made_of(part, "-_");
        if key.starts_with('-') || !key.contains(['.', '/']) || !key.split(['.', '/']).all(is_part) {
            let problem = format!("{} is not a sysctl's name", quote(key));
            faults.add(at.clone(), problem, "write it like net.core.somaxconn");
        }
        if value.contains(|c: char| c.is_control() && c != '\t') {
            faults.add(at, "the value holds a line break or a control character", "use one line");
        }
    }
    for (name, text) in &host.units {
        unit(at.join("units").join(name), name, text, faults);
    }
}

fn unit(at: KeyPath, name: &str, text: &str, faults: &mut Faults) {
    let (stem, suffix) = name.rsplit_once('.').unwrap_or((name, ""));
    let is_plain = name.len() <= 255 && is_made_of(stem, "-_.:@\\") && !stem.starts_with(['-', '.']);
    let is_ours = stem.starts_with("towline")
        || suffix == "service"
            && (stem.starts_with("kube-") || ["etcd", "containerd", "kubelet", "api-proxy", "dnsmasq"].contains(&stem));
    if !is_plain || !UNIT_TYPES.contains(&suffix) {
        let fix = "give a name with its type and no directory, as in backup.service";
        faults.add(at, format!("{} is not a unit's name", quote(name)), fix);
    } else if is_ours {
        let fix = "choose another name; to change a component, use its `args`, `config` or `env`";
        faults.add(at, "this name is kept for Towline's own units", fix);
    } else if text.trim().is_empty() {
        faults.add(at, "the unit is empty, which systemd takes as masked", "give its text");
    }
}
