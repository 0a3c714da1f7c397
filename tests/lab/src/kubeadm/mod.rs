//! Real kubeadm, scripted to wait for nothing that it need not: the benchmarks' peer, and a cluster to adopt.

mod adoptable;
mod host;
mod kubespray;

use std::time::Duration;

use crate::{Host, KUBERNETES, KUBERNETES_NEXT, Lab, Run, in_parallel, kube_proxy_needs, kubelet_needs, wait_for};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_plan::catalogue::Product;

pub use self::adoptable::{Adoptable, Layout};
use self::host::{download, is_control_plane, lay_network, prepare, side_by_side};
use crate::stopwatch::Stopwatch;

/// Fixed, which is safe only because nothing outside the lab can reach it.
const TOKEN: &str = "labben.0123456789abcdef";
const CERTIFICATE_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
/// The checks object to the shared kernel, and to machines with few cores.
const NO_CHECKS: &str = "--ignore-preflight-errors=all";
const PACKAGED_UNITS: &str = include_str!("packaged.sh");

pub fn install(lab: &Lab, hosts: &[Host], clock: &Stopwatch) -> Result<()> {
    let (first, others) = hosts.split_first().context("no hosts")?;
    // Chosen beforehand and not read from the Nodes, so that the network is there the moment a node joins.
    let ranges: Vec<_> = hosts.iter().map(|it| (it, format!("10.244.{}.0/24", it.address.octets()[3]))).collect();
    in_parallel(hosts, |host| {
        clock.step(&format!("{}: download, start containerd, pull images", host.name), || {
            side_by_side(&[&|| prepare(lab, host, PACKAGED_UNITS), &|| lay_network(host, &ranges)])
        })?;
        if host.name == first.name {
            let cluster = cluster_configuration(lab, &format!("{}:6443", host.address))?;
            clock.step(&format!("{}: kubeadm init", host.name), || init(lab, host, cluster))?;
            clock.step("add CoreDNS", || create(lab, &coredns(host)?))?;
        }
        Ok(())
    })?;
    in_parallel(others, |host| clock.step(&format!("{}: kubeadm join", host.name), || join(host, first)))?;
    Ok(())
}

/// Makes a bare host a worker. Its pods reach no other host's.
pub fn add_worker(lab: &Lab, host: &Host, first: &Host, clock: &Stopwatch) -> Result<()> {
    let range = [(host, format!("10.244.{}.0/24", host.address.octets()[3]))];
    clock.step("download, start containerd, pull images", || {
        side_by_side(&[&|| prepare(lab, host, PACKAGED_UNITS), &|| lay_network(host, &range)])
    })?;
    clock.step("kubeadm join", || join(host, first))
}

fn cluster_configuration(lab: &Lab, endpoint: &str) -> Result<Value> {
    Ok(json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": format!("v{KUBERNETES}"),
        "controlPlaneEndpoint": endpoint,
        "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/16"},
        "etcd": {"local": {"imageTag": lab.parts.usual(Product::Etcd)?}},
    }))
}

fn kubelet_configuration() -> Value {
    let mut kubelet = kubelet_needs();
    kubelet["apiVersion"] = json!("kubelet.config.k8s.io/v1beta1");
    kubelet["kind"] = json!("KubeletConfiguration");
    kubelet
}

fn init(lab: &Lab, host: &Host, cluster: Value) -> Result<()> {
    let mut proxy = kube_proxy_needs();
    proxy["apiVersion"] = json!("kubeproxy.config.k8s.io/v1alpha1");
    proxy["kind"] = json!("KubeProxyConfiguration");
    let init = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "bootstrapTokens": [{"token": TOKEN}],
        "certificateKey": CERTIFICATE_KEY,
    });
    let documents = [init, cluster, kubelet_configuration(), proxy].map(|document| format!("---\n{document}\n"));
    host.write("/root/kubeadm.yaml", &documents.concat())?;
    host.sh(&format!(
        "kubeadm init --config /root/kubeadm.yaml --upload-certs --skip-phases=addon/coredns {NO_CHECKS}"
    ))?;
    lab.set_kubeconfig(&host.run(&["cat", "/etc/kubernetes/admin.conf"])?)
}

/// kubeadm's own manifest, less two cache options that the lab's older CoreDNS rejects.
fn coredns(host: &Host) -> Result<String> {
    let manifest = host.sh("kubeadm init phase addon coredns --config /root/kubeadm.yaml --print-manifest")?;
    Ok(manifest.lines().filter(|line| !line.trim_start().starts_with("disable ")).collect::<Vec<_>>().join("\n"))
}

fn create(lab: &Lab, manifest: &str) -> Result<()> {
    lab.hub().command("kubectl").args(["create", "--validate=false", "-f", "-"]).feed(manifest).map(drop)
}

fn join(host: &Host, first: &Host) -> Result<()> {
    let mut join = host.command("kubeadm");
    join.args(["join", &format!("{}:6443", first.address), "--token", TOKEN, NO_CHECKS]);
    join.arg("--discovery-token-unsafe-skip-ca-verification");
    if is_control_plane(host) {
        join.args(["--control-plane", "--certificate-key", CERTIFICATE_KEY]);
    }
    join.run().map(drop)
}

/// The documented procedure, node by node, with every download done beforehand and side by side.
pub fn upgrade(lab: &Lab, hosts: &[Host], clock: &Stopwatch) -> Result<()> {
    clock.step("download, pull images", || in_parallel(hosts, |host| download(lab, host, KUBERNETES_NEXT)))?;
    for (index, host) in hosts.iter().enumerate() {
        let name = host.name.as_str();
        let step = |what: &str, work: &dyn Fn() -> Result<String>| clock.step(&format!("{name}: {what}"), work);
        // With no load balancer, the API is away for a moment when the first host restarts.
        let kubectl = |arguments: &[&str]| wait_for("kubectl", Duration::from_secs(300), || lab.kubectl(arguments));
        let action = if index == 0 { format!("apply v{KUBERNETES_NEXT} --yes") } else { "node".into() };
        step(&format!("kubeadm upgrade {action}"), &|| {
            host.sh(&format!(
                "install /root/downloads/kubeadm /usr/local/bin
                 kubeadm upgrade {action} --etcd-upgrade=false {NO_CHECKS}"
            ))
        })?;
        step("drain", &|| kubectl(&["drain", name, "--ignore-daemonsets", "--timeout=2m"]))?;
        step("restart kubelet", &|| {
            host.sh("install /root/downloads/kubelet /usr/local/bin; systemctl restart kubelet")
        })?;
        step("uncordon", &|| kubectl(&["uncordon", name]))?;
    }
    Ok(())
}
