//! A plan's chore in a preview.

use towline_proto::{NodeName, Tier};

use super::{Change, ChangeKind, Diff, Group};
use crate::{Cost, Plan, advance::Observed, spec};

fn nodes(plan: &Plan, observed: &Observed) -> Vec<NodeName> {
    let names = plan.nodes().map(|(name, _)| name);
    names.filter(|name| plan.header.chore_of(name, observed).is_some()).cloned().collect()
}

pub fn group(plan: &Plan, observed: &Observed) -> Option<Group> {
    let (chore, nodes) = (plan.header.chore.as_ref()?, nodes(plan, observed));
    let command = (!chore.task.command.is_empty()).then(|| format!("run {:?}", chore.task.command));
    let acts = command.into_iter().chain(chore.task.reboot.then(|| "reboot".into()));
    let diffs = acts.map(|resource| Diff { resource, removed: false, lines: Vec::new(), note: None }).collect();
    let (step, kind) = ("task".into(), ChangeKind::Run);
    let change = Change { step, kind, cost: chore.cost, one_way: false, from: None, to: None, diffs };
    (!nodes.is_empty()).then(|| Group { tier: Some(chore.tier), nodes, changes: vec![change] })
}

/// The downtime that no budget can avoid.
pub fn warning(plan: &Plan, observed: &Observed) -> Option<String> {
    plan.header.chore.as_ref().filter(|it| it.task.reboot && it.cost > Cost::Nothing && it.tier == Tier::Node)?;
    let nodes = nodes(plan, observed);
    let mut needed = [(spec::ETCD, 3), (spec::CONTROL_PLANE, 2)].into_iter().flat_map(|(group, enough)| {
        let members: Vec<_> = plan.spec().members(group).map(|(name, _)| name).collect();
        if members.len() < enough { members } else { Vec::new() }
    });
    let node = needed.find(|name| nodes.contains(name))?;
    Some(format!("the API is down while {node} reboots, since the cluster has no host to spare for it"))
}
