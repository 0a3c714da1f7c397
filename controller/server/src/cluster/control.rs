//! What an operator can tell a rollout. Each order works from every state.

use std::sync::Arc;

use anyhow::Result;
use towline_plan::{
    advance::{Action, Assigned, Rollout, State as RunState},
    ledger::{Amendment, Floor},
};
use towline_proto::{Assignment, Slot, Tier, control_request::Order};

use super::{Cluster, State, session::MAX_ORDER};
use crate::refusal::invalid;

impl Cluster {
    pub async fn control(self: &Arc<Self>, order: Order) -> Result<()> {
        let mut state = self.state.lock().await;
        let Some(plans) = &state.plans else {
            return Err(invalid("no spec has been applied yet; run `towline apply`"));
        };
        let (mut rollout, mut actions) = (state.observed.rollout.clone(), Vec::new());
        match order {
            Order::Pause(_) => match &mut rollout.state {
                RunState::Running => rollout.state = RunState::Paused,
                RunState::Halted { undo, .. } => *undo = false,
                RunState::Paused | RunState::Aborted => {}
            },
            Order::Resume(_) if !rollout.ahead.is_empty() => {
                return Err(invalid(
                    "the cluster is frozen, since nodes are ahead of this controller; see `towline status`",
                ));
            }
            Order::Resume(_) => rollout.state = RunState::Running,
            Order::Abort(_) => rollout.state = RunState::Aborted,
            Order::Skip(name) => {
                let node = state.observed.ledger.fleet(plans.active.spec()).into_iter().find(|node| ***node == name);
                let node = node.ok_or_else(|| invalid(format!("cluster {} has no node {name:?}", self.name)))?;
                // Also the way out where one node's word has frozen the cluster.
                rollout.ahead.remove(node);
                rollout.skipped.insert(node.clone());
            }
            Order::Thaw(_) => actions = thaw(&state, &mut rollout)?,
        }
        actions.push(Action::Rollout(rollout));
        self.act(&mut state, actions)?;
        state.fleet_changed = true;
        self.retry(&mut state)
    }
}

/// Takes what the nodes that are ahead run now as what they were assigned, so that thawing itself changes nothing.
/// One that is not connected freezes the cluster again when it comes back.
fn thaw(state: &State, rollout: &mut Rollout) -> Result<Vec<Action>> {
    let (observed, mut actions) = (&state.observed, Vec::new());
    let mut floors = observed.ledger.floors.clone();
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
