//! From what runs on a cluster that another installer built, to the spec and the ledger that describe it.
//!
//! A host's word counts only for that host. What holds for the cluster comes from the API, from etcd, and from the
//! hosts that have shown the cluster's keys.

mod carry;
mod compare;
mod containerd;
mod control_plane;
mod etcd;
mod flags;
mod host;
mod keys;
mod kubelet;
mod layers;
mod network;
mod nodes;
mod registries;
mod remarks;
mod running;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use compare::{Difference, compare};
pub use etcd::{Member, holder};
pub use host::{Host, Hosts};
use ipnet::Ipv4Net;
pub use keys::{KeyFiles, etcd_hosts, etcd_key, key_files};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_proto::{ClusterName, NodeName, Tier};

use self::{nodes::Fleet, remarks::Remarks};
use crate::{
    Inputs, Ledger, Version,
    ledger::{Amendment, EtcdCluster, Floor, Keys, Originals},
    operation::{self, Stage},
    preflight::Problem,
    spec::{self, Fault, Spec},
};

#[derive(Default)]
pub struct Observation {
    /// Those whose agents answered.
    pub hosts: Hosts,
    /// The hosts that run an API server, and hold the cluster's keys.
    pub servers: BTreeMap<NodeName, Server>,
    pub members: Vec<Member>,
    pub nodes: Vec<Value>,
    pub daemon_sets: Vec<Value>,
    /// Those of kube-system, as are the ConfigMaps.
    pub services: Vec<Value>,
    pub config_maps: Vec<Value>,
}

pub struct Server {
    pub version: Version,
    /// What its certificate is valid for.
    pub names: Vec<String>,
}

/// What the operator is shown. It holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub spec: Spec,
    /// With any of these, the cluster cannot be adopted.
    pub obstacles: Vec<Problem>,
    pub notes: Vec<String>,
    /// The nodes whose agents joined from another address than the one that the cluster knows them by.
    pub elsewhere: BTreeSet<NodeName>,
}

pub struct Finding {
    pub survey: Survey,
    pub originals: BTreeMap<NodeName, Originals>,
    pub pod_ranges: BTreeMap<NodeName, Ipv4Net>,
    pub etcd: EtcdCluster,
}

impl Observation {
    pub const CONFIG_MAPS: [&str; 2] = ["kube-proxy", "kubeadm-config"];

    /// A YAML document in one of those.
    fn configuration(&self, map: &str, key: &str) -> Value {
        let map = self.config_maps.iter().find(|it| it["metadata"]["name"] == map);
        map.and_then(|it| crate::manifest::document(it["data"][key].as_str()?).ok()).unwrap_or_default()
    }
}

/// Fails only where too little is known for any spec.
pub fn derive(name: &ClusterName, seen: &Observation, ledger: &Ledger) -> Result<Finding, Problem> {
    let remarks = &mut Remarks::default();
    let lead = control_plane::Lead::of(seen)?;
    let mut fleet = Fleet::of(seen, remarks);
    let (etcd, etcd_version) = etcd::read(seen, &mut fleet, remarks);
    let network = network::read(seen, &lead, &mut fleet, remarks)?;
    let kubernetes = control_plane::read(name, seen, &network, &mut fleet, remarks);
    kubelet::read(&network, &lead, ledger, &mut fleet, remarks);
    let runtime = containerd::read(&lead, &mut fleet, remarks);
    fleet.check(seen, remarks);

    let mut spec = json!({
        "apiVersion": "towline/v1",
        "kind": "Cluster",
        "name": name,
        "kubernetes": {"version": kubernetes},
        "network": network,
        "downloads": {"versions": {"etcd": etcd_version, "containerd": runtime.version}, "images": {"pause": runtime.pause}},
        "registries": runtime.registries,
    });
    layers::write(&fleet, &mut spec);
    let mut spec: Spec = serde_json::from_value(spec)
        .map_err(|error| problem(format!("what runs does not fit a spec: {error}"), "correct that on the hosts"))?;
    spec.api = control_plane::api(seen, &spec);
    for Fault { path, problem, fix } in spec::validate(&spec) {
        remarks.note(format!("the spec needs an edit at {path}: {problem}; {fix}"));
    }

    let nodes = || fleet.0.iter().map(|(&name, node)| (name.clone(), node));
    let moved = nodes().filter(|(name, node)| ledger.nodes.get(name).is_none_or(|it| it.address != node.address));
    let (obstacles, notes) = remarks.finish();
    Ok(Finding {
        survey: Survey { spec, obstacles, notes, elsewhere: moved.map(|(name, _)| name).collect() },
        originals: nodes().map(|(name, node)| (name, node.originals.clone())).collect(),
        pod_ranges: nodes().filter_map(|(name, node)| Some((name, node.pod_range?))).collect(),
        etcd,
    })
}

impl Finding {
    /// The passes that take the cluster to `inputs`, as plans from `number` on. `keys` are the cluster's own.
    pub fn stages(&self, inputs: Inputs, keys: Keys, number: u64, ledger: &Ledger) -> Result<Vec<Stage>, Fault> {
        let floor = |tier, minor| Amendment::Floor(tier, Floor { minor, plan: number });
        let mut amendments = vec![
            Amendment::Keys(keys.into()),
            Amendment::Etcd(self.etcd.clone()),
            floor(Tier::Etcd, inputs.lock.etcd.minor),
            floor(Tier::ApiServer, inputs.lock.control_plane.minor),
        ];
        // A Node that has no range, as under a plugin with its own allocator, gets one that no other has.
        let mut allotted = ledger.clone();
        allotted.nodes.iter_mut().for_each(|(name, node)| node.pod_range = self.pod_ranges.get(name).copied());
        allotted.allot(&inputs.spec);
        let ranges = allotted.nodes.into_iter().filter_map(|(name, node)| Some((name, node.pod_range?)));
        amendments.push(Amendment::PodRanges(ranges.collect()));
        operation::adopt(Stage { amendments, ..Stage::new("adopt", inputs) }, self.originals.clone(), ledger)
    }
}

fn problem(problem: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { problem: problem.into(), fix: fix.into() }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The release in `v1.33.4+vendor`, `containerd://2.1.9-1` or an image's `name:tag@digest`.
pub fn version_in(text: &str) -> Option<Version> {
    let last = text.split('@').next()?.rsplit([':', '/']).next()?;
    last.split(['+', '-', '~', '_']).next()?.parse().ok()
}
