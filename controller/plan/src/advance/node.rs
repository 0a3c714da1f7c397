//! One node as the engine sees it: what the plan wants, what it was told, and what it says.

use std::borrow::Cow;

use towline_proto::{Digest, NodeName, Order, Report, SealedStep, Slot, StepReport, StepState, Tier};

use super::{Action, Assigned, Observed};
use crate::{Cost, Steps, Target, Transition, render, transition};

pub(super) struct Node<'a> {
    pub name: &'a NodeName,
    pub steps: &'a Steps,
    /// `None` while the agent is not connected.
    pub report: Option<&'a Report>,
    pub assigned: Cow<'a, Assigned>,
    /// As of the start of this pass.
    pub changes: Vec<Change<'a>>,
    /// What it has yet to run, once it has no other change.
    pub chore: Option<&'a crate::Chore>,
    stored: Option<&'a Assigned>,
    next_order: Order,
}

/// A step that has run on a node, and that the plan wants otherwise.
pub struct Change<'a> {
    pub from: &'a SealedStep,
    /// `None` to remove it.
    pub to: Option<&'a SealedStep>,
    pub transition: Transition,
}

impl Change<'_> {
    pub fn tier(&self) -> Tier {
        self.from.tier()
    }
}

/// How a node's assignment differs from `steps`. Previews use this too, so they cannot disagree with a rollout.
pub fn changes<'a>(
    steps: &'a Steps,
    assigned: &Assigned,
    report: Option<&Report>,
    observed: &'a Observed,
) -> Vec<Change<'a>> {
    let change = |(name, slot): (&String, &Slot)| {
        let (from, to) = (&**observed.step(&slot.digest)?, steps.get(name).map(|step| &**step));
        let reported = report.and_then(|it| it.steps.get(name)).filter(|it| it.running != slot.digest);
        // After a failure or a skip, what runs is not what was assigned.
        let running = reported.and_then(|it| observed.step(&it.running));
        let failed = reported.is_some_and(|it| {
            it.attempt == slot.attempt && matches!(it.state(), StepState::Failed | StepState::Reverted)
        });
        let mut transition = match to {
            Some(to) if to.digest() == from.digest() && !(failed && running.is_some()) => return None,
            Some(to) => transition(from, to),
            None if name == render::KUBELET => Transition { cost: Cost::Drain, one_way: false },
            None => Transition { cost: Cost::Restart, one_way: false },
        };
        if let Some((running, to)) = running.zip(to) {
            transition.cost = transition.cost.max(crate::transition(running, to).cost);
        }
        if failed && from.unit().is_some() {
            transition.cost = transition.cost.max(Cost::Restart);
        }
        Some(Change { from, to, transition })
    };
    assigned.assignment.steps.iter().filter_map(change).collect()
}

/// Whether the agent is done with a slot, for better or worse.
pub(super) fn has_ended(state: StepState) -> bool {
    matches!(state, StepState::Healthy | StepState::Unhealthy | StepState::Failed | StepState::Reverted)
}

impl<'a> Node<'a> {
    pub fn new(name: &'a NodeName, steps: &'a Steps, observed: &'a Observed) -> Self {
        let (stored, report) = (observed.assigned.get(name), observed.reports.get(name));
        let assigned = stored.map(Cow::Borrowed).unwrap_or_default();
        let sequence = assigned.assignment.order.map_or(0, |order| order.sequence).saturating_add(1);
        let changes = changes(steps, &assigned, report, observed);
        Self {
            name,
            steps,
            report,
            assigned,
            changes,
            chore: None,
            stored,
            next_order: Order { epoch: observed.rollout.epoch, sequence },
        }
    }

    /// Whether it held a grant when this pass began.
    pub fn had_turn(&self) -> bool {
        self.stored.is_some_and(|stored| stored.turn.is_some())
    }

    pub fn target(&self) -> Target {
        Target::Node(self.name.clone())
    }

    /// What the agent says of a step, if that is about the slot that it has now.
    pub fn answer(&self, step: &str) -> Option<&'a StepReport> {
        let (slot, answer) = (self.assigned.assignment.steps.get(step)?, self.report?.steps.get(step)?);
        (answer.digest == slot.digest && answer.attempt == slot.attempt).then_some(answer)
    }

    pub fn state(&self, step: &str) -> StepState {
        self.answer(step).map_or(StepState::Unspecified, StepReport::state)
    }

    /// The version that last proved healthy.
    pub fn running(&self, step: &str) -> Option<Digest> {
        self.report?.steps.get(step)?.running.parse().ok()
    }

    /// Whether there may be pods to protect. A node that cannot be asked is taken to have some.
    pub fn has_pods(&self) -> bool {
        self.assigned.assignment.steps.contains_key(render::KUBELET)
            && (self.report.is_none() || self.running(render::KUBELET).is_some())
    }

    /// Whether the agent may yet act on a slot that can need a drain. A skip ends a turn, but recalls no assignment.
    pub fn may_still_switch(&self) -> bool {
        let undecided = |step: &SealedStep| {
            self.answer(&step.name).is_none_or(|it| {
                it.running != it.digest && !matches!(it.state(), StepState::Failed | StepState::Reverted)
            })
        };
        !self.assigned.confirmed && self.steps.values().any(|step| !step.drain_key.is_empty() && undecided(step))
    }

    /// Whether the agent may yet act on a slot of this tier. A turn that is called off can end before it has.
    pub fn is_undecided_in(&self, tier: Tier) -> bool {
        let mut steps = self.steps.values().filter(|step| step.tier() == tier);
        !self.assigned.confirmed
            && steps.any(|step| self.assigned.digest(&step.name).is_some() && !has_ended(self.state(&step.name)))
    }

    pub fn has_staged(&self, step: &SealedStep) -> bool {
        self.report.is_some_and(|report| report.staged.contains(&step.digest().to_string()))
    }

    pub fn hold(&self) -> Option<&'a str> {
        self.report.map(|report| &*report.hold).filter(|reason| !reason.is_empty())
    }

    pub fn changes_in(&self, tier: Tier) -> impl Iterator<Item = &Change<'a>> {
        self.changes.iter().filter(move |change| change.tier() == tier)
    }

    pub fn cost_in(&self, tier: Tier) -> Option<Cost> {
        let chore = self.chore.filter(|it| it.tier == tier).map(|it| it.cost);
        self.changes_in(tier).map(|change| change.transition.cost).chain(chore).max()
    }

    /// Writes a slot as a new attempt. A permit that has not been used yet stays with it.
    pub fn assign(&mut self, step: &str, digest: Digest, restart: bool, one_way: bool) -> &mut Slot {
        let assigned = self.assigned.to_mut();
        assigned.confirmed = false;
        assigned.assignment.remove.retain(|name| name != step);
        let slot = assigned.assignment.steps.entry(step.into()).or_default();
        *slot = Slot {
            digest: digest.into(),
            attempt: self.next_order.sequence,
            restart,
            one_way,
            permit: slot.permit.take(),
            ..Slot::default()
        };
        slot
    }

    /// Grants the restart of one run of a step's unit. The node stays confirmed, since it has all that the plan wants.
    pub fn end_run(&mut self, step: &str, run: &str) {
        if let Some(slot) = self.assigned.to_mut().assignment.steps.get_mut(step) {
            (slot.attempt, slot.restart, slot.ends_run) = (self.next_order.sequence, true, run.into());
        }
    }

    pub fn remove(&mut self, step: &str) {
        let assigned = self.assigned.to_mut();
        assigned.confirmed = false;
        assigned.assignment.steps.remove(step);
        assigned.assignment.remove.push(step.into());
    }

    /// Why the agent will not take a step off the node yet.
    pub fn keeps(&self, step: &str) -> Option<&'a str> {
        let answer = self.report?.steps.get(step).filter(|it| it.state() == StepState::Failed);
        let removing = self.assigned.assignment.remove.iter().any(|it| it == step);
        answer.filter(|_| removing)?.trouble.as_ref().map(|trouble| &*trouble.error)
    }

    pub fn has_removed(&self, step: &str) -> bool {
        let is_current = |report: &Report| report.held >= self.assigned.assignment.order;
        self.report.is_some_and(|report| is_current(report) && !report.steps.contains_key(step))
    }

    pub fn into_action(self) -> Option<Action> {
        let Cow::Owned(mut assigned) = self.assigned else { return None };
        let stored = self.stored.cloned().unwrap_or_default();
        if assigned.assignment != stored.assignment {
            assigned.assignment.order = Some(self.next_order);
        }
        (assigned != stored).then(|| Action::Assign(self.name.clone(), assigned))
    }
}
