//! The version, subnets, kube-proxy and DNS.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::{IpNet, Ipv4Net};
use serde_json::{Value, json};
use towline_plan::{Version, spec::KeyPath};

use super::{
    components::Shared,
    draft::Draft,
    nodes::Node,
    table,
    variables::{Name, Variables, holds_secret, texts},
};

pub fn translate(first: &Variables, draft: &mut Draft) {
    if !first.is_set("kube_version") {
        first
            .note("kube_version", "Kubespray's default depends on its release, so a new cluster gets Towline's newest");
    } else if let Some(version) = first.needed("kube_version") {
        match version.parse::<Version>() {
            Ok(version) => draft.settings.set("kubernetes.version", version.to_string(), first.origin("kube_version")),
            Err(invalid) => first.fault("kube_version", format_args!("{version:?} is not a version"), invalid.fix),
        }
    }
    if first.switch("ipv4_stack") == Some(false) {
        first.fault("ipv4_stack", "Towline has no IPv6-only clusters", "make it dual stack");
    }
    let mut keys = vec![
        ("kube_pods_subnet", "network.podSubnet"),
        ("kube_service_addresses", "network.serviceSubnet"),
        ("kube_network_node_prefix", "network.nodePrefix"),
        ("dns_domain", "network.dnsDomain"),
        ("kube_proxy_mode", "network.kubeProxy"),
    ];
    if first.is_on("ipv6_stack") {
        keys.extend([
            ("kube_pods_subnet_ipv6", "network.ipv6.podSubnet"),
            ("kube_service_addresses_ipv6", "network.ipv6.serviceSubnet"),
            ("kube_network_node_prefix_ipv6", "network.ipv6.nodePrefix"),
        ]);
    }
    for (name, key) in keys {
        let Some(text) = first.needed(name) else { continue };
        // Kubernetes drops a subnet's host bits.
        let subnet = text.parse::<IpNet>().map(|it| json!(it.trunc()));
        let value = subnet.or(text.parse::<u8>().map(Value::from)).unwrap_or(text.into());
        let name = if name == "dns_domain" && !first.is_set(name) { "cluster_name" } else { name };
        draft.settings.set(key, value, first.origin(name));
    }
    table::CLUSTER.apply(first, &mut draft.settings);
    dns(first, draft);
}

fn dns(first: &Variables, draft: &mut Draft) {
    if first.switch("enable_nodelocaldns") == Some(false) {
        draft.settings.set("network.dns.dnsmasq", "off", first.origin("enable_nodelocaldns"));
    }
    if first.text("dns_mode").is_some_and(|it| it != "coredns") {
        first.note("dns_mode", "Towline always runs one CoreDNS Service, which pods use");
    }
    if first.switch("enable_dns_autoscaler") == Some(false)
        && let Some(replicas) = first.number("coredns_replicas")
    {
        draft.settings.set("network.dns.replicas", replicas, first.origin("coredns_replicas"));
    } else if let Some(replicas) = first.number("dns_min_replicas") {
        draft.settings.set("network.dns.replicas", replicas, first.origin("dns_min_replicas"));
    }
    for name in ["coredns_external_zones", "nodelocaldns_external_zones"] {
        for (domain, servers) in stub_domains(first, name) {
            draft.settings.put(["network", "dns", "stubDomains", &domain], servers, first.origin(name));
        }
    }
}

fn stub_domains(first: &Variables, name: Name) -> BTreeMap<String, Vec<String>> {
    let mut domains = BTreeMap::new();
    for entry in first.list(name) {
        let (Some(zones), Some(servers), false) =
            (texts(&entry["zones"]), texts(&entry["nameservers"]), holds_secret(&entry))
        else {
            first.fault(name, "an item cannot be read", "give each `zones` and `nameservers`");
            continue;
        };
        for zone in zones {
            let domain = zone.trim_end_matches(":53").trim_end_matches('.').to_lowercase();
            let is_plain =
                |server: &String| server.parse::<IpAddr>().is_ok() || server.parse::<std::net::SocketAddr>().is_ok();
            if domain.is_empty() || domain.contains([':', '/']) || servers.is_empty() || !servers.iter().all(is_plain) {
                first.note(
                    name,
                    format_args!("{zone:?} is left out, since Towline forwards only a domain's plain DNS to addresses"),
                );
            } else {
                domains.insert(domain, servers.clone());
            }
        }
        if !entry["rewrite"].is_null() {
            first.note(name, "`rewrite` is left out");
        }
    }
    domains
}

/// Calico allots addresses itself, so Kubespray lets its clusters outgrow `kube_network_node_prefix`. Towline gives
/// every Node a range, so the prefix must suit both the count of nodes and their pods.
pub fn fit_calico(first: &Variables, nodes: &[Node], settings: &[Shared], draft: &mut Draft) {
    let at = |key| draft.settings.get(key);
    let subnet = at("network.podSubnet").and_then(|it| it.as_str()?.parse::<Ipv4Net>().ok());
    let (Some(subnet), Some(given)) = (subnet, at("network.nodePrefix").and_then(Value::as_u64)) else { return };
    let path = KeyPath::new(["components", "kubelet", "config", "maxPods"]);
    let limits = settings.iter().filter_map(|it| Some((it.settings.0.get(&path)?.0.as_u64()?, it.nodes.len() as u64)));
    let kubelets = nodes.iter().filter(|it| it.has_kubelet()).count() as u64;
    let usual = (limits.clone().map(|(_, nodes)| nodes).sum::<u64>() < kubelets).then_some(110);
    let pods = limits.map(|(pods, _)| pods).chain(usual).max().unwrap_or(0);
    let fits = |prefix: &u64| {
        let bits = prefix.checked_sub(subnet.prefix_len().into()).filter(|_| *prefix <= 28);
        bits.is_some_and(|bits| 1 << bits >= kubelets && (1 << (32 - prefix)) - 3 >= pods)
    };
    if at("network.plugin").is_some_and(|it| it == "calico")
        && !fits(&given)
        && let Some(prefix) = (8..=28).filter(fits).min_by_key(|it| it.abs_diff(given))
    {
        let name = "kube_network_node_prefix";
        draft.settings.set("network.nodePrefix", prefix, first.origin(name));
        draft.explain(
            first,
            name,
            "network.nodePrefix",
            "changed so that every node has a range for its pods; Calico does not use it",
        );
    }
}
