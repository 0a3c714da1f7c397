//! Which of etcd's histories the cluster is on. It is in the ledger so that no rollback can return to an earlier one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_proto::NodeName;

use crate::snapshot::Snapshot;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Data {
    /// Each restore begins a new one.
    pub generation: u64,
    /// While there is one, etcd and the control plane are stopped.
    pub restore: Option<Restoring>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restoring {
    pub snapshot: Snapshot,
    /// The hosts that it does not wait for.
    pub without: BTreeSet<NodeName>,
    /// Members may have set their old data aside, so there is no way back.
    pub filling: bool,
}
