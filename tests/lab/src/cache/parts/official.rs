//! The parts as their makers publish them, each checked against a digest.

use std::path::Path;

use anyhow::{Result, ensure};
use towline_plan::catalogue::{Product, companions_of};
use towline_proto::Digest;

use super::{KUBERNETES, RELEASES, Shelf, Stocked, kubeadm_location, kubernetes_products};
use crate::{Run, cache::digest_of, command::command};

const COREDNS: &str = "1.12.1";

pub fn stock(shelf: &Shelf) -> Result<Stocked> {
    let arch = shelf.arch;
    let mut wanted = Stocked::new();
    for version in RELEASES {
        wanted.extend(kubernetes_products().map(|product| (product, version)));
    }
    for product in [Product::Etcd, Product::Containerd] {
        wanted.extend(product.versions().into_iter().map(|version| (product, version)));
    }
    if let Some(with) = companions_of(KUBERNETES) {
        wanted.extend([(Product::Runc, with.runc), (Product::CniPlugins, with.cni_plugins)]);
    }

    let mut stocked = Stocked::new();
    for (product, version) in wanted {
        let Some(digest) = product.digest(version, arch) else { continue };
        download(&product.location(version, arch), digest, &shelf.file(product, version))?;
        if product == Product::Kubectl {
            download_published(&kubeadm_location(version, arch), &shelf.kubeadm(version))?;
        }
        stocked.push((product, version));
    }

    let archive = shelf.scratch().join("coredns.tgz");
    let release = format!("github.com/coredns/coredns/releases/download/v{COREDNS}");
    download_published(&format!("{release}/coredns_{COREDNS}_linux_{arch}.tgz"), &archive)?;
    command!("tar", "--no-same-owner", "-xzf", archive, "-C", shelf.root, "coredns").run()?;
    Ok(stocked)
}

/// For what the catalogue lacks: trusts the digest that is published beside the file.
fn download_published(location: &str, to: &Path) -> Result<()> {
    let published = command!("curl", "-fsSL", format!("https://{location}.sha256")).run()?;
    download(location, published.split_whitespace().next().unwrap_or_default().parse()?, to)
}

fn download(location: &str, expected: Digest, to: &Path) -> Result<()> {
    let url = format!("https://{location}");
    eprintln!("lab: fetching {url}");
    command!("curl", "-fsSL", "--retry", "3", "--create-dirs", "-o", to, url).run()?;
    let found = digest_of(to)?;
    ensure!(found == expected, "{url} has the digest {found}, not {expected}");
    command!("chmod", "755", to).run().map(drop)
}
