//! The ways out of a freeze: taking charge of a cluster again, and sending its agents to another controller.

use anyhow::Result;
use towline_plan::{
    advance::{Action, Assigned, Freeze, Rollout},
    ledger::{Amendment, Floor},
    render,
    view::abridge,
};
use towline_proto::{Assignment, NodeName, Slot, Tier, to_agent::Kind};

use super::{Cluster, State, session::MAX_ORDER};
use crate::refusal::invalid;

impl Cluster {
    /// If the cluster has moved, tells those of these agents that are connected where to.
    pub(super) fn send_on<'a>(&self, state: &State, nodes: impl IntoIterator<Item = &'a NodeName>) {
        let Some(Freeze::Moved(destination)) = &state.observed.rollout.freeze else { return };
        for session in nodes.into_iter().filter_map(|node| self.sessions.get(node).ok()) {
            let order = Kind::MoveTo(destination.clone());
            tokio::spawn(async move { session.outbox.send(order).await.is_ok() });
        }
    }
}

/// A backup cannot say what has happened since, so the operator, the nodes and Kubernetes must each have had their say.
fn check_restored(state: &State, applied: bool) -> Result<()> {
    let observed = &state.observed;
    if !applied {
        return Err(invalid(
            "the spec may have changed since the backup; apply the spec that the cluster runs, then thaw",
        ));
    }
    let started = observed.assigned.iter().filter(|(_, it)| it.is_started()).map(|(name, _)| name);
    let is_silent =
        |name: &&NodeName| !observed.reports.contains_key(*name) && !observed.rollout.skipped.contains(*name);
    let silent: Vec<_> = started.filter(is_silent).cloned().collect();
    if !silent.is_empty() {
        return Err(invalid(format!(
            "not connected, and so perhaps ahead: {}\n  fix: wait for them, or go on without each: `towline rollout skip NODE`",
            abridge(&silent)
        )));
    }
    if observed.kube.is_none() && !state.serving(render::APISERVER).is_empty() {
        return Err(invalid(
            "Kubernetes has not listed its nodes yet; try again. If its CA was rotated after the backup, restore a later one",
        ));
    }
    observed.strangers().map_or(Ok(()), |(problem, fix)| Err(invalid(format!("{problem}\n  fix: {fix}"))))
}

/// Takes what the nodes that are ahead run now as what they were assigned, so that thawing itself changes nothing.
/// One that is not connected freezes the cluster again when it comes back.
pub(super) fn thaw(state: &State, rollout: &mut Rollout) -> Result<Vec<Action>> {
    let (observed, mut actions) = (&state.observed, Vec::new());
    let mut floors = observed.ledger.floors.clone();
    if let Some(Freeze::Restored { applied }) = rollout.freeze.take() {
        check_restored(state, applied)?;
    }
    let ahead = std::mem::take(&mut rollout.ahead);
    if ahead.is_empty() {
        return Ok(actions);
    }
    let last = rollout.queue.last().copied().unwrap_or(rollout.plan);
    for (name, report) in observed.reports.iter().filter(|(name, _)| ahead.contains(*name)) {
        if report.held.is_some_and(|held| held.epoch.max(held.sequence) > MAX_ORDER) {
            return Err(invalid(format!("{name} reports an impossible assignment; `towline rollout skip {name}`")));
        }
        let mut assignment = Assignment { order: report.held, ..Assignment::default() };
        for (step_name, step) in report.steps.iter().filter(|(_, step)| !step.running.is_empty()) {
            // Only what some plan rendered for this very node, or a node could claim another's steps and secrets.
            let planned =
                state.plans.iter().flat_map(|it| it.all()).filter_map(|plan| plan.steps_of(name)?.get(step_name));
            let known = planned.chain(state.steps_of(name)).find(|it| it.digest().to_string() == step.running);
            let known = known.ok_or_else(|| {
                invalid(format!("{name} runs a version of {step_name} that this controller does not know; apply the spec that the cluster runs, then thaw"))
            })?;
            assignment.steps.insert(
                step_name.clone(),
                Slot { digest: step.running.clone(), attempt: step.attempt, ..Slot::default() },
            );
            if let (Tier::Etcd | Tier::ApiServer, Some(release)) = (known.tier(), &known.release)
                && floors.get(&known.tier()).is_none_or(|floor| floor.minor < release.minor)
            {
                floors.insert(known.tier(), Floor { minor: release.minor, plan: last });
            }
        }
        rollout.epoch = rollout.epoch.max(report.held.map_or(0, |held| held.epoch));
        let turns = observed.assigned.get(name).map_or(0, |it| it.turns);
        actions
            .push(Action::Assign(name.clone(), Assigned { assignment, turns, installed: true, ..Assigned::default() }));
    }
    rollout.epoch = rollout.epoch.saturating_add(1);
    if floors != observed.ledger.floors && !rollout.queue.is_empty() {
        // The nodes are past the earlier passes.
        rollout.queue.pop();
        rollout.begin(&[last]);
    }
    actions.extend(floors.into_iter().map(|(tier, floor)| Action::Amend(Amendment::Floor(tier, floor))));
    Ok(actions)
}
