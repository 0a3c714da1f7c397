//! Changes that a valid spec can ask for, and that this cluster cannot safely make. Each says what would work.

use std::collections::{BTreeMap, BTreeSet};

use towline_proto::{NodeName, Tier};

use super::{network, versions};
use crate::{
    Ledger, Plan,
    advance::{Assigned, Observed, Plans},
    render::{self, Unrendered},
    spec::{self, Fault, KeyPath, Spec},
};

/// `plan` is the operation's last, and `ledger` is as the operation leaves it.
pub fn refusals(plan: &Plan, current: Option<&Plans>, observed: &Observed, ledger: &Ledger) -> Vec<Fault> {
    if let Some(faults) = super::reset::refusals(plan, ledger) {
        return faults;
    }
    let mut faults = enrolled_nodes(plan, ledger);
    if let Some(current) = current.filter(|_| observed.assigned.values().any(|it| it.is_started())) {
        faults.extend(network::refusals(plan, current.active.spec(), observed));
        faults.extend(started_nodes(plan.spec(), current.active.spec(), observed, ledger));
        faults.extend(versions::refusals(plan, observed));
    }
    faults.extend(super::adoption::refusal(plan, ledger));
    faults.extend(super::restore::refusals(plan, ledger));
    faults.extend(super::rotation::refusal(plan, observed, ledger));
    faults.extend(network::misfits(plan, observed, ledger));
    faults.extend(super::manifests::refusals(plan, current, observed));
    faults.extend(leaving_nodes(plan, observed, ledger));
    faults
}

fn at(node: &NodeName) -> KeyPath {
    KeyPath::new(["nodes", node])
}

fn enrolled_nodes(plan: &Plan, ledger: &Ledger) -> Vec<Fault> {
    let (spec, mut faults, mut addresses) = (plan.spec(), Vec::new(), BTreeMap::new());
    let reserved = spec.reserved();
    let leaving = ledger.turnover.leaving.iter().filter(|(name, _)| !spec.nodes.contains_key(*name));
    addresses.extend(leaving.filter_map(|(name, it)| Some((it.role.address?, name))));
    for name in ledger.fleet(spec) {
        let Some(address) = ledger.address(spec, name) else { continue };
        let taken = addresses.insert(address, name).map(|other| format!("{address} is also the address of {other}"));
        if let Some(problem) = taken.or_else(|| reserved(name, address)) {
            faults.push(Fault::new(
                at(name).join("address"),
                format!("{name}: {problem}"),
                "give the node another address, or change what it clashes with",
            ));
        }
        let Some(enrolled) = ledger.nodes.get(name) else { continue };
        let privileged = spec.nodes.get(name).is_some_and(|it| it.is_in(spec::ETCD) || it.is_in(spec::CONTROL_PLANE));
        if let Some(pool) = enrolled.pool.as_ref().filter(|_| privileged) {
            let problem = format!("{name} joined with a token for the group {pool}, so it can only be a worker");
            faults.push(Fault::new(
                at(name).join("groups"),
                problem,
                "use another name, with a token made for that node",
            ));
        }
        match plan.steps_of(name).map_or_else(|| render::node(&plan.inputs, ledger, name).err(), |_| None) {
            Some(reason @ Unrendered::NoArtifact(..)) => {
                faults.push(Fault::new(
                    at(name),
                    format!("{name}: {reason}"),
                    "add a row for it under downloads.artifacts",
                ));
            }
            Some(reason @ Unrendered::NoPodRange) => {
                faults.push(Fault::new(
                    KeyPath::new(["network", "podSubnet"]),
                    format!("{name}: {reason}"),
                    "use a larger subnet",
                ));
            }
            _ => {}
        }
    }
    faults
}

/// Those that go on as the same host.
fn started<'a>(observed: &'a Observed, ledger: &'a Ledger) -> impl Iterator<Item = (&'a NodeName, &'a Assigned)> {
    observed.assigned.iter().filter(|(name, it)| it.is_started() && ledger.nodes.contains_key(*name))
}

fn started_nodes(new: &Spec, old: &Spec, observed: &Observed, ledger: &Ledger) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, _) in started(observed, ledger).filter(|(name, _)| !ledger.is_leaving(name)) {
        if ledger.role(new, name).is_none() {
            let (problem, fix) = (format!("that plan lacks {name}"), "remove a node by applying a spec without it");
            faults.push(Fault::new(KeyPath::new(["nodes"]), problem, fix));
        } else if let Some(address) =
            observed.ledger.address(old, name).filter(|&it| Some(it) != ledger.address(new, name))
        {
            let problem = format!("{name} runs at {address}, which its certificates and peers depend on");
            let fix = format!("keep `address: {address}`, or first run `towline node replace {name}`");
            faults.push(Fault::new(at(name).join("address"), problem, fix));
        }
    }
    faults
}

fn leaving_nodes(plan: &Plan, observed: &Observed, ledger: &Ledger) -> Vec<Fault> {
    let (spec, lock, mut faults) = (plan.spec(), &plan.inputs.lock, Vec::new());
    if ledger.turnover.leaving.values().any(|it| it.at_once) {
        return faults;
    }
    let mut refuse = |problem: String, fix: &str| faults.push(Fault::new(KeyPath::new(["nodes"]), problem, fix));
    let passes_floor = |(tier, minor)| ledger.floors.get(&tier).is_some_and(|floor| minor > floor.minor);
    let is_upgrade = [(Tier::Etcd, lock.etcd.minor), (Tier::ApiServer, lock.api_minor())].into_iter().any(passes_floor);
    for (name, assigned) in started(observed, ledger) {
        let role = ledger.role(spec, name).unwrap_or_default();
        let loses = |step, keeps: bool| !keeps && assigned.digest(step).is_some();
        let loses_control =
            loses(render::ETCD, role.is_in(spec::ETCD)) || loses(render::APISERVER, role.is_in(spec::CONTROL_PLANE));
        let loses_any = loses_control || loses(render::KUBELET, role.has_kubelet());
        if ledger.is_leaving(name) && !observed.ledger.is_leaving(name) && !observed.reports.contains_key(name) {
            let fix = "start its agent; or make sure that the host is off, and pass --force";
            refuse(format!("{name} cannot be reached, so it cannot be drained and cleaned"), fix);
        } else if loses_any && observed.has_originals(name) {
            let fix = "finish with `towline adopt` first, or switch the host off and remove it with --force";
            refuse(format!("{name} still runs what another installer put there"), fix);
        } else if loses_control && is_upgrade {
            let problem =
                format!("{name} would hold back the minor upgrade until it has left the control plane or etcd");
            refuse(problem, "change the nodes in one `apply`, and the version in another");
        }
    }
    let members: BTreeSet<_> =
        spec.members(spec::ETCD).filter_map(|(name, _)| ledger.peer_address(spec, name)).collect();
    let servers = plan.nodes().filter_map(|(name, steps)| Some((name, steps.get(render::APISERVER)?)));
    let mut stranded = servers.filter(|(_, step)| !render::etcd_servers(step).is_subset(&members));
    if let Some((name, _)) = stranded.next().filter(|_| ledger.etcd.is_some() && plan.header.partial) {
        let problem = format!("the API server on {name} would be left with a member of etcd that goes, or has gone");
        refuse(problem, "apply the whole spec, with no --only or --limit");
    }
    faults
}
