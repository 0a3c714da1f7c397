//! The cluster's domain, and where other names are sent.

use std::net::IpAddr;

use super::{Faults, syntax};
use crate::spec::{Dnsmasq, KeyPath, NameServer, Network, Spec, report::quote};

/// CoreDNS takes no more.
const MAX_SERVERS: usize = 15;
const MAX_STUB_DOMAINS: usize = 256;

pub fn check(spec: &Spec, faults: &mut Faults) {
    let network @ Network { dns, dns_domain, .. } = &spec.network;
    let (at, domain_at) = (|key| KeyPath::new(["network", "dns", key]), KeyPath::new(["network", "dnsDomain"]));
    if is_domain(&domain_at, dns_domain, faults)
        && let Some(excess @ 1..) = dns_domain.len().checked_sub(230)
    {
        faults.add(
            domain_at,
            "this leaves no room for the names of Services",
            format!("shorten it by {excess} or more"),
        );
    }
    if dns.replicas == Some(0) {
        faults.add(at("replicas"), "with no CoreDNS, no Service would have a name", "give 1 or more");
    }
    let forwards = dns.dnsmasq == Dnsmasq::Off && !(dns.upstreams.is_empty() && dns.stub_domains.is_empty());
    if dns.existing.is_some() && (dns.replicas.is_some() || forwards) {
        let problem = "Towline leaves this DNS alone, so replicas, upstreams and stubDomains would not reach it";
        faults.add(at("existing"), problem, "set them in that DNS itself, or remove `existing`");
    }
    servers(network, at("upstreams"), &dns.upstreams, faults);
    if dns.stub_domains.len() > MAX_STUB_DOMAINS {
        let problem = format!("this is more than the limit of {MAX_STUB_DOMAINS} domains");
        return faults.add(at("stubDomains"), problem, "leave them to an upstream server");
    }
    for (domain, list) in &dns.stub_domains {
        let at = at("stubDomains").join(domain);
        if is_domain(&at, domain, faults) && domain == dns_domain {
            faults.add(at.clone(), "this is the cluster's own domain", "remove it, or set another network.dnsDomain");
        } else if list.is_empty() && faults.is_whole(&at) {
            faults.add(at.clone(), "this domain has no name server", "list one or more, as in [10.0.0.2]");
        }
        servers(network, at, list, faults);
    }
}

fn is_domain(at: &KeyPath, domain: &str, faults: &mut Faults) -> bool {
    let sound = syntax::is_dns_name(domain) && syntax::is_lower_case(domain);
    if !sound {
        let fix = "use lower-case letters, digits, '-' and inner dots, as in cluster.local";
        faults.add(at.clone(), format!("{} is not a DNS name", quote(domain)), fix);
    }
    sound
}

fn servers(network: &Network, at: KeyPath, servers: &[NameServer], faults: &mut Faults) {
    if servers.len() > MAX_SERVERS {
        return faults.add(at, format!("this is more than the limit of {MAX_SERVERS} servers"), "list fewer");
    }
    let own = [Dnsmasq::ADDRESS, network.coredns_address()].map(IpAddr::V4);
    for (index, NameServer(server)) in servers.iter().enumerate() {
        let address = server.ip().to_canonical();
        let on_one_link = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
        let problem = if own.contains(&address) {
            "is the cluster's own name server, so questions would go round in a loop"
        } else if address.is_loopback() || address.is_unspecified() || address.is_multicast() || on_one_link {
            "cannot be reached from CoreDNS's pods"
        } else {
            continue;
        };
        let fix = "give the address of a name server that nodes and pods can both reach";
        faults.add(at.join(index), format!("{address} {problem}"), fix);
    }
}
