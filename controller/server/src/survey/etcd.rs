//! Asks a running etcd for its members, and each of those whether it is where the list says.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::time::timeout;
use towline_plan::adopt::{self, Hosts, Member};
use towline_proto::{Authority, NodeName};

use super::{Keyring, refused};
use crate::{
    cluster::Cluster,
    errand::{self, Seat},
    refusal::invalid,
    tunnel::{self, Service},
};

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn members(cluster: &Arc<Cluster>, hosts: &Hosts, keyring: &Keyring) -> Result<Vec<Member>> {
    let tls = keyring.client(Authority::Etcd)?;
    let on = |node: &NodeName| {
        errand::Member::over(tunnel::open(cluster, Service::Etcd, Some(node.clone()), Some(tls.clone())))
    };
    let (known, mut seats) = (adopt::etcd_hosts(hosts).map_err(refused)?, Err(anyhow!("no member of etcd is known")));
    // Each has three tries, since a busy member can miss the short time that it is given.
    for node in Vec::from_iter(known).repeat(3) {
        if seats.is_err() {
            seats =
                errand::seats(on(node)).await.map_err(|it| anyhow!("etcd on {node} does not list its members: {it}"));
        }
    }
    let fix = "give etcd a quorum, and https://127.0.0.1:2379 in its listen-client-urls and its certificate";
    let mut members = Vec::new();
    for Seat { id, name, peer_urls, is_learner } in seats.map_err(|error| invalid(format!("{error}\n  fix: {fix}")))? {
        let status = match adopt::holder(hosts, &peer_urls.join(",")) {
            Ok(node) => timeout(PATIENCE, on(node).status()).await.ok().and_then(Result::ok),
            Err(_) => None,
        };
        let version = status.filter(|it| it.id() == id).and_then(|it| adopt::version_in(&it.version));
        members.push(Member { name, peer_urls, is_learner, version });
    }
    members.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(members)
}
