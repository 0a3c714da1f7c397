//! The names that API servers are known by, and that no other node may hold.

use std::{collections::HashSet, net::IpAddr};

use super::{Faults, syntax::is_dns_name};
use crate::spec::{CONTROL_PLANE, KeyPath, Spec, report::quote};

pub fn check(spec: &Spec, faults: &mut Faults) {
    let is_host = |name: &str| is_dns_name(name) || name.parse::<IpAddr>().is_ok();
    let not_a_host = |name: &str| format!("{} is not a DNS name or an IP address", quote(name));
    if let Some(endpoint) = &spec.api.endpoint {
        let (at, fix) = (KeyPath::new(["api", "endpoint"]), "write it like api.example.com:6443");
        if !is_host(&endpoint.host) {
            faults.add(at, not_a_host(&endpoint.host), fix);
        } else if endpoint.port == 0 {
            faults.add(at, "nothing can listen on port 0", fix);
        }
    }
    for (index, name) in spec.api.extra_names.iter().enumerate() {
        if !is_host(name) && !name.strip_prefix("*.").is_some_and(is_dns_name) {
            let fix = "write it like api.example.com, *.example.com or 192.0.2.7, with no port";
            faults.add(KeyPath::new(["api", "extraNames"]).join(index), not_a_host(name), fix);
        }
    }
    impostors(spec, faults);
}

/// A kubelet's serving certificate carries its node's name and address, from the CA that clients trust.
fn impostors(spec: &Spec, faults: &mut Faults) {
    let mut names: HashSet<_> = spec.api_names().into_iter().collect();
    // The rules for subnets keep nodes off this one.
    names.remove(&spec.network.api_address().to_string());
    for (name, node) in spec.nodes.iter().filter(|(_, node)| !node.is_in(CONTROL_PLANE)) {
        let at = KeyPath::new(["nodes", name]);
        if !faults.is_whole(&at.join("groups")) {
            continue;
        }
        let address = node.address.map(|it| (at.join("address"), it.to_string(), "address"));
        for (at, held, what) in [(at, name.to_string(), "name")].into_iter().chain(address) {
            if names.contains(&held) {
                faults.add(
                    at,
                    format!("API servers are known as {held}, so this node's certificate could pass for theirs"),
                    format!("change the node's {what}, or take it out of `api` if it is there"),
                );
            }
        }
    }
}
