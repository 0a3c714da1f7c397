//! Nodes on their way out of the cluster, and members on their way into or out of etcd. Each intent is recorded here
//! before anything is done about it, so a controller that restarts, or a plan that takes another's place, carries on.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde::{Deserialize, Serialize};
use towline_proto::{Digest, NodeName};

use super::{Amendment, EtcdCluster, Ledger};
use crate::spec::{self, Spec};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turnover {
    pub leaving: BTreeMap<NodeName, Leaving>,
    /// The Node objects of forgotten hosts. The next host of that name gets none until the old one is deleted.
    pub stale_nodes: BTreeSet<NodeName>,
    /// The nodes that are to join etcd, and do not vote yet.
    pub invited: BTreeSet<NodeName>,
    /// Whether API servers are rendered with the invited among their members.
    pub listed: bool,
    /// The one of them that etcd may have as a learner.
    pub learner: Option<(NodeName, Ipv4Addr)>,
    /// The peer addresses of members that nothing counts on any more, and that etcd may still have.
    pub retired: BTreeSet<Ipv4Addr>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Leaving {
    /// Its addresses and groups, which no spec gives any more.
    pub role: Box<spec::Node>,
    /// The whole cluster goes, so the host is cleaned with no drain and no word to etcd.
    pub at_once: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Move {
    Leave(NodeName, Leaving),
    Stay(NodeName),
    /// Revokes this key. The name, the address and the pod range are free, and the member of etcd is retired.
    Forget(NodeName, Digest),
    /// A restore has brought back a forgotten host's Node.
    NodeFound(NodeName),
    NodeDeleted(NodeName),
    Invite(BTreeSet<NodeName>),
    /// Starts the pass that gives the invited to the API servers, which waits until they all vote.
    List,
    Learner(NodeName, Ipv4Addr),
    Voter(NodeName, Ipv4Addr),
    Retire(NodeName),
    Removed(BTreeSet<Ipv4Addr>),
}

impl From<Move> for Amendment {
    fn from(change: Move) -> Self {
        Self::Turnover(change)
    }
}

impl Amendment {
    pub fn as_move(&self) -> Option<&Move> {
        if let Self::Turnover(change) = self { Some(change) } else { None }
    }
}

impl Ledger {
    pub(super) fn make_move(&mut self, change: &Move) {
        let turnover = &mut self.turnover;
        match change {
            Move::Leave(name, leaving) => _ = turnover.leaving.insert(name.clone(), leaving.clone()),
            Move::Stay(name) => _ = turnover.leaving.remove(name),
            Move::Forget(name, key) if self.nodes.get(name).is_some_and(|it| it.key == *key) => {
                let had_node = self.nodes.remove(name).is_some_and(|it| it.pod_range.is_some());
                if !turnover.leaving.remove(name).is_some_and(|it| it.at_once) {
                    turnover.stale_nodes.extend(had_node.then(|| name.clone()));
                    self.retire(name);
                }
            }
            Move::Forget(..) => {}
            Move::NodeFound(name) => _ = turnover.stale_nodes.insert(name.clone()),
            Move::NodeDeleted(name) => _ = turnover.stale_nodes.remove(name),
            Move::Invite(names) => (turnover.invited, turnover.listed) = (names.clone(), false),
            Move::List => turnover.listed = true,
            Move::Learner(name, address) => turnover.learner = Some((name.clone(), *address)),
            Move::Voter(name, address) => {
                turnover.invited.remove(name);
                turnover.learner.take_if(|(learner, _)| learner == name);
                self.etcd.iter_mut().for_each(|etcd| _ = etcd.members.insert(name.clone(), *address));
            }
            Move::Retire(name) => self.retire(name),
            Move::Removed(addresses) => turnover.retired = &turnover.retired - addresses,
        }
    }

    /// A learner's permit lists the voters, and etcd holds it to that list. So it starts again when a voter goes.
    fn retire(&mut self, name: &NodeName) {
        let voter = self.etcd.as_mut().and_then(|etcd| etcd.members.remove(name));
        let learner = self.turnover.learner.take_if(|(learner, _)| learner == name || voter.is_some());
        self.turnover.retired.extend(voter.into_iter().chain(learner.map(|(_, address)| address)));
    }

    /// Under a new token it is another etcd, which has none of the old one's learners and retired members.
    pub(super) fn set_etcd(&mut self, cluster: &EtcdCluster) {
        if self.etcd.replace(cluster.clone()).is_none_or(|old| old.token != cluster.token) {
            let Turnover { leaving, stale_nodes, .. } = std::mem::take(&mut self.turnover);
            self.turnover = Turnover { leaving, stale_nodes, ..Turnover::default() };
        }
    }

    pub fn is_leaving(&self, name: &str) -> bool {
        self.turnover.leaving.contains_key(name)
    }

    pub fn is_voter(&self, name: &str) -> bool {
        self.etcd.as_ref().is_some_and(|etcd| etcd.members.contains_key(name))
    }

    pub fn is_learner(&self, name: &str) -> bool {
        self.turnover.learner.as_ref().is_some_and(|(learner, _)| **learner == *name)
    }

    /// Whether a node of the group `etcd` is to run a member. One that a restore has left out is not, until invited.
    pub fn has_seat(&self, name: &NodeName) -> bool {
        self.etcd.is_none() || self.is_voter(name) || self.turnover.invited.contains(name)
    }

    /// The invited that this spec still wants.
    pub fn invited<'a>(&'a self, spec: &'a Spec) -> impl Iterator<Item = &'a NodeName> {
        self.turnover.invited.iter().filter(|name| spec.is_etcd(name))
    }

    /// The members that a node's steps name, or one whose address is not known yet. While members join, a node that is
    /// not among them keeps to the present voters, even those that are to go.
    pub fn etcd_list<'a>(&'a self, spec: &'a Spec, node: &NodeName) -> Result<Vec<Ipv4Addr>, &'a NodeName> {
        let Some(etcd) = self.etcd.as_ref().filter(|etcd| !etcd.members.is_empty()) else {
            return Ok(self.etcd_members(spec)?.into_values().collect());
        };
        let looks_ahead = self.turnover.listed || self.turnover.invited.contains(node);
        if !looks_ahead && self.invited(spec).next().is_some() {
            return Ok(etcd.members.values().copied().collect());
        }
        let seated = spec.members(spec::ETCD).map(|(name, _)| name).filter(|name| self.has_seat(name));
        let addresses = seated.map(|name| self.peer_address(spec, name).ok_or(name));
        // One that joins does not wait for the host of another.
        addresses.filter(|address| address.is_ok() || self.turnover.listed).collect()
    }

    pub fn peer_address(&self, spec: &Spec, name: &NodeName) -> Option<Ipv4Addr> {
        self.etcd.as_ref().and_then(|etcd| etcd.members.get(name).copied()).or_else(|| self.address(spec, name))
    }
}

impl Spec {
    pub fn is_etcd(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| node.is_in(spec::ETCD))
    }
}
