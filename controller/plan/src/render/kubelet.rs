//! kubelet. It starts only once its Node exists, so it never waits out a retry.

use serde_json::{Value, json};
use towline_proto::{Authority, Step, Tier, after::Target};

use super::{
    KUBELET, Node, Unrendered, api_proxy,
    builder::{Builder, Service, Subject, http},
    containerd, dnsmasq, network, node_object, rbac,
};
use crate::{catalogue::Product, spec::Components};

const HEALTH: &str = "127.0.0.1:10248";
pub const STATIC_PODS: &str = "/etc/kubernetes/manifests";

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let (mut step, overrides) = (Builder::new(node, KUBELET, Tier::Node), &node.components.kubelet);
    let directory = step.artifact(Product::Kubelet)?;
    let user = format!("system:node:{}", node.name);
    let subject = || Subject { common_name: &user, organization: "system:nodes", ..Subject::default() };
    let names = vec![node.name.to_string(), node.address.to_string()];
    let serving = step.credential("serving", Authority::Kubernetes, Subject { names, ..subject() });
    let client = step.credential("client", Authority::Kubernetes, Subject { client: true, ..subject() });
    let kubeconfig = step.api_client("/etc/kubernetes/kubelet.conf", &client);
    step.directory(STATIC_PODS);
    if node.enrolled.host.cgroup_version == 1 {
        keep_device_cgroups(&mut step);
    }
    let config = overrides.configure(json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": client.ca}},
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": serving.certificate,
        "tlsPrivateKeyFile": serving.key,
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": format!("unix://{}", containerd::SOCKET),
        "clusterDNS": [node.spec.network.pods_resolver()],
        "clusterDomain": node.spec.network.dns_domain,
        // systemd-resolved's stub is on loopback, which a pod cannot reach.
        "resolvConf": if node.enrolled.host.systemd_resolved { "/run/systemd/resolve/resolv.conf" } else { "/etc/resolv.conf" },
        // The host keeps its swap, and pods get none.
        "failSwapOn": false,
        "serializeImagePulls": false,
        "maxParallelImagePulls": 5,
        "staticPodPath": STATIC_PODS,
    }));
    let config = step.json(&node.own_path("/var/lib/kubelet/config.yaml"), config);
    step.flags([
        ("config", &config),
        ("kubeconfig", &kubeconfig),
        ("hostname-override", node.name),
        ("node-ip", &network::node_ips(node)),
    ]);
    node.spec.cloud.openstack.iter().for_each(|_| step.flag("cloud-provider", "external"));
    step.step.drain_key = format!("1.{}", node.inputs.lock.nodes.minor);
    step.listens(["0.0.0.0:10250", HEALTH]);
    step.needs(&[containerd::NAME, network::NAME]);
    dnsmasq::serve_pods(&mut step, &node.spec.network);
    step.after(Target::Cluster(rbac::NAME.into()));
    step.after(Target::Cluster(node_object::step_name(node.name)));
    let service = Service {
        description: "kubelet",
        command: &[&format!("{directory}/kubelet")],
        after: &[containerd::NAME, api_proxy::NAME, network::UNIT],
        settings: &[],
    };
    Ok(step.service(service, overrides, Some(http(HEALTH, "/healthz", None))))
}

/// On cgroup v1, systemd turns the devices controller on for a slice when its first container starts, and in doing so
/// moves that container out of its own cgroup. containerd then takes it for dead at its next restart, and the pod is
/// restarted. A slice beside the pods' that asks for the controller keeps it on. It need only be loaded, not started.
fn keep_device_cgroups(step: &mut Builder) {
    let slices = ["burstable", "besteffort"].map(|class| format!("kubepods-{class}-towline.slice"));
    for slice in &slices {
        step.text(&format!("/etc/systemd/system/{slice}"), "[Slice]\nDevicePolicy=closed\n");
    }
    step.text("/etc/systemd/system/kubelet.service.d/towline.conf", format!("[Unit]\nAfter={}\n", slices.join(" ")));
}

/// From 1.35 on, kubelet exits on a cgroup v1 host unless it is told not to.
pub fn refuses_cgroups(components: &Components, minor: u32, cgroup_version: u32) -> bool {
    let strict = components.kubelet.config.get("failCgroupV1").and_then(Value::as_bool);
    cgroup_version == 1 && strict.unwrap_or(minor >= 35)
}
