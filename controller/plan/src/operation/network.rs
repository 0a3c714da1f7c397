//! Networks that the hosts cannot carry, or that a running cluster cannot be changed to.

use towline_proto::NodeName;

use crate::{
    Ledger, Plan,
    advance::Observed,
    preflight::Problem,
    render::{self, DNSMASQ, KUBELET},
    spec::{Backend, Fault, KeyPath, Network, Spec},
};

/// For a running cluster.
pub fn refusals(plan: &Plan, old: &Spec, observed: &Observed) -> Vec<Fault> {
    let mut faults = fixed_settings(&plan.spec().network, &old.network);
    faults.extend(stranded_pods(plan, observed));
    faults
}

/// Nodes that are left with no steps because they cannot carry this network. In a running cluster, one that has yet to
/// start holds up nobody, and nor does one whose steps a rollback brings along.
pub fn misfits(plan: &Plan, observed: &Observed, ledger: &Ledger) -> Vec<Fault> {
    let (spec, is_new) = (plan.spec(), !observed.assigned.values().any(|it| it.is_started()));
    let counts = |name: &&NodeName| {
        let is_started = observed.assigned.get(*name).is_some_and(|it| it.is_started());
        plan.steps_of(name).is_none() && (is_started || is_new && spec.nodes.contains_key(*name))
    };
    let faults = ledger.nodes.keys().filter(counts).flat_map(|name| {
        let fault = move |it: Problem| Fault::new(KeyPath::new(["network"]), format!("{name}: {}", it.problem), it.fix);
        render::network_misfits(spec, ledger, name).into_iter().map(fault)
    });
    faults.collect()
}

/// Each setting that stays, with its value in words if it has one, and the reason.
fn fixed(network: &Network) -> [(&'static str, Option<String>, &'static str); 10] {
    const SPLIT: &str = "pods on the nodes that had changed could not reach those on the rest";
    const IN_USE: &str = "its pods, Services and tokens depend on it";
    let backend = network.builtin_backend().map(|it| if it == Backend::Vxlan { "vxlan" } else { "routes" }.into());
    let families = if network.ipv6.is_some() { "dual stack" } else { "IPv4 alone" };
    [
        ("plugin", Some(format!("the {} plugin", network.plugin.name())), SPLIT),
        ("backend", backend, SPLIT),
        ("podSubnet", Some(network.pod_subnet.to_string()), IN_USE),
        ("nodePrefix", Some(network.node_prefix.to_string()), IN_USE),
        ("serviceSubnet", Some(network.service_subnet.to_string()), IN_USE),
        ("dnsDomain", Some(network.dns_domain.clone()), IN_USE),
        ("ipv6", Some(families.into()), "a Node's pod ranges cannot change"),
        ("ipv6.podSubnet", network.ipv6.map(|it| it.pod_subnet.to_string()), IN_USE),
        ("ipv6.nodePrefix", network.ipv6.map(|it| it.node_prefix.to_string()), IN_USE),
        ("ipv6.serviceSubnet", network.ipv6.map(|it| it.service_subnet.to_string()), IN_USE),
    ]
}

fn fixed_settings(new: &Network, old: &Network) -> Vec<Fault> {
    let faults = fixed(new).into_iter().zip(fixed(old)).filter_map(|((key, new, why), (_, old, _))| {
        let (new, old) = new.zip(old).filter(|(new, old)| new != old)?;
        Some(Fault::new(
            key.split('.').fold(KeyPath::new(["network"]), |path, key| path.join(key)),
            format!("a running cluster cannot go from {old} to {new}: {why}"),
            format!("keep {old}, or build a new cluster and move the workloads"),
        ))
    });
    faults.collect()
}

/// A drain leaves DaemonSets' pods where they are, and they can get another name server only once kubelet has one.
fn stranded_pods(plan: &Plan, observed: &Observed) -> Option<Fault> {
    let (name, _) = plan
        .nodes()
        .filter(|(_, steps)| steps.contains_key(KUBELET) && !steps.contains_key(DNSMASQ))
        .find(|(name, _)| {
            let slot = observed.assigned.get(*name).and_then(|it| it.assignment.steps.get(KUBELET));
            slot.and_then(|slot| observed.step(&slot.digest)).is_some_and(|it| it.needs.iter().any(|it| it == DNSMASQ))
        })?;
    Some(Fault::new(
        KeyPath::new(["network", "dns", "dnsmasq"]),
        format!("pods on {name} are still told to ask dnsmasq, and would be left with no name server"),
        "apply `standby` first, then restart the pods of DaemonSets, then apply `off`",
    ))
}
