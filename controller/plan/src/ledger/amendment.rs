//! The ways in which an operation changes the ledger.

use serde::{Deserialize, Serialize};
use towline_proto::Tier;

use super::{EtcdCluster, Floor, Keys, Ledger};

/// Each says what a part of the ledger is to be, so it is safe to record twice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Amendment {
    Adopting(super::Adopting),
    Data(Box<super::Data>),
    Etcd(EtcdCluster),
    Floor(Tier, Floor),
    /// Revokes the role's kubeconfigs of earlier generations.
    Role(super::Role, u64),
    Keys(Box<Keys>),
    /// The whole cluster goes.
    Reset,
    Turnover(super::Move),
    /// Those that the Nodes of an adopted cluster have. No other node keeps one.
    PodRanges(std::collections::BTreeMap<towline_proto::NodeName, ipnet::Ipv4Net>),
    Key(super::KeyName, super::KeySet),
    /// The keys of a pass of `certs rotate`, which is complete only once the next would break nothing.
    Rotation {
        keys: Box<Keys>,
        force: bool,
    },
}

impl Ledger {
    pub fn amend(&mut self, amendment: &Amendment) {
        match amendment {
            Amendment::Adopting(adopting) => self.record_adoption(adopting),
            Amendment::Data(data) => self.data = (**data).clone(),
            Amendment::Role(role, generation) => self.roles.raise(*role, *generation),
            Amendment::Etcd(cluster) => self.set_etcd(cluster),
            Amendment::Turnover(change) => self.make_move(change),
            Amendment::Floor(tier, floor) => _ = self.floors.insert(*tier, *floor),
            // No API server will be left to delete a Node.
            Amendment::Reset => (self.is_reset, self.turnover.stale_nodes) = (true, [].into()),
            Amendment::PodRanges(ranges) => {
                self.nodes.iter_mut().for_each(|(name, it)| it.pod_range = ranges.get(name).copied())
            }
            Amendment::Keys(keys) | Amendment::Rotation { keys, .. } => self.keys = (**keys).clone(),
            Amendment::Key(name, set) => self.keys.get_mut(*name).clone_from(set),
        }
        self.forget_former_members();
    }

    /// As it will be once these are recorded.
    pub fn amended<'a>(&self, amendments: impl IntoIterator<Item = &'a Amendment>) -> Self {
        let mut ledger = self.clone();
        amendments.into_iter().for_each(|amendment| ledger.amend(amendment));
        ledger
    }
}
