//! Builds cluster.yaml: what a test asks for, over what any cluster needs in the lab.

use anyhow::Result;
use serde_json::{Value, json};
use towline_plan::{
    Version,
    catalogue::Product,
    spec::{CONTROL_PLANE, ETCD, WORKER},
};

use crate::{KUBERNETES, KUBERNETES_NEXT, Mirror, Parts, hub, yaml};

pub const CLUSTER: &str = "lab";
pub const FIVE_HOSTS: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];

#[derive(Debug, Clone)]
pub struct Spec(pub Value);

impl Spec {
    /// A cluster with no nodes yet.
    pub fn new(parts: &Parts) -> Result<Self> {
        let rows = parts
            .artifacts
            .iter()
            .map(|it| json!({"name": it.product, "version": it.version, "arch": parts.arch, "sha256": it.digest}));
        Ok(Self(json!({
            "apiVersion": "towline/v1",
            "kind": "Cluster",
            "name": CLUSTER,
            "kubernetes": {"version": KUBERNETES},
            "nodes": {},
            "components": {
                "containerd": {"config": containerd_needs()},
                "kubelet": {"config": kubelet_needs()},
                "kubeProxy": {"config": kube_proxy_needs()},
            },
            "registries": {"_default": {"mirrors": [hub::REGISTRY]}},
            "downloads": {
                "mirror": Mirror::URL,
                "versions": {
                    "etcd": parts.usual(Product::Etcd)?,
                    "containerd": parts.usual(Product::Containerd)?,
                    "runc": parts.usual(Product::Runc)?,
                    "cniPlugins": parts.usual(Product::CniPlugins)?,
                },
                "artifacts": rows.collect::<Vec<_>>(),
            },
        })))
    }

    /// Adds a node that is reached at whatever address its agent reports.
    pub fn node(self, name: &str, groups: &[&str]) -> Self {
        self.merge(json!({"nodes": {name: {"groups": groups}}}))
    }

    pub fn node_at(self, name: &str, address: impl ToString, groups: &[&str]) -> Self {
        self.node(name, groups).merge(json!({"nodes": {name: {"address": address.to_string()}}}))
    }

    /// Adds [`FIVE_HOSTS`]: three with etcd and the control plane, and two workers.
    pub fn five_nodes(self) -> Self {
        FIVE_HOSTS.iter().fold(self, |spec, name| {
            spec.node(name, if name.starts_with("cp") { &[ETCD, CONTROL_PLANE] } else { &[WORKER] })
        })
    }

    pub fn kubernetes(self, version: Version) -> Self {
        self.merge(json!({"kubernetes": {"version": version}}))
    }

    /// Chooses the version of any product; see [`Parts::versions`] for those at hand.
    pub fn version(self, product: Product, version: Version) -> Self {
        let key = match product {
            _ if product.is_kubernetes() => return self.kubernetes(version),
            Product::CniPlugins => "cniPlugins",
            _ => product.name(),
        };
        self.merge(json!({"downloads": {"versions": {key: version}}}))
    }

    pub fn components(self, components: Value) -> Self {
        self.merge(json!({"components": components}))
    }

    /// Merges maps key by key. Anything else replaces what was there.
    pub fn merge(mut self, sections: Value) -> Self {
        merge(&mut self.0, sections);
        self
    }

    pub fn to_yaml(&self) -> String {
        let mut sections: Vec<_> = self.0.as_object().into_iter().flatten().collect();
        sections.sort_by_key(|(key, _)| layout(key).0);
        let section = |(key, value): (&String, _)| {
            layout(key).1 + &yaml::entry(key, value, if key == "nodes" { 1 } else { usize::MAX })
        };
        sections.into_iter().map(section).collect()
    }
}

/// A section's place in the file, and what stands before it.
fn layout(key: &str) -> (u8, String) {
    let upgrade = format!("\n# To upgrade, set a later version, up to {KUBERNETES_NEXT}, and apply.\n");
    let (place, preface) = match key {
        "apiVersion" => (0, "# Edit this file, then run `towline apply -f cluster.yaml`.\n"),
        "kind" | "name" => (1, ""),
        "kubernetes" => (2, &*upgrade),
        "nodes" => (3, "\n"),
        "rollout" => {
            (4, "\n# Drains refuse pods with no controller, such as the demo's, unless evictBarePods is set.\n")
        }
        "components" => (
            5,
            "\n# Lab hosts are containers on one kernel and one disk. They may not lower OOM scores\n\
             # or size the conntrack table, and should not mind how full the disk is.\n",
        ),
        "registries" => (6, "\n# The lab has no uplink, so every image comes from the hub.\n"),
        "downloads" => (7, "\n# So does every program, with the digest of the lab's own build.\n"),
        _ => (4, "\n"),
    };
    (place, preface.into())
}

fn merge(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overlay) => *base = overlay,
    }
}

/// In version 2 of containerd's configuration.
fn containerd_needs() -> Value {
    json!({"plugins": {"io.containerd.grpc.v1.cri": {"restrict_oom_score_adj": true}}})
}

pub fn kubelet_needs() -> Value {
    json!({
        "evictionHard":
            {"memory.available": "50Mi", "nodefs.available": "100Mi", "imagefs.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    })
}

pub fn kube_proxy_needs() -> Value {
    json!({"conntrack": {"maxPerCore": 0}})
}
