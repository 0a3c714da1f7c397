//! The simulated world, and the controller's loop in it.

mod agent;
mod errands;
pub mod fleet;
mod members;
mod operator;
mod promises;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use agent::Host;
use towline_plan::{
    Plan, Target,
    advance::{Action, Blocker, Errand, KubeNode, Now, Observed, Plans, Turn, advance},
    catalogue::Arch,
    render::{APISERVER, KUBELET},
    spec::Spec,
    view::{RolloutPhase, Status, Wait},
};
use towline_proto::NodeName;

#[derive(Default)]
pub struct World {
    pub observed: Observed,
    pub plans: Option<Plans>,
    pub history: Vec<Plan>,
    pub secrets: BTreeMap<String, u64>,
    pub manifests: towline_plan::manifest::Manifests,
    pub now: Now,
    pub waiting: BTreeMap<Target, Vec<Blocker>>,
    pub hosts: BTreeMap<NodeName, Host>,
    /// The hosts that have been forgotten.
    pub former: BTreeMap<NodeName, Host>,
    pub etcd: members::Etcd,
    /// The Node objects as they are, which the controller's watch may lag behind.
    pub kube: BTreeMap<String, KubeNode>,
    /// No cluster step's pods come up.
    pub fails_probes: bool,
    pub stuck_duty: Option<fn(&towline_plan::advance::Duty) -> bool>,
    pub leader: Option<NodeName>,
    /// Every grant since the install, in order.
    pub grants: Vec<(NodeName, Turn)>,
    snapshots: BTreeSet<u64>,
    permitted: BTreeSet<(NodeName, String)>,
    errands: BTreeSet<Errand>,
}

impl World {
    pub fn enrolled(spec: &Spec) -> Self {
        let mut world = Self::default();
        spec.nodes.keys().for_each(|name| world.enrol(name));
        world
    }

    pub fn installed(spec: &Spec) -> Self {
        let mut world = Self::enrolled(spec);
        world.apply(spec);
        world.run_to(RolloutPhase::Complete);
        world
    }

    pub fn enrol(&mut self, name: &NodeName) {
        fleet::enrol(&mut self.observed.ledger, name, Arch::Amd64);
        self.hosts.insert(name.clone(), Host::default());
    }

    pub fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.get_mut(name).unwrap()
    }

    pub fn plans(&self) -> &Plans {
        self.plans.as_ref().unwrap()
    }

    /// The spec that the current operation ends at.
    pub fn spec(&self) -> Spec {
        self.plans().last().spec().clone()
    }

    pub fn phase(&self) -> RolloutPhase {
        let waits = |all: &[Blocker]| all.iter().map(|it| Wait { blocker: it.clone(), overdue: false }).collect();
        let waiting = self.waiting.iter().map(|(target, all)| (target.clone(), waits(all))).collect();
        Status::new("prod".parse().unwrap(), self.plans.as_ref(), &self.observed, &waiting).phase
    }

    #[track_caller]
    pub fn run_to(&mut self, phase: RolloutPhase) {
        self.run_until(|world| world.phase() == phase);
    }

    #[track_caller]
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        for _ in 0..600 {
            self.tick(|| true);
            if done(self) {
                return;
            }
        }
        panic!("stuck at {:?}, with {:?}", self.observed.rollout, self.waiting);
    }

    pub fn run_for(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.tick(|| true));
    }

    pub fn sleep(&mut self, seconds: u64) {
        self.now.monotonic += Duration::from_secs(seconds);
        self.now.unix_seconds += seconds as i64;
    }

    /// One second, in which each message and each piece of work gets through if `prompt` says so.
    pub fn tick(&mut self, mut prompt: impl FnMut() -> bool) {
        self.sleep(1);
        let (quorum, api) = (self.has_quorum(), self.has_api());
        for (name, host) in &mut self.hosts {
            if !host.is_connected() {
                self.observed.reports.remove(name);
                continue;
            }
            if let Some(assigned) = self.observed.assigned.get(name).filter(|_| prompt()) {
                host.assignment = assigned.assignment.clone();
            }
            if prompt() {
                host.work(&self.observed, |step| step == APISERVER && !quorum || step == KUBELET && !api);
            }
            if prompt() {
                self.observed.reports.insert(name.clone(), host.report.clone());
            }
        }
        self.run_errands(&mut prompt);
        for (name, object) in &mut self.kube {
            // A Node stays Ready through a restart of its kubelet.
            let Some(host) = self.hosts.get(&**name) else { continue };
            object.ready = host.down.is_none() && !host.not_ready && (object.ready || host.runs(KUBELET));
        }
        if prompt() {
            self.observed.kube = self.has_api().then(|| self.kube.clone());
        }
        self.check_hosts();
        self.settle();
    }

    fn has_quorum(&self) -> bool {
        self.has_quorum_without(None)
    }

    pub fn has_api(&self) -> bool {
        self.has_quorum() && self.hosts.values().any(|it| it.serves(APISERVER))
    }

    pub fn restart_controller(&mut self) {
        (self.observed.reports, self.observed.kube, self.observed.findings) = Default::default();
        self.settle();
    }

    pub fn settle(&mut self) {
        for _ in 0..20 {
            let decision = advance(self.plans(), &self.observed, self.now);
            if !decision.actions.is_empty() {
                self.act(decision.actions);
            } else if decision.roll_back {
                self.roll_back_canary();
            } else {
                self.observed.findings.retain(|errand, _| decision.errands.contains(errand));
                (self.errands, self.waiting) = (decision.errands, decision.waiting);
                return self.check_waits();
            }
        }
        panic!("no fixed point: {:?}", advance(self.plans(), &self.observed, self.now));
    }

    fn act(&mut self, actions: Vec<Action>) {
        let (floors, first) = (self.observed.ledger.floors.clone(), self.grants.len());
        let mut amendments = Vec::new();
        for action in actions {
            self.check_action(&action, &floors);
            if let Action::Assign(name, new) = &action
                && self.observed.assigned.get(name).is_none_or(|old| old.turn.is_none())
            {
                self.grants.extend(new.turn.clone().map(|turn| (name.clone(), turn)));
            }
            if let Action::Amend(amendment) = &action {
                amendments.push(amendment.clone());
            }
            self.observed.take(action);
        }
        self.grants[first..].iter().for_each(|(name, turn)| self.check_grant(name, turn));
        self.follow_rollout();
        self.follow_amendments(&amendments);
    }

    fn follow_rollout(&mut self) {
        let (rollout, plan) = (&self.observed.rollout, |number: &u64| self.history[*number as usize - 1].clone());
        if self.plans.as_ref().is_none_or(|it| it.active.header.number != rollout.plan) {
            self.plans = Some(Plans { active: plan(&rollout.plan), queued: rollout.queue.iter().map(plan).collect() });
        }
    }
}
