//! A restore's stops and starts. The operator has accepted the downtime, so they take no turns and spend no budget,
//! and they need neither a quorum nor the API.

use towline_proto::{NodeName, SealedStep, StepState, after, resource::Kind};

use super::{
    Action, Applied, Blocker, Decision, Engine, Errand, Urgency,
    install::progress,
    node::{Change, Node},
    turn,
};
use crate::{
    Target,
    ledger::{Amendment, Enrolled, Move, Restoring},
    render::{ETCD, restore},
};

impl<'a> Engine<'a> {
    /// All that happens while the control plane is to be stopped. Every other change waits for it to start again.
    pub(super) fn hold_still(mut self, restoring: &Restoring) -> Decision {
        self.rollout.skipped.extend(restoring.without.iter().cloned());
        let mut nodes = self.enrolled_nodes();
        self.stage(&mut nodes);
        let leave = self.may_stop(&nodes, restoring);
        let mut settled = leave.is_ok();
        for node in &mut nodes {
            if leave.is_ok() {
                self.stop(node, restoring);
            }
            let blockers = self.still_running(node, restoring);
            settled &= blockers.is_empty();
            if blockers.is_empty() || leave.is_err() {
                self.wait(node.target(), Urgency::Queued.because("etcd is being restored"));
            } else {
                blockers.into_iter().for_each(|blocker| self.wait(node.target(), blocker));
            }
        }
        if let Err(blocker) = leave {
            self.wait(Target::Cluster, blocker);
        } else if settled && restoring.filling {
            // The snapshot has the controller's objects as they were then.
            let stale = |(name, it): (&String, &Applied)| {
                Action::Apply(name.clone(), Some(Applied { healthy: false, ..it.clone() }))
            };
            self.decision.actions.extend(self.observed.applied.iter().map(stale));
        }
        self.conclude(&nodes, settled);
        self.finish(nodes)
    }

    /// Whatever can fail without downtime does so first.
    fn may_stop(&mut self, nodes: &[Node], restoring: &Restoring) -> Result<(), Blocker> {
        let again = if restoring.filling { "" } else { ", or `towline etcd restore --cancel`" };
        let again = format!("run `towline etcd restore` again{again}");
        if self.rollout.queue.is_empty() {
            return Err(Urgency::Fatal.because("a restore of etcd was left unfinished").next(again));
        }
        if let Some(reason) = self.rollout.why_stopped() {
            return Err(Urgency::Stalled.because(format!("{reason} in a restore")).next("`towline rollout resume`"));
        }
        let check = Errand::VerifySnapshot { name: restoring.snapshot.name(), sha256: restoring.snapshot.sha256 };
        self.require(check, "verifying the snapshot")
            .map_err(|it| if it.urgency == Urgency::Fatal { it.next(&again) } else { it })?;
        let plans = self.plans;
        for (name, _) in
            self.plan.nodes().filter(|(name, it)| it.contains_key(ETCD) && !restoring.without.contains(*name))
        {
            let Some(node) = nodes.iter().find(|node| node.name == name && node.report.is_some()) else {
                let next = format!("bring it back, or `towline etcd restore --without {name}`");
                return Err(Urgency::Stalled.because(format!("{name} is away, or not fit to be a member")).next(next));
            };
            if !plans.all().filter_map(|plan| plan.steps_of(name)?.get(ETCD)).all(|step| node.has_staged(step)) {
                return Err(Urgency::Working.because(format!("{name} is still staging")));
            }
        }
        Ok(())
    }

    /// The steps that this node is to have stopped. One that it never had is left alone, unless its data is wanted.
    fn stopping(&self, node: &Node<'a>, restoring: &Restoring) -> Vec<&'a SealedStep> {
        let concerns =
            |step: &SealedStep| node.assigned.digest(&step.name).is_some() || step.name == ETCD && restoring.filling;
        node.steps.values().map(|step| &**step).filter(|step| step.is_stopped() && concerns(step)).collect()
    }

    fn stop(&mut self, node: &mut Node<'a>, restoring: &Restoring) {
        // A grant guards a quorum or an API that is now given up.
        if node.assigned.turn.as_ref().is_some_and(|turn| restore::CONTROL_PLANE.contains(&turn.tier)) {
            turn::end(node);
        }
        if node.assigned.renewal.as_ref().is_some_and(|it| restore::CONTROL_PLANE.contains(&it.tier)) {
            node.assigned.to_mut().renewal = None;
        }
        // Even if it is away, so that this is the first that it hears when it is back.
        let unwanted = node.changes.iter().filter(|it| it.to.is_none() && restore::CONTROL_PLANE.contains(&it.tier()));
        for step in Vec::from_iter(unwanted.filter(|_| restoring.filling).map(|change| change.from)) {
            node.remove(&step.name);
        }
        for step in self.stopping(node, restoring) {
            if node.assigned.digest(&step.name) == Some(step.digest()) {
                continue;
            }
            prepare(node, step);
            let permit = restore::permit(step, node.name, &self.observed.ledger);
            let slot = node.assign(&step.name, step.digest(), true, true);
            slot.permit = permit.or(slot.permit.take());
        }
    }

    fn still_running(&self, node: &Node<'a>, restoring: &Restoring) -> Vec<Blocker> {
        let is_stopped = |step: &SealedStep| {
            node.state(&step.name) == StepState::Stopped && node.running(&step.name) == Some(step.digest())
        };
        let mut running = self.stopping(node, restoring);
        running.retain(|step| !is_stopped(step));
        if node.report.is_none() {
            let is_awaited = !running.is_empty() && !self.skips(node);
            let next = format!("start its agent, or go on without it: `towline rollout skip {}`", node.name);
            return Vec::from_iter(is_awaited.then(|| node.absence().next(next)));
        }
        let blocker = |step: &SealedStep| match progress(node.answer(&step.name)) {
            it if it.urgency == Urgency::Fatal => it.next("the agent keeps trying; remove the cause"),
            it if node.state(&step.name) == StepState::Blocked => it,
            _ if restoring.filling && step.name == ETCD => Urgency::Working.because("restoring the snapshot"),
            _ => Urgency::Working.because("stopping"),
        };
        let leaving = node.assigned.assignment.remove.iter().any(|it| it == ETCD) && !node.has_removed(ETCD);
        let leaving = leaving.then(|| Urgency::Working.because("removing").of(ETCD));
        running.into_iter().map(|step| blocker(step).of(&step.name)).chain(leaving).collect()
    }

    /// Takes the steps that are stopped out of a node's changes, and starts each as soon as it can work.
    pub(super) fn start_stopped(&mut self, node: &mut Node<'a>) {
        let observed = self.observed;
        let is_stopped = |change: &Change| {
            let running = node.running(&change.from.name).and_then(|digest| observed.steps.get(&digest));
            change.to.is_some() && (change.from.is_stopped() || running.is_some_and(|step| step.is_stopped()))
        };
        let stopped: Vec<_> = node.changes.iter().filter(|it| is_stopped(it)).filter_map(|it| it.to).collect();
        node.changes.retain(|change| stopped.iter().all(|step| step.name != change.from.name));
        for step in stopped {
            // It has failed to start, and systemd keeps trying.
            if node.assigned.digest(&step.name) == Some(step.digest()) {
                continue;
            }
            let awaited = step.after.iter().find_map(|after| match &after.target {
                Some(after::Target::Any(name)) if !self.healthy.contains(&**name) => {
                    Some(format!("waiting for {name}"))
                }
                _ => None,
            });
            if let Some(reason) = self.rollout.why_stopped().map(String::from).or(awaited) {
                self.unstarted = true;
                self.wait(node.target(), Urgency::Queued.because(reason).of(&step.name));
            } else {
                // One-way, since to put it back would be to stop it.
                node.assign(&step.name, step.digest(), true, true);
            }
        }
    }

    /// A snapshot has the Nodes of hosts that have left since, and of those whose names other hosts have taken.
    pub(super) fn find_stale_nodes(&mut self) {
        let (observed, ledger) = (self.observed, &self.observed.ledger);
        let follows_restore = self.plan.header.amendments.iter().any(|it| matches!(it, Amendment::Data(_)));
        if !follows_restore || self.rollout.last_good == Some(self.rollout.plan) {
            return;
        }
        let steps = observed.kube.iter().flatten().filter_map(|(_, object)| observed.steps.get(&object.step?));
        for kind in steps.flat_map(|step| step.kinds()) {
            let Kind::NodeRecord(record) = kind else { continue };
            let Ok(name) = record.name.parse::<NodeName>() else { continue };
            // A Node's pod range cannot be changed.
            let is_current = |it: &Enrolled| {
                it.pod_range.zip(record.pod_range.parse::<ipnet::Ipv4Net>().ok()).is_none_or(|(now, then)| now == then)
            };
            if !ledger.nodes.get(&name).is_some_and(is_current) && !ledger.turnover.stale_nodes.contains(&name) {
                self.record(Move::NodeFound(name));
                self.unstarted = true;
            }
        }
    }
}

/// Gives a host that has never had this step whatever the step needs.
fn prepare(node: &mut Node, step: &SealedStep) {
    let steps = node.steps;
    for need in step.needs.iter().filter_map(|need| steps.get(need)) {
        if node.assigned.digest(&need.name).is_none() {
            node.assign(&need.name, need.digest(), false, false);
            prepare(node, need);
        }
    }
}
