//! `--only`, `--limit` and `--force`: the part of a change that is wanted now.

use std::{collections::BTreeSet, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use towline_proto::{SealedStep, Tier};

use crate::{
    Ledger, Plan,
    advance::Observed,
    spec::{Fault, KeyPath},
};

pub(super) const ALL_TIERS: RangeInclusive<Tier> = Tier::Agent..=Tier::Cluster;

/// For a pass that changes only the ledger.
pub(super) const NO_TIERS: RangeInclusive<Tier> = Tier::Cluster..=Tier::Agent;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// Components, by step name or by their key in the spec. Empty for all.
    pub only: BTreeSet<String>,
    /// Nodes and groups. Empty for all.
    pub limit: BTreeSet<String>,
    /// Go on without the nodes that are dropped and cannot be reached.
    pub force: bool,
}

/// `controllerManager`, `kube-controller-manager` and `controller_manager` are one component, and `node` stands for
/// every `node/NAME`.
fn component(name: &str) -> String {
    let name = name.split('/').next().unwrap_or(name).to_ascii_lowercase().replace(['-', '_'], "");
    name.strip_prefix("kube").filter(|rest| *rest != "let").map_or(name.clone(), String::from)
}

impl Scope {
    pub fn is_all(&self) -> bool {
        self.only.is_empty() && self.limit.is_empty()
    }

    /// Puts back `before`'s steps wherever they are outside the scope, or outside `tiers`. A node that has
    /// not started yet has nothing to keep, and gets the whole plan. Nothing is kept for a node that the plan drops.
    pub(super) fn confine(&self, plan: &mut Plan, before: &Plan, tiers: &RangeInclusive<Tier>, observed: &Observed) {
        let only: BTreeSet<_> = self.only.iter().map(|name| component(name)).collect();
        let (spec, whole) = (&plan.inputs.clone().spec, plan.digests());
        let covers_node = |name: &str| {
            let role = name.parse().ok().and_then(|name| observed.ledger.role(spec, &name));
            self.limit.contains(name)
                || role.is_some_and(|role| role.groups.iter().any(|it| self.limit.contains(&**it)))
        };
        let is_started = |name: &str| observed.assigned.get(name).is_some_and(|it| it.is_started());
        let rendered: BTreeSet<_> = plan.nodes().map(|(name, _)| name.clone()).collect();
        for (target, steps) in &mut plan.targets {
            let Some(kept) = before.targets.get(target) else { continue };
            let covers = |step: &SealedStep| {
                let node = target.node_of(&step.name);
                let wanted = tiers.contains(&step.tier()) && (only.is_empty() || only.contains(&component(&step.name)));
                // Whatever is in scope may need its images, and loading them disrupts nothing.
                let wanted = wanted || step.name == crate::render::IMAGES && tiers.contains(&Tier::Cluster);
                node.is_some_and(|name| !is_started(name) || !rendered.contains(name))
                    || wanted && (self.limit.is_empty() || node.is_some_and(covers_node))
            };
            steps.retain(|_, step| covers(step));
            steps
                .extend(kept.iter().filter(|(_, step)| !covers(step)).map(|(name, step)| (name.clone(), step.clone())));
        }
        plan.header.partial =
            match *tiers == NO_TIERS && plan.inputs == before.inputs && !plan.header.amendments.is_empty() {
                true => before.header.partial,
                false => *tiers != ALL_TIERS || plan.digests() != whole,
            };
    }

    /// Names that match nothing. A typo must not pass for "nothing to do".
    pub fn faults(&self, plan: &Plan, observed: &Observed, ledger: &Ledger) -> Vec<Fault> {
        // An add-on that is being removed is no longer in the plan.
        let steps: BTreeSet<_> = plan
            .targets
            .values()
            .flat_map(|it| it.keys())
            .chain(observed.applied.keys())
            .filter_map(|it| it.split('/').next())
            .collect();
        let known: BTreeSet<_> = steps.iter().map(|name| component(name)).collect();
        let components = self.only.iter().filter(|name| !known.contains(&component(name))).map(|name| {
            let fix = format!("choose from {}", Vec::from_iter(steps.iter().copied()).join(", "));
            Fault::new(KeyPath::new(["components"]), format!("--only {name} names no component"), fix)
        });
        let mut names = BTreeSet::new();
        for name in ledger.fleet(plan.spec()) {
            names.insert(name.to_string());
            names.extend(ledger.role(plan.spec(), name).iter().flat_map(|role| &role.groups).map(ToString::to_string));
        }
        let nodes = self.limit.difference(&names).map(|name| {
            Fault::new(
                KeyPath::new(["nodes"]),
                format!("--limit {name} names no node"),
                "give names of nodes, or of groups that have some",
            )
        });
        components.chain(nodes).collect()
    }
}
