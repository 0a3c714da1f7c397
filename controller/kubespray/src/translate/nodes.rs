//! Which hosts are nodes, and their names, roles and addresses.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr},
};

use anyhow::{Context, Result, ensure};
use towline_plan::spec::{CALICO_RR, CONTROL_PLANE, ETCD, KeyPath, MAX_NODES, NETWORK_STORAGE, NO_FLOATING, WORKER};
use towline_proto::NodeName;

use super::{
    draft::Draft,
    variables::{Name, Variables},
};
use crate::inventory::{HostId, Inventory};

pub const BUILT_IN: [&str; 6] = [ETCD, CONTROL_PLANE, WORKER, CALICO_RR, NETWORK_STORAGE, NO_FLOATING];
/// Strongest first. The last two only say where SSH connects.
const ADDRESSES: [Name; 4] = ["ip", "access_ip", "ansible_host", "ansible_ssh_host"];

pub struct Node {
    pub host: HostId,
    pub name: String,
    /// Of [`BUILT_IN`].
    pub groups: Vec<&'static str>,
}

impl Node {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.contains(&group)
    }

    pub fn has_kubelet(&self) -> bool {
        [CONTROL_PLANE, WORKER, CALICO_RR].iter().any(|group| self.is_in(group))
    }
}

pub fn first_of_control_plane(inventory: &Inventory) -> Result<HostId> {
    inventory.members(CONTROL_PLANE).first().copied().with_context(|| {
        let notes: String = inventory.notes.iter().take(30).map(|it| format!("\nnote: {it}")).collect();
        format!("no host is in the group {CONTROL_PLANE}, or in kube-master; name the inventory that Kubespray is run with{notes}")
    })
}

pub fn translate(first: &Variables, draft: &mut Draft) -> Result<Vec<Node>> {
    let inventory = first.inventory();
    let is_by_kubeadm =
        first.text("etcd_deployment_type").as_deref() == Some("kubeadm") || first.is_on("etcd_kubeadm_enabled");
    let etcd = if is_by_kubeadm && inventory.members(ETCD).is_empty() { CONTROL_PLANE } else { ETCD };
    let (mut nodes, mut others, mut owners) = (Vec::new(), Vec::new(), HashMap::new());
    for (id, host) in inventory.hosts.iter().enumerate() {
        let groups = BUILT_IN.into_iter().filter(|&it| inventory.is_in(id, if it == ETCD { etcd } else { it }));
        let (groups, variables): (Vec<_>, _) = (groups.collect(), first.of(id));
        if groups.iter().all(|it| *it == NO_FLOATING) {
            others.push(&*host.name);
            continue;
        }
        let name = variables.text("kube_override_hostname").unwrap_or_else(|| host.name.to_string());
        let problem = match (name.parse::<NodeName>(), owners.insert(name.clone(), &host.name)) {
            (Err(invalid), _) => Some((format!("{name:?} cannot be a node's name"), invalid.fix)),
            (_, Some(owner)) => {
                Some((format!("{name:?} is also the name of the host {owner:?}"), "give each its own name"))
            }
            _ => None,
        };
        if let Some((problem, fix)) = problem {
            let fault =
                format!("{}: {problem}\n  fix: {fix}; rename the host, or set its kube_override_hostname", host.place);
            first.log.borrow_mut().faults.insert(fault);
        }
        nodes.push(Node { host: id, name, groups });
    }
    ensure!(nodes.len() <= MAX_NODES, "{} nodes is more than the limit of {MAX_NODES}", nodes.len());
    if !others.is_empty() {
        first
            .log
            .borrow_mut()
            .notes
            .insert(format!("left out, since they have no role in the cluster: {}", some_of(&others)));
    }
    addresses(first, &nodes, draft);
    Ok(nodes)
}

fn addresses(first: &Variables, nodes: &[Node], draft: &mut Draft) {
    let written = |node: &Node| {
        let variables = first.of(node.host);
        for name in ADDRESSES {
            match variables.given(name) {
                Some(text) => return Some((name, text)),
                // It names some link of the host, which need not be the one that SSH uses.
                None if variables.rests_on_fact(name) => return None,
                None => {}
            }
        }
        None
    };
    let written: Vec<_> = nodes.iter().map(written).collect();
    let mut uses = HashMap::<_, usize>::new();
    written.iter().flatten().for_each(|(_, text)| *uses.entry(text).or_default() += 1);
    let (is_dual, mut unknown) = (first.is_on("ipv6_stack"), Vec::new());
    for (node, written) in nodes.iter().zip(&written) {
        let (variables, at) = (first.of(node.host), |key| ["nodes", &node.name, key]);
        let ipv6 = ["ip6", "access_ip6"].into_iter().filter(|_| is_dual).find_map(|it| Some((it, variables.text(it)?)));
        if let Some((name, text)) = ipv6 {
            draft.settings.put(at("ipv6Address"), text, variables.origin(name));
        }
        let Some((name, text)) = written else { continue };
        let is_ssh = name.starts_with("ansible_");
        let why = match text.parse::<Ipv4Addr>() {
            Ok(address) if is_ssh && (address.is_loopback() || uses[text] > 1) => "only a way in for SSH",
            Err(_) if text.parse::<Ipv6Addr>().is_ok() => "an IPv6 address",
            Err(_) if text.contains(|c: char| c.is_ascii_alphabetic()) => "a DNS name",
            _ => {
                draft.settings.put(at("address"), &**text, variables.origin(name));
                if *name == "ip"
                    && variables.is_set("access_ip")
                    && variables.text("access_ip").is_some_and(|it| it != *text)
                {
                    variables.note("access_ip", "differs from `ip`, at which Towline's nodes reach each other");
                }
                continue;
            }
        };
        draft.comment(KeyPath::new(["nodes", &node.name]), format!("{name} is {text}, which is {why}."));
        unknown.push(&*node.name);
    }
    if !unknown.is_empty() {
        let note =
            format!("a node's address is IPv4, so these get the one that their agent reports: {}", some_of(&unknown));
        first.log.borrow_mut().notes.insert(note);
    }
    if !unknown.is_empty() || written.contains(&None) {
        draft.comment(KeyPath::new(["nodes"]), "A node without an `address` gets the one that its agent reports.");
    }
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(20) {
        Some((some, rest @ [_, ..])) => format!("{} and {} more", some.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
