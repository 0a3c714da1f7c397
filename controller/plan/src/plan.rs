//! A plan: a numbered, immutable version of a cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use towline_proto::{Digest, NodeName, Peers, SealedStep};

use crate::{
    Ledger, Lock, Locked,
    ledger::Amendment,
    render,
    spec::{self, Spec},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// Kubernetes objects, which the controller converges.
    Cluster,
    Node(NodeName),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cluster => "cluster",
            Self::Node(name) => name,
        })
    }
}

/// By step name.
pub type Steps = BTreeMap<String, Arc<SealedStep>>;

/// All that a plan is rendered from, besides the ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub spec: Spec,
    pub lock: Lock,
    /// The generation of each secret that the spec refers to.
    pub secrets: BTreeMap<String, u64>,
    #[serde(default)]
    pub manifests: crate::manifest::Manifests,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub number: u64,
    /// 0 for the first plan.
    pub parent: u64,
    /// For people: what this plan is for.
    pub title: String,
    /// Some steps are still the parent's, so applying the same spec again has more to do.
    pub partial: bool,
    /// Recorded in the ledger when this plan's turn comes. Its steps are rendered as if they were already.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amendments: Vec<Amendment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chore: Option<crate::Chore>,
}

/// A node's steps are frozen when first rendered: when the plan is published, or later, when the node enrols.
#[derive(Debug, Clone)]
pub struct Plan {
    pub header: Header,
    pub inputs: Arc<Inputs>,
    pub targets: BTreeMap<Target, Steps>,
}

impl Plan {
    pub fn render(header: Header, inputs: Arc<Inputs>, ledger: &Ledger) -> Self {
        let targets = [(Target::Cluster, render::keys::mark_pods(render::cluster(&inputs), &ledger.keys))].into();
        let mut plan = Self { header, inputs, targets };
        plan.extend(ledger);
        plan
    }

    /// Renders the nodes that have no steps yet and now can. No step that exists changes.
    pub fn extend(&mut self, ledger: &Ledger) {
        self.absorb(self.annex(ledger), &HashMap::new());
    }

    /// Only the steps that `extend` would add.
    pub fn annex(&self, ledger: &Ledger) -> Self {
        let (mut targets, mut seen) = (BTreeMap::<_, Steps>::new(), HashMap::new());
        for name in ledger.nodes.keys().filter(|name| self.steps_of(name).is_none()) {
            let Ok(mut rendered) = render::node(&self.inputs, ledger, name) else { continue };
            // Most steps are the same on every node.
            rendered
                .node
                .values_mut()
                .for_each(|step| *step = seen.entry(step.digest()).or_insert_with(|| step.clone()).clone());
            targets.insert(Target::Node(name.clone()), rendered.node);
            targets.entry(Target::Cluster).or_default().extend(rendered.cluster);
        }
        Self { header: self.header.clone(), inputs: self.inputs.clone(), targets }
    }

    /// Shares the steps that are `known` already.
    pub fn absorb(&mut self, annex: Self, known: &HashMap<Digest, Arc<SealedStep>>) {
        for (target, steps) in annex.targets {
            let shared =
                steps.into_iter().map(|(name, step)| (name, known.get(&step.digest()).cloned().unwrap_or(step)));
            self.targets.entry(target).or_default().extend(shared);
        }
    }

    pub fn spec(&self) -> &Spec {
        &self.inputs.spec
    }

    pub fn steps_of(&self, node: &NodeName) -> Option<&Steps> {
        self.targets.get(&Target::Node(node.clone()))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&NodeName, &Steps)> {
        self.targets.iter().filter_map(|(target, steps)| match target {
            Target::Node(name) => Some((name, steps)),
            Target::Cluster => None,
        })
    }

    pub fn cluster_steps(&self) -> impl Iterator<Item = &Arc<SealedStep>> {
        self.targets.get(&Target::Cluster).into_iter().flat_map(Steps::values)
    }

    pub fn digests(&self) -> BTreeMap<(Target, String), Digest> {
        let flat = self.targets.iter().flat_map(|(target, steps)| steps.values().map(move |step| (target, step)));
        flat.map(|(target, step)| ((target.clone(), step.name.clone()), step.digest())).collect()
    }

    /// The artifacts that some step uses, most urgent first.
    pub fn artifacts(&self) -> impl Iterator<Item = &Locked> {
        let used: BTreeSet<&str> = self
            .nodes()
            .flat_map(|(_, steps)| steps.values())
            .flat_map(|step| step.artifacts())
            .map(|it| &*it.sha256)
            .collect();
        self.inputs.lock.artifacts.iter().filter(move |locked| used.contains(&*locked.sha256.to_string()))
    }

    pub fn peers(&self, ledger: &Ledger) -> Peers {
        let mut peers = render::pod_routes(self);
        for (name, _) in self.nodes() {
            let Some(address) = ledger.address(self.spec(), name) else { continue };
            // One that a restore has left out may come back with the old cluster beside it.
            let is_left_out = ledger.data.generation > 0 && ledger.etcd.iter().any(|it| !it.members.contains_key(name));
            let serves =
                |node: &spec::Node| node.is_in(spec::CONTROL_PLANE) && !(is_left_out && node.is_in(spec::ETCD));
            if self.spec().nodes.get(name).is_some_and(serves) {
                peers.api_servers.push(format!("{address}:{}", render::API_PORT));
            }
        }
        peers
    }
}
