//! CoreDNS, which answers for the cluster's names behind each node's dnsmasq.

use serde_json::{Value, json};
use towline_proto::{Digest, Probe, Step, probe};

use super::{builder::cluster_step, rbac};
use crate::Inputs;

const NAME: &str = "coredns";
const NAMESPACE: &str = "kube-system";

pub fn step(Inputs { spec, lock, .. }: &Inputs) -> Step {
    // No cache here: dnsmasq is the cache, and one here would remember that a new Service was missing.
    let corefile = format!(
        ".:53 {{\n  errors\n  health {{\n    lameduck 2s\n  }}\n  ready\n  \
         kubernetes {} in-addr.arpa ip6.arpa {{\n    pods insecure\n    fallthrough in-addr.arpa ip6.arpa\n  }}\n  \
         prometheus :9153\n  forward . /etc/resolv.conf\n  loop\n  loadbalance\n}}\n",
        spec.network.dns_domain
    );
    let labels = json!({"k8s-app": "kube-dns"});
    let object = |api_version: &str, kind: &str, name: &str, field: &str, body: Value| {
        let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": labels});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, field: body})
    };
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];
    let ports = |key: &str| ports.map(|(name, port, protocol)| json!({"name": name, key: port, "protocol": protocol}));
    let container = json!({
        "name": NAME,
        "image": lock.coredns,
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": ports("containerPort"),
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "failureThreshold": 10},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60, "timeoutSeconds": 5, "failureThreshold": 5},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
        },
    });
    let mut pod = json!({
        "containers": [container],
        "volumes": [{"name": "config", "configMap": {"name": NAME}}],
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
        ],
    });
    // Two, never on one node, unless there is only one node.
    let spread = spec.nodes.values().filter(|node| node.has_kubelet()).nth(1).is_some();
    if spread {
        let apart = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
        pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    }
    let deployment = json!({
        "replicas": if spread { 2 } else { 1 },
        "selector": {"matchLabels": labels},
        "strategy": {"rollingUpdate": {"maxSurge": u8::from(!spread), "maxUnavailable": u8::from(spread)}},
        "template": {"metadata": {"labels": labels, "annotations": {"towline.io/config": Digest::of(&corefile).short()}}, "spec": pod},
    });
    let reads =
        |group, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    let rules =
        [reads("", &["endpoints", "services", "pods", "namespaces"]), reads("discovery.k8s.io", &["endpointslices"])];
    let service = json!({"clusterIP": spec.network.coredns_address(), "selector": labels, "ports": ports("port")});
    let budget =
        json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    let objects = [
        object("v1", "ServiceAccount", NAME, "automountServiceAccountToken", true.into()),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "system:coredns"}, "rules": rules}),
        rbac::binding(
            "system:coredns",
            "system:coredns",
            json!({"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}),
        ),
        object("v1", "ConfigMap", NAME, "data", json!({"Corefile": corefile})),
        object("v1", "Service", "kube-dns", "spec", service),
        object("apps/v1", "Deployment", NAME, "spec", deployment),
        object("policy/v1", "PodDisruptionBudget", NAME, "spec", budget),
    ];
    let probe = Probe { kind: Some(probe::Kind::Deployment(format!("{NAMESPACE}/{NAME}"))) };
    Step { probe: Some(probe), ..cluster_step(NAME, objects) }
}
