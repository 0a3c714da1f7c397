//! kube-proxy.

use serde_json::json;
use towline_proto::{Authority, Step, Tier, after::Target};

use super::{
    Node, Unrendered, api_proxy,
    builder::{Builder, Service, Subject, http},
    host, node_object,
};
use crate::catalogue::Product;

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let (mut step, overrides) = (Builder::new(node, "kube-proxy", Tier::Node), &node.components.kube_proxy);
    let directory = step.artifact(Product::KubeProxy)?;
    step.package("iptables", "iptables", "iptables-nft");
    let tls = step.credential("client", Authority::Kubernetes, Subject::client("system:kube-proxy"));
    let kubeconfig = step.api_client("/etc/kubernetes/kube-proxy.conf", &tls);
    let config = overrides.configure(json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "hostnameOverride": node.name,
        "clusterCIDR": node.spec.network.pod_subnet,
        "mode": "iptables",
        // Otherwise it sets route_localnet, which opens the node's loopback ports to its neighbours.
        "iptables": {"localhostNodePorts": false},
    }));
    let config = step.json("/etc/kubernetes/kube-proxy-config.yaml", config);
    step.flag("config", config);
    step.listens(["0.0.0.0:10256", "127.0.0.1:10249"]);
    step.needs(&[host::NAME]);
    step.after(Target::Cluster(node_object::step_name(node.name)));
    let service = Service {
        description: "kube-proxy",
        command: &[&format!("{directory}/kube-proxy")],
        after: &[api_proxy::NAME],
        settings: &[],
    };
    Ok(step.service(service, overrides, Some(http("127.0.0.1:10256", "/livez", None))))
}
