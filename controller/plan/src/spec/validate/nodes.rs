//! Which groups each node is in, and whether together they make a cluster.

use super::Faults;
use crate::spec::{CALICO_RR, CONTROL_PLANE, ETCD, KeyPath, NETWORK_STORAGE, NO_FLOATING, Spec, WORKER, suggest};

pub const BUILT_IN: [&str; 6] = [ETCD, CONTROL_PLANE, WORKER, CALICO_RR, NETWORK_STORAGE, NO_FLOATING];

pub fn check(spec: &Spec, faults: &mut Faults) {
    let declared = suggest::Index::new(spec.groups.keys().map(|name| &**name));
    let nodes = KeyPath::new(["nodes"]);
    // Counting makes sense only if every node, and every role, was read.
    let is_gap = |it: &KeyPath| match it.0.as_slice() {
        [section, node @ ..] if section == "nodes" => node.get(1).is_none_or(|key| key == "groups"),
        _ => false,
    };
    let mut countable = !faults.unread.iter().any(is_gap);

    for (name, node) in &spec.nodes {
        let at = nodes.join(name).join("groups");
        for (index, group) in node.groups.iter().enumerate() {
            if BUILT_IN.contains(&&**group) || spec.groups.contains_key(group) {
                continue;
            }
            let built_in = built_in_near(group);
            let Some(meant) = built_in.or_else(|| declared.near(group)) else { continue };
            let problem = format!("the group `{group}` is not built in or declared");
            let fix = format!("did you mean `{meant}`? If not, add `{group}: {{}}` under `groups`");
            if built_in.is_some() {
                countable &= ![ETCD, CONTROL_PLANE].contains(&meant);
                faults.reject(at.join(index), problem, fix);
            } else {
                faults.add(at.join(index), problem, fix);
            }
        }
        if !node.has_kubelet() && !node.is_in(ETCD) && !node.is_in(NETWORK_STORAGE) && faults.is_whole(&at) {
            let fix = format!("add {ETCD}, {CONTROL_PLANE}, {WORKER} or {CALICO_RR}");
            faults.reject(at, "this node has no role", fix);
        }
    }
    if countable {
        counts(spec, faults);
    }
}

fn counts(spec: &Spec, faults: &mut Faults) {
    let at = KeyPath::new(["nodes"]);
    let members = spec.members(ETCD).count();
    let problem = match members {
        1 | 3 | 5 => None,
        0 => Some("no node is in `etcd`".into()),
        2 | 4 => Some(format!("etcd has {members} members, which survive no more failures than {}", members - 1)),
        _ => Some(format!("etcd has {members} members, and each beyond 5 slows every write")),
    };
    if let Some(problem) = problem {
        faults.add(at.clone(), problem, "put 1, 3 or 5 nodes in the group `etcd`");
    }
    if spec.members(CONTROL_PLANE).next().is_none() {
        let fix = "add that group to one node, or to several for high availability";
        faults.add(at, format!("no node is in `{CONTROL_PLANE}`"), fix);
    }
}

/// Knows the names that Kubespray and others have used, as well as slips.
fn built_in_near(group: &str) -> Option<&'static str> {
    match suggest::fold(group).trim_end_matches('s') {
        "kubemaster" | "master" | "controlplane" => Some(CONTROL_PLANE),
        "k8scluster" | "kubeworker" => Some(WORKER),
        _ => suggest::closest(group, BUILT_IN),
    }
}
