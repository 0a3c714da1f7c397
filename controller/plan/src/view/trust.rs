//! How far the rotation of Towline's own CA has got.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrustRotation {
    /// An old CA is still accepted.
    pub under_way: bool,
    /// The credentials that asked are the old CA's.
    pub caller_is_behind: bool,
    /// Agents that are connected and have no identity from the new CA yet, each as `cluster/node`.
    pub behind: Vec<String>,
    /// The same, of those that are not connected.
    pub away: Vec<String>,
    /// The ids of the join tokens that are valid.
    pub tokens: Vec<String>,
}
