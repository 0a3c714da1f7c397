//! The controller manager's lease. A process that stops does not give it up, so for 15 s nothing would update a
//! Service's endpoints or replace a pod.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use towline_plan::render::CONTROLLER_MANAGER;
use towline_proto::NodeName;

use crate::{
    cluster::Cluster,
    tunnel::{self, Service},
};

/// How long a new leader takes to start its controllers.
const WARM_UP_MILLIS: i64 = 1500;

#[derive(PartialEq)]
pub enum Leader {
    Working,
    /// There is none, or it has only just been elected.
    Coming,
    /// Some member cannot be asked, and no other leads.
    Unknown,
}

/// Frees the lease if its holder is gone for certain: every member has answered, and none is the leader.
pub async fn find(cluster: &Arc<Cluster>) -> Result<Leader> {
    let leases = Api::<Lease>::namespaced(cluster.kubernetes(), "kube-system");
    // Without leader election there is no lease to wait for.
    let Some(lease) = leases.get_opt(CONTROLLER_MANAGER).await? else { return Ok(Leader::Working) };
    let members: Vec<_> = {
        let state = cluster.state.lock().await;
        state
            .observed
            .assigned
            .iter()
            .filter(|(_, it)| it.digest(CONTROLLER_MANAGER).is_some())
            .map(|it| it.0.clone())
            .collect()
    };
    let answers = join_all(members.into_iter().map(|node| leads(cluster, node))).await;
    let spec = lease.spec.unwrap_or_default();
    let held_for = spec
        .renew_time
        .zip(spec.acquire_time)
        .map_or(0, |(renewed, acquired)| renewed.0.as_millisecond() - acquired.0.as_millisecond());
    if answers.contains(&Some(true)) {
        return Ok(if held_for >= WARM_UP_MILLIS { Leader::Working } else { Leader::Coming });
    }
    if answers.contains(&None) {
        return Ok(Leader::Unknown);
    }
    // A holder that had renewed by the time of the read knew that it led, so it would have said so since. The patch
    // fails if the lease has changed in between.
    if held_for > 0 && spec.holder_identity.is_some_and(|holder| !holder.is_empty()) {
        let free =
            json!({"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": {"holderIdentity": ""}});
        leases.patch(CONTROLLER_MANAGER, &PatchParams::default(), &Patch::Merge(free)).await?;
    }
    Ok(Leader::Coming)
}

/// `None` unless the member's own metrics say either way.
async fn leads(cluster: &Arc<Cluster>, node: NodeName) -> Option<bool> {
    let (client, request) = (
        tunnel::client(cluster, Service::ControllerManager, Some(node)),
        http::Request::get("/metrics").body(Vec::new()).ok()?,
    );
    let metrics = tokio::time::timeout(Duration::from_secs(2), client.request_text(request)).await.ok()?.ok()?;
    let gauge = format!("leader_election_master_status{{name=\"{CONTROLLER_MANAGER}\"}} ");
    metrics.lines().find_map(|line| line.strip_prefix(&gauge)).map(|value| value == "1")
}
