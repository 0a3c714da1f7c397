//! What a preview says of particular hosts: an agent that is too old, and software that Towline leaves to the operator.

use std::collections::BTreeMap;

use towline_proto::{NodeName, Step};

use super::abridge;
use crate::{
    Plan, Steps,
    advance::Observed,
    render,
    spec::{Backend, Encapsulation, Network, Plugin, ProxyMode},
};

/// One line for each remark, with the nodes that it is about.
pub fn on_hosts(plans: &[&Plan], observed: &Observed) -> Vec<String> {
    let (Some(first), Some(last)) = (plans.first(), plans.last()) else { return Vec::new() };
    let mut notes: BTreeMap<String, Vec<NodeName>> = BTreeMap::new();
    for (name, steps) in last.nodes() {
        let mut remarks = old_agent(name, steps, first, observed);
        let originals: Vec<_> = steps.values().filter(|it| it.original().is_some()).map(|it| &*it.name).collect();
        remarks.extend((!originals.is_empty()).then(|| {
            format!("the spec does not reach the original {} until `towline adopt --resume`", originals.join(", "))
        }));
        let is_new = !observed.assigned.get(name).is_some_and(|it| it.is_started());
        let has = observed.ledger.nodes.get(name).filter(|_| is_new).map(|it| it.host.traits).unwrap_or_default();
        remarks.extend(has.ufw.then(|| ufw(last, steps)));
        if steps.contains_key(render::KUBELET) {
            let walls = [(has.firewalld, "firewalld"), (has.ufw, "ufw")].into_iter().filter(|(there, _)| *there);
            remarks.extend(walls.flat_map(|(_, wall)| left_closed(wall, &last.spec().network)));
        }
        remarks.extend(has.fapolicyd.then(|| {
            "fapolicyd is on, and must allow programs under /opt/towline/ and /opt/cni/, and in containers".into()
        }));
        remarks.into_iter().for_each(|remark| notes.entry(remark).or_default().push(name.clone()));
    }
    let after = || observed.ledger.amended(plans.iter().flat_map(|plan| &plan.header.amendments));
    let unverified = (observed.ledger.adoption.is_some() && after().is_mixed())
        .then(|| "API servers do not verify kubelets until `towline adopt --resume` has run to its end".to_owned());
    notes.into_iter().map(|(remark, nodes)| format!("{}: {remark}", abridge(&nodes))).chain(unverified).collect()
}

/// What the cluster needs of a firewall, and only the operator can say from where.
fn left_closed(wall: &str, network: &Network) -> Vec<String> {
    let remarks = [
        (
            wall == "firewalld" && is_routed(network),
            "keeps other nodes from pods here while it runs, which breaks cluster DNS and webhooks; \
             add the nodes' subnets to its zone `trusted`",
        ),
        // IPVS takes packets as the host's own, with no DNAT.
        (network.kube_proxy == ProxyMode::Ipvs, "blocks NodePorts with IPVS, until you open them"),
        (network.plugin == Plugin::Custom, "must let in what the custom network plugin sends between nodes"),
    ];
    remarks.into_iter().filter(|(holds, _)| *holds).map(|(_, remark)| format!("{wall} {remark}")).collect()
}

/// With no tunnel, a node reaches another's pods from its own address, which is not in the pod subnet.
fn is_routed(network: &Network) -> bool {
    use Encapsulation::{Ipip, IpipCrossSubnet, Routed, VxlanCrossSubnet};
    network.builtin_backend() == Some(Backend::Routes)
        || matches!(network.encapsulation(), Routed | IpipCrossSubnet | VxlanCrossSubnet)
        // That tunnel carries only IPv4.
        || network.encapsulation() == Ipip && network.ipv6.is_some()
}

fn old_agent(name: &NodeName, steps: &Steps, first: &Plan, observed: &Observed) -> Vec<String> {
    let Some(agent) = observed.agents.get(name) else { return Vec::new() };
    let running = observed.reports.get(name).and_then(|it| it.steps.get(render::AGENT)?.running.parse().ok());
    let coming = first.steps_of(name).and_then(|steps| steps.get(render::AGENT));
    let upgraded =
        coming.is_some_and(|it| it.release.is_some() && Some(it.digest()) != running && agent.lack(it).is_none());
    let explain = |lack| match upgraded {
        true => format!("{lack}, so the agent is upgraded first"),
        false => format!("{lack}, so the rollout will wait; {}", agent.remedy()),
    };
    steps.values().filter_map(|step| agent.lack(step)).map(explain).collect()
}

fn ufw(plan: &Plan, steps: &Steps) -> String {
    let openings = render::openings(plan.spec(), steps.values().map(|step| -> &Step { step }));
    let ports = openings.ports.iter().map(|port| format!("ufw allow {port}"));
    let pods = openings
        .trusted
        .iter()
        .map(|subnet| format!("ufw allow from {subnet}; ufw route allow from {subnet}; ufw route allow to {subnet}"));
    let protocols: String = openings.protocols.iter().map(|it| format!(", and IP protocol {it} let in")).collect();
    format!(
        "ufw is on, and Towline does not change it; the cluster needs `{}`{protocols}",
        Vec::from_iter(ports.chain(pods)).join("; ")
    )
}
