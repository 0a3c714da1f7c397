//! All that `advance` looks at.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use towline_proto::{Digest, NodeName, Report, SealedStep, Tier};

use super::{Agent, Applied, Assigned, Phase, Rollout};
use crate::{Ledger, Plan, blob::Blob, preflight::Surveyed};

pub struct Plans {
    pub active: Plan,
    pub queued: Vec<Plan>,
}

impl Plans {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Plan> {
        std::iter::once(&self.active).chain(&self.queued)
    }

    /// The one that the operation ends at.
    pub fn last(&self) -> &Plan {
        self.queued.last().unwrap_or(&self.active)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Since some fixed moment. All time-outs use this.
    pub monotonic: Duration,
    /// For maintenance windows alone.
    pub unix_seconds: i64,
}

#[derive(Default)]
pub struct Observed {
    pub ledger: Ledger,
    pub rollout: Rollout,
    pub assigned: BTreeMap<NodeName, Assigned>,
    pub applied: BTreeMap<String, Applied>,
    /// Every step that a plan has named.
    pub steps: HashMap<Digest, Arc<SealedStep>>,
    /// The agents that have a session and have reported in it.
    pub reports: BTreeMap<NodeName, Report>,
    /// Each agent that has said hello since the controller started.
    pub agents: BTreeMap<NodeName, Agent>,
    /// The Node objects. `None` while no API server is being watched.
    pub kube: Option<BTreeMap<String, KubeNode>>,
    pub etcd: crate::view::EtcdHealth,
    pub findings: BTreeMap<Errand, Finding>,
}

impl Observed {
    pub fn step(&self, digest: &str) -> Option<&Arc<SealedStep>> {
        self.steps.get(&digest.parse().ok()?)
    }

    pub fn kube_node(&self, name: &str) -> Option<&KubeNode> {
        self.kube.as_ref()?.get(name)
    }

    pub fn learn(&mut self, plan: &Plan) {
        for step in plan.targets.values().flat_map(|steps| steps.values()) {
            self.steps.entry(step.digest()).or_insert_with(|| step.clone());
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KubeNode {
    /// Ready, and rid of the taint that says otherwise.
    pub ready: bool,
    /// The version of its cluster step that was last applied.
    pub step: Option<Digest>,
    /// Cordoned by Towline, and not by anyone else.
    pub cordoned: bool,
    pub outdated: bool,
    pub boot_id: String,
    pub labels: BTreeMap<String, String>,
}

/// Work for the controller that takes time. Each is safe to repeat and to abandon. The controller runs one for as
/// long as `advance` asks for it and it is not done, and forgets its finding when `advance` stops asking.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    /// Download and verify an artifact.
    Fetch {
        blob: Blob,
    },
    /// Ask a host for its facts, with that plan's steps in mind.
    Survey {
        node: NodeName,
        plan: u64,
    },
    /// Apply a cluster step's objects.
    Apply {
        step: Digest,
    },
    /// Delete the objects of these steps that the plan does not have.
    Prune {
        steps: BTreeSet<Digest>,
        delete_data: bool,
    },
    /// Watch a cluster step's objects, and put back what changes.
    Repair {
        step: Digest,
    },
    Probe {
        step: Digest,
    },
    /// Ask each member of etcd, or each API server, whether it serves.
    Members {
        tier: Tier,
        nodes: BTreeSet<NodeName>,
    },
    Snapshot {
        plan: u64,
    },
    VerifySnapshot {
        name: String,
        sha256: Digest,
    },
    /// The controller's part of a turn's phase.
    Turn {
        node: NodeName,
        turn: u64,
        phase: Phase,
    },
    /// Find out whether a drain would go through, without evicting anything.
    Rehearse {
        node: NodeName,
        turn: u64,
    },
    /// Have an adopted cluster's kube-proxy DaemonSet leave a node, or come back to it.
    GiveWay {
        node: NodeName,
        leaves: bool,
    },
    Turnover(super::Job),
    Rotation(super::Duty),
    Uncordon {
        node: NodeName,
    },
    /// Set or lift the soft taint that steers pods to nodes that need no more draining.
    MarkOutdated {
        node: NodeName,
        outdated: bool,
    },
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub result: Found,
    /// When the errand began to give this kind of result, and when its latest run began.
    pub since: Duration,
    pub at: Duration,
}

#[derive(Debug, Clone)]
pub enum Found {
    Done,
    /// Not yet, and why.
    Pending(String),
    /// As `Pending`, which is how the controller records it. Each new high of `progress` starts its time again.
    Progressing {
        reason: String,
        progress: i64,
    },
    /// It was refused, and why. It is still tried again.
    Failed(String),
    Facts(Box<Surveyed>),
    Seated {
        votes: bool,
    },
    Admitted(crate::render::Admission),
    Members {
        up: BTreeSet<NodeName>,
        leader: Option<NodeName>,
    },
}
