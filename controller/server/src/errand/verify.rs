//! Whether a node that has just changed is back in service, as Kubernetes sees it.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use towline_common::unix_seconds;
use towline_plan::advance::Found;

use super::node::summary;

/// How long pods get to be Ready again. One that never is, is its owner's trouble and not the node's.
const PODS_SETTLE: Duration = Duration::from_secs(30);

pub async fn verify(client: &Client, name: &str, age: Duration) -> Result<Found> {
    if !summary(&Api::<Node>::all(client.clone()).get(name).await?).ready {
        return Ok(Found::Failed("the Node is not Ready".into()));
    }
    // A Node stays Ready for most of a minute after its kubelet has lost touch. A request through the API server
    // shows at once that each can reach the other, since kubelet must ask the API who is calling.
    let request = http::Request::get(format!("/api/v1/nodes/{name}/proxy/healthz")).body(Vec::new())?;
    let unreachable = |why: &str| Ok(Found::Failed(format!("the API server cannot reach kubelet: {why}")));
    match tokio::time::timeout(Duration::from_secs(10), client.request_text(request)).await {
        Err(_) => return unreachable("no answer"),
        Ok(Err(kube::Error::Api(status))) => return unreachable(&status.message),
        Ok(answer) => answer?,
    };
    // A kubelet that restarts calls its pods unready until it has probed them again. The next node must wait for
    // that, or a Service could lose all of its endpoints at once.
    let running = ListParams::default().fields(&format!("spec.nodeName={name},status.phase=Running"));
    let pods = Api::<Pod>::all(client.clone()).list(&running).await?;
    let settling = pods.iter().find(|pod| age < PODS_SETTLE && has_just_turned_unready(pod));
    Ok(settling.map_or(Found::Done, |pod| Found::Pending(format!("pod {} is not Ready yet", pod.name_any()))))
}

fn has_just_turned_unready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let since = conditions
        .find(|it| it.type_ == "Ready" && it.status != "True")
        .and_then(|it| it.last_transition_time.as_ref());
    pod.metadata.deletion_timestamp.is_none()
        && since.is_some_and(|since| unix_seconds() - since.0.as_second() < 2 * PODS_SETTLE.as_secs() as i64)
}
