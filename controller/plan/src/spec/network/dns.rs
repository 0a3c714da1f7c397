//! `network.dns`: who answers pods' questions.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_proto::Invalid;

use crate::spec::formats;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Dns {
    /// The cache on each node.
    pub dnsmasq: Dnsmasq,
    /// Who answers for names outside the cluster. Without any, each host's own name servers.
    #[schemars(with = "Vec<formats::NameServer>")]
    pub upstreams: Vec<NameServer>,
    /// Domains that have name servers of their own.
    #[schemars(with = "BTreeMap<String, Vec<formats::NameServer>>")]
    pub stub_domains: BTreeMap<String, Vec<NameServer>>,
    /// How many answers each cache keeps. 0 for none.
    pub cache_size: u16,
    /// Of CoreDNS. Without it, two, or one where the spec lists only one node that can run it.
    pub replicas: Option<u8>,
    /// The address of a DNS Service that the cluster already has. Towline then deploys no CoreDNS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing: Option<Ipv4Addr>,
}

impl Default for Dns {
    fn default() -> Self {
        Self {
            dnsmasq: Dnsmasq::On,
            upstreams: Vec::new(),
            stub_domains: BTreeMap::new(),
            cache_size: 10_000,
            replicas: None,
            existing: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dnsmasq {
    On,
    /// New pods ask CoreDNS, and dnsmasq still answers older ones. A running cluster goes through this to `off`.
    Standby,
    Off,
}

impl Dnsmasq {
    /// The same on every node, and not routed: nothing beyond the node's own link can ask.
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 25, 10);
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NameServer(pub SocketAddr);

impl TryFrom<String> for NameServer {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let bare = text.trim();
        let socket = bare.parse().or_else(|_| bare.parse().map(|address| SocketAddr::new(address, 53)));
        let fix =
            "give an IP address, with a port if it is not 53, as in 10.0.0.2, 10.0.0.2:5353 or \"[fd00::2]:5353\"";
        socket.ok().filter(|it| it.port() > 0).map(Self).ok_or_else(|| Invalid::new(&text, "name server", fix))
    }
}

impl From<NameServer> for String {
    fn from(server: NameServer) -> Self {
        server.0.to_string()
    }
}
