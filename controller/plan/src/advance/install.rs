//! First starts. They spend no budget, so each happens the moment that what it waits for is healthy.

use std::{cell::LazyCell, collections::BTreeSet};

use towline_proto::{Digest, Permit, SealedStep, StepReport, StepState, after, resource::Kind};

use super::{
    Action, Blocker, Engine, Errand, Found, State, Urgency,
    node::{Node, has_ended},
};
use crate::{
    Target, blob,
    ledger::{Amendment, EtcdCluster},
    preflight,
    render::{self, Unrendered},
};

impl<'a> Engine<'a> {
    /// The nodes that have steps and, unless they have started, have passed their checks; and those that are leaving.
    pub(super) fn enrolled_nodes(&mut self) -> Vec<Node<'a>> {
        let (plan, observed, mut nodes) = (self.plan, self.observed, self.leaving_nodes());
        for name in observed.ledger.fleet(plan.spec()).into_iter().filter(|it| !observed.ledger.is_leaving(it)) {
            let mut node = plan.steps_of(name).map(|steps| Node::new(name, steps, observed));
            let blockers = match &mut node {
                Some(node) if node.assigned.is_fit_for(plan.header.number) => Vec::new(),
                Some(node) => self.check(node),
                None => vec![match render::node(&plan.inputs, &observed.ledger, name) {
                    Err(Unrendered::NotEnrolled) => Urgency::Stalled.because("it has not joined").next(format!(
                        "run `towline token create --cluster {} --node {name}`, and `towline-agent join TOKEN` on the host",
                        plan.spec().name
                    )),
                    Err(reason @ Unrendered::EtcdAddress(_)) => Urgency::Queued.because(reason.to_string()),
                    Err(Unrendered::Misfit(it)) => Urgency::Fatal.because(it.problem).next(it.fix),
                    Err(reason) => Urgency::Fatal.because(reason.to_string()).next("change the spec, then `towline apply`"),
                    Ok(_) => Urgency::Working.because("rendering its steps"),
                }],
            };
            if blockers.is_empty() {
                nodes.extend(node);
            } else if !self.rollout.skipped.contains(name) {
                self.unstarted |= observed.ledger.originals(name).is_some();
                self.decision.waiting.insert(Target::Node(name.clone()), blockers);
            }
        }
        nodes
    }

    fn check(&mut self, node: &mut Node) -> Vec<Blocker> {
        if node.report.is_none() {
            return vec![disconnected()];
        }
        let finding = self.ask(Errand::Survey { node: node.name.clone(), plan: self.plan.header.number });
        let Some(Found::Facts(surveyed)) = finding.map(|it| &it.result) else {
            return vec![Urgency::Working.because("checking the host")];
        };
        let problems = preflight::check(self.plan, &self.observed.ledger, node.name, surveyed);
        if problems.is_empty() {
            node.assigned.to_mut().checked = self.plan.header.number;
        }
        problems.into_iter().map(|it| Urgency::Fatal.because(it.problem).next(it.fix)).collect()
    }

    /// Has every node fetch what any pass of the operation will want there, and the controller fetch it first.
    pub(super) fn stage(&mut self, nodes: &mut [Node<'a>]) {
        let mut artifacts = BTreeSet::new();
        let plans = self.plans;
        let known = LazyCell::new(|| blob::by_digest(plans.all().map(|plan| &*plan.inputs)));
        let blob = |sha256: &str| known.get(&sha256.parse().ok()?);
        for node in nodes {
            let mut wanted: Vec<&SealedStep> = Vec::new();
            for steps in self.plans.all().filter_map(|plan| plan.steps_of(node.name)) {
                let is_new = |step: &SealedStep| {
                    let arrived = node.assigned.confirmed || node.running(&step.name) == Some(step.digest());
                    node.assigned.digest(&step.name) != Some(step.digest()) || !arrived
                };
                let mut new: Vec<_> = steps.values().map(|step| &**step).filter(|step| is_new(step)).collect();
                new.retain(|step| wanted.iter().all(|other| other.digest() != step.digest()));
                new.sort_by_key(|step| step.blobs().next().and_then(blob).map(|it| it.kind));
                wanted.extend(new);
            }
            artifacts.extend(wanted.iter().flat_map(|step| step.blobs()));
            wanted.retain(|step| self.may_stage(node, step));
            // A list that has only shrunk is not worth an assignment, until it is empty.
            let (stage, held): (Vec<String>, _) =
                (wanted.iter().map(|step| step.digest().into()).collect(), &node.assigned.assignment.stage);
            let differs = stage.iter().any(|digest| !held.contains(digest)) || stage.is_empty() && !held.is_empty();
            // A node that has not said hello may be ahead of the controller, which a new assignment would hide.
            if differs && node.report.is_some() {
                node.assigned.to_mut().assignment.stage = stage;
            }
            if let Some(trouble) =
                node.report.and_then(|it| it.staging.as_ref()).filter(|_| !wanted.is_empty() && !self.skips(node))
            {
                let urgency = if trouble.fatal { Urgency::Fatal } else { Urgency::Working };
                self.wait(
                    node.target(),
                    urgency.because(&trouble.error).next("the agent keeps trying; remove the cause"),
                );
            }
        }
        for blob in
            artifacts.into_iter().filter_map(blob).filter(|it| !plans.last().spec().downloads.is_left_to_nodes(it))
        {
            let doing = format!("downloading {}", blob.title);
            if let Err(blocker) = self.require(Errand::Fetch { blob: blob.clone() }, &doing) {
                self.downloading = Some("the controller is downloading".into());
                let next = if blocker.urgency == Urgency::Fatal {
                    "correct `downloads` in the spec, then `towline apply`"
                } else {
                    ""
                };
                self.wait(Target::Cluster, blocker.of(blob.kind.name()).next(next));
            }
        }
    }

    pub(super) fn start_steps(&mut self, node: &mut Node<'a>) {
        // A step that never ran holds no budget, so a new version simply takes its place.
        let (replacing, changes): (Vec<_>, _) = std::mem::take(&mut node.changes).into_iter().partition(|change| {
            let reported = node.report.and_then(|report| report.steps.get(&change.from.name));
            reported.is_some_and(|it| it.running.is_empty())
        });
        node.changes = changes;
        let mut starting: Vec<(&'a SealedStep, bool)> = Vec::new();
        for change in replacing {
            match change.to {
                Some(step) => starting.push((step, true)),
                None => node.remove(&change.from.name),
            }
        }
        let unassigned = node.steps.values().filter(|step| !node.assigned.assignment.steps.contains_key(&step.name));
        starting.extend(unassigned.map(|step| (&**step, false)));
        if self.skips(node) {
            return;
        }
        if node.report.is_none() && !starting.is_empty() {
            self.unstarted = true;
            return self.wait(node.target(), disconnected());
        }
        for (step, restart) in starting {
            match self
                .agent_allows(node, step)
                .and_then(|()| self.await_own_images(node, step))
                .and_then(|()| self.may_add(node, step))
                .and_then(|()| self.may_start(node, step))
            {
                Ok(permit) => {
                    let slot = node.assign(&step.name, step.digest(), restart, false);
                    slot.permit = slot.permit.take().or(permit);
                    self.skew.add(node.name, step);
                    self.first_holders.entry(&step.name).or_insert(node.name);
                }
                Err(blocker) => {
                    self.unstarted = true;
                    self.wait(node.target(), blocker.of(&step.name));
                }
            }
        }
    }

    /// A step that is new to a working node can break it, so it goes with the rollout, and to a canary first.
    fn may_add(&self, node: &Node, step: &SealedStep) -> Result<(), Blocker> {
        let slots = &node.assigned.assignment.steps;
        // A turn that waits for this step could otherwise never end.
        let mut given = slots.values().filter_map(|slot| self.observed.step(&slot.digest));
        if !node.assigned.installed || node.had_turn() && given.any(|it| it.needs.contains(&step.name)) {
            return Ok(());
        }
        let mut needs = step.needs.iter().filter_map(|need| node.steps.get(need));
        let unproven = !self.healthy.contains(&*step.name) && !slots.contains_key(&step.name);
        let reason = if let Some(reason) = self.rollout.why_stopped() {
            reason.into()
        } else if let Some(need) = needs.find(|need| node.running(&need.name) != Some(need.digest())) {
            format!("waiting for {}", need.name)
        } else if let Some(canary) = self.first_holders.get(&*step.name).filter(|_| unproven) {
            format!("{canary} goes first, as the canary")
        } else {
            return Ok(());
        };
        Err(Urgency::Queued.because(reason))
    }

    /// Returns the permit, for a step that has a data directory to fill.
    fn may_start(&mut self, node: &Node, step: &SealedStep) -> Result<Option<Permit>, Blocker> {
        if self.rollout.state == State::Paused {
            return Err(Urgency::Queued.because("the rollout is paused"));
        }
        if let Some(reason) = &self.downloading {
            return Err(Urgency::Queued.because(reason));
        }
        for after in step.after.iter().filter_map(|after| after.target.as_ref()) {
            let (met, name) = match after {
                after::Target::Any(name) => (self.healthy.contains(&**name), name),
                after::Target::Cluster(name) => (self.has_cluster_step(name), name),
            };
            if !met {
                return Err(Urgency::Queued.because(format!("waiting for {name}")));
            }
        }
        if let Some(conflict) = self.skew.conflict(step) {
            return Err(Urgency::Queued.because(conflict));
        }
        self.awaits_voters(step)?;
        self.spares_original(node, step)?;
        let is_empty = node.assigned.digest(&step.name).is_none();
        let fills = is_empty && step.kinds().any(|kind| matches!(kind, Kind::DataDirectory(_)));
        let permit = fills.then(|| self.permit(node)).transpose()?;
        self.clear_floor(step, true)?;
        Ok(permit)
    }

    fn permit(&mut self, node: &Node) -> Result<Permit, Blocker> {
        let (ledger, spec) = (&self.observed.ledger, self.plan.spec());
        if let Some(cluster) = &ledger.etcd {
            return if ledger.is_voter(node.name) { Ok(render::permit(cluster)) } else { self.learner_permit(node) };
        }
        // The founders are fixed from here on, so every one of them must be fit to start.
        let unfit = |name| self.observed.assigned.get(name).is_none_or(|it| !it.is_fit_for(self.rollout.plan));
        let members = ledger.etcd_members(spec).unwrap_or_default();
        if let Some(name) = members.keys().find(|&name| unfit(name)) {
            return Err(Urgency::Queued.because(format!("waiting for {name}, another founding member")));
        }
        let found = Action::Amend(Amendment::Etcd(EtcdCluster {
            token: Digest::of(ledger.keys.etcd.signer_pem()).short(),
            members,
        }));
        if !self.decision.actions.contains(&found) {
            self.decision.actions.push(found);
        }
        Err(Urgency::Queued.because("recording etcd's members"))
    }

    /// Notes that a node has all that it was assigned, or says what it still lacks.
    pub(super) fn confirm(&mut self, node: &mut Node) {
        if node.assigned.confirmed || !node.assigned.is_started() || self.observed.ledger.is_leaving(node.name) {
            return;
        }
        let assignment = &node.assigned.assignment;
        let arrived = |name: &str| node.answer(name).is_some_and(|it| it.running == it.digest && has_ended(it.state()));
        let mut blockers: Vec<_> = assignment
            .steps
            .keys()
            .filter(|name| !arrived(name))
            .map(|name| progress(node.answer(name)).of(name))
            .collect();
        let removing = assignment.remove.iter().filter(|name| !node.has_removed(name));
        blockers.extend(removing.map(|name| Urgency::Working.because("removing").of(name)));
        let used: Vec<_> = assignment
            .steps
            .iter()
            .filter(|(name, slot)| slot.permit.is_some() && arrived(name))
            .map(|it| it.0.clone())
            .collect();
        let is_ready = self.observed.kube_node(node.name).is_some_and(|it| it.ready);
        if node.report.is_none() {
            blockers = vec![node.absence()];
        } else if blockers.is_empty() && assignment.steps.contains_key(render::KUBELET) && !is_ready {
            blockers.push(
                Urgency::Working
                    .because("waiting for Kubernetes to find it Ready")
                    .next("see `journalctl -u kubelet` there"),
            );
        }
        for name in used {
            node.assigned.to_mut().assignment.steps.entry(name).and_modify(|slot| slot.permit = None);
        }
        if blockers.is_empty() && node.steps.keys().all(|name| node.assigned.assignment.steps.contains_key(name)) {
            let assigned = node.assigned.to_mut();
            (assigned.confirmed, assigned.installed, assigned.assignment.remove) = (true, true, Vec::new());
        } else if !self.skips(node) {
            // A turn deals with its own failures.
            let most = if node.assigned.turn.is_some() { Urgency::Stalled } else { Urgency::Fatal };
            blockers
                .into_iter()
                .for_each(|it| self.wait(node.target(), Blocker { urgency: it.urgency.min(most), ..it }));
        }
    }
}

pub(super) fn disconnected() -> Blocker {
    Urgency::Stalled
        .because("its agent is not connected")
        .next("see `systemctl status towline-agent` there; if the host is gone or was reset, see `towline node --help`")
}

pub(super) fn progress(answer: Option<&StepReport>) -> Blocker {
    let trouble = answer.and_then(|it| it.trouble.clone()).unwrap_or_default();
    match answer.map(StepReport::state) {
        Some(StepState::Failed | StepState::Reverted) => Blocker {
            log: trouble.log,
            ..Urgency::Fatal.because(trouble.error).next("remove the cause, or correct the spec and `towline apply`")
        },
        Some(StepState::Blocked) => Urgency::Working.because(trouble.error),
        Some(StepState::Starting) => Urgency::Working.because("starting"),
        _ => Urgency::Working.because("staging"),
    }
}
