//! An adopted cluster's kube-proxy DaemonSet, which leaves the Nodes that have a label.

use anyhow::Result;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Node};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use towline_plan::{
    advance::Found,
    render::{KUBE_PROXY, PROXY_LABEL},
};

use super::rejected;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Never done: it ends when the watch shows the label.
pub async fn steer(client: &Client, node: &str, leaves: bool) -> Result<Found> {
    let (sets, params) = (Api::<DaemonSet>::namespaced(client.clone(), "kube-system"), PatchParams::default());
    if leaves
        && let Some(set) = sets.get_opt(KUBE_PROXY).await?
        && let Some(patch) = heeding_the_label(&serde_json::to_value(set)?)
        && let Err(error) = sets.patch(KUBE_PROXY, &params, &Patch::Merge(patch)).await
    {
        return rejected("DaemonSet kube-system/kube-proxy", error);
    }
    let label = json!({"metadata": {"labels": {PROXY_LABEL: leaves.then_some("")}}});
    match Api::<Node>::all(client.clone()).patch(node, &params, &Patch::Merge(label)).await {
        Ok(_) => Ok(Found::Pending("written".into())),
        Err(error) => rejected("Node", error),
    }
}

/// `None` if it does already. With `OnDelete`, the new template replaces no pod on the other nodes.
fn heeding_the_label(set: &Value) -> Option<Value> {
    let absent = json!({"key": PROXY_LABEL, "operator": "DoesNotExist"});
    let found = set["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array();
    let mut terms = found.cloned().unwrap_or_else(|| vec![json!({})]);
    for term in &mut terms {
        let mut expressions = term["matchExpressions"].as_array().cloned().unwrap_or_default();
        if !expressions.contains(&absent) {
            expressions.push(absent.clone());
        }
        term["matchExpressions"] = expressions.into();
    }
    (found != Some(&terms)).then(|| {
        let pod = json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}});
        json!({
            "metadata": {"resourceVersion": set["metadata"]["resourceVersion"]},
            "spec": {"updateStrategy": {"type": "OnDelete"}, "template": {"spec": pod}},
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_own_affinity_stays_and_a_second_patch_is_not_needed() {
        let linux = json!({"key": "os", "operator": "In", "values": ["linux"]});
        let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [linux]}]}}});
        let patch = heeding_the_label(&json!({"spec": {"template": {"spec": {"affinity": affinity}}}})).unwrap();
        let term = &patch["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0];
        assert_eq!(term["matchExpressions"], json!([linux, {"key": PROXY_LABEL, "operator": "DoesNotExist"}]));
        assert_eq!(heeding_the_label(&patch), None);
        assert_eq!(heeding_the_label(&heeding_the_label(&json!({})).unwrap()), None);
    }
}
