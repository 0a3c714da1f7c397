//! From what the operator asks for to the list of plans that gets there, or the reasons that none does.

mod adoption;
mod defrag;
mod departure;
mod maintain;
mod manifests;
mod network;
mod procedure;
mod refusals;
mod reset;
mod restore;
mod rotation;
mod scope;
mod stage;
mod turnover;
mod versions;

use std::{borrow::Cow, sync::Arc};

pub use adoption::adopt;
pub use defrag::Defragmentation;
pub use departure::Departure;
pub use maintain::Maintenance;
pub use procedure::{Procedure, Situation};
pub use refusals::refusals;
pub use restore::Restore;
pub use rotation::Rotation;
use scope::ALL_TIERS;
pub use scope::Scope;
pub use stage::{Stage, stages};
pub use turnover::{forget, leave, owes_turnover, with_turnover};
pub use versions::removed_apis;

use crate::{
    Header, Ledger, Plan, Steps, Target,
    advance::{Observed, Plans},
};

/// Renders each stage as a plan. They are numbered from `number` on. `ledger` has the pod ranges that they need.
pub fn passes(
    stages: Vec<Stage>,
    scope: &Scope,
    number: u64,
    current: Option<&Plans>,
    observed: &Observed,
    ledger: &Ledger,
) -> Vec<Plan> {
    let mut plans: Vec<Plan> = Vec::new();
    let (mut before, mut ledger) = (current.map(|plans| assigned(&plans.active, observed)), Cow::Borrowed(ledger));
    for Stage { title, inputs, amendments, chore, tiers } in stages {
        amendments.iter().for_each(|amendment| ledger.to_mut().amend(amendment));
        let header = Header { number: 0, parent: 0, title, partial: false, amendments, chore };
        let mut plan = Plan::render(header, Arc::new(inputs), &ledger);
        if let Some(before) = &before {
            scope.confine(&mut plan, before, &tiers, observed);
            // A newer controller may render the same spec otherwise, and a mere task must restart nothing for that.
            if plan.header.chore.is_some() && plan.header.amendments.is_empty() && plan.inputs == before.inputs {
                plan.targets.extend(before.targets.clone());
            }
            // It keeps what a skipped node has, so `apply` must still find the rest to do.
            let keeps_all = plan.header.chore.is_some() || tiers.is_empty();
            plan.header.partial |= keeps_all && current.is_some_and(|it| is_behind(&it.active, observed, &ledger));
        }
        let changes_nothing = plan.header.amendments.is_empty()
            && plan.header.chore.is_none()
            && before.as_ref().is_some_and(|before| before.digests() == plan.digests());
        if changes_nothing && tiers != ALL_TIERS {
            continue;
        }
        // The last pass always stands, since it has the whole spec. If it adds nothing, it takes over the one before.
        if let Some(previous) = plans.pop_if(|_| changes_nothing) {
            (plan.header.title, plan.header.amendments) = (previous.header.title, previous.header.amendments);
            plan.header.chore = previous.header.chore;
        }
        plan.header.number = number + plans.len() as u64;
        plan.header.parent = plans.last().or(current.map(|it| &it.active)).map_or(0, |it| it.header.number);
        before = Some(plan.clone());
        plans.push(plan);
    }
    plans
}

/// Whether some node that stays has another version of a step than the plan's.
fn is_behind(plan: &Plan, observed: &Observed, ledger: &Ledger) -> bool {
    plan.nodes().filter(|(name, _)| ledger.nodes.contains_key(*name)).any(|(name, steps)| {
        let given = |step: &str| observed.assigned.get(name)?.digest(step);
        steps.values().any(|step| given(&step.name).is_some_and(|it| it != step.digest()))
    })
}

/// An earlier plan under a new number, with the very steps that it had.
pub fn revive(mut plan: Plan, title: String, number: u64, current: &Plans, ledger: &Ledger) -> Plan {
    plan.header = Header {
        number,
        parent: current.active.header.number,
        title,
        partial: plan.header.partial,
        amendments: Vec::new(),
        chore: None,
    };
    plan.extend(ledger);
    plan
}

/// What the targets have been given, which after a failure or a skip is not what the plan says.
pub fn assigned(plan: &Plan, observed: &Observed) -> Plan {
    let mut plan = plan.clone();
    for (target, steps) in &mut plan.targets {
        let given: Steps = match target {
            Target::Node(name) => {
                let slots = observed.assigned.get(name).into_iter().flat_map(|it| &it.assignment.steps);
                slots.filter_map(|(name, slot)| Some((name.clone(), observed.step(&slot.digest)?.clone()))).collect()
            }
            Target::Cluster => {
                let objects = observed.kube.iter().flatten().filter_map(|(_, node)| node.step);
                let digests = observed.applied.values().map(|applied| applied.digest).chain(objects);
                digests
                    .filter_map(|digest| observed.steps.get(&digest))
                    .map(|step| (step.name.clone(), step.clone()))
                    .collect()
            }
        };
        steps.extend(given);
    }
    plan
}
