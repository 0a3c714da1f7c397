//! Kubernetes and CoreDNS, as conda-forge builds them.

use std::path::PathBuf;

use anyhow::Result;

use super::{RELEASES, Shelf, Stocked, kubernetes_products};
use crate::{Run, command::command, files};

pub fn stock(shelf: &Shelf) -> Result<Stocked> {
    let mut stocked = Stocked::new();
    for version in RELEASES {
        let packages = ["server", "node", "client"].map(|it| format!("kubernetes-{it}={version}"));
        let bin = install(shelf, &version.to_string(), &packages)?;
        files::link(bin.join("kubeadm"), shelf.kubeadm(version))?;
        for product in kubernetes_products() {
            files::link(bin.join(product.name()), shelf.file(product, version))?;
            stocked.push((product, version));
        }
    }
    files::link(install(shelf, "coredns", &["coredns".into()])?.join("coredns"), shelf.coredns())?;
    Ok(stocked)
}

fn install(shelf: &Shelf, name: &str, packages: &[String]) -> Result<PathBuf> {
    eprintln!("lab: fetching from conda-forge: {}", packages.join(" "));
    let prefix = shelf.scratch().join(name);
    command!("micromamba", "create", "--yes", "--no-deps", "--prefix", prefix)
        .args(["--override-channels", "--channel", "conda-forge"])
        .args(packages)
        .run()?;
    Ok(prefix.join("bin"))
}
