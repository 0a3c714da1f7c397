//! Every version must be one that Towline can render, with a digest to check its download against.

use std::collections::HashSet;

use super::Faults;
use crate::{
    Version,
    catalogue::{self, Arch, Product},
    spec::{KeyPath, Spec},
};

const KUBERNETES: [Product; 5] = [
    Product::KubeApiserver,
    Product::KubeControllerManager,
    Product::KubeScheduler,
    Product::Kubelet,
    Product::KubeProxy,
];

pub fn check(spec: &Spec, faults: &mut Faults) {
    if let Some(version) = spec.kubernetes.version {
        let at = KeyPath::new(["kubernetes", "version"]);
        if catalogue::companions_of(version).is_none() {
            let problem = format!("Kubernetes {version} is of a minor that Towline does not know");
            faults.reject(at.clone(), problem, use_known(Product::KubeApiserver));
        }
        digests(spec, at, &KUBERNETES, version, faults);
    }
    let versions = &spec.downloads.versions;
    for (key, product, version) in [
        ("etcd", Product::Etcd, versions.etcd),
        ("containerd", Product::Containerd, versions.containerd),
        ("runc", Product::Runc, versions.runc),
        ("cniPlugins", Product::CniPlugins, versions.cni_plugins),
    ] {
        let Some(version) = version else { continue };
        let at = KeyPath::new(["downloads", "versions", key]);
        let needed = match product {
            Product::Etcd if !((3, 4)..=(3, 6)).contains(&version.line()) => Some("3.4 to 3.6"),
            Product::Containerd if version.line() < (1, 6) => Some("1.6 or later"),
            _ => None,
        };
        if let Some(needed) = needed {
            let problem = format!("Towline needs {product} {needed}, not {version}");
            faults.reject(at.clone(), problem, use_known(product));
        }
        digests(spec, at, &[product], version, faults);
    }
    rows(spec, faults);
}

/// One architecture must be complete. Which ones are needed shows only when nodes enrol.
fn digests(spec: &Spec, at: KeyPath, products: &[Product], version: Version, faults: &mut Faults) {
    if !faults.is_whole(&KeyPath::new(["downloads", "artifacts"])) {
        return;
    }
    // A row that lacks its digest has a fault of its own.
    let is_known = |product: Product, arch| {
        let mut rows = spec.downloads.artifacts.iter();
        product.digest(version, arch).is_some()
            || rows.any(|row| (row.name, row.version, row.arch) == (product, version, arch))
    };
    let missing_on = |arch| products.iter().filter(|it| !is_known(**it, arch)).collect::<Vec<_>>();
    let missing = Arch::ALL.into_iter().map(missing_on).min_by_key(Vec::len).unwrap_or_default();
    if let Some(first) = missing.first() {
        let names = missing.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ");
        faults.add(
            at,
            format!("unknown version {version}: there is no digest for {names}"),
            format!("{}, or give each sha256 under downloads.artifacts", use_known(**first)),
        );
    }
}

fn rows(spec: &Spec, faults: &mut Faults) {
    let mut seen = HashSet::new();
    for (index, row) in spec.downloads.artifacts.iter().enumerate() {
        let at = KeyPath::new(["downloads", "artifacts"]).join(index);
        let what = format!("{} {} for {}", row.name, row.version, row.arch);
        if !faults.is_whole(&at) {
            continue;
        }
        if !seen.insert((row.name, row.version, row.arch)) {
            faults.add(at, format!("an earlier row is also {what}"), "keep one of the two");
        } else if row.sha256.or(row.name.digest(row.version, row.arch)).is_none() {
            let problem = format!("the catalogue has no digest of {what}");
            faults.add(at, problem, "add `sha256`, as its makers publish it");
        }
    }
}

fn use_known(product: Product) -> String {
    let versions: Vec<_> = product.versions().iter().map(Version::to_string).collect();
    format!("use one of {}", versions.join(", "))
}
