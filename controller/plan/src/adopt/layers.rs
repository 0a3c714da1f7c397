//! Writes the nodes into a spec, with what they all share said once: for the cluster, or for a group.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::nodes::{Fleet, Node, addresses};
use crate::spec::{CONTROL_PLANE, WORKER};

pub fn write(fleet: &Fleet, spec: &mut Value) {
    let is_dual_stack = !spec["network"]["ipv6"].is_null();
    let mut by_component: BTreeMap<_, Vec<(&Node, Value)>> = BTreeMap::new();
    spec["nodes"] = json!({});
    for node in fleet.0.values() {
        let ipv6 = node.object.and_then(|it| addresses(it).find(|it| is_dual_stack && it.contains(':')));
        spec["nodes"][&**node.name] = json!({
            "address": node.address, "ipv6Address": ipv6, "groups": node.groups, "labels": node.labels(), "taints": node.taints(),
        });
        node.components.iter().for_each(|(&key, it)| by_component.entry(key).or_default().push((node, json!(it))));
    }
    for (key, mut nodes) in by_component {
        for group in [None, Some(CONTROL_PLANE), Some(WORKER)] {
            let members = nodes.iter_mut().filter(|(node, _)| group.is_none_or(|it| node.groups.contains(&it)));
            let (members, settings): (Vec<&Node>, Vec<_>) = members.map(|(node, settings)| (*node, settings)).unzip();
            let Some(first) = members.first() else { continue };
            let shared = hoist(settings, &first.address.to_string());
            match group {
                _ if shared.is_empty() => {}
                None => spec["components"][key] = shared.into(),
                Some(group) => spec["groups"][group]["components"][key] = shared.into(),
            }
        }
        nodes.into_iter().for_each(|(node, rest)| spec["nodes"][&**node.name]["components"][key] = rest);
    }
}

/// Takes out what all of these maps have alike. What holds a node's `address` is its own, even if it is the only node.
fn hoist(maps: Vec<&mut Value>, address: &str) -> Map<String, Value> {
    let Some(mut maps) = maps.into_iter().map(Value::as_object_mut).collect::<Option<Vec<_>>>() else {
        return Map::new();
    };
    let (mut shared, first) = (Map::new(), maps.first().map(|it| (**it).clone()).unwrap_or_default());
    for (key, value) in first {
        let Some(values) = maps.iter_mut().map(|it| it.get_mut(&key)).collect::<Option<Vec<_>>>() else { continue };
        if value.is_object() {
            let inner = hoist(values, address);
            maps.iter_mut().for_each(|map| map.retain(|it, left| *it != key || *left != json!({})));
            shared.extend((!inner.is_empty()).then(|| (key, inner.into())));
        } else if values.iter().all(|it| **it == value) && !value.as_str().is_some_and(|it| it.contains(address)) {
            maps.iter_mut().for_each(|map| drop(map.remove(&key)));
            shared.insert(key, value);
        }
    }
    shared
}
