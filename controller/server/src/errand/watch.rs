//! Keeps the engine's view of Node objects current, and empty whenever it cannot.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use towline_common::backoff::Backoff;
use towline_plan::render;

use super::{TIMEOUT, node::summary};
use crate::cluster::Cluster;

pub async fn watch_nodes(cluster: Arc<Cluster>) {
    const RETRY: Backoff = Backoff::up_to(Duration::from_secs(2));
    let (mut advanced, mut backoff) = (cluster.advanced.subscribe(), RETRY);
    loop {
        while cluster.state.lock().await.serving(render::APISERVER).is_empty() {
            let _ = advanced.changed().await;
        }
        if let Err(error) = follow(&cluster).await {
            tracing::debug!("{}: watching nodes: {error:#}", cluster.name);
        }
        if cluster.state.lock().await.observed.kube.take().is_some() {
            cluster.wake.notify_one();
            backoff = RETRY;
        }
        backoff.wait().await;
    }
}

async fn follow(cluster: &Arc<Cluster>) -> Result<()> {
    let nodes = Api::<Node>::all(cluster.kubernetes());
    let list = tokio::time::timeout(TIMEOUT, nodes.list(&ListParams::default())).await??;
    cluster.state.lock().await.observed.kube = Some(list.iter().map(|node| (node.name_any(), summary(node))).collect());
    cluster.wake.notify_one();
    let mut version = list.metadata.resource_version.clone().unwrap_or_default();
    drop(list);
    loop {
        let mut events = pin!(nodes.watch(&WatchParams::default(), &version).await?);
        while let Some(event) = events.try_next().await? {
            let (node, view) = match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => (node.metadata.clone(), Some(summary(&node))),
                WatchEvent::Deleted(node) => (node.metadata, None),
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => bail!("{}", status.message),
            };
            version = node.resource_version.unwrap_or_default();
            let (name, mut state) = (node.name.unwrap_or_default(), cluster.state.lock().await);
            let known = state.observed.kube.get_or_insert_default();
            if known.get(&name) != view.as_ref() {
                known.remove(&name);
                known.extend(view.map(|view| (name, view)));
                cluster.wake.notify_one();
            }
        }
    }
}
