//! The one file that an operator writes. Doc comments on its types become the JSON Schema's descriptions.

mod api_names;
mod components;
mod example;
mod fault;
mod formats;
mod limits;
mod read;
mod report;
mod rollout;
mod schema;
mod shape;
mod source;
mod suggest;
mod validate;
mod yaml;

use std::{collections::BTreeMap, net::Ipv4Addr, str::FromStr};

pub use components::*;
pub use example::example;
pub use fault::{Fault, KeyPath};
use ipnet::Ipv4Net;
pub use limits::*;
pub use report::{LocatedFault, Report};
pub use rollout::*;
pub use schema::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use source::Source;
use towline_proto::{ClusterName, Digest, GroupName, Invalid, NodeName};
pub use validate::validate;

use crate::{
    Version,
    catalogue::{self, Arch, Product},
};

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
    pub downloads: Downloads,
    /// How containerd reaches each registry, by the name that images use. `_default` covers all others.
    #[serde(default)]
    pub registries: BTreeMap<String, Registry>,
    #[serde(default)]
    pub rollout: Rollout,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Network {
    pub plugin: Plugin,
    #[schemars(with = "formats::Subnet")]
    pub pod_subnet: Ipv4Net,
    /// The prefix length of the range that each node takes from `podSubnet`.
    pub node_prefix: u8,
    #[schemars(with = "formats::Subnet")]
    pub service_subnet: Ipv4Net,
    pub dns_domain: String,
    /// Accept NetworkPolicy objects although the plugin enforces none.
    pub allow_unenforced_policies: bool,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            plugin: Plugin::Builtin,
            pod_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
            node_prefix: 24,
            service_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
            dns_domain: "cluster.local".into(),
            allow_unenforced_policies: false,
        }
    }
}

impl Network {
    /// The address of the `kubernetes` Service.
    pub fn api_address(&self) -> Ipv4Addr {
        self.service_address(1)
    }

    pub fn coredns_address(&self) -> Ipv4Addr {
        self.service_address(10)
    }

    fn service_address(&self, index: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_subnet.network().to_bits().wrapping_add(index))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Plugin {
    Builtin,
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Downloads {
    /// Stands in for `https://` in official addresses: `MIRROR/dl.k8s.io/release/...`, `MIRROR/github.com/...`.
    pub mirror: Option<String>,
    pub versions: Versions,
    /// Rows that add to the catalogue, or replace its own.
    pub artifacts: Vec<ArtifactRow>,
    pub images: Images,
}

/// Each defaults to the release that goes with the Kubernetes version, and then stays until you set it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Versions {
    #[schemars(with = "Option<formats::Version>")]
    pub etcd: Option<Version>,
    #[schemars(with = "Option<formats::Version>")]
    pub containerd: Option<Version>,
    #[schemars(with = "Option<formats::Version>")]
    pub runc: Option<Version>,
    #[schemars(with = "Option<formats::Version>")]
    pub cni_plugins: Option<Version>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArtifactRow {
    pub name: Product,
    #[schemars(with = "formats::Version")]
    pub version: Version,
    pub arch: Arch,
    /// Needed unless the catalogue has this version.
    #[serde(default)]
    #[schemars(with = "Option<formats::Digest>")]
    pub sha256: Option<Digest>,
    /// In place of the official address or the mirror's. An archive must have the official layout.
    #[serde(default)]
    pub url: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Images {
    pub pause: Option<String>,
    pub coredns: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    /// Addresses to try, in order, before the registry itself.
    pub mirrors: Vec<String>,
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
    pub components: Components,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// Where other nodes reach this one. Without it, the address that the agent reported when it joined.
    #[serde(default)]
    pub address: Option<Ipv4Addr>,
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
        self.component_layers().flat_map(|(path, components)| components.references(&path)).collect()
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
