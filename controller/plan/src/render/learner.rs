//! What a member needs to join a running etcd, and which members an API server uses.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddrV4},
};

use towline_proto::{NodeName, Permit, Step, probe};

use super::{etcd::PEER_PORT, systemd};

/// etcd's own word on a learner that it has added.
#[derive(Debug, Clone, PartialEq)]
pub struct Admission {
    pub id: u64,
    /// Every member's ID and peer URLs, the learner's included.
    pub peers: Vec<(u64, String)>,
}

pub fn peer_url(address: Ipv4Addr) -> String {
    format!("https://{address}:{PEER_PORT}")
}

impl Admission {
    /// What lets the learner start on an empty directory. etcd matches members by URL, so the others' names, which
    /// need not be their nodes', only have to differ.
    pub fn permit(&self, node: &NodeName) -> Permit {
        let name = |id| if id == self.id { node.to_string() } else { format!("member_{id:x}") };
        let members: Vec<_> = self.peers.iter().map(|(id, url)| format!("{}={url}", name(*id))).collect();
        let variables = [
            ("ETCD_NAME", &**node),
            ("ETCD_INITIAL_CLUSTER", &members.join(",")),
            ("ETCD_INITIAL_CLUSTER_STATE", "existing"),
        ];
        Permit {
            id: format!("existing/{:x}", self.id),
            text: variables.map(|(name, value)| systemd::assignment(name, value)).concat(),
            ..Permit::default()
        }
    }
}

/// Of an API server's step.
pub fn etcd_servers(step: &Step) -> BTreeSet<Ipv4Addr> {
    let probes = step.dependency.iter().flat_map(|it| &it.probes).filter_map(|it| match &it.kind {
        Some(probe::Kind::Http(http)) => http.endpoint.parse::<SocketAddrV4>().ok(),
        _ => None,
    });
    probes.map(|endpoint| *endpoint.ip()).collect()
}
