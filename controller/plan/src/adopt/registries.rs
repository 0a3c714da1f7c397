//! containerd's mirrors and logins: in the spec's own terms where it has them, and otherwise as files.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Host, carry, containerd::CRI, control_plane::Lead, items, nodes::Node, remarks::Remarks, text};
use crate::spec::{Component, DOCKER_HUB, Registry};

pub const DIRECTORY: &str = "/etc/containerd/certs.d";

/// Each registry's name, and the path of its file. None where containerd looks elsewhere.
fn files(host: &Host, config: &Value) -> impl Iterator<Item = (String, String)> + use<> {
    let searched = text(&config["plugins"][CRI]["registry"]["config_path"]);
    let is_searched = searched.is_empty() || searched.split(':').any(|it| it.trim_end_matches('/') == DIRECTORY);
    let name = |directory: &str| directory.rsplit('/').next().unwrap_or_default().to_owned();
    host.entries(DIRECTORY).filter(move |_| is_searched).map(move |it| (name(&it), format!("{it}/hosts.toml")))
}

pub fn paths(host: &Host, config: &Value) -> impl Iterator<Item = String> + use<> {
    files(host, config).map(|(_, path)| path).chain([DIRECTORY.into()])
}

/// `None` if the file says more than which mirrors to try.
fn mirrors(name: &str, file: &str) -> Option<Vec<String>> {
    let table: Value = toml::from_str(file).ok()?;
    let is_origin = |server: &str| match server.trim_end_matches('/').strip_prefix("https://") {
        Some("registry-1.docker.io") => name == DOCKER_HUB,
        other => other == Some(name),
    };
    let is_plain = |(key, value): (&String, &Value)| match &**key {
        "capabilities" => ["pull", "resolve"].iter().all(|needed| items(value).any(|it| it == needed)),
        _ => *value == false,
    };
    let hosts = table["host"].as_object().cloned().unwrap_or_default();
    let fits = table.as_object()?.iter().all(|(key, value)| key == "host" || key == "server" && is_origin(text(value)))
        && hosts.iter().all(|(url, it)| {
            url.contains("://") && !url.contains('@') && it.as_object().is_some_and(|it| it.iter().all(is_plain))
        });
    // They are tried in the order of the file, which a parsed table does not keep.
    let place = |url: &String| ['"', '\''].iter().find_map(|quote| file.find(&format!("{quote}{url}{quote}]")));
    let mut mirrors: Vec<_> = hosts.keys().cloned().collect();
    mirrors.sort_by_key(place);
    fits.then_some(mirrors)
}

/// The tables of logins in containerd's main file, by the registry's name in the spec.
fn logins(config: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let configs = config["plugins"][CRI]["registry"]["configs"].as_object().into_iter().flatten();
    configs.map(|(name, it)| (if name == "registry-1.docker.io" { DOCKER_HUB } else { name.as_str() }, it))
}

pub fn of(lead: &Lead, config: &Value, remarks: &mut Remarks) -> BTreeMap<String, Registry> {
    let mut registries = BTreeMap::new();
    for (name, path) in files(lead.host, config) {
        let mirrors = lead.host.text(&path).and_then(|file| mirrors(&name, file));
        registries.extend(mirrors.map(|mirrors| (name, Registry { mirrors, ..Registry::default() })));
    }
    for (name, login) in logins(config) {
        if let Some((username, password)) = login["auth"]["username"].as_str().zip(login["auth"]["password"].as_str()) {
            let (what, file) = (format!("containerd's password for {name}"), format!("{name}.password"));
            let registry = registries.entry(name.into()).or_default();
            registry.username = Some(username.into());
            registry.password = Some(remarks.secret(lead.name, &what, &file, password.as_bytes()));
        }
    }
    registries
}

/// Keeps each of the node's files that `registries` would not give it.
pub fn on_node(
    node: &Node,
    config: &Value,
    registries: &BTreeMap<String, Registry>,
    component: &mut Component,
    remarks: &mut Remarks,
) {
    for (name, path) in files(node.host, config) {
        let Some(file) = node.host.text(&path) else { continue };
        if registries.get(&name).is_some_and(|it| mirrors(&name, file).as_ref() == Some(&it.mirrors)) {
            continue;
        }
        let is_public = !file.contains("header") && !file.contains('@');
        remarks.note_on(
            node.name,
            format!("{path} is kept as a file, which the controller does not follow for its own pulls"),
        );
        component
            .files
            .extend(carry::file(node.name, node.host, &path, is_public, remarks).map(|it| (path.clone(), it)));
    }
    let is_carried = |(name, login): &(&str, &Value)| {
        let username = registries.get(*name).and_then(|it| it.username.as_deref());
        login.get("tls").is_none() && username == login["auth"]["username"].as_str() && username.is_some()
    };
    for (name, _) in logins(config).filter(|it| !is_carried(it)) {
        let note = format!("containerd's login or TLS settings for {name} are left out; give them under `registries`");
        remarks.note_on(node.name, note);
    }
    let registry = &config["plugins"][CRI]["registry"];
    for key in ["auths", "headers"].iter().filter(|&&key| registry[key].as_object().is_some_and(|it| !it.is_empty())) {
        remarks.note_on(node.name, format!("containerd's registry.{key} may be secret, and are left out of the spec"));
    }
}
