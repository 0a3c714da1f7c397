//! The one engine behind every operation: from the plans and what is observed, to what must happen next.
//!
//! It keeps four things true. A step first starts only after what it waits for. Changes go tier by tier, canary
//! first. A disruption needs a grant, which budgets, quorum and version skew must all allow. A one-way change
//! follows a snapshot and a raised floor.

mod adoption;
mod agent;
mod budget;
mod chore;
mod cluster;
mod decision;
mod depart;
mod downtime;
mod freeze;
mod grant;
mod images;
mod install;
mod leave;
mod node;
mod observed;
mod quorum;
mod renew;
mod retry;
mod rotation;
mod stored;
mod turn;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use agent::Agent;
pub use decision::*;
pub use node::{Change, changes};
pub use observed::*;
pub use quorum::Job;
pub use renew::Renewal;
pub use rotation::Duty;
pub use stored::*;

use towline_proto::{NodeName, StepReport, StepState, Tier};

use self::node::Node;
use crate::{Plan, Target, ledger::Amendment, skew::Skew};

pub fn advance(plans: &Plans, observed: &Observed, now: Now) -> Decision {
    let mut engine = Engine::new(plans, observed, now);
    if observed.rollout.is_frozen() {
        return engine.stand_still();
    }
    if let owed @ [_, ..] = observed.rollout.owed(&plans.active.header) {
        return engine.amend(owed);
    }
    if observed.ledger.is_reset {
        return engine.dissolve();
    }
    if let Some(restoring) = &observed.ledger.data.restore {
        return engine.hold_still(restoring);
    }
    if engine.forget_missing() {
        return engine.finish(Vec::new());
    }
    let mut nodes = engine.enrolled_nodes();
    nodes.iter_mut().for_each(|node| engine.start_stopped(node));
    engine.hold_back(&mut nodes);
    engine.stage(&mut nodes);
    engine.load_images(&mut nodes);
    for node in &mut nodes {
        engine.start_steps(node);
        engine.owe_chore(node);
    }
    engine.continue_turns(&mut nodes);
    engine.continue_renewals(&mut nodes);
    let nodes_done = engine.grant_turns(&mut nodes);
    engine.grant_renewals(&mut nodes);
    engine.find_stale_nodes();
    engine.turn_over(&nodes);
    for node in &mut nodes {
        engine.confirm(node);
    }
    let nodes_done = nodes_done && engine.keys_have_spread(&nodes);
    let cluster_done = engine.converge_cluster(nodes_done);
    engine.tidy_node_objects(&nodes);
    engine.steer_daemon_set(&nodes);
    let mut staying = nodes.iter().filter(|node| !observed.ledger.is_leaving(node.name));
    let confirmed = staying.all(|node| node.assigned.confirmed || !node.assigned.is_started() || engine.skips(node));
    // All else may need a write, which a full etcd refuses until the next pass has disarmed its alarm.
    let precedes_disarming =
        !plans.queued.is_empty() && plans.active.header.chore.as_ref().is_some_and(|it| it.tier == Tier::Etcd);
    let settled = nodes_done
        && (precedes_disarming || cluster_done && confirmed && !engine.unstarted && engine.keys_may_move_on());
    engine.conclude(&nodes, settled);
    engine.finish(nodes)
}

struct Engine<'a> {
    plans: &'a Plans,
    plan: &'a Plan,
    observed: &'a Observed,
    now: Now,
    /// As this pass leaves it.
    rollout: Rollout,
    /// Every version that is assigned or running.
    skew: Skew,
    /// What is still being downloaded. Nothing starts or changes until the controller has verified it all.
    downloading: Option<String>,
    loading: images::Loading<'a>,
    /// Steps that are healthy on at least one node.
    healthy: BTreeSet<&'a str>,
    /// For each step, a node that has been given it and is not skipped: its canary, until it is healthy somewhere.
    first_holders: BTreeMap<&'a str, &'a NodeName>,
    /// Some step is still being withheld from its first start.
    unstarted: bool,
    /// Tiers in which some node has a disruption ahead of it.
    disruptive: BTreeSet<Tier>,
    decision: Decision,
}

impl<'a> Engine<'a> {
    fn new(plans: &'a Plans, observed: &'a Observed, now: Now) -> Self {
        let (mut skew, mut first_holders) = (Skew::default(), BTreeMap::new());
        for (name, assigned) in &observed.assigned {
            for step in assigned.assignment.steps.keys().filter(|_| !observed.rollout.skipped.contains(name)) {
                first_holders.entry(&**step).or_insert(name);
            }
            let running = observed.reports.get(name).into_iter().flat_map(|it| it.steps.values()).map(|it| &it.running);
            let digests = assigned.assignment.steps.values().map(|slot| &slot.digest).chain(running);
            digests.filter_map(|digest| observed.step(digest)).for_each(|step| skew.add(name, step));
            // A node that is lost in its turn may come back on either version.
            let before = assigned.turn.iter().flat_map(|turn| turn.before.values());
            before.filter_map(|digest| observed.steps.get(digest)).for_each(|step| skew.add(name, step));
        }
        let reported = observed.reports.values().flat_map(|report| &report.steps);
        let serves = |step: &StepReport| matches!(step.state(), StepState::Healthy | StepState::Reverted);
        let healthy = reported.filter(|(_, step)| serves(step)).map(|(name, _)| &**name).collect();
        let (rollout, decision) = (observed.rollout.clone(), Decision::default());
        Self {
            plans,
            plan: &plans.active,
            observed,
            now,
            rollout,
            skew,
            downloading: None,
            loading: images::Loading::default(),
            healthy,
            first_holders,
            unstarted: false,
            disruptive: BTreeSet::new(),
            decision,
        }
    }

    /// A plan's steps assume its amendments, so nothing of it is assigned until they are recorded.
    fn amend(mut self, amendments: &[Amendment]) -> Decision {
        match self.rollout.why_stopped() {
            Some(reason) => self.wait(Target::Cluster, Urgency::Queued.because(reason)),
            None => {
                self.decision.actions.extend(amendments.iter().cloned().map(Action::Amend));
                self.rollout.amended = self.rollout.plan;
            }
        }
        let nodes = if self.decision.actions.is_empty() { self.only_renew() } else { Vec::new() };
        self.finish(nodes)
    }

    fn wait(&mut self, target: Target, blocker: Blocker) {
        let blockers = self.decision.waiting.entry(target).or_default();
        if blockers.iter().all(|it| (&it.step, &it.reason) != (&blocker.step, &blocker.reason)) {
            blockers.push(blocker);
        }
    }

    /// Asks for an errand, and returns what it has found so far.
    fn ask(&mut self, errand: Errand) -> Option<&'a Finding> {
        let finding = self.observed.findings.get(&errand);
        self.decision.errands.insert(errand);
        finding
    }

    /// Asks for an errand that must be done, and says why it is not yet.
    fn require(&mut self, errand: Errand, doing: &str) -> Result<(), Blocker> {
        match self.ask(errand).map(|finding| &finding.result) {
            Some(Found::Done) => Ok(()),
            Some(Found::Failed(error)) => Err(Urgency::Fatal.because(error)),
            Some(Found::Pending(reason)) => Err(Urgency::Working.because(format!("{doing}: {reason}"))),
            _ => Err(Urgency::Working.because(doing)),
        }
    }

    /// How long an errand has been giving the same kind of result.
    fn age(&self, errand: &Errand) -> Duration {
        self.observed.findings.get(errand).map_or(Duration::ZERO, |it| self.now.monotonic.saturating_sub(it.since))
    }

    fn skips(&self, node: &Node) -> bool {
        self.rollout.skipped.contains(node.name)
    }

    /// Stops the rollout at its first failure. A canary's is rolled back, unless this is already a rollback.
    fn halt(&mut self, failure: Failure, canary: bool) {
        if matches!(self.rollout.state, State::Running | State::Paused) {
            // Going back past a plan that never completed would disrupt nodes that no preview named.
            let one_back = self.rollout.last_good == Some(self.plan.header.parent);
            // The plan before an amendment no longer fits the ledger.
            let undo = canary && one_back && self.rollout.undoing.is_none() && self.plan.header.amendments.is_empty();
            self.rollout.state = State::Halted { failure, undo };
        }
    }

    fn conclude(&mut self, nodes: &[Node], settled: bool) {
        let in_flight = nodes.iter().any(|node| node.assigned.turn.is_some() && !self.skips(node));
        let rollout = &mut self.rollout;
        self.decision.roll_back = matches!(rollout.state, State::Halted { undo: true, .. }) && !in_flight;
        if !settled || !rollout.is_running() {
            return;
        }
        rollout.outcomes.insert(rollout.plan, Outcome::Completed);
        rollout.last_good = Some(rollout.plan);
        if !rollout.queue.is_empty() {
            rollout.plan = rollout.queue.remove(0);
            rollout.proven.clear();
            if rollout.pause_before.contains(&rollout.plan) {
                rollout.state = State::Paused;
            }
        }
    }

    fn finish(mut self, nodes: Vec<Node>) -> Decision {
        self.decision.actions.extend(nodes.into_iter().filter_map(Node::into_action));
        if self.rollout != self.observed.rollout {
            self.decision.actions.push(Action::Rollout(self.rollout));
        }
        self.decision
    }
}
