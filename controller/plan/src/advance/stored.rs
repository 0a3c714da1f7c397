//! What `advance` decides and the controller stores, before anything is sent or done.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_proto::{Assignment, Destination, Digest, NodeName, Tier};

use crate::{Cost, Header, Target, ledger::Amendment};

/// Where a cluster stands in its list of plans.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// The plan being rolled out, or last rolled out. 0 before the first.
    pub plan: u64,
    /// The operation's passes that are still to come.
    pub queue: Vec<u64>,
    pub state: State,
    /// Pause on reaching any of these plans.
    pub pause_before: BTreeSet<u64>,
    /// Tiers whose canary has passed in this plan.
    pub proven: BTreeSet<Tier>,
    /// The last plan that a snapshot of etcd was taken for.
    pub snapshot: u64,
    /// The last plan whose amendments were recorded.
    #[serde(default)]
    pub amended: u64,
    /// Nodes that the operator has left out of this operation.
    pub skipped: BTreeSet<NodeName>,
    /// Set while the plan is an automatic rollback: what made it necessary.
    pub undoing: Option<Failure>,
    /// The latest plan that was completed.
    pub last_good: Option<u64>,
    pub outcomes: BTreeMap<u64, Outcome>,
    /// Raised when an operator overrules nodes that were ahead of the controller.
    pub epoch: u64,
    /// The nodes that are ahead. While there are any, nothing is assigned.
    pub ahead: BTreeSet<NodeName>,
    #[serde(default)]
    pub freeze: Option<Freeze>,
}

/// Why a controller assigns nothing, though no node may be ahead of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Freeze {
    /// From a backup. It is `applied` once the operator has said what the cluster should be now.
    Restored { applied: bool },
    /// Agents are sent on to another controller.
    Moved(Destination),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Running,
    /// Turns in flight finish, and no other starts.
    Paused,
    /// As paused, by a failure. With `undo`, the plan is rolled back once the turns in flight have settled.
    Halted { failure: Failure, undo: bool },
    /// As paused, but turns that have changed nothing yet are called off.
    Aborted,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Completed,
    Failed,
    Aborted,
    Superseded,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub plan: u64,
    pub target: Target,
    pub step: String,
    pub error: String,
    pub log: String,
    /// What became of the target, and of the rollout.
    pub aftermath: String,
}

impl Rollout {
    /// Begins an operation in place of whatever was under way. Grants in flight still settle first.
    pub fn begin(&mut self, plans: &[u64]) {
        let Some((&first, rest)) = plans.split_first() else { return };
        let unfinished = match self.state {
            State::Halted { .. } => Outcome::Failed,
            State::Aborted => Outcome::Aborted,
            State::Running | State::Paused => Outcome::Superseded,
        };
        if self.plan != 0 {
            self.outcomes.entry(self.plan).or_insert(unfinished);
        }
        self.outcomes.extend(self.queue.iter().map(|&plan| (plan, Outcome::Superseded)));
        (self.plan, self.queue, self.state) = (first, rest.to_vec(), State::Running);
        (self.pause_before, self.undoing) = (BTreeSet::new(), None);
        self.proven.clear();
    }

    /// The amendments of a current plan that are not in the ledger yet.
    pub fn owed<'a>(&self, plan: &'a Header) -> &'a [Amendment] {
        if self.amended == plan.number { &[] } else { &plan.amendments }
    }

    pub fn is_frozen(&self) -> bool {
        self.freeze.is_some() || !self.ahead.is_empty()
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub(super) fn why_stopped(&self) -> Option<&'static str> {
        match self.state {
            State::Running => None,
            State::Paused => Some("the rollout is paused"),
            State::Halted { .. } => Some("the rollout has halted"),
            State::Aborted => Some("the rollout was aborted"),
        }
    }
}

/// What one node has been told, and the grant that it holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Assigned {
    pub assignment: Assignment,
    /// The plan that the host passed its checks for. Once a step has started there, they are not made again.
    pub checked: u64,
    /// Every slot has proved healthy since the last one was written, and the node Ready.
    pub confirmed: bool,
    /// It has been confirmed at some time, so a step that is new to it is a change to a working node.
    #[serde(default)]
    pub installed: bool,
    pub turn: Option<Turn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<super::Renewal>,
    /// Counts turns and retries, so that an old errand's outcome never answers for a new one.
    pub turns: u64,
    /// Its drain was blocked, and it gave way to other nodes.
    pub deferred: bool,
    /// The last plan whose chore it was given.
    #[serde(default)]
    pub chore: u64,
}

impl Assigned {
    pub fn is_started(&self) -> bool {
        !self.assignment.steps.is_empty()
    }

    pub fn is_fit_for(&self, plan: u64) -> bool {
        self.is_started() || self.checked == plan
    }

    pub fn digest(&self, step: &str) -> Option<Digest> {
        self.assignment.steps.get(step)?.digest.parse().ok()
    }
}

/// A grant to change one tier's steps on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub plan: u64,
    pub tier: Tier,
    pub cost: Cost,
    pub phase: Phase,
    /// The node was not Ready beforehand, so its failure says nothing about the plan.
    #[serde(default)]
    pub was_down: bool,
    /// The steps that it changes, each with the version that ran before.
    pub before: BTreeMap<String, Digest>,
    /// Set if it runs the plan's chore instead: the quorums that lose a member meanwhile.
    #[serde(default)]
    pub chore: Option<BTreeSet<Tier>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    GateBefore,
    Drain,
    Change,
    /// The lease of a controller manager that was restarted goes to another.
    HandOver,
    /// Kubernetes must find the node Ready, through its new processes.
    Verify,
    Uncordon,
    GateAfter,
    /// The change failed, and the node goes back to what it ran before.
    Undo,
}

/// A cluster step that the controller has begun to apply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub digest: Digest,
    pub healthy: bool,
    /// Earlier versions, whose objects are pruned unless this one has them too.
    pub replaces: BTreeSet<Digest>,
}
