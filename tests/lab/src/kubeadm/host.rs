//! Everything that kubeadm expects to find on a host, from the same mirror and builds as Towline's.

use crate::{Host, KUBERNETES, Lab, Mirror, Run, hub, in_parallel};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_plan::{
    Version,
    catalogue::{Companions, Product, companions_of},
};

pub fn is_control_plane(host: &Host) -> bool {
    host.name.starts_with("cp")
}

/// `units` is a script that writes containerd's configuration, its unit and kubelet's. It is given `PAUSE` and `ADDRESS`.
pub fn prepare(lab: &Lab, host: &Host, units: &str) -> Result<()> {
    let runtime = || {
        in_parallel(&[Product::Containerd, Product::Runc, Product::CniPlugins], |&product| {
            fetch_product(lab, host, product, lab.parts.usual(product)?)
        })?;
        let variables = [
            format!("PAUSE={}", companions(KUBERNETES)?.pause),
            format!("REGISTRY={}", hub::REGISTRY),
            format!("ADDRESS={}", host.address),
        ];
        let start = "systemctl enable containerd kubelet; systemctl start containerd";
        let script = [include_str!("prepare.sh"), units, start].join("\n");
        host.command("env").args(variables).args(["sh", "-ec", &script]).run()?;
        pull_images(lab, host, KUBERNETES)
    };
    let programs = || {
        fetch_programs(lab, host, KUBERNETES)?;
        host.sh("mv /root/downloads/kubeadm /root/downloads/kubelet /usr/local/bin").map(drop)
    };
    side_by_side(&[&runtime, &programs])
}

pub fn side_by_side(jobs: &[&(dyn Fn() -> Result<()> + Sync)]) -> Result<()> {
    in_parallel(jobs, |job| job()).map(drop)
}

/// A bridge for the host's own pod range, and a route to each of the others'.
pub fn lay_network(host: &Host, ranges: &[(&Host, String)]) -> Result<()> {
    let mut script = String::from("mkdir -p /etc/cni/net.d\n");
    for (owner, range) in ranges {
        script += &if owner.name == host.name {
            format!("echo '{}' >/etc/cni/net.d/10-static.conflist\n", network(range))
        } else {
            format!("ip route add {range} via {}\n", owner.address)
        };
    }
    host.sh(&script).map(drop)
}

/// Leaves a release's kubeadm and kubelet in /root/downloads, and its images in containerd.
pub fn download(lab: &Lab, host: &Host, version: Version) -> Result<()> {
    fetch_programs(lab, host, version)?;
    pull_images(lab, host, version)
}

fn fetch_programs(lab: &Lab, host: &Host, version: Version) -> Result<()> {
    let kubeadm = lab.parts.kubeadm_location(version);
    fetch(host, "kubeadm", &kubeadm, lab.parts.kubeadm_digest(version)?)?;
    fetch_product(lab, host, Product::Kubelet, version)
}

pub fn fetch_product(lab: &Lab, host: &Host, product: Product, version: Version) -> Result<()> {
    let location = lab.parts.location(product, version);
    fetch(host, product.name(), &location, lab.parts.digest(product, version)?)
}

/// openssl hashes with the processor's SHA instructions, as Towline does; sha256sum may not.
fn fetch(host: &Host, name: &str, location: &str, digest: impl std::fmt::Display) -> Result<()> {
    let script = format!(
        "mkdir -p /root/downloads; cd /root/downloads
         curl -fsS {}/{location} | tee {name} | openssl dgst -sha256 | grep {digest}
         chmod 755 {name}",
        Mirror::URL
    );
    host.sh(&script).map(drop)
}

/// CoreDNS and the page's image are left to kubelet, on the hosts that turn out to need them.
fn pull_images(lab: &Lab, host: &Host, version: Version) -> Result<()> {
    let image = |product: Product| format!("registry.k8s.io/{product}:v{version}");
    let mut images = vec![companions(version)?.pause.into(), image(Product::KubeProxy)];
    if is_control_plane(host) {
        use Product::*;
        images.extend([KubeApiserver, KubeControllerManager, KubeScheduler].map(image));
        images.push(format!("registry.k8s.io/etcd:{}", lab.parts.usual(Etcd)?));
    }
    in_parallel(&images, |image| {
        host.sh(&format!("ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d {image}"))
    })?;
    Ok(())
}

fn companions(version: Version) -> Result<&'static Companions> {
    companions_of(version).with_context(|| format!("the catalogue lacks {version}"))
}

fn network(range: &str) -> Value {
    let ipam = json!({"type": "host-local", "subnet": range});
    let bridge = json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipam": ipam});
    json!({"cniVersion": "1.0.0", "name": "static", "plugins": [bridge]})
}
