//! The cluster's nodes: which host each is, and what it is found to run.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde_json::Value;
use towline_proto::NodeName;

use super::{
    Host, Observation,
    flags::is_named,
    host::{RENEWAL_TIMER, SCHEDULER, container},
    items,
    remarks::Remarks,
    running::Running,
    text,
};
use crate::{
    Version,
    ledger::{Original, Originals},
    render::{APISERVER, CONTROLLER_MANAGER, ETCD, KUBELET},
    spec::{CONTROL_PLANE, Component, Taint, WORKER},
};

const ROLE: &str = "node-role.kubernetes.io/control-plane";
const NO_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Marks that kubelet or some controller keeps up. They stay on the Node, and in the spec would be fought over.
const MANAGED: &str = "kubernetes.io/* beta.kubernetes.io/* node.kubernetes.io/* node.cloudprovider.kubernetes.io/* \
    feature.node.kubernetes.io/* nvidia.com/gpu.* nvidia.com/cuda.* node.cilium.io/*";

pub struct Fleet<'a>(pub BTreeMap<&'a NodeName, Node<'a>>);

pub struct Node<'a> {
    pub name: &'a NodeName,
    pub host: &'a Host,
    pub address: Ipv4Addr,
    /// Its Node, unless it runs only etcd.
    pub object: Option<&'a Value>,
    pub groups: Vec<&'static str>,
    pub pod_range: Option<Ipv4Net>,
    /// By their keys in the spec: one for each that it runs.
    pub components: BTreeMap<&'static str, Component>,
    pub originals: Originals,
}

impl<'a> Fleet<'a> {
    /// Those that have a Node. etcd adds its own.
    pub fn of(seen: &'a Observation, remarks: &mut Remarks) -> Self {
        let mut fleet = BTreeMap::new();
        for object in &seen.nodes {
            let called = text(&object["metadata"]["name"]);
            let Ok(name) = called.parse::<NodeName>() else {
                remarks.refuse(format!("the Node {called} has a name that Towline cannot use"), "rename or remove it");
                continue;
            };
            let Some((name, host)) = seen.hosts.get_key_value(&name) else {
                let fix = "install towline-agent there and join it under the Node's name, or delete the Node";
                remarks.refuse_on(&name, "this Node has no agent that is connected", fix);
                continue;
            };
            let Some(address) = addresses(object).find_map(|it| it.parse().ok()).filter(|&it| host.has(it)) else {
                let fix = "join each host under the name of its own Node, and give kubelet an IPv4 --node-ip";
                remarks.refuse_on(name, "the host that joined under this name does not have the Node's address", fix);
                continue;
            };
            let is_server = seen.servers.contains_key(name);
            let is_kept_free =
                items(&object["spec"]["taints"]).any(|it| it["key"] == ROLE && it["effect"] == "NoSchedule");
            let roles = [(CONTROL_PLANE, is_server), (WORKER, !(is_server && is_kept_free))];
            let groups = roles.into_iter().filter_map(|(group, is_in)| is_in.then_some(group)).collect();
            fleet.insert(name, Node { object: Some(object), groups, ..Node::new(name, host, address) });
        }
        Self(fleet)
    }

    pub fn kubelets(&mut self) -> impl Iterator<Item = (&mut Node<'a>, &'a Value)> {
        self.0.values_mut().filter_map(|node| node.object.map(|object| (node, object)))
    }

    /// What else is on the hosts.
    pub fn check(&self, seen: &Observation, remarks: &mut Remarks) {
        for (name, host) in &seen.hosts {
            let is_listed = seen.nodes.iter().any(|it| it["metadata"]["name"] == **name);
            if !is_listed && (seen.servers.contains_key(name) || host.running(KUBELET).is_some()) {
                let fix = "join the host under the name that `kubectl get nodes` shows for it";
                remarks.refuse_on(name, "the cluster has no Node of this name", fix);
            } else if !is_listed && !self.0.contains_key(name) {
                remarks.note_on(name, "has joined but is no part of the cluster, and is left out of the spec");
            }
        }
        for (&name, Node { host, groups, .. }) in &self.0 {
            for (path, content) in host.0.paths.iter().filter(|(_, it)| !it.error.is_empty()) {
                remarks.refuse_on(
                    name,
                    format!("{path} cannot be read: {}", content.error),
                    "mend it, or move it away",
                );
            }
            if host.0.units.contains_key(RENEWAL_TIMER) {
                let problem = format!("{RENEWAL_TIMER} would have kubeadm overwrite Towline's kubeconfigs");
                remarks.refuse_on(name, problem, format!("run `systemctl disable --now {RENEWAL_TIMER}`"));
            }
            for (path, pod) in host.static_pods() {
                let roles = [APISERVER, CONTROLLER_MANAGER, SCHEDULER].map(|it| (it, CONTROL_PLANE));
                match roles.into_iter().chain([(ETCD, ETCD)]).find(|(program, _)| container(&pod, program).is_some()) {
                    None => remarks.note_on(name, other_pod(text(&pod["metadata"]["name"]))),
                    Some((_, group)) if groups.contains(&group) => {}
                    // It may only be down at this moment, and would then be left behind with old certificates.
                    Some((program, _)) => remarks.refuse_on(
                        name,
                        format!("{path} describes {program}, which is not running as a part of this cluster"),
                        "get it running, or move the file away",
                    ),
                }
            }
        }
    }
}

fn other_pod(name: &str) -> String {
    match name {
        "nginx-proxy" | "haproxy" => format!(
            "the static pod {name} stays for whatever else uses it, with the API servers that it lists today; \
             kubelet and kube-proxy move to Towline's own proxy"
        ),
        "kube-vip" => "the static pod kube-vip stays, and nothing renews the certificate in its kubeconfig any more; \
                       give it one from `towline kubeconfig` before that expires"
            .into(),
        _ => format!("the static pod {name} stays as it is"),
    }
}

/// A Node's own, in each family.
pub fn addresses(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["status"]["addresses"]).filter(|it| it["type"] == "InternalIP").map(|it| text(&it["address"]))
}

impl<'a> Node<'a> {
    pub fn new(name: &'a NodeName, host: &'a Host, address: Ipv4Addr) -> Self {
        let (groups, components, originals) = Default::default();
        Self { name, host, address, object: None, groups, pod_range: None, components, originals }
    }

    /// A component that its role calls for.
    pub fn needs(&self, program: &'static str, remarks: &mut Remarks) -> Option<Running<'a>> {
        let running = self.host.running(program);
        if running.is_none() {
            remarks.refuse_on(self.name, format!("{program} is not running"), "start it, so that it can be observed");
        }
        running
    }

    pub fn runs(
        &mut self,
        running: &Running,
        key: &'static str,
        version: Version,
        settings: Component,
        remarks: &mut Remarks,
    ) {
        let original = running.form(self.name, remarks).map(|form| Original { version, form });
        self.originals.components.extend(original.map(|it| (running.program.into(), it)));
        self.components.insert(key, settings);
    }

    pub fn labels(&self) -> BTreeMap<&'a str, &'a str> {
        let labels = self.object.and_then(|it| it["metadata"]["labels"].as_object()).into_iter().flatten();
        // Towline sets this one itself only on hosts that take no workloads.
        let is_own = |key: &str| self.is_operators(key) || key == NO_BALANCERS && self.groups.contains(&WORKER);
        labels.filter(|(key, _)| is_own(key)).map(|(key, value)| (key.as_str(), text(value))).collect()
    }

    pub fn taints(&self) -> Vec<Taint> {
        let taints = self.object.into_iter().flat_map(|it| items(&it["spec"]["taints"]));
        let own = taints.filter(|it| self.is_operators(text(&it["key"])));
        own.map(|it| ["key", "value", "effect"].map(|field| text(&it[field]).to_owned()))
            .map(|[key, value, effect]| Taint { key, value, effect })
            .collect()
    }

    fn is_operators(&self, key: &str) -> bool {
        let is_role = key == ROLE && self.groups.contains(&CONTROL_PLANE);
        !is_role && !MANAGED.split_whitespace().any(|it| is_named(key, it))
    }
}
