//! The bindings that Kubernetes does not make for itself.

use serde_json::{Value, json};
use towline_proto::Step;

use super::builder::cluster_step;
use crate::ledger::Role;

pub const NAME: &str = "rbac";

pub const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";

pub fn step() -> Step {
    let objects = [
        binding("towline:kubelet-api", "system:kubelet-api-admin", json!({"kind": "User", "name": KUBELET_CLIENT})),
        // Pods are refused until it exists, and the controller manager takes seconds to get to it.
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "default"}}),
    ];
    cluster_step(NAME, objects)
}

/// Gives a role's rights to the kubeconfigs of one generation. It is in no step, so that no plan can hold it up or undo it.
pub fn role_binding(role: Role, generation: u64) -> Value {
    let rights = match role {
        Role::Admin => "cluster-admin",
        Role::Edit => "edit",
        Role::View => "view",
    };
    binding(&role.user(), rights, json!({"kind": "Group", "name": role.group(generation)}))
}

pub fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}
