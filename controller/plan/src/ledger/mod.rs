//! What the controller has learnt or allotted. It outlives every plan.

mod adoption;
mod amendment;
mod data;
mod host;
mod keys;
mod roles;
mod rotation;
mod turnover;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, Ipv6Addr},
};

pub use adoption::{Adopting, Adoption, Custody, EtcdIdentity, Form, Original, Originals};
pub use amendment::Amendment;
pub use data::{Data, Restoring};
pub use host::Host;
use ipnet::Ipv4Net;
pub use keys::{KeyName, KeySet, Keys};
pub use roles::{Role, Roles};
pub use rotation::{KeyPhase, Rotating};
use serde::{Deserialize, Serialize};
use towline_proto::{Digest, GroupName, NodeName, Tier};
pub use turnover::{Leaving, Move, Turnover};

use crate::spec::{self, Spec};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Stored one by one, apart from the rest.
    #[serde(skip)]
    pub nodes: BTreeMap<NodeName, Enrolled>,
    /// Set when the first member is given its permit.
    pub etcd: Option<EtcdCluster>,
    #[serde(default)]
    pub turnover: Turnover,
    pub keys: Keys,
    #[serde(default)]
    pub data: Data,
    /// Set for a cluster that another installer built.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Adoption>,
    #[serde(default)]
    pub roles: Roles,
    /// The minor release that each tier's data has reached, below which it cannot go.
    pub floors: BTreeMap<Tier, Floor>,
    /// A reset has begun. The controller deletes the cluster once no node is left.
    #[serde(default)]
    pub is_reset: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolled {
    /// Of the agent's public key.
    pub key: Digest,
    /// As the agent reported it. The spec's outranks it.
    pub address: Ipv4Addr,
    /// Set for a node that joined by group token, and so is in no spec.
    pub pool: Option<GroupName>,
    pub pod_range: Option<Ipv4Net>,
    pub host: Host,
    /// Set for a host that was adopted with its cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub originals: Option<Originals>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EtcdCluster {
    pub token: String,
    /// The voters, with their peer addresses.
    pub members: BTreeMap<NodeName, Ipv4Addr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub minor: u32,
    /// The plan that raised it.
    pub plan: u64,
}

impl Ledger {
    /// The spec's entry for a node, or what its group token made it.
    pub fn role<'a>(&self, spec: &'a Spec, name: &NodeName) -> Option<Cow<'a, spec::Node>> {
        spec.nodes.get(name).map(Cow::Borrowed).or_else(|| {
            let pool = self.nodes.get(name).filter(|_| !self.is_leaving(name))?.pool.clone()?;
            let groups = spec::WORKER.parse().into_iter().filter(|worker| *worker != pool).chain([pool.clone()]);
            Some(Cow::Owned(spec::Node { groups: groups.collect(), ..spec::Node::default() }))
        })
    }

    /// Every node that the cluster should have, enrolled or not.
    pub fn fleet<'a>(&'a self, spec: &'a Spec) -> BTreeSet<&'a NodeName> {
        let pooled = self.nodes.iter().filter(|(name, it)| it.pool.is_some() && !self.is_leaving(name));
        spec.nodes.keys().chain(pooled.map(|(name, _)| name)).collect()
    }

    /// The spec's entry for a node, or what is kept of the one that it had.
    pub fn entry<'a>(&'a self, spec: &'a Spec, name: &NodeName) -> Option<&'a spec::Node> {
        spec.nodes.get(name).or_else(|| Some(&self.turnover.leaving.get(name)?.role))
    }

    pub fn address(&self, spec: &Spec, name: &NodeName) -> Option<Ipv4Addr> {
        self.entry(spec, name).and_then(|node| node.address).or(self.nodes.get(name).map(|it| it.address))
    }

    /// `None` in a single-stack cluster.
    pub fn ipv6_address(&self, spec: &Spec, name: &NodeName) -> Option<Ipv6Addr> {
        spec.network.ipv6?;
        let reported = || self.nodes.get(name)?.host.ipv6.get(&self.address(spec, name)?).copied();
        self.entry(spec, name).and_then(|node| node.ipv6_address).or_else(reported)
    }

    /// The members that the spec asks for, or one whose address is not known yet.
    pub fn etcd_members<'a>(&self, spec: &'a Spec) -> Result<BTreeMap<NodeName, Ipv4Addr>, &'a NodeName> {
        spec.members(spec::ETCD).map(|(name, _)| Ok((name.clone(), self.address(spec, name).ok_or(name)?))).collect()
    }

    /// Gives a pod range to each enrolled kubelet that has none in this spec's subnet, while ranges last.
    pub fn allot(&mut self, spec: &Spec) {
        let (subnet, prefix) = (spec.network.pod_subnet, spec.network.node_prefix);
        let fits = |range: &Ipv4Net| subnet.contains(range) && range.prefix_len() == prefix;
        let taken: BTreeSet<_> = self.nodes.values().filter_map(|it| it.pod_range.filter(fits)).collect();
        let mut free = subnet.subnets(prefix).into_iter().flatten().filter(|range| !taken.contains(range));
        for (name, enrolled) in self.nodes.iter_mut().filter(|(_, it)| !it.pod_range.as_ref().is_some_and(fits)) {
            let has_kubelet = spec.nodes.get(name).map_or(enrolled.pool.is_some(), spec::Node::has_kubelet);
            enrolled.pod_range = has_kubelet.then(|| free.next()).flatten();
        }
    }

    /// Whether a pod range is left once every node of the fleet has one, joined or not.
    pub fn has_spare_range(&self, spec: &Spec) -> bool {
        let ranges = 1usize << spec.network.node_prefix.saturating_sub(spec.network.pod_subnet.prefix_len());
        let mut holders = self.fleet(spec);
        holders.retain(|name| spec.nodes.get(*name).is_none_or(spec::Node::has_kubelet));
        holders.extend(self.nodes.iter().filter(|(_, it)| it.pod_range.is_some()).map(|(name, _)| name));
        holders.len() < ranges
    }

    /// Why a node that is no API server may not have this name or address. Both go into its kubelet's certificate.
    pub fn claim_fault(&self, spec: Option<&Spec>, name: &NodeName, address: Ipv4Addr) -> Option<String> {
        if address.is_loopback() || address.is_unspecified() || address.is_multicast() || address.is_link_local() {
            return Some(format!("other nodes cannot reach {address}"));
        }
        let listed = spec.iter().flat_map(|spec| &spec.nodes).filter_map(|(name, node)| Some((name, node.address?)));
        let effective =
            |other| spec.map_or(self.nodes.get(other).map(|it| it.address), |spec| self.address(spec, other));
        let mut others = listed.chain(self.nodes.keys().filter_map(|other| Some((other, effective(other)?))));
        match others.find(|&(other, theirs)| other != name && theirs == address) {
            Some((other, _)) => Some(format!("{address} is the address of {other}")),
            None => spec?.reserved()(name, address),
        }
    }
}

impl Spec {
    /// A test of whether the spec keeps a name or an address from a node, which says why.
    pub fn reserved(&self) -> impl Fn(&NodeName, Ipv4Addr) -> Option<String> {
        let (subnets, api_names) = ([self.network.pod_subnet, self.network.service_subnet], self.api_names());
        move |name, address| {
            if let Some(subnet) = subnets.iter().find(|subnet| subnet.contains(&address)) {
                return Some(format!("{address} is inside {subnet}, which is for pods or Services"));
            }
            let serves_api = self.nodes.get(name).is_some_and(|node| node.is_in(spec::CONTROL_PLANE));
            let taken = api_names.iter().find(|it| **it == **name || it.parse() == Ok(address));
            taken.filter(|_| !serves_api).map(|taken| format!("{taken} is a name of the Kubernetes API"))
        }
    }
}
