//! Cluster steps, and what rollouts leave on Node objects.

use std::{collections::BTreeSet, time::Duration};

use towline_proto::{Digest, SealedStep, Tier, Upkeep, resource::Kind};

use super::{Action, Applied, Blocker, Engine, Errand, Failure, Found, Phase, State, Urgency, node::Node};
use crate::{Cost, Target, render};

/// Longer than an API server takes to restart, or a deleted Namespace to go.
const REPAIR_GRACE: Duration = Duration::from_secs(60);

fn node_of(step: &SealedStep) -> Option<&str> {
    step.kinds().find_map(|kind| if let Kind::NodeRecord(record) = kind { Some(&*record.name) } else { None })
}

impl Engine<'_> {
    /// Whether some version of a cluster step is in place.
    pub(super) fn has_cluster_step(&self, name: &str) -> bool {
        let step = self.plan.targets.get(&Target::Cluster).and_then(|steps| steps.get(name));
        match step.and_then(|step| node_of(step)) {
            Some(node) if self.observed.ledger.turnover.stale_nodes.contains(node) => false,
            Some(node) => self.observed.kube_node(node).is_some_and(|it| it.step.is_some()),
            None => self.observed.applied.get(name).is_some_and(|it| it.healthy || !it.replaces.is_empty()),
        }
    }

    /// New steps go as soon as an API server answers, and changes once the nodes are done. Returns whether all are in.
    pub(super) fn converge_cluster(&mut self, nodes_done: bool) -> bool {
        let (plan, observed, may_change) = (self.plan, self.observed, nodes_done && self.rollout.is_running());
        let mut blockers = Vec::new();
        for step in plan.cluster_steps() {
            let result = match node_of(step) {
                Some(node) => self.converge_node_object(step, node, may_change),
                None => self.converge_objects(step, may_change),
            };
            blockers.extend(result.err().map(|blocker| blocker.of(&step.name)));
        }
        let wanted = plan.targets.get(&Target::Cluster);
        for (name, applied) in
            observed.applied.iter().filter(|(name, _)| !wanted.is_some_and(|it| it.contains_key(*name)))
        {
            let steps = applied.replaces.iter().copied().chain([applied.digest]).collect();
            let upkeep = observed.steps.get(&applied.digest).and_then(|step| step.upkeep);
            match self.gate(true, may_change).and_then(|()| self.prune(steps, upkeep)) {
                Ok(()) => self.decision.actions.push(Action::Apply(name.clone(), None)),
                Err(blocker) => blockers.push(blocker.of(name)),
            }
        }
        let done = blockers.is_empty();
        if !done {
            // Not through `wait`: there is one for each Node, and none repeats.
            self.decision.waiting.entry(Target::Cluster).or_default().extend(blockers);
        }
        done
    }

    fn gate(&self, is_change: bool, may_change: bool) -> Result<(), Blocker> {
        if is_change && !may_change {
            Err(Urgency::Queued.because("it changes after the nodes"))
        } else if self.healthy.contains(render::APISERVER) {
            Ok(())
        } else if self.rollout.last_good.is_none() {
            Err(Urgency::Queued.because(format!("waiting for {}", render::APISERVER)))
        } else {
            Err(Urgency::Stalled.because("no connected node has a healthy API server"))
        }
    }

    /// A Node object says which version it has, so one that was deleted is made again.
    fn converge_node_object(&mut self, step: &SealedStep, node: &str, may_change: bool) -> Result<(), Blocker> {
        if self.observed.ledger.turnover.stale_nodes.contains(node) || self.observed.ledger.is_leaving(node) {
            return Ok(());
        }
        let (found, assigned) =
            (self.observed.kube_node(node).and_then(|it| it.step), self.observed.assigned.get(node));
        let unknown = self.observed.kube.is_none() && assigned.is_some_and(|it| it.confirmed);
        let completed = self.rollout.last_good == Some(self.rollout.plan);
        // A host that has not passed its checks gets no Node, which Kubernetes would report as broken.
        if found == Some(step.digest()) || assigned.is_none() || unknown && completed {
            return Ok(());
        }
        // A cloud controller deletes the Node of a server that is gone, as often as it is made.
        let is_clouds = step.kinds().any(|kind| matches!(kind, Kind::NodeRecord(record) if record.external_cloud));
        if is_clouds && found.is_none() && !self.observed.reports.contains_key(node) {
            return Ok(());
        }
        self.gate(found.is_some(), may_change)?;
        // The watch breaks whenever its API server restarts, which is no news.
        if self.observed.kube.is_none() {
            return Err(Urgency::Queued.because("waiting to watch the Node objects"));
        }
        self.require(Errand::Apply { step: step.digest() }, "applying")?;
        Err(Urgency::Working.because("applying"))
    }

    fn converge_objects(&mut self, step: &SealedStep, may_change: bool) -> Result<(), Blocker> {
        let (digest, applied) = (step.digest(), self.observed.applied.get(&step.name));
        let record = |applied| Action::Apply(step.name.clone(), Some(applied));
        let applied = match applied {
            Some(applied) if applied.digest == digest && applied.healthy => {
                self.keep_in_repair(step);
                return Ok(());
            }
            Some(applied) if applied.digest == digest => applied,
            // The intent is stored first, so that whatever gets applied can be pruned later.
            earlier => {
                self.gate(earlier.is_some_and(|it| it.healthy), may_change)?;
                self.await_images(step)?;
                let replaces =
                    earlier.into_iter().flat_map(|it| it.replaces.iter().copied().chain([it.digest])).collect();
                self.decision.actions.push(record(Applied { digest, healthy: false, replaces }));
                return Err(Urgency::Working.because("applying"));
            }
        };
        // An install goes on through a pause, but an add-on does not.
        if let Some(reason) = self.rollout.why_stopped().filter(|_| step.upkeep.is_some()) {
            return Err(Urgency::Queued.because(reason));
        }
        self.gate(!applied.replaces.is_empty(), self.rollout.is_running())?;
        self.attempt(step, applied, Errand::Apply { step: digest }, "applying")?;
        if !applied.replaces.is_empty() {
            // Before the new pods are awaited, since the old ones may hold their ports.
            self.prune(applied.replaces.clone(), step.upkeep)?;
        }
        if step.probe.is_some() || step.upkeep.is_some_and(|it| it.wait) {
            self.attempt(step, applied, Errand::Probe { step: digest }, "waiting for its pods")?;
        }
        self.decision.actions.push(record(Applied { digest, healthy: true, replaces: BTreeSet::new() }));
        Err(Urgency::Working.because("applied"))
    }

    /// Requires an errand within the step's time. Where a change fails at that, the rollout halts.
    fn attempt(&mut self, step: &SealedStep, applied: &Applied, errand: Errand, doing: &str) -> Result<(), Blocker> {
        let late = self.age(&errand) > Duration::from_secs(step.timeout.into());
        let Err(mut blocker) = self.require(errand, doing) else { return Ok(()) };
        if late && blocker.urgency != Urgency::Fatal {
            blocker = Urgency::Fatal.because(format!("not healthy after {} s: {}", step.timeout, blocker.reason));
        }
        if blocker.urgency == Urgency::Fatal && !applied.replaces.is_empty() {
            let (plan, step, error) = (self.rollout.plan, step.name.clone(), blocker.reason.clone());
            let aftermath = "its new objects were applied".into();
            // Once nodes have changed, undoing the plan would disrupt them all again.
            let undo = self.rollout.proven.is_empty();
            self.halt(Failure { plan, target: Target::Cluster, step, error, log: String::new(), aftermath }, undo);
        }
        Err(blocker)
    }

    /// It halts nothing, so the rollout goes on by itself once a person has cleared the way.
    fn prune(&mut self, steps: BTreeSet<Digest>, upkeep: Option<Upkeep>) -> Result<(), Blocker> {
        let delete_data = upkeep.is_some_and(|it| it.delete_data);
        self.require(Errand::Prune { steps, delete_data }, "pruning").map_err(|blocker| match blocker.urgency {
            Urgency::Fatal => blocker.next("delete it yourself with kubectl, or set the add-on's deleteData"),
            _ => blocker,
        })
    }

    /// A repair that fails is shown, but holds up no rollout.
    fn keep_in_repair(&mut self, step: &SealedStep) {
        if !step.upkeep.is_some_and(|it| it.repair) || self.gate(true, self.rollout.is_running()).is_err() {
            return;
        }
        let errand = Errand::Repair { step: step.digest() };
        let lasting = self.age(&errand) > REPAIR_GRACE;
        if let Some(Found::Pending(reason) | Found::Failed(reason)) = self.ask(errand).map(|it| &it.result)
            && lasting
        {
            let blocker = Urgency::Fatal.because(format!("it cannot be repaired: {reason}"));
            self.wait(Target::Cluster, blocker.next("remove the cause, or set `repair: false`").of(&step.name));
        }
    }

    /// Cordons and soft taints follow from the turns, so none outlives its reason, whatever ended that.
    pub(super) fn tidy_node_objects(&mut self, nodes: &[Node]) {
        for node in nodes {
            let Some(object) = self.observed.kube_node(node.name) else { continue };
            let emptied = |phase| matches!(phase, Phase::Drain | Phase::Change | Phase::Verify | Phase::Undo);
            let keeps_cordon =
                node.assigned.turn.as_ref().is_some_and(|it| it.cost == Cost::Drain && emptied(it.phase))
                    || node.may_still_switch();
            let outdated = node.cost_in(Tier::Node) == Some(Cost::Drain)
                && self.rollout.state != State::Aborted
                && !self.skips(node);
            let errand = if object.step.is_some() && self.has_shed_kubelet(node) {
                self.delete_node(node.name)
            } else if object.cordoned && !keeps_cordon {
                self.require(Errand::Uncordon { node: node.name.clone() }, "uncordoning")
            } else if object.outdated != outdated {
                self.require(Errand::MarkOutdated { node: node.name.clone(), outdated }, "updating its taints")
            } else {
                continue;
            };
            self.wait(node.target(), errand.err().unwrap_or_else(|| Urgency::Working.because("updating its Node")));
        }
    }
}
