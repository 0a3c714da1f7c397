//! Node objects. Annotations record which labels, taints and cordons are Towline's, so that it touches no others.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    core::v1::{Node, Taint},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use towline_plan::advance::{Found, KubeNode};
use towline_proto::{Digest, NodeRecord};

use super::rejected;

const STEP: &str = "towline.io/step";
const LABELS: &str = "towline.io/labels";
const TAINTS: &str = "towline.io/taints";
const CORDON: &str = "towline.io/cordon";
const OUTDATED: &str = "towline.io/outdated";
const REGISTRATION: &str = "towline-node-registration";

fn taints(node: &Node) -> Vec<Taint> {
    node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default()
}

fn is_unschedulable(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or_default()
}

pub fn summary(node: &Node) -> KubeNode {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let has_taint = |key: &str| taints(node).iter().any(|taint| taint.key == key);
    KubeNode {
        ready: conditions.any(|it| it.type_ == "Ready" && it.status == "True")
            && !has_taint("node.kubernetes.io/not-ready"),
        step: node.annotations().get(STEP).and_then(|digest| digest.parse().ok()),
        cordoned: node.annotations().contains_key(CORDON),
        outdated: has_taint(OUTDATED),
        boot_id: node.status.iter().flat_map(|it| &it.node_info).map(|it| &*it.boot_id).collect(),
        labels: node.labels().clone(),
    }
}

/// Patches only the version that was read, so that nobody's change in between is lost. The errands that use this are
/// never done: they end when the watch shows their effect.
async fn patch(client: &Client, node: &Node, mut patch: Value) -> Result<Found> {
    patch["metadata"]["resourceVersion"] = node.resource_version().into();
    let params = PatchParams { field_manager: Some("towline".into()), ..PatchParams::default() };
    match api(client).patch(&node.name_any(), &params, &Patch::Merge(patch)).await {
        Ok(_) => Ok(Found::Pending("written".into())),
        Err(error) => rejected("Node", error),
    }
}

fn api(client: &Client) -> Api<Node> {
    Api::all(client.clone())
}

/// A kubelet can edit its Node's annotations, so they count only for keys that one of `versions` has had.
pub async fn converge(client: &Client, record: &NodeRecord, digest: Digest, versions: &[NodeRecord]) -> Result<Found> {
    let found = api(client).get_opt(&record.name).await?;
    let node = found.clone().unwrap_or_default();
    let taint_id = |it: &towline_proto::Taint| format!("{}:{}", it.key, it.effect);
    let ever: BTreeSet<_> =
        versions.iter().flat_map(|it| it.labels.keys().cloned().chain(it.taints.iter().map(taint_id))).collect();
    let owned = |annotation| {
        node.annotations().get(annotation).map_or("", String::as_str).split(',').filter(|it| ever.contains(*it))
    };
    let mut labels: BTreeMap<&str, Option<&str>> = owned(LABELS).map(|key| (key, None)).collect();
    labels.extend(record.labels.iter().map(|(key, value)| (&**key, Some(&**value))));
    let ours: Vec<_> = record.taints.iter().map(taint_id).collect();
    let mut taints = taints(&node);
    taints.retain(|it| {
        !owned(TAINTS).chain(ours.iter().map(String::as_str)).any(|id| id == format!("{}:{}", it.key, it.effect))
    });
    taints.extend(record.taints.iter().cloned().map(|it| Taint {
        key: it.key,
        value: Some(it.value),
        effect: it.effect,
        time_added: None,
    }));
    let was_external = versions.iter().any(|it| it.external_cloud);
    super::cloud_taint::settle(&mut taints, found.as_ref(), record.external_cloud, was_external);
    let label_keys = record.labels.keys().map(String::as_str).collect::<Vec<_>>().join(",");
    let families = |both: [&String; 2]| both.into_iter().filter(|it| !it.is_empty()).cloned().collect::<Vec<_>>();
    let addresses = families([&record.address, &record.ipv6_address]);
    let addresses: Vec<_> = addresses.iter().map(|it| json!({"type": "InternalIP", "address": it})).collect();
    let mut body = json!({
        "metadata": {"name": record.name, "labels": labels, "annotations": {STEP: digest, LABELS: label_keys, TAINTS: ours.join(",")}},
        "spec": {"podCIDR": record.pod_range, "podCIDRs": families([&record.pod_range, &record.ipv6_range]), "taints": taints},
        // Taken only on creation. With it, kube-proxy need not wait for kubelet.
        "status": {"addresses": addresses},
    });
    for key in versions.iter().chain([record]).flat_map(|it| it.annotations.keys()) {
        body["metadata"]["annotations"][key] = json!(record.annotations.get(key));
    }
    if found.is_some() {
        return patch(client, &node, body).await;
    }
    match api(client).create(&PostParams::default(), &serde_json::from_value(body)?).await {
        Ok(_) => Ok(Found::Pending("created".into())),
        Err(error) => rejected("Node", error),
    }
}

/// Done once there is no such Node, and no kubelet can make one.
pub async fn delete(client: &Client, name: &str) -> Result<Found> {
    if let Err(error) = forbid_registration(client).await {
        return rejected(&format!("the admission policy {REGISTRATION}"), error);
    }
    match api(client).delete(name, &DeleteParams::default()).await {
        Ok(_) => Ok(Found::Pending("deleted".into())),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Found::Done),
        Err(error) => rejected("Node", error),
    }
}

/// Kubernetes cannot revoke a certificate, and lets a kubelet create its own Node. Here the controller creates them
/// all, and a kubelet that is forbidden to carries on with the one that it finds.
async fn forbid_registration(client: &Client) -> kube::Result<()> {
    let object = |kind, spec| {
        let metadata = json!({"name": REGISTRATION});
        Patch::Apply(
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}),
        )
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]});
    let validation = json!({
        "expression": "!has(request.userInfo.groups) || !('system:nodes' in request.userInfo.groups)",
        "message": "Towline creates this cluster's Nodes, so that a removed host cannot come back by itself",
        "reason": "Forbidden",
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let binding = json!({"policyName": REGISTRATION, "validationActions": ["Deny"]});
    let (policy, binding) =
        (object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding));
    let params = PatchParams::apply("towline").force();
    Api::<ValidatingAdmissionPolicy>::all(client.clone()).patch(REGISTRATION, &params, &policy).await?;
    Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()).patch(REGISTRATION, &params, &binding).await.map(drop)
}

/// Returns the Node once it is unschedulable. A cordon that someone else set stays theirs.
pub async fn cordon(client: &Client, name: &str) -> Result<Node> {
    let node = api(client).get(name).await?;
    if is_unschedulable(&node) {
        return Ok(node);
    }
    patch(client, &node, json!({"metadata": {"annotations": {CORDON: "rollout"}}, "spec": {"unschedulable": true}}))
        .await?;
    let node = api(client).get(name).await?;
    anyhow::ensure!(is_unschedulable(&node), "cordoning");
    Ok(node)
}

pub async fn uncordon(client: &Client, name: &str) -> Result<Found> {
    let node = api(client).get(name).await?;
    if !summary(&node).cordoned {
        return Ok(Found::Pending("written".into()));
    }
    patch(client, &node, json!({"metadata": {"annotations": {CORDON: null}}, "spec": {"unschedulable": null}})).await
}

pub async fn mark_outdated(client: &Client, name: &str, outdated: bool) -> Result<Found> {
    let node = api(client).get(name).await?;
    let mut taints = taints(&node);
    taints.retain(|taint| taint.key != OUTDATED);
    taints.extend(outdated.then(|| Taint {
        key: OUTDATED.into(),
        effect: "PreferNoSchedule".into(),
        ..Taint::default()
    }));
    patch(client, &node, json!({"spec": {"taints": taints}})).await
}
