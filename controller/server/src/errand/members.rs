//! Asks etcd's members, or the API servers, whether they serve right now.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use towline_plan::advance::Found;
use towline_proto::{NodeName, Tier};

use super::etcd;
use crate::{cluster::Cluster, tunnel};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A member that cannot be asked counts as down.
pub async fn check(cluster: &Arc<Cluster>, tier: Tier, nodes: &BTreeSet<NodeName>) -> Found {
    let ask = |node: &NodeName| {
        let node = node.clone();
        async move { Some((tokio::time::timeout(TIMEOUT, leads(cluster, tier, &node)).await.ok()?.ok()?, node)) }
    };
    let answers: Vec<_> = join_all(nodes.iter().map(ask)).await.into_iter().flatten().collect();
    let leader = answers.iter().find(|(leads, _)| *leads).map(|(_, node)| node.clone());
    Found::Members { up: answers.into_iter().map(|(_, node)| node).collect(), leader }
}

/// Fails unless the member serves.
async fn leads(cluster: &Arc<Cluster>, tier: Tier, node: &NodeName) -> Result<bool> {
    if tier == Tier::Etcd {
        return etcd::Member::on(cluster, node).leads().await;
    }
    tunnel::client(cluster, tunnel::Service::Api, Some(node.clone()))
        .request_text(http::Request::get("/readyz").body(Vec::new())?)
        .await?;
    Ok(false)
}
