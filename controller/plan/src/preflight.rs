//! The checks on a host before anything on it changes. The agent reports facts; judging them is done here.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use towline_proto::{Facts, NodeName, Survey, resource::Kind};

use crate::{Ledger, Plan, Steps, render};

/// Certificates are backdated by more, and leases between components bear little more.
const MAX_CLOCK_SKEW_MILLIS: i64 = 30_000;

const GIB: u64 = 1 << 30;

/// Programs go under the first, with room for a second version; images and etcd's data under the second.
const DISKS: [(&str, u64); 2] = [("/opt/towline", GIB), ("/var/lib", 2 * GIB)];

/// What other installers leave, besides the very paths that Towline's steps would write.
const OTHER_CLUSTERS: [&str; 8] = [
    "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
    "/etc/kubernetes/manifests",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/admin.conf",
    "/var/lib/etcd",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/rancher",
    "/var/lib/k0s",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub problem: String,
    pub fix: String,
}

/// A node's answer to its survey.
#[derive(Debug, Clone, Default)]
pub struct Surveyed {
    pub facts: Facts,
    /// How far ahead of the controller's the node's clock is.
    pub skew_millis: i64,
}

pub fn survey(steps: &Steps) -> Survey {
    let mut survey = Survey { paths: OTHER_CLUSTERS.map(String::from).into(), ..Survey::default() };
    survey.disks = DISKS.map(|(path, _)| path.into()).into();
    for kind in steps.values().flat_map(|step| step.kinds()) {
        match kind {
            Kind::Module(module) => survey.modules.push(module.clone()),
            Kind::Unit(unit) => {
                survey.units.push(unit.name.clone());
                // kubeadm's package leaves a drop-in there that would replace the command line.
                survey.paths.push(format!("/usr/lib/systemd/system/{}.d", unit.name));
            }
            // Another plugin's file there would outrank Towline's, or be outranked.
            Kind::Directory(directory) if !survey.paths.contains(&directory.path) => {
                survey.paths.push(directory.path.clone())
            }
            _ => {}
        }
    }
    survey
}

/// Every problem at once.
pub fn check(
    plan: &Plan,
    ledger: &Ledger,
    name: &NodeName,
    Surveyed { facts, skew_millis }: &Surveyed,
) -> Vec<Problem> {
    let (Some(steps), Some(role)) = (plan.steps_of(name), ledger.role(plan.spec(), name)) else { return Vec::new() };
    let mut problems = Vec::new();
    let mut add = |problem: String, fix: &str| problems.push(Problem { problem, fix: fix.into() });

    if !facts.systemd {
        add("it does not run systemd".into(), "use a distribution that boots with systemd");
    }
    // What an adopted host already runs is the very thing that its steps take over.
    let is_new = ledger.originals(name).is_none();
    if is_new && !facts.present_paths.is_empty() {
        let problem = format!("it holds another cluster, or what is left of one: {}", facts.present_paths.join(", "));
        add(problem, "take that cluster over with `towline adopt`, or reset the host with the tool that installed it");
    }
    for unit in facts.active_units.iter().filter(|_| is_new) {
        add(
            format!("{unit} is already running, and is not Towline's"),
            &format!("if nothing needs it, run `systemctl disable --now {unit}`"),
        );
    }
    for module in &facts.missing_modules {
        add(
            format!("kernel {} lacks {module}", facts.kernel),
            "install the package with this kernel's extra modules, or boot one that has it",
        );
    }
    let minor = plan.inputs.lock.nodes.minor;
    if role.has_kubelet() && render::refuses_cgroups(&plan.spec().components_of(&role), minor, facts.cgroup_version) {
        add(format!("it has cgroup v1, which kubelet 1.{minor} refuses"), CGROUP_FIX);
    }
    if let Some(address) = ledger.address(plan.spec(), name).filter(|it| !facts.addresses.contains_key(&it.to_string()))
    {
        let has: Vec<_> = facts.addresses.keys().filter(|it| !it.starts_with("127.")).map(String::as_str).collect();
        add(
            format!("it does not have the address {address}"),
            &format!("set nodes.{name}.address to one of {}", has.join(", ")),
        );
    }
    let listening: Vec<SocketAddr> =
        facts.listening.iter().filter(|_| is_new).filter_map(|it| it.parse().ok()).collect();
    for step in steps.values() {
        for wanted in step.listens.iter().filter_map(|it| it.parse::<SocketAddr>().ok()) {
            let overlaps =
                |it: &SocketAddr| it.ip() == wanted.ip() || it.ip().is_unspecified() || wanted.ip().is_unspecified();
            if let Some(taken) = listening.iter().find(|it| it.port() == wanted.port() && overlaps(it)) {
                let fix = format!("find it with `ss -ltnp sport = {}`, and stop it", wanted.port());
                add(format!("something listens on {taken}, which {} needs", step.name), &fix);
            }
        }
    }
    for (path, needed) in DISKS {
        if let Some(free) = facts.free_bytes.get(path).filter(|&&free| free < needed) {
            add(
                format!("{path} has {} MiB free", free >> 20),
                &format!("make room for at least {} GiB there", needed / GIB),
            );
        }
    }
    if skew_millis.saturating_abs() > MAX_CLOCK_SKEW_MILLIS {
        let direction = if *skew_millis > 0 { "ahead of" } else { "behind" };
        let problem = format!("its clock is {} s {direction} the controller's", skew_millis.saturating_abs() / 1000);
        add(problem, "run chrony or systemd-timesyncd on both");
    }
    problems.extend(render::network_problems(plan.spec(), ledger, name, facts));
    problems.dedup();
    problems
}

pub const CGROUP_FIX: &str =
    "boot it with systemd.unified_cgroup_hierarchy=1, or set components.kubelet.config.failCgroupV1 to false";
