//! The lab's container images. Hosts have no uplink, so each is built from programs at hand.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_plan::{
    Version,
    catalogue::{MINORS, Product},
};

use super::{layer::Layer, packages, registry::Image, rootfs};
use crate::{KUBERNETES, KUBERNETES_NEXT, Parts, Run, command::command, files};

pub const BUSYBOX: &str = "lab.test/busybox:1";
pub const EXTENSION: &str = "lab.test/extension:1";
pub const NGINX: &str = "docker.io/library/nginx:1";

/// Builds an image unless it exists. `fill` gathers its files and returns its settings.
fn ensure(parts: &Parts, name: &str, fill: impl FnOnce(&Layer) -> Result<Value>) -> Result<()> {
    if Image::named(name)?.exists() { Ok(()) } else { build(parts, name, fill) }
}

fn build(parts: &Parts, name: &str, fill: impl FnOnce(&Layer) -> Result<Value>) -> Result<()> {
    eprintln!("lab: building the image {name}");
    let layer = Layer::new()?;
    let settings = fill(&layer).with_context(|| format!("building {name}"))?;
    Image::named(name)?.publish(&layer, parts.arch, settings)
}

pub(super) fn ensure_common(parts: &Parts) -> Result<()> {
    let busybox = Path::new("/bin/busybox");
    ensure(parts, BUSYBOX, |layer| {
        layer.add(busybox, "/bin/busybox")?;
        for applet in command!(busybox, "--list").run()?.lines().filter(|&it| it != "busybox") {
            layer.symlink("busybox", &format!("/bin/{applet}"))?;
        }
        Ok(json!({"Cmd": ["sh"]}))
    })?;
    // kubeadm asks for the same names as the catalogue.
    for minor in MINORS.iter().filter(|it| it.minor <= KUBERNETES_NEXT.minor) {
        ensure(parts, minor.pause, |layer| {
            layer.add(busybox, "/bin/sleep")?;
            layer.symlink("sleep", "/bin/sh")?;
            // kubeadm's health check runs this image with -v, and waits for it to exit.
            let script = r#"[ "$0" = -v ] || exec sleep 2147483647"#;
            Ok(json!({"User": "65535:65535", "Entrypoint": ["/bin/sh", "-c", script]}))
        })?;
        ensure(parts, minor.coredns, |layer| {
            // As in the official image: not root, and allowed port 53 by a file capability.
            layer.add(&parts.coredns(), "/coredns")?;
            command!("setcap", "cap_net_bind_service=+ep", layer.path("coredns")).run()?;
            Ok(json!({"User": "65532:65532", "Entrypoint": ["/coredns"]}))
        })?;
    }
    Ok(())
}

/// The control plane, kube-proxy and etcd, as kubeadm runs them. etcd's tag is its bare version.
pub fn ensure_kubeadm(parts: &Parts) -> Result<()> {
    use Product::*;
    let _lock = super::lock()?;
    for version in [KUBERNETES, KUBERNETES_NEXT] {
        for product in [KubeApiserver, KubeControllerManager, KubeScheduler, KubeProxy] {
            ensure(parts, &format!("registry.k8s.io/{product}:v{version}"), |layer| {
                layer.add(&parts.file(product, version), &format!("/usr/local/bin/{product}"))?;
                layer.add_libc()?;
                if product == KubeProxy {
                    add_iptables(layer)?;
                }
                Ok(json!({}))
            })?;
        }
    }
    let etcd = parts.usual(Etcd)?;
    ensure(parts, &format!("registry.k8s.io/etcd:{etcd}"), |layer| add_etcd(layer, parts, etcd).map(|()| json!({})))
}

/// Debian's nginx with the stream module, which the official image has built in.
pub fn ensure_nginx(parts: &Parts) -> Result<()> {
    let packages = packages::ensure(&["nginx", "libnginx-mod-stream"])?;
    let _lock = super::lock()?;
    ensure(parts, NGINX, |layer| {
        for package in files::list(&packages) {
            command!("dpkg-deb", "--extract", package, layer.path("")).run()?;
        }
        let libraries = ["libcrypt.so.1", "libpcre2-8.so.0", "libssl.so.3", "libcrypto.so.3", "libz.so.1"];
        layer.import(&rootfs::path(), &libraries.map(|it| format!("/usr/lib/{}-linux-gnu/{it}", env::consts::ARCH)))?;
        layer.import(&rootfs::path(), &["/etc/passwd".into(), "/etc/group".into()])?;
        layer.add_libc()?;
        let globals = "daemon off; pid /tmp/nginx.pid; load_module /usr/lib/nginx/modules/ngx_stream_module.so;";
        Ok(json!({"Entrypoint": ["/usr/sbin/nginx", "-g", globals]}))
    })
}

fn add_etcd(layer: &Layer, parts: &Parts, version: Version) -> Result<()> {
    let (archive, bin) = (parts.file(Product::Etcd, version), layer.path("usr/local/bin"));
    files::make_directory(&bin)?;
    command!("tar", "-xzf", archive, "--strip-components=1", "-C", bin)
        .args(Product::Etcd.members(version, parts.arch))
        .run()?;
    layer.add_libc()
}

fn add_iptables(layer: &Layer) -> Result<()> {
    let root = rootfs::path();
    layer.add_linked(&root, "/usr/sbin/xtables-nft-multi")?;
    // iptables loads its extensions as it needs them, and some of those need libm.
    let libraries = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    layer.import(&root, &["xtables", "libm.so.6"].map(|name| format!("{libraries}/{name}")))?;
    for family in ["iptables", "ip6tables"] {
        for suffix in ["", "-save", "-restore"] {
            layer.symlink("xtables-nft-multi", &format!("/usr/sbin/{family}{suffix}"))?;
        }
    }
    Ok(())
}

/// Built anew each time, since its program is part of this crate and changes with it.
pub fn build_extension(parts: &Parts) -> Result<()> {
    let program = extension_program().context("lab-extension is not built; run `cargo build -p towline-lab --bins`")?;
    let program = program.to_string_lossy();
    let _lock = super::lock()?;
    build(parts, EXTENSION, |layer| {
        layer.add_linked(Path::new("/"), &program)?;
        Ok(json!({"Entrypoint": [program]}))
    })
}

/// Cargo puts it beside the other programs, and one directory above the tests.
pub fn extension_program() -> Option<PathBuf> {
    let current = env::current_exe().ok()?;
    let directories = current.ancestors().skip(1).take(2);
    directories.map(|directory| directory.join("lab-extension")).find(|path| path.is_file())
}
