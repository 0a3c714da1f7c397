//! What operators are shown. These types are also what `-o json` prints.

mod chore;
mod diff;
mod etcd;
mod expiry;
mod notes;
mod objects;
mod pem;
mod preview;
mod reset;
mod status;
mod trust;
mod turnover;

pub use etcd::*;
pub use expiry::*;
pub use preview::*;
use serde::{Deserialize, Serialize};
pub use status::*;
use towline_proto::ClusterName;
pub use trust::TrustRotation;

use crate::{Version, advance::Outcome};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    pub plan: u64,
    pub parent: u64,
    /// In Unix seconds, as are all times here.
    pub published: i64,
    pub title: String,
    pub kubernetes: Version,
    /// `None` while it is being rolled out, or waits to be.
    pub outcome: Option<Outcome>,
    pub active: bool,
    /// It took a step that no rollback can cross.
    pub one_way: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfo {
    pub id: String,
    pub cluster: ClusterName,
    /// `node NAME` or `group NAME`.
    pub scope: String,
    pub expires: i64,
    /// `valid`, `used`, `expired` or `revoked`.
    pub state: String,
}
