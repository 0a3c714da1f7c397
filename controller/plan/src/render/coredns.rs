//! CoreDNS, which answers for the cluster's names behind each node's dnsmasq or without it.

use serde_json::{Value, json};
use towline_proto::{Digest, Probe, Step, probe};

use super::{builder::cluster_step, rbac};
use crate::{
    Inputs, Ledger,
    spec::{self, CALICO_RR, Dnsmasq, NameServer, Network, Plugin, ProxyMode, Spec},
};

const NAME: &str = "coredns";
const NAMESPACE: &str = "kube-system";

pub fn step(Inputs { spec, lock, .. }: &Inputs) -> Step {
    let corefile = corefile(&spec.network);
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
    // Never two on one node, unless there are more than the spec has nodes for.
    let room = room(spec);
    let replicas = spec.network.dns.replicas.map_or(room.clamp(1, 2), usize::from);
    // A new version may join an old one, or it could never replace it while only one node is up.
    let apart = json!({
        "labelSelector": {"matchLabels": labels},
        "matchLabelKeys": ["pod-template-hash"],
        "topologyKey": "kubernetes.io/hostname",
    });
    let spread = (2..=room).contains(&replicas);
    pod["affinity"]["podAntiAffinity"] = if spread {
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart]})
    } else {
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]})
    };
    let deployment = json!({
        "replicas": replicas,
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
    // It reaches the API through a Service, which without kube-proxy may be up to something that is installed later.
    let has_services =
        spec.network.kube_proxy != ProxyMode::Off || matches!(spec.network.plugin, Plugin::Cilium | Plugin::Custom);
    Step { probe: has_services.then_some(probe), ..cluster_step(NAME, objects) }
}

/// Only the spec's nodes count, so that a node which joins changes no step.
fn room(spec: &Spec) -> usize {
    spec.nodes.values().filter(|node| takes_coredns(spec, node)).count()
}

/// A warning, where nodes that joined by group token would depend on one pod.
pub fn single_coredns(spec: &Spec, ledger: &Ledger) -> Option<String> {
    let unlisted = ledger.fleet(spec).len() > spec.nodes.len();
    (spec.network.dns.replicas.is_none() && spec.network.dns.existing.is_none() && unlisted && room(spec) < 2)
        .then(|| "CoreDNS has one pod, since only the spec's nodes are counted; set network.dns.replicas to 2".into())
}

fn takes_coredns(spec: &Spec, node: &spec::Node) -> bool {
    let mut taints = spec.groups_of(node).flat_map(|group| &group.taints).chain(&node.taints);
    let tolerated = |it: &spec::Taint| it.effect == "PreferNoSchedule" || it.key == "CriticalAddonsOnly";
    node.has_kubelet() && !node.is_in(CALICO_RR) && taints.all(tolerated)
}

/// It has dnsmasq's upstreams and stub domains too, since it follows ExternalName Services itself.
fn corefile(Network { dns, dns_domain, .. }: &Network) -> String {
    // Behind dnsmasq there is no cache, which would remember that a new Service was missing.
    let cache = match dns.cache_size {
        size @ 1.. if dns.dnsmasq != Dnsmasq::On => {
            format!("  cache 30 {{\n    success {size}\n    denial {size} 1\n  }}\n")
        }
        _ => String::new(),
    };
    let list = |servers: &[NameServer]| servers.iter().map(|it| it.0.to_string()).collect::<Vec<_>>().join(" ");
    let upstreams = if dns.upstreams.is_empty() { "/etc/resolv.conf".into() } else { list(&dns.upstreams) };
    let kubernetes = format!(
        "  kubernetes {dns_domain} in-addr.arpa ip6.arpa {{\n    pods insecure\n    fallthrough in-addr.arpa ip6.arpa\n  }}\n"
    );
    let mut text = format!(
        ".:53 {{\n  errors\n  health {{\n    lameduck 2s\n  }}\n  ready\n{kubernetes}  \
         prometheus :9153\n  forward . {upstreams}\n{cache}  loop\n  loadbalance\n}}\n"
    );
    for (domain, servers) in &dns.stub_domains {
        // The longest match takes a question, so a reverse zone, or a domain around the cluster's, gets its names.
        let overlaps = domain.ends_with(".arpa") || dns_domain.ends_with(&format!(".{domain}"));
        let own = if overlaps { kubernetes.as_str() } else { "" };
        text += &format!("{domain}:53 {{\n  errors\n{own}  forward . {}\n{cache}}}\n", list(servers));
    }
    text
}
