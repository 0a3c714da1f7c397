//! Gates: Jobs that must succeed before and after a node is disrupted.

use anyhow::Result;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, LogParams, PostParams},
};
use serde_json::json;
use towline_plan::{advance::Found, spec::Gate};
use towline_proto::Digest;

use super::rejected;

/// The Job is named after the plan and the node's turn, so a controller that restarts finds it again.
pub async fn run(
    client: &Client,
    gate: Option<&Gate>,
    when: &str,
    node: &str,
    (plan, turn): (u64, u64),
) -> Result<Found> {
    let Some(gate) = gate else { return Ok(Found::Done) };
    let namespace = gate.namespace.as_deref().unwrap_or("kube-system");
    let name = format!("towline-{when}-{}", Digest::of(format!("{plan}/{node}/{turn}")).short());
    let (jobs, title) = (Api::<Job>::namespaced(client.clone(), namespace), format!("Job {namespace}/{name}"));
    let Some(job) = jobs.get_opt(&name).await? else {
        let container = json!({"name": "gate", "image": gate.image, "command": gate.command, "env": [{"name": "NODE_NAME", "value": node}]});
        let pod = json!({
            "restartPolicy": "Never",
            "serviceAccountName": gate.service_account,
            "containers": [container],
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}],
        });
        let job = json!({
            "metadata": {"name": name, "labels": {"towline.io/gate": when, "towline.io/node": node}},
            "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 3600, "template": {"spec": pod}},
        });
        return match jobs.create(&PostParams::default(), &serde_json::from_value(job)?).await {
            Ok(_) => Ok(Found::Pending(title)),
            Err(error) => rejected(&title, error),
        };
    };
    let status = job.status.unwrap_or_default();
    Ok(match (status.succeeded.unwrap_or(0), status.failed.unwrap_or(0)) {
        (0, 0) => Found::Pending(title),
        (0, _) => Found::Failed(format!(
            "{title} failed: {}",
            last_words(client, namespace, &name).await.unwrap_or_default().trim()
        )),
        _ => Found::Done,
    })
}

async fn last_words(client: &Client, namespace: &str, job: &str) -> Option<String> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let pod = pods.list(&ListParams::default().labels(&format!("job-name={job}"))).await.ok()?.items.pop()?;
    pods.logs(&pod.name_any(), &LogParams { tail_lines: Some(1), limit_bytes: Some(500), ..LogParams::default() })
        .await
        .ok()
}
