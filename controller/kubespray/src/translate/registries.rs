//! Mirrors of registries, their credentials, and the images that Towline shares with Kubespray.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    draft::Draft,
    variables::{Name, Variables, holds_secret, text, texts, truth},
};

/// Kubespray pulls a registry's images from these under another name, which is what a mirror does.
const REPOSITORIES: [(Name, &str); 5] = [
    ("kube_image_repo", "registry.k8s.io"),
    ("docker_image_repo", "docker.io"),
    ("quay_image_repo", "quay.io"),
    ("gcr_image_repo", "gcr.io"),
    ("github_image_repo", "ghcr.io"),
];

pub fn translate(first: &Variables, draft: &mut Draft) {
    let mut mirrors = containerd_mirrors(first);
    for (name, registry) in REPOSITORIES {
        let Some(repository) = first.given(name).filter(|it| it != registry) else { continue };
        let (host, path) =
            repository.trim_end_matches('/').split_once('/').unwrap_or((repository.trim_end_matches('/'), ""));
        // The new name may have a mirror of its own, as a registry on plain HTTP does.
        let root = mirrors.get(host).and_then(|(_, urls)| urls.first().cloned()).unwrap_or(format!("https://{host}"));
        let api = if root.split('/').skip(3).any(|it| it == "v2") || path.is_empty() { "" } else { "/v2" };
        let url = format!("{root}{api}/{path}").trim_end_matches('/').to_owned();
        let (_, urls) = mirrors.entry(registry.into()).or_insert((name, Vec::new()));
        urls.retain(|it| *it != url);
        urls.insert(0, url);
    }
    for (registry, (name, urls)) in mirrors {
        draft.settings.put(["registries", &registry, "mirrors"], urls, first.origin(name));
    }
    credentials(first, draft);
    for (key, repository, tag, version, usual) in [
        ("pause", "pod_infra_image_repo", "pod_infra_image_tag", "pod_infra_version", "registry.k8s.io/pause"),
        ("coredns", "coredns_image_repo", "coredns_image_tag", "coredns_version", "registry.k8s.io/coredns/coredns"),
    ] {
        let given: Vec<_> = [repository, tag, version].into_iter().filter(|name| first.is_set(name)).collect();
        if let Some((name, tag)) = given.first().and_then(|name| Some((name, first.text(tag)?))) {
            let image = format!("{}:{tag}", first.text(repository).as_deref().unwrap_or(usual));
            draft.settings.put(["downloads", "images", key], image, first.origin(name));
        }
    }
}

fn containerd_mirrors(first: &Variables) -> BTreeMap<String, (Name, Vec<String>)> {
    let mut all = BTreeMap::new();
    let mut add = |name: Name, registry: &str, urls: &Value| {
        let Some(urls) = texts(urls).filter(|_| !holds_secret(urls) && !holds_secret(&registry.into())) else {
            return first.fault(
                name,
                "a mirror is not a plain URL",
                "move its credentials to containerd_registry_auth",
            );
        };
        let registry = if registry == "*" { "_default" } else { registry };
        for url in urls.iter().map(|it| it.trim_end_matches('/')) {
            let url = if url.contains("://") { url.into() } else { format!("https://{url}") };
            // Kubespray's default lists Docker Hub as its own mirror.
            if url != "https://registry-1.docker.io" {
                let (_, known): &mut (_, Vec<_>) = all.entry(registry.to_owned()).or_insert((name, Vec::new()));
                known.extend(Some(url).filter(|it| !known.contains(it)));
            }
        }
    };
    for name in ["containerd_registries", "containerd_insecure_registries"] {
        first.map(name).iter().for_each(|(registry, urls)| add(name, registry, urls));
    }
    let name = "containerd_registries_mirrors";
    for entry in first.list(name) {
        let (Some(registry), Some(mirrors)) = (entry["prefix"].as_str(), entry["mirrors"].as_array()) else {
            first.fault(name, "an item cannot be read", "give each a `prefix` and a list of `mirrors`");
            continue;
        };
        for mirror in mirrors {
            add(name, registry, &mirror["host"]);
            let is_plain = mirror["host"].as_str().is_some_and(|it| it.starts_with("http://"));
            if truth(&mirror["skip_verify"]) == Some(true) && !is_plain || !mirror["ca"].is_null() {
                first.note(
                    name,
                    "Towline verifies every registry; give a private CA as `ca`, in an entry for the mirror's host",
                );
            }
            let has_v2 = mirror["host"].as_str().is_some_and(|it| it.split('/').skip(3).any(|it| it == "v2"));
            if truth(&mirror["override_path"]) == Some(true) && !has_v2 {
                first.note(name, "`override_path` is left out; Towline adds /v2 to a mirror whose path lacks it");
            }
            if mirror["capabilities"].as_array().is_some_and(|all| all.iter().all(|it| it != "resolve")) {
                first.note(name, "`capabilities` is left out; Towline lets every mirror resolve tags");
            }
            if !mirror["header"].is_null() || !mirror["client"].is_null() {
                first
                    .note(name, "`header` and `client` are left out; Towline logs in with a `username` and `password`");
            }
        }
        add(name, registry, &entry["server"]);
    }
    all
}

fn credentials(first: &Variables, draft: &mut Draft) {
    let name = "containerd_registry_auth";
    for entry in first.list(name) {
        let public = |key: &str| text(&entry[key]).filter(|_| !holds_secret(&entry[key]));
        let Some(registry) = public("registry") else {
            first.fault(name, "an item has no `registry` that can be read", "give its host");
            continue;
        };
        let host = registry.rsplit("://").next().and_then(|it| it.split('/').next()).unwrap_or_default();
        let host = if ["registry-1.docker.io", "index.docker.io"].contains(&host) { "docker.io" } else { host };
        let Some(username) = public("username").filter(|it| !it.is_empty()) else {
            first.note(
                name,
                format_args!(
                    "the login for {host:?} is left out; give its `username` and `password` under `registries`"
                ),
            );
            continue;
        };
        let password = first.reference(name, &entry["password"], &format!("REGISTRY_{host}_PASSWORD"));
        draft.settings.put(["registries", host, "username"], json!(username), first.origin(name));
        draft.settings.put(["registries", host, "password"], password, first.origin(name));
    }
}
