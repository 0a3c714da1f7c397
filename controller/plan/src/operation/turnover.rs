//! What a spec asks of the nodes that it drops, and of etcd's members.

use std::collections::BTreeSet;

use towline_proto::NodeName;

use super::Stage;
use crate::{
    Ledger, Plan, Target,
    advance::{Observed, Plans},
    ledger::{Amendment, Leaving, Move},
    render::{self, APISERVER},
    spec::{self, Spec},
    view::abridge,
};

/// Has a node of `spec`'s fleet drained, cleaned and forgotten.
pub fn leave(name: &NodeName, spec: &Spec, ledger: &Ledger) -> Move {
    let role = spec::Node {
        address: ledger.address(spec, name),
        ipv6_address: ledger.ipv6_address(spec, name),
        groups: ledger.role(spec, name).map(|it| it.groups.clone()).unwrap_or_default(),
        ..spec::Node::default()
    };
    Move::Leave(name.clone(), Leaving { role: role.into(), at_once: false })
}

/// Revokes a node with no word to its host.
pub fn forget(name: &NodeName, ledger: &Ledger) -> Option<Move> {
    Some(Move::Forget(name.clone(), ledger.nodes.get(name)?.key))
}

/// Adds departures and new members to the first stage. Where members join, one more gives them to the API servers.
/// With `force`, a node that is dropped and cannot be reached is forgotten.
pub fn with_turnover(mut stages: Vec<Stage>, force: bool, current: Option<&Plans>, observed: &Observed) -> Vec<Stage> {
    let is_alone = stages.len() == 1;
    let Some((current, last)) = current.zip(stages.last()) else { return stages };
    let listing = Stage::new("API servers take up etcd's new members", last.inputs.clone());
    let listing = Stage { tiers: last.tiers.clone(), ..listing.amending(Move::List.into()) };
    let (spec, first) = (&listing.inputs.spec, &mut stages[0]);
    let departures = departures(spec, force, current, observed, &observed.ledger.amended(&first.amendments));
    let is_untitled = is_alone && first.amendments.is_empty() && first.inputs.lock == current.last().inputs.lock;
    let gone = departures.iter().filter_map(|it| match it {
        Move::Leave(name, _) | Move::Forget(name, _) => Some(name.clone()),
        _ => None,
    });
    let gone: Vec<_> = gone.collect();
    first.amendments.extend(departures.into_iter().map(Amendment::from));
    let ledger = observed.ledger.amended(&first.amendments);
    let joining = joining(spec, &ledger);
    if is_untitled && !joining.is_empty() {
        first.title = format!("add {} to etcd", abridge(&Vec::from_iter(joining.clone())));
    } else if is_untitled && !gone.is_empty() {
        first.title = format!("remove {}", abridge(&gone));
    }
    if !joining.is_empty() || !ledger.turnover.invited.is_empty() {
        first.amendments.push(Move::Invite(joining.clone()).into());
    }
    stages.extend((!joining.is_empty()).then_some(listing));
    stages
}

/// Whether applying the current spec once more would do something to the nodes or members that its plans do not.
pub fn owes_turnover(force: bool, current: &Plans, observed: &Observed) -> bool {
    let (plan, ledger) = (current.last(), &observed.ledger);
    let is_outdated = |(name, steps): (&NodeName, &crate::Steps)| {
        let wanted = || ledger.etcd_list(plan.spec(), name).map(BTreeSet::from_iter);
        steps.get(APISERVER).is_some_and(|step| wanted().is_ok_and(|it| it != render::etcd_servers(step)))
    };
    let is_listing =
        current.queued.iter().flat_map(|it| &it.header.amendments).any(|it| it.as_move() == Some(&Move::List));
    !departures(plan.spec(), force, current, observed, ledger).is_empty()
        || !is_listing && (!joining(plan.spec(), ledger).is_empty() || plan.nodes().any(is_outdated))
}

fn joining(spec: &Spec, ledger: &Ledger) -> BTreeSet<NodeName> {
    let names = spec.members(spec::ETCD).map(|(name, _)| name);
    names.filter(|name| ledger.etcd.is_some() && !ledger.is_voter(name)).cloned().collect()
}

/// A host that has joined ahead of the spec that will name it is left alone.
fn departures(spec: &Spec, force: bool, current: &Plans, observed: &Observed, ledger: &Ledger) -> Vec<Move> {
    let (fleet, old) = (ledger.fleet(spec), current.active.spec());
    let departure = |name: &NodeName| {
        let (is_leaving, is_away) = (ledger.is_leaving(name), !observed.reports.contains_key(name));
        let is_started = observed.assigned.get(name).is_some_and(|it| it.is_started());
        if fleet.contains(name) {
            (is_leaving && !observed.is_being_cleaned(name)).then(|| Move::Stay(name.clone()))
        } else if !is_leaving && !is_started && !old.nodes.contains_key(name) {
            None
        } else if is_away && (force || !is_started && !is_leaving) {
            forget(name, ledger)
        } else {
            (!is_leaving).then(|| leave(name, old, ledger))
        }
    };
    ledger.nodes.keys().filter_map(departure).collect()
}

impl Target {
    /// The node for whose sake one of this target's steps exists.
    pub fn node_of<'a>(&'a self, step: &'a str) -> Option<&'a str> {
        match self {
            Self::Node(name) => Some(name),
            Self::Cluster => step.split_once('/').map(|(_, node)| node),
        }
    }
}

impl Plan {
    /// Drops the steps that were frozen for a host, so that the next of that name gets its own.
    pub fn forget(&mut self, name: &NodeName) {
        self.targets.remove(&Target::Node(name.clone()));
        if let Some(steps) = self.targets.get_mut(&Target::Cluster) {
            steps.retain(|step, _| Target::Cluster.node_of(step) != Some(name));
        }
    }
}
