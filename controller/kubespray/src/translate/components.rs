//! What may differ from node to node: labels, taints, and the settings of each component that it runs.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use towline_plan::spec::{CONTROL_PLANE, ETCD, KeyPath};

use super::{
    apiserver,
    draft::{Origin, Settings},
    nodes::Node,
    table,
    variables::{Name, Variables, holds_secret, text, truth},
};
use crate::{
    inventory::{GroupId, words},
    jinja::OF_HOST,
    secret::is_secret_name,
};

type Part = (fn(&Node) -> bool, fn(&Variables, &mut Settings));

/// No two of them set the same key.
const PARTS: [Part; 5] = [
    (|node| node.is_in(ETCD), etcd),
    (|node| node.is_in(CONTROL_PLANE), control_plane),
    (Node::has_kubelet, marks),
    (Node::has_kubelet, kubelet),
    (|_| true, sysctls),
];

/// One part of the settings of some nodes.
pub struct Shared<'a> {
    pub settings: Settings,
    pub nodes: Vec<&'a Node>,
}

/// A part is translated once for all hosts that have the same groups, unless it asks for something of a host's own.
pub fn translate<'a>(first: &Variables, nodes: &'a [Node]) -> Vec<Shared<'a>> {
    let mut all: Vec<Shared> = Vec::new();
    for (is_for, part) in PARTS {
        let mut known: HashMap<&[GroupId], (usize, HashSet<String>)> = HashMap::new();
        for node in nodes.iter().filter(|node| is_for(node)) {
            let host = &first.inventory().hosts[node.host];
            let is_common = |asked: &HashSet<String>| !host.own_variables().chain(OF_HOST).any(|it| asked.contains(it));
            let mut settings = Settings::default();
            match known.get(host.groups.as_slice()) {
                Some((index, asked)) if is_common(asked) => {
                    all[*index].nodes.push(node);
                    continue;
                }
                Some(_) => part(&first.of(node.host), &mut settings),
                None => {
                    let asked = first.engine.trace(|| part(&first.of(node.host), &mut settings));
                    // Variables of this host's own would be lacking on the next, which is traced in its place.
                    if !host.own_variables().any(|it| asked.contains(it)) {
                        known.insert(&host.groups, (all.len(), asked));
                    }
                }
            }
            all.push(Shared { settings, nodes: vec![node] });
        }
    }
    all
}

fn sysctls(variables: &Variables, settings: &mut Settings) {
    for sysctl in variables.list("additional_sysctl") {
        match (sysctl["name"].as_str(), text(&sysctl["value"]).filter(|_| !holds_secret(&sysctl))) {
            (Some(name), Some(value)) => {
                settings.put(["components", "host", "sysctls", name], value, variables.origin("additional_sysctl"));
            }
            _ => variables.fault("additional_sysctl", "an item cannot be read", "give each a `name` and a `value`"),
        }
    }
}

fn marks(variables: &Variables, settings: &mut Settings) {
    settings.0.extend(custom_flags(variables).filter(|(path, _)| path.0[0] != "components"));
    let has_kind = |name, is_right: fn(&Value) -> bool, kind| {
        let value = variables.raw(name);
        if value.as_ref().is_some_and(|it| !is_right(it) && !holds_secret(it)) {
            variables.note(name, format_args!("left out: Kubespray too passes over it, since it is not {kind}"));
            return false;
        }
        value.is_some()
    };
    let labels = has_kind("node_labels", Value::is_object, "a map").then(|| variables.public_entries("node_labels"));
    let taints = has_kind("node_taints", Value::is_array, "a list").then(|| variables.texts("node_taints"));
    for (key, value) in labels.unwrap_or_default() {
        // Kubespray formats them in Python.
        let value = match value {
            Value::Bool(is_true) => if is_true { "True" } else { "False" }.into(),
            Value::Null => "None".into(),
            other => text(&other).unwrap_or_else(|| other.to_string()),
        };
        settings.put(["labels", &key], value, variables.origin("node_labels"));
    }
    for taint in taints.unwrap_or_default() {
        // For kubectl, this takes a taint away.
        if !taint.ends_with('-') {
            settings.put(["taints", &taint.replace("=:", ":")], true, variables.origin("node_taints"));
        }
    }
}

fn etcd(variables: &Variables, settings: &mut Settings) {
    table::ETCD.apply(variables, settings);
    if variables.text("etcd_data_dir").is_some_and(|it| it.trim_end_matches('/') != "/var/lib/etcd") {
        variables.note("etcd_data_dir", "Towline keeps etcd's data in /var/lib/etcd; mount your disk there");
    }
    // They are variables for etcd as a service, and flags for etcd under kubeadm.
    for (key, value) in variables.map("etcd_extra_vars") {
        let (name, origin) = (key.strip_prefix("ETCD_").unwrap_or(&key), variables.origin("etcd_extra_vars"));
        let variable = if key.contains(char::is_lowercase) {
            format!("ETCD_{}", name.to_uppercase().replace('-', "_"))
        } else {
            key.clone()
        };
        let value = match holds_secret(&value) {
            true => variables.reference("etcd_extra_vars", &value, &variable),
            false => value,
        };
        settings.put(["components", "etcd", "env", &variable], value, origin);
    }
}

fn control_plane(variables: &Variables, settings: &mut Settings) {
    table::CONTROL_PLANE.apply(variables, settings);
    apiserver::translate(variables, settings);
    for (component, gates, extra) in [
        ("apiserver", "kube_apiserver_feature_gates", "kube_kubeadm_apiserver_extra_args"),
        ("controllerManager", "kube_controller_feature_gates", "kube_kubeadm_controller_extra_args"),
        ("scheduler", "kube_scheduler_feature_gates", "kube_kubeadm_scheduler_extra_args"),
    ] {
        if let Some((gates, origin)) = feature_gates(variables, gates) {
            settings.put(["components", component, "args", "feature-gates"], gates.join(","), origin);
        }
        for (flag, value) in variables.public_entries(extra) {
            let value = if value.is_null() { "".into() } else { value };
            settings.put(
                ["components", component, "args", flag.trim_start_matches('-')],
                value,
                variables.origin(extra),
            );
        }
    }
    let at = ["components", "scheduler", "config"];
    merge(variables, "kube_scheduler_config_extra_opts", &at, settings);
}

/// A component's own list replaces the general one.
fn feature_gates(variables: &Variables, own: Name) -> Option<(Vec<String>, Origin)> {
    let mut lists = [own, "kube_feature_gates"].into_iter().map(|name| (variables.texts(name), variables.origin(name)));
    lists.find(|(gates, _)| !gates.is_empty())
}

fn kubelet(variables: &Variables, settings: &mut Settings) {
    for table in [table::KUBELET, table::KUBE_PROXY, table::CONTAINERD, table::CRI] {
        table.apply(variables, settings);
    }
    if let Some(runtime) = variables.given("container_manager").filter(|it| it != "containerd") {
        let runtime = if runtime == "crio" { "CRI-O" } else { &runtime };
        variables.note(
            "container_manager",
            format_args!("Towline runs containerd, not {runtime}, and cannot adopt a node that has another"),
        );
    }
    for (component, own) in [("kubelet", "kubelet_feature_gates"), ("kubeProxy", "kube_proxy_feature_gates")] {
        let Some((gates, origin)) = feature_gates(variables, own) else { continue };
        for gate in gates.iter().flat_map(|it| it.split(',')) {
            match gate.split_once('=').and_then(|(name, value)| Some((name.trim(), truth(&value.into())?))) {
                Some((name, is_on)) => {
                    settings.put(["components", component, "config", "featureGates", name], is_on, origin)
                }
                None => variables.fault(
                    origin.variable,
                    format_args!("{gate:?} is no feature gate"),
                    "write Name=true or Name=false",
                ),
            }
        }
    }
    merge(variables, "eviction_hard", &["components", "kubelet", "config", "evictionHard"], settings);
    for name in ["kubelet_config_extra_args", "kubelet_node_config_extra_args"] {
        merge(variables, name, &["components", "kubelet", "config"], settings);
    }
    settings.0.extend(custom_flags(variables).filter(|(path, _)| path.0[0] == "components"));
}

/// Each value has a path of its own, so that a group's maps merge with the cluster's.
fn merge(variables: &Variables, name: Name, at: &[&str], settings: &mut Settings) {
    fn descend(entries: &Map<String, Value>, at: &[&str], origin: Origin, settings: &mut Settings) {
        for (key, value) in entries {
            let at = [at, &[key]].concat();
            match value.as_object().filter(|it| !it.is_empty()) {
                Some(inner) => descend(inner, &at, origin, settings),
                None => settings.put(at, value.clone(), origin),
            }
        }
    }
    descend(&variables.public_entries(name), at, variables.origin(name), settings);
}

/// Those for labels and taints become labels and taints.
fn custom_flags(variables: &Variables) -> impl Iterator<Item = (KeyPath, (Value, Origin))> {
    let mut settings = Settings::default();
    for name in ["kubelet_custom_flags", "kubelet_node_custom_flags"] {
        flags(variables, name, &mut settings);
    }
    settings.0.into_iter()
}

fn flags(variables: &Variables, name: Name, settings: &mut Settings) {
    let Some(value) = variables.raw(name) else { return };
    let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    let line = items.iter().filter_map(text).collect::<Vec<_>>().join(" ");
    let Ok(words) = words(&line) else {
        return variables.fault(name, "a quotation mark is not closed", "close it");
    };
    let (mut words, origin) = (words.iter().peekable(), variables.origin(name));
    while let Some(word) = words.next() {
        let word = word.trim_start_matches('-');
        let (flag, value) = word
            .split_once('=')
            .unwrap_or_else(|| (word, words.next_if(|it| !it.starts_with('-')).map_or("true", String::as_str)));
        match flag {
            _ if is_secret_name(flag) || holds_secret(&[flag, value].as_slice().into()) => {
                variables.note(name, "a flag is left out, since it holds a secret that the spec would show");
            }
            "node-labels" => {
                for (key, value) in value.split(',').map(|it| it.split_once('=').unwrap_or((it, ""))) {
                    settings.put(["labels", key], value, origin);
                }
            }
            "register-with-taints" => {
                value.split(',').for_each(|it| settings.put(["taints", &it.replace("=:", ":")], true, origin))
            }
            _ => settings.put(["components", "kubelet", "args", flag], value, origin),
        }
    }
}
