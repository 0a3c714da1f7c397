//! The one file that an operator writes. Doc comments on its types become the JSON Schema's descriptions.

mod addons;
mod api_names;
mod authorities;
mod backup;
mod certificates;
mod cloud;
mod components;
mod downloads;
mod example;
mod fault;
mod formats;
mod limits;
mod monitoring;
mod network;
mod read;
mod registries;
mod report;
mod rollout;
mod schema;
mod shape;
mod source;
mod suggest;
mod transfers;
mod validate;
pub mod write;
pub mod yaml;

use std::{collections::BTreeMap, net::Ipv4Addr, str::FromStr};

pub use addons::*;
pub use authorities::*;
pub use backup::*;
pub use certificates::*;
pub use cloud::*;
pub use components::*;
pub use downloads::*;
pub use example::example;
pub use fault::{Fault, KeyPath};
pub use limits::*;
pub use monitoring::Monitoring;
pub use network::*;
pub use registries::*;
pub use report::{LocatedFault, Report};
pub use rollout::*;
pub use schema::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use source::Source;
use towline_proto::{ClusterName, GroupName, Invalid, NodeName};
pub use transfers::*;
pub use validate::validate;

use crate::{Version, catalogue};

pub const ETCD: &str = "etcd";
pub const CONTROL_PLANE: &str = "kube_control_plane";
pub const WORKER: &str = "kube_node";
pub const CALICO_RR: &str = "calico_rr";
pub const NETWORK_STORAGE: &str = "network_storage";
pub const NO_FLOATING: &str = "no_floating";

/// A Towline cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    pub api_version: ApiVersion,
    pub kind: Kind,
    /// Tells this cluster from the controller's others.
    #[schemars(with = "formats::ClusterName")]
    pub name: ClusterName,
    #[serde(default)]
    pub kubernetes: Kubernetes,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub api: Api,
    #[serde(default)]
    pub authorities: Authorities,
    #[serde(default)]
    pub certificates: Certificates,
    #[serde(default)]
    pub downloads: Downloads,
    /// How containerd reaches each registry, by the name that images use. `_default` covers all others.
    #[serde(default)]
    pub registries: BTreeMap<String, Registry>,
    #[serde(default)]
    pub rollout: Rollout,
    #[serde(default)]
    pub backup: Backup,
    #[serde(default)]
    pub addons: BTreeMap<String, Addon>,
    #[serde(default)]
    pub monitoring: Monitoring,
    #[serde(default)]
    pub cloud: Cloud,
    /// Settings for every node.
    #[serde(default)]
    pub components: Components,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Group>", extend("propertyNames" = {"format": "group-name"}))]
    pub groups: BTreeMap<GroupName, Group>,
    #[schemars(with = "BTreeMap<String, Node>", extend("propertyNames" = {"format": "node-name"}))]
    pub nodes: BTreeMap<NodeName, Node>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ApiVersion {
    #[serde(rename = "towline/v1")]
    V1,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Cluster,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// Without it, a new cluster gets the newest release in the catalogue, and keeps it.
    #[schemars(with = "Option<formats::Version>")]
    pub version: Option<Version>,
}

/// How people reach the Kubernetes API. Nodes never need this.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Api {
    /// Your load balancer, as `host` or `host:port` (6443 by default). It goes into kubeconfigs and certificates.
    #[schemars(with = "Option<formats::Endpoint>")]
    pub endpoint: Option<Endpoint>,
    /// More DNS names and IP addresses for the API servers' certificates.
    pub extra_names: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl TryFrom<String> for Endpoint {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let invalid = || Invalid::new(&text, "endpoint", "give `host` or `host:port`, as in api.example.com:6443");
        let bare = text.trim().trim_start_matches("https://").trim_end_matches('/');
        let (host, port) = bare.split_once(':').unwrap_or((bare, "6443"));
        Ok(Self { host: host.to_ascii_lowercase(), port: port.parse().map_err(|_| invalid())? })
    }
}

impl From<Endpoint> for String {
    fn from(Endpoint { host, port }: Endpoint) -> Self {
        format!("{host}:{port}")
    }
}

/// Settings for the nodes of one group. Where a node's groups disagree, the one that it lists last wins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Group {
    pub labels: BTreeMap<String, Text>,
    /// Each as `key:Effect` or `key=value:Effect`.
    #[schemars(with = "Vec<formats::Taint>")]
    pub taints: Vec<Taint>,
    /// Nodes of this group that may be disrupted or down at once: a number, or a percentage of the group.
    #[schemars(with = "Option<formats::Limit>")]
    pub max_unavailable: Option<Limit>,
    /// How long a node that joined with this group's token may be gone before it is forgotten. A day unless set; 0 for never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forget_after_seconds: Option<u32>,
    pub components: Components,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// Where other nodes reach this one. Without it, the address that the agent reported when it joined.
    #[serde(default)]
    pub address: Option<Ipv4Addr>,
    /// The same in a dual-stack cluster's second family. Without it, a lasting address on the link that has `address`.
    #[serde(default, rename = "ipv6Address")]
    pub ipv6_address: Option<std::net::Ipv6Addr>,
    /// `etcd`, `kube_control_plane`, `kube_node`, and any of your own.
    #[schemars(with = "Vec<formats::GroupName>")]
    pub groups: Vec<GroupName>,
    #[serde(default)]
    pub labels: BTreeMap<String, Text>,
    /// Each as `key:Effect` or `key=value:Effect`.
    #[serde(default)]
    #[schemars(with = "Vec<formats::Taint>")]
    pub taints: Vec<Taint>,
    #[serde(default)]
    pub components: Components,
}

impl Node {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|name| &**name == group)
    }

    pub fn has_kubelet(&self) -> bool {
        [CONTROL_PLANE, WORKER, CALICO_RR].iter().any(|group| self.is_in(group))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl FromStr for Taint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let fix = "write `key:Effect` or `key=value:Effect`, with NoSchedule, PreferNoSchedule or NoExecute";
        match text.trim().rsplit_once(':') {
            Some((pair, effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute"))) => {
                let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
                Ok(Self { key: key.into(), value: value.into(), effect: effect.into() })
            }
            _ => Err(Invalid::new(text, "taint", fix)),
        }
    }
}

impl TryFrom<String> for Taint {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Taint> for String {
    fn from(Taint { key, value, effect }: Taint) -> Self {
        if value.is_empty() { format!("{key}:{effect}") } else { format!("{key}={value}:{effect}") }
    }
}

impl Spec {
    pub fn members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a NodeName, &'a Node)> {
        self.nodes.iter().filter(move |(_, node)| node.is_in(group))
    }

    /// The node's groups that have settings, weakest first.
    pub fn groups_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Group> {
        node.groups.iter().filter_map(|name| self.groups.get(name))
    }

    /// The cluster's settings, then the groups', then the node's own.
    pub fn components_of(&self, node: &Node) -> Components {
        let layers = self.groups_of(node).map(|group| &group.components).chain([&node.components]);
        layers.fold(self.components.clone(), Components::overlay)
    }

    /// Every `{file}` and `{env}` in the spec, with where it stands.
    pub fn references(&self) -> Vec<(KeyPath, &Reference)> {
        let of_components = self.component_layers().flat_map(|(path, components)| components.references(&path));
        let of_components = of_components.chain(self.authorities.references());
        of_components.chain(self.downloads.references()).chain(registries::references(&self.registries)).collect()
    }

    pub fn component_layers(&self) -> impl Iterator<Item = (KeyPath, &Components)> {
        let at = |section, name: &str| KeyPath::new([section, name, "components"]);
        let groups = self.groups.iter().map(move |(name, group)| (at("groups", name), &group.components));
        let nodes = self.nodes.iter().map(move |(name, node)| (at("nodes", name), &node.components));
        [(KeyPath::new(["components"]), &self.components)].into_iter().chain(groups).chain(nodes)
    }

    /// The version that a new cluster would get.
    pub fn kubernetes_or_newest(&self) -> Version {
        self.kubernetes.version.unwrap_or(catalogue::NEWEST)
    }
}
