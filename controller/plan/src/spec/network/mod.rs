//! The `network` section.

mod dns;
mod ipv6;
mod plugin;
mod plugin_settings;

use std::net::Ipv4Addr;

pub use dns::*;
use ipnet::{IpNet, Ipv4Net};
pub use ipv6::*;
pub use plugin::*;
pub use plugin_settings::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::formats;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Network {
    pub plugin: Plugin,
    pub plugin_settings: PluginSettings,
    /// How the builtin plugin carries pods' packets between nodes.
    pub backend: Backend,
    /// The MTU of pods. Without it, that of each node's link, less what encapsulation takes.
    pub mtu: Option<u16>,
    /// Packets that leave the pod subnet take their node's address.
    pub masquerade: bool,
    #[schemars(with = "formats::Subnet")]
    pub pod_subnet: Ipv4Net,
    /// The prefix length of the range that each node takes from `podSubnet`.
    pub node_prefix: u8,
    #[schemars(with = "formats::Subnet")]
    pub service_subnet: Ipv4Net,
    /// Makes the cluster dual stack, with IPv4 as its first family.
    pub ipv6: Option<Ipv6>,
    pub kube_proxy: ProxyMode,
    pub dns_domain: String,
    pub dns: Dns,
    /// Accept NetworkPolicy objects although the plugin enforces none.
    pub allow_unenforced_policies: bool,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            plugin: Plugin::Builtin,
            plugin_settings: PluginSettings::default(),
            backend: Backend::Vxlan,
            mtu: None,
            masquerade: true,
            pod_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
            node_prefix: 24,
            service_subnet: Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
            ipv6: None,
            kube_proxy: ProxyMode::Iptables,
            dns_domain: "cluster.local".into(),
            dns: Dns::default(),
            allow_unenforced_policies: false,
        }
    }
}

impl Network {
    /// The address of the `kubernetes` Service.
    pub fn api_address(&self) -> Ipv4Addr {
        self.service_address(1)
    }

    pub fn coredns_address(&self) -> Ipv4Addr {
        self.dns.existing.unwrap_or(self.service_address(10))
    }

    /// The name server that new pods are given.
    pub fn pods_resolver(&self) -> Ipv4Addr {
        if self.dns.dnsmasq == Dnsmasq::On { Dnsmasq::ADDRESS } else { self.coredns_address() }
    }

    /// One for each family, IPv4 first.
    pub fn pod_subnets(&self) -> Vec<IpNet> {
        [self.pod_subnet.into()].into_iter().chain(self.ipv6.map(|it| it.pod_subnet.into())).collect()
    }

    /// One for each family, IPv4 first.
    pub fn service_subnets(&self) -> Vec<IpNet> {
        [self.service_subnet.into()].into_iter().chain(self.ipv6.map(|it| it.service_subnet.into())).collect()
    }

    fn service_address(&self, index: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_subnet.network().to_bits().wrapping_add(index))
    }
}

/// With commas between them, as Kubernetes' flags take one value for each family.
pub fn with_commas(values: impl IntoIterator<Item = impl ToString>) -> String {
    values.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(",")
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProxyMode {
    Iptables,
    Nftables,
    Ipvs,
    /// No kube-proxy: something else must carry Services.
    Off,
}
