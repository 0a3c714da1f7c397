//! Real kubeadm, scripted to wait for nothing that it need not: the benchmarks' peer, and a cluster to adopt.

mod host;

use std::time::Duration;

use crate::{Host, KUBERNETES, KUBERNETES_NEXT, Lab, Run, in_parallel, kube_proxy_needs, kubelet_needs, wait_for};
use anyhow::{Context, Result};
use serde_json::json;
use towline_plan::catalogue::Product;

use self::host::{download, is_control_plane, prepare};
use crate::stopwatch::Stopwatch;

/// Fixed, which is safe only because nothing outside the lab can reach it.
const TOKEN: &str = "labben.0123456789abcdef";
const CERTIFICATE_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
/// The checks object to the shared kernel, and to machines with few cores.
const NO_CHECKS: &str = "--ignore-preflight-errors=all";

pub fn install(lab: &Lab, hosts: &[Host], clock: &Stopwatch) -> Result<()> {
    let (first, others) = hosts.split_first().context("no hosts")?;
    in_parallel(hosts, |host| {
        clock.step(&format!("{}: download, start containerd, pull images", host.name), || prepare(lab, host, hosts))?;
        if host.name == first.name {
            clock.step(&format!("{}: kubeadm init", host.name), || init(lab, host))?;
            clock.step("add CoreDNS", || add_coredns(lab, host))?;
        }
        Ok(())
    })?;
    in_parallel(others, |host| clock.step(&format!("{}: kubeadm join", host.name), || join(host, first)))?;
    Ok(())
}

fn init(lab: &Lab, host: &Host) -> Result<()> {
    let mut kubelet = kubelet_needs();
    kubelet["apiVersion"] = json!("kubelet.config.k8s.io/v1beta1");
    kubelet["kind"] = json!("KubeletConfiguration");
    let mut proxy = kube_proxy_needs();
    proxy["apiVersion"] = json!("kubeproxy.config.k8s.io/v1alpha1");
    proxy["kind"] = json!("KubeProxyConfiguration");
    let init = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "bootstrapTokens": [{"token": TOKEN}],
        "certificateKey": CERTIFICATE_KEY,
    });
    let cluster = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": format!("v{KUBERNETES}"),
        "controlPlaneEndpoint": format!("{}:6443", host.address),
        "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/16"},
        "etcd": {"local": {"imageTag": lab.parts.usual(Product::Etcd)?}},
    });
    let documents = [init, cluster, kubelet, proxy].map(|document| format!("---\n{document}\n"));
    host.write("/root/kubeadm.yaml", &documents.concat())?;
    host.sh(&format!(
        "kubeadm init --config /root/kubeadm.yaml --upload-certs --skip-phases=addon/coredns {NO_CHECKS}"
    ))?;
    lab.set_kubeconfig(&host.run(&["cat", "/etc/kubernetes/admin.conf"])?)
}

/// kubeadm's own manifest, less two cache options that the lab's older CoreDNS rejects.
fn add_coredns(lab: &Lab, host: &Host) -> Result<()> {
    let manifest = host.sh("kubeadm init phase addon coredns --config /root/kubeadm.yaml --print-manifest")?;
    let lines = manifest.lines().filter(|line| !line.trim_start().starts_with("disable "));
    let mut create = lab.hub().command("kubectl");
    create.args(["create", "--validate=false", "-f", "-"]);
    create.feed(&lines.collect::<Vec<_>>().join("\n")).map(drop)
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
