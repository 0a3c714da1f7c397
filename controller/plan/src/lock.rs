//! The version, address and digest of every artifact, settled before anything is rendered.

use serde::{Deserialize, Serialize};
use towline_proto::Digest;

use crate::{
    Version,
    catalogue::{self, Arch, Product},
    spec::{Fault, KeyPath, Spec},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub control_plane: Version,
    /// The older minor that the control plane behaves as, in the first pass of an upgrade.
    pub emulated: Option<u32>,
    /// Of kubelet and kube-proxy, which follow in the last pass.
    pub nodes: Version,
    pub etcd: Version,
    pub containerd: Version,
    pub runc: Version,
    pub cni_plugins: Version,
    pub pause: String,
    pub coredns: String,
    pub artifacts: Vec<Locked>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    pub product: Product,
    pub version: Version,
    pub arch: Arch,
    pub sha256: Digest,
    pub url: String,
}

impl Lock {
    /// A version that the spec leaves open stays as it was, so that a newer catalogue upgrades nothing by itself.
    pub fn resolve(spec: &Spec, previous: Option<&Self>) -> Result<Self, Fault> {
        let kubernetes = spec.kubernetes.version.or(previous.map(|it| it.control_plane)).unwrap_or(catalogue::NEWEST);
        let with = catalogue::companions_of(kubernetes).ok_or_else(|| {
            let problem = format!("this release of Towline cannot run Kubernetes {kubernetes}");
            Fault::new(KeyPath::new(["kubernetes", "version"]), problem, "choose a version from the catalogue")
        })?;
        let (versions, images) = (&spec.downloads.versions, &spec.downloads.images);
        let lock = Self {
            control_plane: kubernetes,
            emulated: None,
            nodes: kubernetes,
            etcd: versions.etcd.or(previous.map(|it| it.etcd)).unwrap_or(with.etcd),
            containerd: versions.containerd.or(previous.map(|it| it.containerd)).unwrap_or(with.containerd),
            runc: versions.runc.or(previous.map(|it| it.runc)).unwrap_or(with.runc),
            cni_plugins: versions.cni_plugins.or(previous.map(|it| it.cni_plugins)).unwrap_or(with.cni_plugins),
            pause: images.pause.as_deref().unwrap_or(with.pause).into(),
            coredns: images.coredns.as_deref().unwrap_or(with.coredns).into(),
            artifacts: Vec::new(),
        };
        Ok(lock.pinned(spec, previous))
    }

    /// Finds the artifacts for these versions: in the spec, else where `previous` had them, else in the catalogue.
    pub fn pinned(mut self, spec: &Spec, previous: Option<&Self>) -> Self {
        let pin = |product: Product, arch| {
            let version = self.version_of(product);
            let row =
                spec.downloads.artifacts.iter().find(|it| (it.name, it.version, it.arch) == (product, version, arch));
            let earlier = previous.and_then(|it| it.artifact(product, arch)).filter(|it| it.version == version);
            let known = product.digest(version, arch).or(earlier.map(|it| it.sha256));
            let base = spec.downloads.mirror.as_deref().map_or("https:/", |mirror| mirror.trim_end_matches('/'));
            let official = || format!("{base}/{}", product.location(version, arch));
            let (sha256, url) = (row.and_then(|it| it.sha256).or(known)?, row.and_then(|it| it.url.clone()));
            Some(Locked { product, version, arch, sha256, url: url.unwrap_or_else(official) })
        };
        let all = Product::ALL.into_iter().flat_map(|product| Arch::ALL.map(|arch| pin(product, arch)));
        self.artifacts = all.flatten().collect();
        self
    }

    /// False of the lock of an upgrade's earlier passes, which has not yet reached the spec's versions.
    pub fn is_final_for(&self, spec: &Spec) -> bool {
        self.emulated.is_none() && Self::resolve(spec, Some(self)).is_ok_and(|end| end.versions() == self.versions())
    }

    fn versions(&self) -> [(&'static str, Version); 6] {
        [
            ("Kubernetes", self.control_plane),
            ("Kubernetes", self.nodes),
            ("etcd", self.etcd),
            ("containerd", self.containerd),
            ("runc", self.runc),
            ("CNI plugins", self.cni_plugins),
        ]
    }

    /// A title for the change from `previous` to this.
    pub fn summary(&self, previous: &Self) -> String {
        let changed = self.versions().into_iter().zip(previous.versions()).filter(|(new, old)| new != old);
        let mut parts: Vec<_> = changed.map(|((name, version), _)| format!("{name} {version}")).collect();
        parts.dedup();
        if parts.is_empty() { "change settings".into() } else { parts.join(", ") }
    }

    pub fn version_of(&self, product: Product) -> Version {
        match product {
            Product::Etcd => self.etcd,
            Product::Containerd | Product::ContainerdStatic => self.containerd,
            Product::Runc => self.runc,
            Product::CniPlugins => self.cni_plugins,
            Product::Kubelet | Product::KubeProxy => self.nodes,
            Product::KubeApiserver | Product::KubeControllerManager | Product::KubeScheduler | Product::Kubectl => {
                self.control_plane
            }
        }
    }

    /// The minor release that the API behaves as.
    pub fn api_minor(&self) -> u32 {
        self.emulated.unwrap_or(self.control_plane.minor)
    }

    pub fn artifact(&self, product: Product, arch: Arch) -> Option<&Locked> {
        self.artifacts.iter().find(|it| (it.product, it.arch) == (product, arch))
    }
}
