//! The bindings that Kubernetes does not make for itself.

use serde_json::{Value, json};
use towline_proto::Step;

use super::builder::cluster_step;

pub const NAME: &str = "rbac";

/// The group of `towline kubeconfig`. Unlike `system:masters`, it has only what its binding gives it.
pub const ADMIN_GROUP: &str = "towline:admins";
pub const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";

pub fn step() -> Step {
    let objects = [
        binding("towline:admins", "cluster-admin", json!({"kind": "Group", "name": ADMIN_GROUP})),
        binding("towline:kubelet-api", "system:kubelet-api-admin", json!({"kind": "User", "name": KUBELET_CLIENT})),
        // Pods are refused until it exists, and the controller manager takes seconds to get to it.
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "default"}}),
    ];
    cluster_step(NAME, objects)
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
