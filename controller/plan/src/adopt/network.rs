//! Subnets, pod ranges, DNS and kube-proxy. The network plugin and the DNS server are left as they are.

use std::{collections::BTreeSet, net::Ipv4Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use serde_json::{Value, json};

use super::{
    Observation,
    carry::{self, ANY},
    control_plane::{Lead, check_minor},
    flags::Flags,
    host::KUBE_PROXY,
    items,
    nodes::Fleet,
    problem,
    remarks::Remarks,
    running::Running,
    text, version_in,
};
use crate::{
    ledger::{Form, Original},
    preflight::Problem,
    render::{APISERVER, CONTROLLER_MANAGER, KUBELET},
    spec::{Dnsmasq, Ipv6, Network, Plugin, ProxyMode},
};

/// By the name of their DaemonSets.
const ADD_ONS: [(&str, &str); 9] = [
    ("calico-node", "Calico"),
    ("canal", "Canal"),
    ("cilium", "Cilium"),
    ("kube-flannel", "flannel"),
    ("kube-flannel-ds", "flannel"),
    ("kube-router", "kube-router"),
    ("weave-net", "Weave"),
    ("nodelocaldns", "nodelocaldns"),
    ("node-local-dns", "nodelocaldns"),
];

pub fn read(seen: &Observation, lead: &Lead, fleet: &mut Fleet, remarks: &mut Remarks) -> Result<Network, Problem> {
    let mut network = Network { plugin: Plugin::Custom, ..Network::default() };
    let proxy = seen.configuration(KUBE_PROXY, "config.conf");
    subnets(lead, text(&proxy["clusterCIDR"]), &mut network, remarks)?;
    pod_ranges(&network, fleet, remarks);
    dns(seen, lead, &mut network, remarks);
    network.kube_proxy = kube_proxy(seen, lead, proxy, fleet, remarks);
    let named = |name: &str| seen.daemon_sets.iter().any(|it| it["metadata"]["name"] == name);
    for (_, title) in ADD_ONS.iter().filter(|(name, _)| named(name)) {
        remarks.note(format!("{title} stays as it is, and Towline will not upgrade it"));
    }
    Ok(network)
}

fn subnets(lead: &Lead, proxied: &str, network: &mut Network, remarks: &mut Remarks) -> Result<(), Problem> {
    let flags = |program| lead.host.running(program).map(|it| it.flags).unwrap_or_default();
    let (server, manager): (Flags, Flags) = (flags(APISERVER), flags(CONTROLLER_MANAGER));
    let services: Vec<_> = server.list("service-cluster-ip-range").collect();
    let pods: Vec<_> = manager.get("cluster-cidr").unwrap_or(proxied).split(',').map(str::trim).collect();
    let first = services.first().and_then(|it| it.parse::<Ipv4Net>().ok());
    network.service_subnet = first.map(|it| it.trunc()).ok_or_else(|| {
        problem("the cluster's Services do not have IPv4 as their first family", "Towline cannot run such a cluster")
    })?;
    match pods.iter().find_map(|it| it.parse::<Ipv4Net>().ok()) {
        Some(subnet) => network.pod_subnet = subnet.trunc(),
        None => remarks.refuse(
            "neither the controller manager nor kube-proxy knows the pods' subnet",
            "give the controller manager the network plugin's subnet as --cluster-cidr",
        ),
    }
    let prefix = |flag| manager.get(flag).and_then(|it| it.parse().ok());
    network.node_prefix = prefix("node-cidr-mask-size-ipv4").or(prefix("node-cidr-mask-size")).unwrap_or(24);
    let second = |subnets: &[&str]| subnets.iter().find_map(|it| it.parse::<Ipv6Net>().ok()).map(|it| it.trunc());
    match (second(&pods), second(&services)) {
        (Some(pod_subnet), Some(service_subnet)) => {
            let node_prefix = prefix("node-cidr-mask-size-ipv6").unwrap_or(64);
            network.ipv6 = Some(Ipv6 { pod_subnet, node_prefix, service_subnet });
        }
        (None, None) => {}
        _ => remarks.refuse("only one of pods and Services has an IPv6 subnet", "give both one, or neither"),
    }
    Ok(())
}

fn pod_ranges(network: &Network, fleet: &mut Fleet, remarks: &mut Remarks) {
    let (subnet, prefix, mut taken) = (network.pod_subnet, network.node_prefix, BTreeSet::new());
    for (node, object) in fleet.kubelets() {
        let ranges: Vec<_> = items(&object["spec"]["podCIDRs"]).map(text).collect();
        let Some(first) = ranges.first() else { continue };
        node.pod_range = first.parse().ok().filter(|it: &Ipv4Net| subnet.contains(it) && it.prefix_len() == prefix);
        let problem = match node.pod_range {
            None => format!("the pod range {first} is not a /{prefix} of {subnet}"),
            Some(range) if !taken.insert(range) => format!("the pod range {range} is another Node's too"),
            Some(range) if network.ipv6_range(range) != ranges.get(1).and_then(|it| it.parse().ok()) => {
                "the IPv6 pod range does not have the place in its subnet that the IPv4 one has".into()
            }
            Some(_) => continue,
        };
        remarks.refuse_on(node.name, problem, "a Node's range cannot change, so remove the node and add it afterwards");
    }
}

/// The name servers that a kubelet gives to pods.
pub fn resolvers(kubelet: &Running) -> Vec<Ipv4Addr> {
    let config = kubelet.config();
    let listed = kubelet.flags.list("cluster-dns").chain(items(&config["clusterDNS"]).map(text));
    listed.filter_map(|it| it.parse().ok()).collect()
}

fn dns(seen: &Observation, lead: &Lead, network: &mut Network, remarks: &mut Remarks) {
    let kubelet = lead.host.running(KUBELET);
    let domain = kubelet.as_ref().and_then(|it| it.setting("cluster-domain", "clusterDomain"));
    domain.into_iter().for_each(|it| network.dns_domain = it.trim_end_matches('.').into());
    let asked = kubelet.map(|it| resolvers(&it)).unwrap_or_default();
    let servers = seen.services.iter().filter_map(|service| {
        let address: Ipv4Addr = text(&service["spec"]["clusterIP"]).parse().ok()?;
        let is_named = ["kube-dns", "coredns"].contains(&text(&service["metadata"]["name"]));
        (is_named || asked.contains(&address)).then_some((asked.contains(&address), address))
    });
    network.dns.dnsmasq = Dnsmasq::Off;
    network.dns.existing = servers.max().map(|(_, address)| address).or(asked.first().copied());
    if network.dns.existing.is_some() {
        remarks.note("the cluster's DNS server stays as it is, and Towline will not upgrade it");
    }
}

fn kube_proxy(
    seen: &Observation,
    lead: &Lead,
    mut config: Value,
    fleet: &mut Fleet,
    remarks: &mut Remarks,
) -> ProxyMode {
    let is_it = |it: &&Value| it["metadata"]["name"] == KUBE_PROXY && it["metadata"]["namespace"] == "kube-system";
    // A plugin that does kube-proxy's job may leave the DaemonSet in place, with a selector that matches no node.
    let is_used = config.is_object() && fleet.kubelets().any(|(node, _)| node.host.running(KUBE_PROXY).is_some());
    let Some(daemon_set) = seen.daemon_sets.iter().find(is_it).filter(|_| is_used) else {
        for (node, _) in fleet.kubelets().filter(|(node, _)| node.host.running(KUBE_PROXY).is_some()) {
            let problem = "kube-proxy runs, but not from kubeadm's DaemonSet and ConfigMap";
            remarks.refuse_on(node.name, problem, "stop it, and run `kubeadm init phase addon kube-proxy`");
        }
        return ProxyMode::Off;
    };
    if !["", "0.0.0.0", "0.0.0.0:10256", "[::]:10256", "127.0.0.1:10256"].contains(&text(&config["healthzBindAddress"]))
    {
        let fix = "remove healthzBindAddress from its ConfigMap, and restart its pods";
        remarks.refuse("kube-proxy does not report its health on 127.0.0.1:10256", fix);
    }
    let mode = match text(&config["mode"]) {
        "ipvs" => ProxyMode::Ipvs,
        "nftables" => ProxyMode::Nftables,
        _ => ProxyMode::Iptables,
    };
    // kube-proxy's default, and not Towline's.
    if mode == ProxyMode::Iptables && config["iptables"].get("localhostNodePorts").is_none_or(Value::is_null) {
        let mut iptables = config["iptables"].as_object().cloned().unwrap_or_default();
        iptables.insert("localhostNodePorts".into(), true.into());
        config["iptables"] = iptables.into();
    }
    let (image, config) =
        (&daemon_set["spec"]["template"]["spec"]["containers"][0]["image"], carry::settings(config, &usual()));
    let version = version_in(text(image)).unwrap_or(lead.version);
    for (node, _) in fleet.kubelets() {
        check_minor(node.name, KUBE_PROXY, version, lead.version, remarks);
        let running = node.needs(KUBE_PROXY, remarks);
        let mut component = running.map(|it| carry::component(node.name, &it, remarks)).unwrap_or_default();
        component.config.clone_from(&config);
        node.components.insert("kubeProxy", component);
        node.originals.components.insert(KUBE_PROXY.into(), Original { version, form: Form::DaemonSet });
    }
    mode
}

fn usual() -> Value {
    json!({
        "apiVersion": ANY, "kind": ANY, "clusterCIDR": ANY, "hostnameOverride": ANY, "mode": ANY, "winkernel": ANY,
        "healthzBindAddress": ANY, "bindAddress": "0.0.0.0", "bindAddressHardFail": false, "enableProfiling": false,
        "metricsBindAddress": "127.0.0.1:10249",
        "clientConnection": {"kubeconfig": ANY, "burst": 0, "qps": 0},
        "conntrack": {"tcpBeLiberal": false},
        "iptables": {"masqueradeAll": false, "localhostNodePorts": false},
        "nftables": {"masqueradeAll": false},
        "ipvs": {"strictARP": false},
        "logging": super::kubelet::usual_logging(),
    })
}
