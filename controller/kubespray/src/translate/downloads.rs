//! Versions, addresses and digests of programs, who downloads them, and proxies.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_plan::{
    Version,
    catalogue::{Arch, Product},
};

use super::{
    draft::Draft,
    variables::{Name, Variables, holds_secret},
};
use crate::secret;

/// What `image_arch` evaluates to.
const ANY_ARCH: &str = "<arch>";

/// A product, with the variables for its version, its address and its digests.
const PROGRAMS: [(Product, Name, Name, Name); 7] = [
    (Product::Kubelet, "kube_version", "kubelet_download_url", "kubelet_checksums"),
    (Product::Kubectl, "kube_version", "kubectl_download_url", "kubectl_checksums"),
    (Product::Etcd, "etcd_version", "etcd_download_url", "etcd_binary_checksums"),
    (Product::Containerd, "containerd_version", "containerd_download_url", "containerd_archive_checksums"),
    (Product::Runc, "runc_version", "runc_download_url", "runc_checksums"),
    (Product::CniPlugins, "cni_version", "cni_download_url", "cni_binary_checksums"),
    (Product::Calicoctl, "calico_ctl_version", "calicoctl_download_url", "calicoctl_binary_checksums"),
];
/// Kubespray runs these from images. Upstream has them beside kubelet.
const BESIDE_KUBELET: [Product; 4] =
    [Product::KubeApiserver, Product::KubeControllerManager, Product::KubeScheduler, Product::KubeProxy];

pub fn translate(first: &Variables, draft: &mut Draft) {
    let (name, by) = match (first.is_on("download_run_once"), first.is_on("download_localhost")) {
        (_, true) => ("download_localhost", "operator"),
        (true, _) => ("download_run_once", "controller"),
        _ => ("download_run_once", "nodes"),
    };
    draft.settings.set("downloads.by", by, first.origin(name));
    programs(first, draft);
    proxy(first, draft);
}

fn programs(first: &Variables, draft: &mut Draft) {
    let (mut mirror, mut rows, mut origin) = (None, BTreeMap::new(), None);
    let has_calico = draft.settings.get("network.plugin").is_some_and(|it| it == "calico");
    for (product, version_name, url_name, digests_name) in PROGRAMS {
        if product == Product::Calicoctl && !has_calico {
            continue;
        }
        let written = first.text(version_name);
        if !product.is_kubernetes()
            && product != Product::Calicoctl
            && first.is_set(version_name)
            && let Some(text) = &written
        {
            let key = product.version_key();
            draft.settings.put(
                key.0.iter().map(String::as_str),
                text.trim_start_matches('v'),
                first.origin(version_name),
            );
        }
        let Some(version) = written.and_then(|it| it.parse::<Version>().ok()) else { continue };
        let (name, url) = address(first, product, version, url_name, draft);
        let at = |arch: Arch| url.replace(ANY_ARCH, &arch.to_string());
        if product == Product::Kubelet {
            let found = Arch::ALL.into_iter().find_map(|arch| {
                Some(at(arch).strip_suffix(&format!("/{}", product.location(version, arch)))?.to_owned())
            });
            mirror = found.filter(|it| it != "https:/");
            mirror.iter().for_each(|it| draft.settings.set("downloads.mirror", &**it, first.origin(name)));
            if at(Arch::Amd64) != format!("https://{}", product.location(version, Arch::Amd64)) {
                first.note(name, "Towline also needs kube-apiserver, kube-controller-manager, kube-scheduler and kube-proxy there; see `towline bundle list`");
            }
        }
        let digests = first.map(digests_name);
        for arch in Arch::ALL {
            let row = |product: Product| json!({"name": product, "version": version, "arch": arch});
            // An address that is written for one architecture holds nothing for the other.
            let is_for_arch = url.contains(ANY_ARCH) || url.contains("arm64") == (arch == Arch::Arm64);
            let usual = format!("{}/{}", mirror.as_deref().unwrap_or("https:/"), product.location(version, arch));
            if is_for_arch && at(arch) != usual {
                let directory =
                    at(arch).rsplit_once('/').map(|it| it.0.to_owned()).filter(|_| product == Product::Kubelet);
                let beside =
                    directory.iter().flat_map(|directory| BESIDE_KUBELET.map(|it| (it, format!("{directory}/{it}"))));
                for (product, url) in beside.chain([(product, at(arch))]) {
                    rows.entry((product, arch)).or_insert_with(|| row(product))["url"] = url.into();
                }
                origin.get_or_insert(name);
            }
            let of_arch = digests.get(&arch.to_string()).into_iter();
            let mut digest =
                of_arch.flat_map(|it| [&it[version.to_string()], &it[format!("v{version}")]]).filter_map(Value::as_str);
            if let Some(digest) = digest.next().filter(|it| !it.starts_with("sha512:") && !secret::is_sealed(it)) {
                rows.entry((product, arch)).or_insert_with(|| row(product))["sha256"] =
                    digest.trim_start_matches("sha256:").into();
                origin.get_or_insert(digests_name);
            }
        }
    }
    if let Some(name) = origin {
        draft.settings.set("downloads.artifacts", rows.into_values().collect::<Vec<_>>(), first.origin(name));
    }
}

/// With the variable that it comes from. Credentials in it move to `downloads.credentials`.
fn address(first: &Variables, product: Product, version: Version, own: Name, draft: &mut Draft) -> (Name, String) {
    let location = product.location(version, Arch::Amd64).replace("amd64", ANY_ARCH);
    let site = if product.is_kubernetes() { "dl_k8s_io_url" } else { "github_url" };
    let text = |name| first.raw(name).and_then(|it| Some(it.as_str()?.trim().trim_end_matches('/').to_owned()));
    let on_site = || Some((site, format!("{}/{}", text(site)?, location.split_once('/')?.1)));
    let official = (own, format!("https://{location}"));
    let Some((name, mut url)) = text(own).map(|it| (own, it)).or_else(on_site) else { return official };
    if let Some((scheme, rest)) = url.split_once("://")
        && let Some((login, rest)) = rest.rsplit_once('@')
        && let Some((username, password)) =
            login.split_once(':').filter(|it| !secret::is_sealed(it.0) && !it.0.contains('/'))
    {
        let server = format!("{scheme}://{}", rest.split('/').next().unwrap_or(rest));
        let variable = format!("{}_PASSWORD", server.trim_start_matches(scheme).trim_start_matches("://"));
        let password = first.reference(name, &password.into(), &format!("MIRROR_{variable}"));
        let login = json!({"username": username, "password": password});
        draft.settings.put(["downloads", "credentials", &server], login, first.origin(name));
        url = format!("{scheme}://{rest}");
    }
    if secret::is_secret_text(&url) {
        first.value(name);
        return official;
    }
    (name, url)
}

fn proxy(first: &Variables, draft: &mut Draft) {
    let mut is_used = false;
    for (name, key) in [("http_proxy", "downloads.proxy.http"), ("https_proxy", "downloads.proxy.https")] {
        let Some(value) = first.raw(name) else { continue };
        let value = match value.as_str().map(str::trim) {
            Some(url) if url.contains('@') || holds_secret(&value) => {
                first.reference(name, &value, &format!("TOWLINE_{name}"))
            }
            Some(url) if url.contains("://") => url.into(),
            Some(url) => format!("http://{url}").into(),
            None => {
                first.fault(name, "its value is of the wrong type", "write a URL");
                continue;
            }
        };
        draft.settings.set(key, value, first.origin(name));
        is_used = true;
    }
    let names = ["no_proxy", "additional_no_proxy"].into_iter().filter(|_| is_used);
    let direct: Vec<_> = names
        .flat_map(|name| first.texts(name))
        .flat_map(|it| it.split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect::<Vec<_>>())
        .collect();
    if !direct.is_empty() {
        let name = if first.is_set("no_proxy") { "no_proxy" } else { "additional_no_proxy" };
        draft.settings.set("downloads.proxy.noProxy", direct, first.origin(name));
    }
}
