//! A cluster as it is now, and why anything in it waits.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};
use towline_proto::{ClusterName, GroupName, NodeName, Repair, StepState};

use crate::{
    Target, Version,
    advance::{self, Blocker, Failure, Observed, Plans, State, Urgency},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub cluster: ClusterName,
    /// 0 until a spec has been applied.
    pub plan: u64,
    pub title: String,
    /// The plans that follow it in this operation.
    pub queue: Vec<u64>,
    pub kubernetes: Option<Version>,
    pub phase: RolloutPhase,
    pub failure: Option<Failure>,
    /// When the first certificate on a connected node expires.
    pub certificates_expire: Option<i64>,
    /// Nodes that are taking up new certificates, or should have. The rollout does not depend on them.
    pub renewals: BTreeMap<NodeName, Blocker>,
    #[serde(default)]
    pub etcd: super::EtcdStatus,
    /// The CAs and keys whose rotation has begun and not ended.
    #[serde(default)]
    pub rotating: Vec<crate::ledger::KeyName>,
    /// Whether each cluster step is healthy.
    pub steps: BTreeMap<String, bool>,
    pub waiting: Vec<Wait>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutPhase {
    NoPlan,
    Running,
    Complete,
    /// Stopping, with some node still in the middle of its turn or its cordon still to be lifted.
    Settling,
    Paused,
    Failed,
    RollingBack,
    RolledBack,
    Aborted,
    Frozen,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    #[serde(flatten)]
    pub blocker: Blocker,
    pub overdue: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: NodeName,
    pub address: Option<Ipv4Addr>,
    pub groups: Vec<GroupName>,
    pub os: Option<String>,
    /// The version that its agent last gave.
    pub agent: Option<String>,
    pub joined: bool,
    pub connected: bool,
    /// `None` without a Node, or while the API cannot be reached.
    pub ready: Option<bool>,
    pub turn: Option<advance::Phase>,
    pub skipped: bool,
    pub hold: Option<String>,
    pub steps: BTreeMap<String, StepStatus>,
    pub waiting: Vec<Wait>,
    pub repairs: Vec<Repair>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepStatus {
    /// `staging`, `blocked`, `starting`, `healthy`, `unhealthy`, `failed`, `reverted`, `stopped` or `unknown`.
    pub state: String,
    /// Of what last proved healthy.
    pub version: Option<String>,
    /// Changes whenever the step is given a new version or a new try.
    pub attempt: u64,
    pub error: Option<String>,
}

impl Status {
    pub fn new(
        cluster: ClusterName,
        plans: Option<&Plans>,
        observed: &Observed,
        waiting: &BTreeMap<Target, Vec<Wait>>,
    ) -> Self {
        let (rollout, ledger, plan) = (&observed.rollout, &observed.ledger, plans.map(|plans| &plans.active));
        let mut names = plan.map(|plan| ledger.fleet(plan.spec())).unwrap_or_default();
        names.extend(ledger.nodes.keys());
        let node = |name: &NodeName| {
            let (report, enrolled) = (observed.reports.get(name), ledger.nodes.get(name));
            let role = plan.and_then(|plan| ledger.role(plan.spec(), name)).unwrap_or_default();
            let steps = report.into_iter().flat_map(|report| &report.steps).map(|(name, step)| {
                let version = observed.step(&step.running).and_then(|it| Some(it.release.as_ref()?.version.clone()));
                let error = step.trouble.as_ref().map(|trouble| trouble.error.clone());
                (name.clone(), StepStatus { state: word(step.state()).into(), version, attempt: step.attempt, error })
            });
            NodeStatus {
                name: name.clone(),
                address: role.address.or(enrolled.map(|it| it.address)),
                groups: role.groups.clone(),
                os: enrolled.map(|it| it.host.os.clone()),
                agent: observed.agents.get(name).map(|it| it.version.clone()),
                joined: enrolled.is_some(),
                connected: report.is_some(),
                ready: observed.kube_node(name).map(|it| it.ready),
                turn: observed.assigned.get(name).and_then(|it| Some(it.turn.as_ref()?.phase)),
                skipped: rollout.skipped.contains(name),
                hold: report.map(|it| it.hold.clone()).filter(|reason| !reason.is_empty()),
                steps: steps.collect(),
                waiting: waiting.get(&Target::Node(name.clone())).cloned().unwrap_or_default(),
                repairs: report.map(|it| it.repairs.clone()).unwrap_or_default(),
            }
        };
        let halted_by = if let State::Halted { failure, .. } = &rollout.state { Some(failure) } else { None };
        Self {
            cluster,
            plan: rollout.plan,
            title: plan.map(|plan| plan.header.title.clone()).unwrap_or_default(),
            queue: rollout.queue.clone(),
            kubernetes: plan.map(|plan| plan.inputs.lock.control_plane),
            phase: phase(observed, waiting),
            failure: halted_by.or(rollout.undoing.as_ref()).cloned(),
            certificates_expire: observed.reports.values().map(|it| it.expires).filter(|&it| it > 0).min(),
            renewals: BTreeMap::new(),
            etcd: super::EtcdStatus::new(observed),
            rotating: ledger.keys.rotating(),
            steps: observed.applied.iter().map(|(name, applied)| (name.clone(), applied.healthy)).collect(),
            waiting: waiting.get(&Target::Cluster).cloned().unwrap_or_default(),
            nodes: names.into_iter().map(node).collect(),
        }
    }

    /// Every wait, with the node that it is on, or `cluster`.
    pub fn waits(&self) -> impl Iterator<Item = (&str, &Wait)> {
        let on_nodes = self.nodes.iter().flat_map(|node| node.waiting.iter().map(|wait| (&*node.name, wait)));
        self.waiting.iter().map(|wait| ("cluster", wait)).chain(on_nodes)
    }

    pub fn fatal(&self) -> impl Iterator<Item = (&str, &Wait)> {
        self.waits().filter(|(_, wait)| wait.blocker.urgency == Urgency::Fatal)
    }
}

fn phase(observed: &Observed, waiting: &BTreeMap<Target, Vec<Wait>>) -> RolloutPhase {
    let rollout = &observed.rollout;
    let present = observed.assigned.iter().filter(|(name, _)| !rollout.skipped.contains(*name));
    let mut turns = present.filter_map(|(_, it)| it.turn.as_ref());
    let mut objects = observed.kube.iter().flatten();
    let stopped = matches!(rollout.state, State::Halted { .. } | State::Aborted);
    let settling = turns.any(|turn| !(stopped && turn.phase == advance::Phase::GateAfter))
        || objects.any(|(name, it)| {
            it.cordoned && !rollout.skipped.contains(&**name) || it.outdated && rollout.state == State::Aborted
        });
    let complete = rollout.last_good == Some(rollout.plan) && waiting.is_empty() && !settling;
    match (&rollout.state, rollout.undoing.is_some()) {
        _ if rollout.is_frozen() => RolloutPhase::Frozen,
        _ if rollout.plan == 0 => RolloutPhase::NoPlan,
        (State::Running, false) if complete => RolloutPhase::Complete,
        (State::Running, false) => RolloutPhase::Running,
        (State::Running, true) if complete => RolloutPhase::RolledBack,
        (State::Running, true) | (State::Halted { undo: true, .. }, _) => RolloutPhase::RollingBack,
        _ if settling => RolloutPhase::Settling,
        (State::Paused, _) => RolloutPhase::Paused,
        (State::Halted { .. }, _) => RolloutPhase::Failed,
        (State::Aborted, _) => RolloutPhase::Aborted,
    }
}

fn word(state: StepState) -> &'static str {
    match state {
        StepState::Unspecified => "unknown",
        StepState::Staging => "staging",
        StepState::Blocked => "blocked",
        StepState::Starting => "starting",
        StepState::Healthy => "healthy",
        StepState::Unhealthy => "unhealthy",
        StepState::Failed => "failed",
        StepState::Reverted => "reverted",
        StepState::Stopped => "stopped",
    }
}
