//! What the ledger keeps of a host's facts.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr},
};

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};
use towline_proto::{Facts, NodeName, Traits};

use super::Ledger;
use crate::catalogue::Arch;

/// The facts that rendering depends on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub arch: Arch,
    pub os: String,
    pub cgroup_version: u32,
    pub systemd_resolved: bool,
    /// Older than 2.35, or not glibc at all.
    pub old_libc: bool,
    #[serde(default)]
    pub traits: Traits,
    /// By address, where it is not the usual 1500.
    pub mtus: BTreeMap<Ipv4Addr, u32>,
    /// The best IPv6 address on the link of each IPv4 one.
    #[serde(default)]
    pub ipv6: BTreeMap<Ipv4Addr, Ipv6Addr>,
}

const USUAL_MTU: u32 = 1500;

/// Of one host. A node cannot fill the ledger.
const MAX_ADDRESSES: usize = 64;

impl Host {
    /// `None` for an architecture that Kubernetes is not installed on.
    pub fn from_facts(facts: &Facts) -> Option<Self> {
        let mut glibc = facts.glibc.split('.').map(|part| part.parse::<u32>().unwrap_or(0));
        let unusual = facts.addresses.iter().filter(|(_, mtu)| **mtu != USUAL_MTU);
        let mtus = unusual.filter_map(|(address, &mtu)| Some((address.parse().ok()?, mtu.clamp(576, 9000))));
        let ipv6 = facts.interfaces.iter().filter_map(|(address, interface)| {
            let best = interface.ipv6.first()?.parse::<Ipv6Net>().ok()?.addr();
            let is_global = best.segments()[0] >> 13 == 1;
            (is_global || best.is_unique_local()).then_some((address.parse().ok()?, best))
        });
        Some(Self {
            arch: Arch::from_machine(&facts.architecture)?,
            os: facts.os.chars().take(100).collect(),
            cgroup_version: facts.cgroup_version,
            systemd_resolved: facts.systemd_resolved,
            old_libc: (glibc.next(), glibc.next()) < (Some(2), Some(35)),
            traits: facts.traits.unwrap_or_default(),
            mtus: mtus.take(MAX_ADDRESSES).collect(),
            ipv6: ipv6.take(MAX_ADDRESSES).collect(),
        })
    }

    pub fn mtu(&self, address: Ipv4Addr) -> u32 {
        self.mtus.get(&address).copied().unwrap_or(USUAL_MTU)
    }
}

impl Ledger {
    /// What a node's facts make of it. A new IPv6 address would restart its kubelet, so a known one stays while its link
    /// has that or none, as just after a boot. Addresses go to every peer, so another node's is not believed.
    pub fn host_of(&self, name: &NodeName, facts: &Facts) -> Option<Host> {
        let host = Host::from_facts(facts)?;
        let mut known = self.nodes.get(name).map(|it| it.host.ipv6.clone()).unwrap_or_default();
        known.retain(|ipv4, ipv6| {
            let is_it = |listed: &String| listed.parse::<Ipv6Net>().is_ok_and(|it| it.addr() == *ipv6);
            let link = facts.interfaces.get(&ipv4.to_string());
            link.is_some_and(|link| link.ipv6.is_empty() || link.ipv6.iter().any(is_it))
        });
        let others = self.nodes.iter().filter(|(other, _)| *other != name).flat_map(|(_, it)| it.host.ipv6.values());
        let new =
            host.ipv6.iter().filter(|(ipv4, ipv6)| !known.contains_key(ipv4) && others.clone().all(|it| it != *ipv6));
        let ipv6 = known.iter().chain(new).take(MAX_ADDRESSES).map(|(&ipv4, &ipv6)| (ipv4, ipv6)).collect();
        Some(Host { ipv6, ..host })
    }
}
