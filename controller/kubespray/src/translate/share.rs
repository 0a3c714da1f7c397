//! Writes what nodes have in common once: for the cluster or for one of the inventory's groups.
//!
//! A group gets a setting only if all of its nodes that the setting concerns have that value. So no two groups of a
//! node disagree, and their order does not matter.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use serde_json::Value;
use towline_plan::spec::{CONTROL_PLANE, ETCD, KeyPath};
use towline_proto::GroupName;

use super::{
    components::Shared,
    draft::{Draft, Origin},
    nodes::{BUILT_IN, Node},
};
use crate::inventory::{DERIVED, GroupId, Inventory};

/// The nodes that a setting makes a difference to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Concerned {
    All,
    Etcd,
    ControlPlane,
    Kubelets,
}

impl Concerned {
    fn by(path: &KeyPath) -> Self {
        match path.0.get(1).filter(|_| path.0[0] == "components").map(String::as_str) {
            Some("etcd") => Self::Etcd,
            Some("apiserver" | "controllerManager" | "scheduler") => Self::ControlPlane,
            Some("host") => Self::All,
            _ => Self::Kubelets,
        }
    }

    fn includes(self, node: &Node) -> bool {
        match self {
            Self::All => true,
            Self::Etcd => node.is_in(ETCD),
            Self::ControlPlane => node.is_in(CONTROL_PLANE),
            Self::Kubelets => node.has_kubelet(),
        }
    }
}

/// The nodes that have one value at one path.
struct Holders<'a> {
    value: Value,
    nodes: Vec<(&'a Node, Origin)>,
}

pub fn place(inventory: &Inventory, nodes: &[Node], settings: Vec<Shared>, draft: &mut Draft) {
    let mut paths: BTreeMap<KeyPath, BTreeMap<String, Holders>> = BTreeMap::new();
    for Shared { settings, nodes } in settings {
        for (path, (value, origin)) in settings.0 {
            let holders = paths.entry(path).or_default().entry(value.to_string());
            holders
                .or_insert(Holders { value, nodes: Vec::new() })
                .nodes
                .extend(nodes.iter().map(|&node| (node, origin)));
        }
    }
    let is_usable = |name: &str| {
        let is_old =
            DERIVED.iter().any(|(new, _)| *new != name && *new == name.replace('-', "_")) || name == "kube-master";
        name != "all" && !is_old && name.parse::<GroupName>().is_ok()
    };
    let usable: Vec<_> = inventory.groups.iter().map(|it| is_usable(&it.name)).collect();
    let (mut sizes, mut used) = (HashMap::new(), BTreeMap::new());
    for (path, values) in paths {
        let concerned = Concerned::by(&path);
        let (all, sizes) = sizes.entry(concerned).or_insert_with(|| {
            let nodes = nodes.iter().filter(|it| concerned.includes(it));
            (nodes.clone().count(), count_by_group(inventory, nodes))
        });
        let mut put = |owner: &[&str], value: &Value, origin| {
            draft.settings.put(owner.iter().copied().chain(path.0.iter().map(String::as_str)), value.clone(), origin);
        };
        let mut values: Vec<_> = values.into_values().collect();
        values.sort_by_key(|it| it.nodes.len());
        // A group or a node can replace the cluster's value, but cannot take it away.
        if path.0[0] == "components"
            && values.iter().map(|it| it.nodes.len()).sum::<usize>() == *all
            && let Some(commonest) = values.pop_if(|it| it.nodes.len() > 1 || *all == 1)
        {
            put(&[], &commonest.value, commonest.nodes[0].1);
        }
        for Holders { value, mut nodes } in values {
            let origin = nodes[0].1;
            let defining = inventory.definition(origin.host, origin.variable).and_then(|it| it.group);
            let mut whole: Vec<_> = count_by_group(inventory, nodes.iter().map(|it| it.0)).into_iter().collect();
            whole.retain(|(group, count)| usable[*group] && sizes.get(group) == Some(count));
            whole.sort_by_key(|&(group, count)| (Some(group) != defining, Reverse(count), group));
            for (group, _) in whole {
                let is_member = |node: &Node| inventory.hosts[node.host].groups.contains(&group);
                let covered = nodes.iter().filter(|it| is_member(it.0)).count();
                if covered > 1 || covered == 1 && Some(group) == defining {
                    put(&["groups", &inventory.groups[group].name], &value, origin);
                    used.insert(group, origin);
                    nodes.retain(|it| !is_member(it.0));
                }
            }
            nodes.into_iter().for_each(|(node, origin)| put(&["nodes", &node.name], &value, origin));
        }
    }
    // A group stays declared even if its settings are dropped later.
    for (&group, &origin) in &used {
        draft.settings.put(["groups", &inventory.groups[group].name], serde_json::Map::new(), origin);
    }
    for node in nodes {
        let own = inventory.hosts[node.host].groups.iter().filter(|it| used.contains_key(it));
        let own = own.map(|&it| &*inventory.groups[it].name).filter(|it| !BUILT_IN.contains(it));
        let groups: Vec<_> = node.groups.iter().copied().chain(own).collect();
        draft.settings.put(["nodes", &node.name, "groups"], groups, Origin { host: node.host, variable: "groups" });
    }
}

fn count_by_group<'a>(inventory: &Inventory, nodes: impl Iterator<Item = &'a Node>) -> BTreeMap<GroupId, usize> {
    let mut counts = BTreeMap::new();
    nodes.flat_map(|node| &inventory.hosts[node.host].groups).for_each(|&group| *counts.entry(group).or_default() += 1);
    counts
}
