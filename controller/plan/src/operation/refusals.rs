//! Changes that a valid spec can ask for, and that this cluster cannot safely make. Each says what would work.

use std::collections::BTreeMap;

use towline_proto::NodeName;

use super::{network, versions};
use crate::{
    Ledger, Plan,
    advance::{Observed, Plans},
    render::{self, Unrendered},
    spec::{self, Fault, KeyPath, Spec},
};

/// `plan` is the operation's last, and `ledger` is as the operation leaves it.
pub fn refusals(plan: &Plan, current: Option<&Plans>, observed: &Observed, ledger: &Ledger) -> Vec<Fault> {
    let mut faults = enrolled_nodes(plan, ledger);
    if let Some(current) = current.filter(|_| observed.assigned.values().any(|it| it.is_started())) {
        faults.extend(network::refusals(plan, current.active.spec(), observed));
        faults.extend(started_nodes(plan.spec(), current.active.spec(), observed));
        faults.extend(versions::refusals(plan, observed));
    }
    faults.extend(super::adoption::refusal(plan, ledger));
    faults.extend(super::restore::refusals(plan, ledger));
    faults.extend(network::misfits(plan, observed, ledger));
    faults.extend(super::manifests::refusals(plan, current, observed));
    if let Some(etcd) = &ledger.etcd
        && !plan.spec().members(spec::ETCD).map(|(name, _)| name).eq(etcd.members.keys())
    {
        let members: Vec<_> = etcd.members.keys().map(|name| &**name).collect();
        let fix = format!("keep exactly {} in the group `etcd`", members.join(", "));
        faults.push(Fault::new(
            KeyPath::new(["nodes"]),
            "this release cannot change the members of a running etcd",
            fix,
        ));
    }
    faults
}

fn at(node: &NodeName) -> KeyPath {
    KeyPath::new(["nodes", node])
}

fn enrolled_nodes(plan: &Plan, ledger: &Ledger) -> Vec<Fault> {
    let (spec, mut faults, mut addresses) = (plan.spec(), Vec::new(), BTreeMap::new());
    let reserved = spec.reserved();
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

fn started_nodes(new: &Spec, old: &Spec, observed: &Observed) -> Vec<Fault> {
    let (ledger, mut faults) = (&observed.ledger, Vec::new());
    for name in observed.assigned.iter().filter(|(_, it)| it.is_started()).map(|(name, _)| name) {
        let Some(was) = ledger.role(old, name) else { continue };
        let Some(role) = ledger.role(new, name) else {
            faults.push(Fault::new(
                KeyPath::new(["nodes"]),
                format!("this release cannot remove {name} from a cluster"),
                format!("keep {name} in the spec"),
            ));
            continue;
        };
        if was.has_kubelet() && !role.has_kubelet()
            || was.is_in(spec::CONTROL_PLANE) && !role.is_in(spec::CONTROL_PLANE)
        {
            let problem = format!("this release cannot take kubelet or the control plane off {name}");
            faults.push(Fault::new(at(name).join("groups"), problem, "keep the node in the groups that it had"));
        }
        if let Some(address) = ledger.address(old, name).filter(|&it| Some(it) != ledger.address(new, name)) {
            let problem = format!("{name} runs at {address}, which its certificates and peers depend on");
            faults.push(Fault::new(at(name).join("address"), problem, format!("keep `address: {address}`")));
        }
    }
    faults
}
