//! Empties a node through the eviction API. Nothing is ever forced: whatever refuses is named instead.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::json;
use towline_common::unix_seconds;
use towline_plan::{advance::Found, render::KUBELET, spec::Rollout};

use super::{
    leader::{self, Leader},
    node,
};
use crate::cluster::Cluster;

/// By now a lease has changed hands by itself.
const LEASE: Duration = Duration::from_secs(20);

/// How long past its grace period a pod on a dead node is waited for. No kubelet is there to confirm its end.
const DEAD_NODE_SECONDS: i64 = 30;

pub async fn drain(cluster: &Arc<Cluster>, name: &str, rollout: &Rollout, age: Duration) -> Result<Found> {
    let client = &cluster.kubernetes();
    if is_gone_for_good(cluster, name).await {
        return Ok(Found::Done);
    }
    let ready = node::summary(&node::cordon(client, name).await?).ready;
    let (leaving, staying): (Vec<_>, Vec<_>) =
        pods(client, name).await?.into_iter().partition(|it| it.metadata.deletion_timestamp.is_some());
    // All or none, so that a node which cannot be emptied keeps the pods that nothing protects.
    if let Some(refusal) = evict_all(client, &staying, rollout, true).await? {
        return Ok(Found::Failed(refusal));
    }
    // With no controller manager at work, an evicted pod would stay among its Service's endpoints.
    match if staying.is_empty() { Leader::Working } else { leader::find(cluster).await? } {
        Leader::Working => {}
        Leader::Unknown if age > LEASE => {}
        _ => return Ok(Found::Pending("waiting for a controller manager to lead".into())),
    }
    if let Some(refusal) = evict_all(client, &staying, rollout, false).await? {
        return Ok(Found::Failed(refusal));
    }
    let overdue = |pod: &Pod| {
        pod.metadata.deletion_timestamp.as_ref().is_some_and(|it| it.0.as_second() + DEAD_NODE_SECONDS < unix_seconds())
    };
    let mut left = staying.iter().chain(leaving.iter().filter(|pod| ready || !overdue(pod)));
    let left = match left.next() {
        None if ready && cluster.state.lock().await.observed.ledger.is_leaving(name) => {
            unreleased(client, name).await?
        }
        other => other.cloned(),
    };
    Ok(left.map_or(Found::Done, |pod| Found::Pending(format!("waiting for pod {} to stop", title(&pod)))))
}

/// A pod that has stopped keeps its name, and so holds up its StatefulSet, until its kubelet has cleaned up after it.
async fn unreleased(client: &Client, node: &str) -> Result<Option<Pod>> {
    let all =
        Api::<Pod>::all(client.clone()).list(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await?;
    Ok(all.into_iter().find(|pod| pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)))
}

/// Kubernetes has no pods on a Node that is deleted, and nothing makes one again for a node that loses its kubelet.
async fn is_gone_for_good(cluster: &Cluster, name: &str) -> bool {
    let state = cluster.state.lock().await;
    let steps = state.plans.as_ref().zip(name.parse().ok()).and_then(|(plans, name)| plans.active.steps_of(&name));
    let is_deleted = state.observed.kube.as_ref().is_some_and(|all| !all.contains_key(name));
    is_deleted && !steps.is_some_and(|steps| steps.contains_key(KUBELET))
}

pub async fn rehearse(client: &Client, name: &str, rollout: &Rollout) -> Result<Found> {
    Ok(evict_all(client, &pods(client, name).await?, rollout, true).await?.map_or(Found::Done, Found::Failed))
}

fn title(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn controller(pod: &Pod) -> Option<&str> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| &*owner.kind)
}

/// The pods that have to go: not those that belong to the node itself, nor those that have finished.
async fn pods(client: &Client, node: &str) -> Result<Vec<Pod>> {
    let running =
        ListParams::default().fields(&format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"));
    let mut pods = Api::<Pod>::all(client.clone()).list(&running).await?.items;
    pods.retain(|pod| {
        controller(pod) != Some("DaemonSet") && !pod.annotations().contains_key("kubernetes.io/config.mirror")
    });
    Ok(pods)
}

/// Returns the first refusal.
async fn evict_all(client: &Client, pods: &[Pod], rollout: &Rollout, dry_run: bool) -> Result<Option<String>> {
    if let Some(bare) = pods.iter().find(|pod| controller(pod).is_none() && !rollout.evict_bare_pods) {
        return Ok(Some(format!(
            "pod {} has no controller to make it again; delete it, or set rollout.evictBarePods",
            title(bare)
        )));
    }
    let evictions: Vec<_> = pods.iter().map(|pod| evict(client, pod, dry_run)).collect();
    let refusals: Vec<_> = stream::iter(evictions).buffered(16).try_collect().await?;
    Ok(refusals.into_iter().flatten().next())
}

async fn evict(client: &Client, pod: &Pod, dry_run: bool) -> Result<Option<String>> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    // By UID, since a StatefulSet's replacement has the same name.
    let options = json!({"preconditions": {"uid": pod.uid()}, "dryRun": Vec::from_iter(dry_run.then_some("All"))});
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}, "deleteOptions": options});
    let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"));
    match client
        .request_text(request.header("content-type", "application/json").body(eviction.to_string().into())?)
        .await
    {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        Err(kube::Error::Api(status)) => {
            let cause = status
                .details
                .as_ref()
                .and_then(|it| it.causes.first())
                .map_or(&status.message, |cause| &cause.message);
            Ok(Some(format!("pod {} cannot be evicted: {cause}", title(pod))))
        }
        Err(error) => Err(error.into()),
    }
}
