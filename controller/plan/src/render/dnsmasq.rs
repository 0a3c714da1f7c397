//! The cache on each node that pods ask. It sends cluster names to CoreDNS, and the rest where the host would.

use ipnet::Ipv4Net;
use towline_proto::{Address, Step, Tier, resource::Kind};

use super::{
    Node,
    builder::{Builder, Service, tcp},
    network,
};

pub const NAME: &str = "dnsmasq";

/// The same on every node, and not routed: nothing beyond the node's own link can ask.
pub const ADDRESS: &str = "169.254.25.10";

pub fn step(node: &Node) -> Step {
    let (mut step, net) = (Builder::new(node, NAME, Tier::Node), &node.spec.network);
    step.package("dnsmasq", "dnsmasq-base", "dnsmasq");
    step.add(Kind::Address(Address { address: ADDRESS.into() }));
    let coredns = net.coredns_address();
    // Before 2.86, reverse zones end on a whole byte. CoreDNS passes on what it does not know.
    let reverse = |subnet: Ipv4Net| {
        let zone = Ipv4Net::new_assert(subnet.addr(), (subnet.prefix_len() / 8 * 8).max(8)).trunc();
        format!("rev-server={zone},{coredns}")
    };
    let lines = [
        format!("listen-address={ADDRESS}"),
        "bind-interfaces".into(),
        "no-hosts".into(),
        // A Service that was looked up too early must not stay missing.
        "no-negcache".into(),
        "cache-size=10000".into(),
        "dns-forward-max=1500".into(),
        format!("server=/{}/{coredns}", net.dns_domain),
        reverse(net.service_subnet),
        reverse(net.pod_subnet),
    ];
    let config = step.text("/etc/towline/dnsmasq.conf", lines.map(|line| line + "\n").concat());
    step.flags([("conf-file", &config), ("keep-in-foreground", "true"), ("log-facility", "-"), ("pid-file", "")]);
    let endpoint = format!("{ADDRESS}:53");
    step.listens([&endpoint]);
    step.needs(&[network::NAME]);
    let service = Service {
        description: "DNS cache for pods",
        command: &["/usr/sbin/dnsmasq"],
        after: &[network::UNIT],
        settings: &[],
    };
    step.service(service, &node.components.dnsmasq, Some(tcp(endpoint)))
}
