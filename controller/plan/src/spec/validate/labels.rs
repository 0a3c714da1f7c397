//! Labels and taints, by Kubernetes' own syntax.

use std::collections::{BTreeMap, HashSet};

use super::{Faults, syntax};
use crate::spec::{KeyPath, Spec, Taint, Text, report::quote};

pub fn check(spec: &Spec, faults: &mut Faults) {
    for (name, group) in &spec.groups {
        marks(&KeyPath::new(["groups", name]), &group.labels, &group.taints, faults);
    }
    for (name, node) in &spec.nodes {
        let at = KeyPath::new(["nodes", name]);
        marks(&at, &node.labels, &node.taints, faults);
        if node.has_kubelet() || !faults.is_whole(&at.join("groups")) {
            continue;
        }
        // Those of a group are fine: they are there for its other nodes.
        for (key, count) in [("labels", node.labels.len()), ("taints", node.taints.len())] {
            if count > 0 {
                let problem = format!("this node runs no kubelet, so has no Node to carry {key}");
                faults.add(at.join(key), problem, "remove them, or add the node to kube_node");
            }
        }
    }
}

fn marks(at: &KeyPath, labels: &BTreeMap<String, Text>, taints: &[Taint], faults: &mut Faults) {
    for (key, value) in labels {
        pair(at.join("labels").join(key), "label", key, value, faults);
    }
    let mut seen = HashSet::new();
    for (index, Taint { key, value, effect }) in taints.iter().enumerate() {
        let at = at.join("taints").join(index);
        if !seen.insert((key, effect)) {
            faults.add(at.clone(), "an earlier taint has this key and effect", "remove one");
        }
        pair(at, "taint", key, value, faults);
    }
}

fn pair(at: KeyPath, kind: &str, key: &str, value: &str, faults: &mut Faults) {
    let rule = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    let is_name = |text: &str| text.len() <= 63 && syntax::is_word(text, "-_.");
    let is_key = match key.split_once('/') {
        Some((prefix, name)) => syntax::is_dns_name(prefix) && syntax::is_lower_case(prefix) && is_name(name),
        None => is_name(key),
    };
    if !is_key {
        let fix = format!("{rule}, after an optional prefix such as example.com/");
        faults.add(at.clone(), format!("{} is not a valid {kind} key", quote(key)), fix);
    }
    if !value.is_empty() && !is_name(value) {
        faults.add(at, format!("{} is not a valid {kind} value", quote(value)), rule);
    }
}
