//! The table of peers on disk, where api-proxy and the boot unit find it with no agent running.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use ipnet::{Ipv4Net, Ipv6Net};
use prost::Message;
use towline_common::durable;
use towline_proto::{Digest, Peers, PeersChange};

use crate::paths;

pub fn read() -> Result<Peers> {
    let bytes = durable::read(&paths::state("peers"))?.unwrap_or_default();
    Peers::decode(&*bytes).context("the table of peers is damaged")
}

/// A node that has pods.
pub struct Peer {
    pub range: Ipv4Net,
    pub address: Ipv4Addr,
    pub ipv6_range: Option<Ipv6Net>,
    pub ipv6_address: Option<Ipv6Addr>,
}

/// All but the one with this pod range.
pub fn others(own: &str) -> Result<Vec<Peer>> {
    let table = read()?;
    let peer = |(range, address): (&String, &String)| {
        let ipv6 = table.ipv6.get(range);
        Ok(Peer {
            range: range.parse()?,
            address: address.parse()?,
            ipv6_range: ipv6.and_then(|it| it.pod_range.parse().ok()),
            ipv6_address: ipv6.and_then(|it| it.address.parse().ok()),
        })
    };
    table.pod_ranges.iter().filter(|(range, _)| *range != own).map(peer).collect()
}

pub fn digest() -> Option<Digest> {
    durable::read(&paths::state("peers")).ok()?.map(Digest::of)
}

pub fn change(change: &PeersChange) -> Result<()> {
    let table = change.applied_to(&durable::read(&paths::state("peers")).ok().flatten().unwrap_or_default());
    durable::write(&paths::state("peers"), 0o600, &*table.context("it is not the table that the controller named")?)
}
