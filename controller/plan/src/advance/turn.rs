//! A node's turn, from its grant to its end. No clock ends one: only the node's answer, or the operator.

use std::time::Duration;

use towline_proto::{StepState, Tier};

use super::{
    Blocker, Engine, Errand, Failure, Found, Phase, State, Turn, Urgency,
    install::progress,
    node::{Node, has_ended},
};
use crate::{
    Cost,
    transition::{holds_data, minor, transition},
};

/// How long a blocked drain keeps its place while other nodes could use it.
const DRAIN_PATIENCE: Duration = Duration::from_secs(20);

/// How long Kubernetes has to find a changed node Ready.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(120);

impl<'a> Engine<'a> {
    pub(super) fn begin_turn(&mut self, node: &mut Node, tier: Tier, cost: Cost) {
        let before = node
            .changes_in(tier)
            .map(|it| (it.from.name.clone(), node.running(&it.from.name).unwrap_or(it.from.digest())));
        let was_down = tier == Tier::Node && self.observed.kube_node(node.name).is_some_and(|it| !it.ready);
        let (before, chore) = (before.collect(), node.chore.map(|_| node.stakes()));
        let turn = Turn { plan: self.rollout.plan, tier, cost, phase: Phase::GateBefore, was_down, before, chore };
        let assigned = node.assigned.to_mut();
        (assigned.turn, assigned.turns, assigned.deferred) = (Some(turn.clone()), assigned.turns + 1, false);
        self.enter(node, turn, Phase::GateBefore);
    }

    pub(super) fn continue_turns(&mut self, nodes: &mut [Node<'a>]) {
        let changes = nodes.iter().filter(|node| !self.skips(node)).flat_map(|node| &node.changes);
        self.disruptive = changes.filter(|it| it.transition.cost > Cost::Nothing).map(|it| it.tier()).collect();
        let wants_turn =
            |node: &Node| node.assigned.turn.is_none() && node.cost_in(Tier::Node).is_some() && node.report.is_some();
        let could_drain = |node: &Node| {
            let rehearsal =
                self.observed.findings.get(&Errand::Rehearse { node: node.name.clone(), turn: node.assigned.turns });
            !node.assigned.deferred || rehearsal.is_some_and(|it| matches!(it.result, Found::Done))
        };
        let others_wait = nodes
            .iter()
            .any(|node| wants_turn(node) && node.hold().is_none() && !self.skips(node) && could_drain(node));
        for node in nodes {
            if let Some(turn) = node.assigned.turn.clone() {
                self.continue_turn(node, turn, others_wait && self.rollout.is_running());
                // Its grant may outlast the skip, but the rollout does not wait for it.
                if self.skips(node) {
                    self.decision.waiting.remove(&node.target());
                }
            }
        }
    }

    /// Whether the rollout no longer wants this turn.
    pub(super) fn is_called_off(&self, node: &Node, turn: &Turn) -> bool {
        turn.plan != self.rollout.plan || self.rollout.state == State::Aborted || self.skips(node)
    }

    fn continue_turn(&mut self, node: &mut Node, turn: Turn, others_wait: bool) {
        let errand = Errand::Turn { node: node.name.clone(), turn: node.assigned.turns, phase: turn.phase };
        let halted = matches!(self.rollout.state, State::Halted { .. });
        let owes_gate = turn.phase == Phase::GateAfter && turn.plan == self.rollout.plan && !self.skips(node);
        // The gate stays owed through a halt or an abort, so that a resume cannot pass it by.
        if owes_gate && (halted || self.rollout.state == State::Aborted) {
            return self.wait(node.target(), Urgency::Queued.because("its gate runs when the rollout resumes"));
        }
        let outcome = match turn.phase {
            Phase::Change if turn.chore.is_some() => return self.await_task(node, turn),
            Phase::Change | Phase::Undo => return self.await_agent(node, turn),
            _ if self.is_called_off(node, &turn) => return end(node),
            // After a failure, a node that has not changed yet must not.
            Phase::GateBefore | Phase::Drain if halted => return end(node),
            Phase::GateBefore | Phase::GateAfter => self.require(errand.clone(), "running the gate"),
            Phase::HandOver => self.require(errand.clone(), "handing over its lease"),
            Phase::Drain => self.require(errand.clone(), "draining"),
            Phase::Verify => self.require(errand.clone(), "waiting for Kubernetes to find it Ready"),
            Phase::Uncordon if self.observed.kube_node(node.name).is_some_and(|it| !it.cordoned) => Ok(()),
            Phase::Uncordon => Err(Urgency::Working.because("uncordoning")),
        };
        // A gate or a drain can take long, and another member may have gone down since the grant.
        let stakes = turn.chore.as_ref().filter(|_| turn.phase < Phase::Change);
        let outcome = outcome.and_then(|()| stakes.map_or(Ok(()), |stakes| self.spare(&[], node, stakes)));
        let Err(blocker) = outcome else { return self.leave(node, turn) };
        match turn.phase {
            Phase::Drain if self.age(&errand) > DRAIN_PATIENCE && self.is_blocked(&errand) && others_wait => {
                node.assigned.to_mut().deferred = true;
                end(node);
            }
            Phase::Drain if self.is_blocked(&errand) => {
                let next =
                    format!("remove the cause, or `towline rollout skip {}`, or `towline rollout abort`", node.name);
                self.wait(node.target(), Blocker { urgency: Urgency::Stalled, ..blocker }.next(next));
            }
            Phase::Verify if self.is_blocked(&errand) && self.age(&errand) > VERIFY_TIMEOUT => {
                let error = format!("not Ready after {} s: {}", VERIFY_TIMEOUT.as_secs(), blocker.reason);
                self.fail(node, turn, crate::render::KUBELET, error, String::new());
            }
            Phase::Verify => self.wait(node.target(), Blocker { urgency: Urgency::Working, ..blocker }),
            Phase::GateBefore | Phase::GateAfter if blocker.urgency == Urgency::Fatal => {
                let aftermath = "the rollout is paused; `towline rollout resume` runs the gate again".into();
                let (plan, target, step, log) = (turn.plan, node.target(), "gate".into(), String::new());
                self.halt(Failure { plan, target, step, error: blocker.reason, log, aftermath }, false);
                node.assigned.to_mut().turns += 1;
            }
            _ => self.wait(node.target(), blocker),
        }
    }

    /// Kubernetes has said no, to an eviction or of the node. An API that cannot be reached says nothing.
    fn is_blocked(&self, errand: &Errand) -> bool {
        self.observed.findings.get(errand).is_some_and(|it| matches!(it.result, Found::Failed(_)))
    }

    fn await_agent(&mut self, node: &mut Node, turn: Turn) {
        let called_off = self.is_called_off(node, &turn);
        // The agent may be frozen, and restart its member at any moment. So a quorum's grant outlasts even a skip.
        if self.skips(node) && !holds_data(turn.tier) {
            return end(node);
        }
        let state = |step: &String| match node.assigned.assignment.steps.contains_key(step) {
            true => node.state(step),
            false if node.has_removed(step) => StepState::Healthy,
            false if node.keeps(step).is_some() => StepState::Blocked,
            false => StepState::Starting,
        };
        let states: Vec<_> = turn.before.keys().map(state).collect();
        let ended = |state: &StepState| has_ended(*state);
        if node.report.is_none() {
            return self.wait(node.target(), node.absence());
        }
        let stuck = called_off && states.iter().all(|state| ended(state) || *state == StepState::Blocked);
        let failed = turn.before.keys().find(|step| matches!(state(step), StepState::Failed | StepState::Reverted));
        let undoing = turn.phase == Phase::Undo;
        if undoing && (stuck || states.iter().all(ended)) {
            end(node);
        } else if let Some(step) = failed.filter(|_| !undoing) {
            let trouble = node.answer(step).and_then(|it| it.trouble.clone()).unwrap_or_default();
            self.fail(node, turn.clone(), step, trouble.error, trouble.log);
        } else if states.iter().all(|&state| state == StepState::Healthy) {
            self.leave(node, turn);
        } else if stuck {
            self.enter(node, turn, Phase::Undo);
        } else if let Some(step) = turn.before.keys().find(|step| state(step) == StepState::Unhealthy) {
            let error = node.answer(step).and_then(|it| it.trouble.clone()).unwrap_or_default().error;
            self.wait(node.target(), Urgency::Stalled.because(error).of(step));
        } else if let Some((step, reason)) = turn.before.keys().find_map(|step| Some((step, node.keeps(step)?))) {
            self.wait(node.target(), Urgency::Stalled.because(reason).of(step));
        } else if let Some(step) = turn.before.keys().find(|step| !ended(&state(step))) {
            self.wait(node.target(), progress(node.answer(step)).of(step));
        }
    }

    pub(super) fn fail(&mut self, node: &mut Node, turn: Turn, step: &str, error: String, log: String) {
        let one_way =
            turn.before.keys().any(|name| node.assigned.assignment.steps.get(name).is_some_and(|it| it.one_way));
        let aftermath = match node.state(step) {
            _ if turn.chore.is_some() => {
                "it is not run there again; `towline rollout resume` goes on with the other nodes"
            }
            _ if one_way => "the change is one-way, so it was not put back",
            _ if turn.was_down => &format!(
                "the node was not Ready before the change either; go on without it: `towline rollout skip {}`",
                node.name
            ),
            StepState::Failed => "the previous version is not healthy either",
            _ => "the node is back on what it ran before",
        };
        if turn.plan == self.rollout.plan {
            let failure = Failure {
                plan: turn.plan,
                target: node.target(),
                step: step.into(),
                error,
                log,
                aftermath: aftermath.into(),
            };
            let can_undo = !one_way && !turn.was_down && turn.chore.is_none();
            self.halt(failure, can_undo && !self.rollout.proven.contains(&turn.tier));
        }
        self.enter(node, turn, Phase::Undo);
    }

    pub(super) fn leave(&mut self, node: &mut Node, turn: Turn) {
        let next = match turn.phase {
            Phase::GateBefore => Phase::Drain,
            Phase::Drain => Phase::Change,
            Phase::Change => Phase::HandOver,
            Phase::HandOver => Phase::Verify,
            Phase::Verify => Phase::Uncordon,
            Phase::Uncordon => Phase::GateAfter,
            Phase::GateAfter | Phase::Undo => {
                // A change that restarts nothing says nothing about those that do.
                let telling = turn.cost > Cost::Nothing || !self.disruptive.contains(&turn.tier);
                if turn.plan == self.rollout.plan && telling {
                    self.rollout.proven.insert(turn.tier);
                }
                return end(node);
            }
        };
        self.enter(node, turn, next);
    }

    /// Enters a phase, or passes through it if this turn has no use for it.
    fn enter(&mut self, node: &mut Node, turn: Turn, phase: Phase) {
        let (turn, gates) = (Turn { phase, ..turn }, &self.plan.spec().rollout.gates);
        let disturbs_pods = turn.tier == Tier::Node && turn.cost > Cost::Nothing && node.has_pods();
        let is_canary = turn.tier == Tier::Node && !self.rollout.proven.contains(&turn.tier);
        let needed = match phase {
            Phase::GateBefore => disturbs_pods && gates.before.is_some(),
            Phase::GateAfter => disturbs_pods && gates.after.is_some(),
            Phase::Drain | Phase::Uncordon => disturbs_pods && turn.cost == Cost::Drain,
            // A setting can break a node without restarting anything. With no API, it may be the cure.
            Phase::Verify => disturbs_pods || is_canary && node.has_pods() && self.observed.kube.is_some(),
            Phase::HandOver => turn.tier == Tier::Controllers && turn.cost > Cost::Nothing,
            Phase::Change | Phase::Undo => true,
        };
        if !needed {
            return self.leave(node, turn);
        }
        match phase {
            Phase::Change if turn.chore.is_some() => self.give_task(node),
            Phase::Change => self.switch(node, &turn),
            Phase::Undo => self.switch_back(node, &turn),
            _ => {}
        }
        node.assigned.to_mut().turn = Some(turn);
    }

    fn switch(&mut self, node: &mut Node, turn: &Turn) {
        let floor = self.observed.ledger.floors.get(&turn.tier).map_or(0, |floor| floor.minor);
        let changes: Vec<_> = node.changes_in(turn.tier).map(|it| (it.from, it.to, it.transition.cost)).collect();
        for (from, to, cost) in changes.into_iter().filter(|(from, ..)| turn.before.contains_key(&from.name)) {
            let Some(to) = to else {
                node.remove(&from.name);
                continue;
            };
            let before = turn.before.get(&to.name).and_then(|digest| self.observed.steps.get(digest));
            node.assign(&to.name, to.digest(), cost > Cost::Nothing, before.is_some_and(|it| minor(it) < floor));
            self.skew.add(node.name, to);
        }
    }

    /// The agent has put back the step that failed. This puts back its neighbours, so that the node is wholly old.
    fn switch_back(&mut self, node: &mut Node, turn: &Turn) {
        for (name, &digest) in &turn.before {
            let slot = node.assigned.assignment.steps.get(name);
            if !slot.is_some_and(|slot| slot.one_way) {
                let steps =
                    slot.and_then(|slot| self.observed.step(&slot.digest)).zip(self.observed.steps.get(&digest));
                let restart = steps.is_none_or(|(new, old)| transition(new, old).cost > Cost::Nothing);
                node.assign(name, digest, restart, false);
            }
        }
    }
}

/// A task goes with its grant, so a node that was skipped does not reboot under its pods.
pub(super) fn end(node: &mut Node) {
    let assigned = node.assigned.to_mut();
    (assigned.turn, assigned.assignment.task) = (None, None);
}
