//! Chooses which nodes change next: the lowest tier that has changes, its canary alone, then as many as may.

use std::collections::BTreeSet;

use towline_proto::{SealedStep, Tier};

use super::{Action, Blocker, Engine, Errand, Urgency, budget::Budget, install::disconnected, node::Node};
use crate::{
    Cost,
    ledger::{Amendment, Floor},
    transition::{holds_data, minor},
};

impl<'a> Engine<'a> {
    /// Returns whether no node has a change left or under way.
    pub(super) fn grant_turns(&mut self, nodes: &mut [Node<'a>]) -> bool {
        let present: Vec<_> = nodes.iter().filter(|node| !self.skips(node)).collect();
        // A skipped member's grant counts only in its own tier's budget.
        let in_flight = present.iter().filter_map(|node| Some((node.name, node.assigned.turn.as_ref()?)));
        let earlier = in_flight.clone().find(|(_, turn)| turn.plan != self.rollout.plan).map(|(name, _)| name);
        let pending =
            present.iter().flat_map(|node| node.changes.iter().map(|it| it.tier()).chain(node.chore.map(|it| it.tier)));
        let Some(tier) = pending.chain(in_flight.clone().map(|(_, turn)| turn.tier)).min() else { return true };
        let other_tier = in_flight.clone().find(|(_, turn)| turn.tier != tier).map(|(name, _)| name);
        let mut canary = in_flight.clone().next().map(|(name, _)| name);

        // A node whose turn ended in this pass is judged afresh in the next.
        let idle = |node: &Node| node.assigned.turn.is_none() && !node.had_turn();
        let barrier = match earlier.or(other_tier) {
            Some(name) => Some(format!("{name} is still busy with an earlier change")),
            None if nodes.iter().any(|node| node.had_turn() && node.assigned.turn.is_none()) => {
                Some("a turn is ending".into())
            }
            None => self.barrier(nodes).or_else(|| self.await_renewals(nodes, tier)),
        };
        let mut candidates = Vec::new();
        for (index, node) in nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| idle(node) && (!node.changes.is_empty() || node.chore.is_some()))
        {
            match self.readiness(node, tier, barrier.as_deref()) {
                _ if self.skips(node) => {}
                Ok(cost) => candidates.push((index, cost)),
                Err(blocker) => self.wait(node.target(), blocker),
            }
        }
        if candidates.is_empty() {
            return false;
        }

        let disruptive = candidates.iter().any(|&(_, cost)| cost > Cost::Nothing);
        let mut budget = Budget::new(self, nodes, tier, disruptive);
        // The canary should show the worst that the change does. If that restarts nothing, only a Ready node can.
        let is_ready = |node: &Node| self.observed.kube_node(node.name).is_some_and(|it| it.ready);
        candidates.sort_by_key(|&(index, cost)| {
            let (node, quiet) = (&nodes[index], cost == Cost::Nothing);
            (quiet, quiet && !is_ready(node), budget.rank(node), node.stakes().len())
        });
        for (index, cost) in candidates {
            let admitted = match canary.filter(|_| !self.rollout.proven.contains(&tier)) {
                Some(canary) => Err(Urgency::Queued.because(format!("{canary} goes first, as the canary"))),
                None => self.admit(nodes, index, tier, cost, &budget),
            };
            let node = &mut nodes[index];
            match admitted {
                Ok(()) => {
                    budget.spend(node, cost);
                    canary = canary.or(Some(node.name));
                    self.begin_turn(node, tier, cost);
                }
                Err(blocker) => self.wait(node.target(), blocker),
            }
        }
        false
    }

    /// What keeps every node from changing.
    fn barrier(&mut self, nodes: &[Node]) -> Option<String> {
        if let Some(reason) = self.rollout.why_stopped() {
            return Some(reason.into());
        }
        // Everything is staged everywhere first, so that a full disk stops a rollout before it starts, not halfway.
        let can_stage = |node: &&Node| node.report.is_some() && node.hold().is_none() && !self.skips(node);
        let staging: Vec<_> = nodes.iter().filter(can_stage).filter(|node| !self.has_staged_operation(node)).collect();
        staging.iter().for_each(|node| self.wait(node.target(), Urgency::Working.because("staging")));
        self.downloading.clone().or(staging.first().map(|node| format!("{} is still staging", node.name)))
    }

    fn has_staged_operation(&self, node: &Node) -> bool {
        let steps = self.plans.all().filter_map(|plan| plan.steps_of(node.name)).flat_map(|steps| steps.values());
        let changing = |step: &SealedStep| node.assigned.digest(&step.name).is_some_and(|it| it != step.digest());
        // The rest may be more than the present agent understands.
        let agent_only = node.awaits_agent();
        steps
            .filter(|step| changing(step) && (!agent_only || step.tier() == Tier::Agent))
            .all(|step| node.has_staged(step))
    }

    /// The cost of a node's turn in this tier, if nothing but budgets stands in its way.
    pub(super) fn readiness(&mut self, node: &Node, tier: Tier, barrier: Option<&str>) -> Result<Cost, Blocker> {
        if node.report.is_none() {
            return Err(disconnected()
                .next(format!("start its agent, or go on without it: `towline rollout skip {}`", node.name)));
        }
        if let Some(reason) = node.hold() {
            return Err(Urgency::Stalled
                .because(format!("it is on hold: {reason}"))
                .next(format!("run `towline-agent release` there, or `towline rollout skip {}`", node.name)));
        }
        if let Some(reason) = barrier {
            let staging = self.rollout.is_running() && !self.has_staged_operation(node);
            return Err(if staging { Urgency::Working.because("staging") } else { Urgency::Queued.because(reason) });
        }
        let cost = node.cost_in(tier).ok_or_else(|| Urgency::Queued.because(format!("{} first", goes_first(tier))))?;
        if cost > Cost::Nothing && self.rollout.undoing.is_none() {
            self.await_window()?;
        }
        if let Some(conflict) = node.changes_in(tier).find_map(|change| self.skew.conflict(change.to?)) {
            return Err(Urgency::Stalled.because(conflict).next("let that node catch up first"));
        }
        if cost == Cost::Drain && node.assigned.deferred {
            let rehearsal = Errand::Rehearse { node: node.name.clone(), turn: node.assigned.turns };
            self.require(rehearsal, "its drain is blocked")
                .map_err(|it| Blocker { urgency: Urgency::Stalled, ..it })?;
        }
        Ok(cost)
    }

    pub(super) fn await_window(&self) -> Result<(), Blocker> {
        let windows = &self.plan.spec().rollout.windows;
        if windows.is_empty() || windows.iter().any(|window| window.is_open(self.now.unix_seconds)) {
            return Ok(());
        }
        let windows: Vec<_> = windows.iter().map(ToString::to_string).collect();
        Err(Urgency::Stalled.because(format!("waiting for a maintenance window ({} UTC)", windows.join("; "))))
    }

    fn admit(&mut self, nodes: &[Node], index: usize, tier: Tier, cost: Cost, budget: &Budget) -> Result<(), Blocker> {
        let node = &nodes[index];
        budget.allows(node, cost)?;
        self.snapshot_before_converting(node, tier)?;
        self.admit_chore(nodes, node)?;
        for step in node.changes_in(tier).filter_map(|change| change.to) {
            // etcd keeps to its old format until its last member has the new version.
            let behind = |other: &Node| {
                let held =
                    other.assigned.assignment.steps.get(&step.name).and_then(|slot| self.observed.step(&slot.digest));
                other.name != node.name && held.is_some_and(|held| minor(held) < minor(step))
            };
            self.clear_floor(step, tier != Tier::Etcd || !nodes.iter().any(behind))?;
        }
        Ok(())
    }

    /// Before a step may pass its tier's floor: a snapshot, and then, if it is `irreversible`, the new floor.
    pub(super) fn clear_floor(&mut self, step: &SealedStep, irreversible: bool) -> Result<(), Blocker> {
        let (tier, plan) = (step.tier(), self.rollout.plan);
        let floor = self.observed.ledger.floors.get(&tier);
        if !holds_data(tier) || floor.is_some_and(|floor| floor.minor >= minor(step)) {
            return Ok(());
        }
        let has_data = self.rollout.last_good.is_some() || self.healthy.contains(crate::render::ETCD);
        if floor.is_some() && has_data && self.observed.rollout.snapshot != plan {
            self.require(Errand::Snapshot { plan }, "taking a snapshot of etcd")?;
            self.rollout.snapshot = plan;
            return Err(Urgency::Queued.because("recording the snapshot"));
        }
        if !irreversible {
            return Ok(());
        }
        let raise = Action::Amend(Amendment::Floor(tier, Floor { minor: minor(step), plan }));
        if !self.decision.actions.contains(&raise) {
            self.decision.actions.push(raise);
        }
        Err(Urgency::Queued.because("recording the version floor"))
    }

    /// The nodes that have been given a step of this tier.
    pub(super) fn members(&self, tier: Tier) -> BTreeSet<towline_proto::NodeName> {
        let has_tier = |assigned: &super::Assigned| {
            assigned
                .assignment
                .steps
                .values()
                .any(|slot| self.observed.step(&slot.digest).is_some_and(|it| it.tier() == tier))
        };
        self.observed.assigned.iter().filter(|(_, assigned)| has_tier(assigned)).map(|(name, _)| name.clone()).collect()
    }
}

fn goes_first(tier: Tier) -> &'static str {
    match tier {
        Tier::Agent => "the agents go",
        Tier::Etcd => "etcd goes",
        Tier::ApiServer => "the API servers go",
        Tier::Controllers => "the controller managers and schedulers go",
        _ => "other nodes go",
    }
}
