//! Network links, addresses and routes, through iproute2. Each change to the overlay is one batch, however many peers.

use std::{collections::BTreeSet, fmt::Write, net::Ipv4Addr};

use anyhow::Result;
use ipnet::Ipv4Net;
use serde_json::Value;
use towline_proto::{Address, Overlay, Peers};

use super::{Drift, Resource};
use crate::{
    command::{run, run_with_input},
    peers,
};

fn has_address(link: &str, address: Ipv4Addr) -> Result<bool> {
    let mut on_link = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.interface_name == link);
    Ok(on_link.any(|entry| entry.address.and_then(|it| Some(it.as_sockaddr_in()?.ip())) == Some(address)))
}

impl Resource for Address {
    fn observe(&self) -> Result<Drift> {
        Ok((!has_address("lo", self.address.parse()?)?).then(|| format!("address {} was missing", self.address)))
    }

    fn converge(&self) -> Result<()> {
        // Host scope, so that it is never picked as the source of a packet that leaves.
        run(&["ip", "address", "replace", &format!("{}/32", self.address), "dev", "lo", "scope", "host"]).map(drop)
    }

    fn remove(&self) -> Result<()> {
        if self.observe()?.is_none() {
            run(&["ip", "address", "delete", &format!("{}/32", self.address), "dev", "lo"])?;
        }
        Ok(())
    }
}

/// A node's end of the overlay has the first address of its pod range, and a MAC address made from that. So the
/// table of peers says all that is needed, and the link neither learns nor floods.
fn mac(gateway: Ipv4Addr) -> String {
    let [a, b, c, d] = gateway.octets();
    format!("02:74:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// One of the three kernel tables that lead to a peer. An entry is two words: what it is for, and where that is.
struct Table {
    program: &'static str,
    object: &'static str,
    /// The entry's two words in `-json` output.
    fields: [&'static str; 2],
    /// What goes between them, and after them, in a command.
    syntax: [&'static str; 2],
    entry: fn(Ipv4Net, Ipv4Addr) -> [String; 2],
}

/// In the order that a packet needs them last to first, so that no route leads nowhere.
const TABLES: [Table; 3] = [
    Table {
        program: "bridge",
        object: "fdb",
        fields: ["mac", "dst"],
        syntax: ["dst", "self permanent"],
        entry: |range, node| [mac(range.network()), node.to_string()],
    },
    Table {
        program: "ip",
        object: "neighbour",
        fields: ["dst", "lladdr"],
        syntax: ["lladdr", "nud permanent"],
        entry: |range, _| [range.network().to_string(), mac(range.network())],
    },
    Table {
        program: "ip",
        object: "route",
        fields: ["dst", "gateway"],
        syntax: ["via", "onlink"],
        entry: |range, _| [range.to_string(), range.network().to_string()],
    },
];

impl Table {
    /// The commands that would make the table right. Empty if it is.
    fn corrections(&self, overlay: &Overlay, peers: &Peers) -> Result<String> {
        let mut wanted = BTreeSet::new();
        for (range, node) in peers.pod_ranges.iter().filter(|(range, _)| **range != overlay.pod_range) {
            wanted.insert((self.entry)(range.parse()?, node.parse()?));
        }
        let rows: Vec<Value> =
            serde_json::from_str(&run(&[self.program, "-4", "-json", self.object, "show", "dev", &overlay.link])?)?;
        let words = |row: &Value| Some([row[self.fields[0]].as_str()?.into(), row[self.fields[1]].as_str()?.into()]);
        let found: BTreeSet<[String; 2]> = rows.iter().filter_map(words).collect();
        let stale = found.difference(&wanted).map(|entry| ("delete", entry));
        let (mut batch, [between, after]) = (String::new(), self.syntax);
        for (verb, [what, place]) in stale.chain(wanted.difference(&found).map(|entry| ("replace", entry))) {
            writeln!(batch, "{} {verb} {what} dev {} {between} {place} {after}", self.object, overlay.link)?;
        }
        Ok(batch)
    }
}

enum Link {
    Missing,
    /// Of a kind that cannot be changed in place.
    Other,
    /// Down, or with the wrong MTU or addresses.
    Off,
    Right,
}

fn link(overlay: &Overlay) -> Result<Link> {
    if nix::net::if_::if_nametoindex(&*overlay.link).is_err() {
        return Ok(Link::Missing);
    }
    let found: Value = serde_json::from_str(&run(&["ip", "-details", "-json", "link", "show", "dev", &overlay.link])?)?;
    let (found, vxlan) = (&found[0], &found[0]["linkinfo"]["info_data"]);
    if vxlan["id"] != overlay.vni || vxlan["port"] != overlay.port || vxlan["local"] != *overlay.node_address {
        return Ok(Link::Other);
    }
    let gateway = overlay.pod_range.parse::<Ipv4Net>()?.network();
    let up = found["flags"].as_array().is_some_and(|flags| flags.contains(&"UP".into()));
    let right =
        up && found["mtu"] == overlay.mtu && found["address"] == *mac(gateway) && has_address(&overlay.link, gateway)?;
    Ok(if right { Link::Right } else { Link::Off })
}

fn batch(program: &str, commands: &str) -> Result<()> {
    if commands.is_empty() { Ok(()) } else { run_with_input(&[program, "-batch", "-"], commands).map(drop) }
}

impl Resource for Overlay {
    fn observe(&self) -> Result<Drift> {
        if !matches!(link(self)?, Link::Right) {
            return Ok(Some(format!("link {} was missing or changed", self.link)));
        }
        let peers = peers::read()?;
        for table in &TABLES {
            if !table.corrections(self, &peers)?.is_empty() {
                return Ok(Some(format!("a {} to a peer on {} was missing or changed", table.object, self.link)));
            }
        }
        Ok(None)
    }

    fn converge(&self) -> Result<()> {
        let Self { link: name, vni, port, mtu, node_address, pod_range } = self;
        let gateway = pod_range.parse::<Ipv4Net>()?.network();
        let mac = mac(gateway);
        // The MAC address is given from the start, or udev would race to set one of its own.
        let add = format!(
            "link add {name} address {mac} type vxlan id {vni} dstport {port} local {node_address} nolearning\n"
        );
        let set = format!("link set {name} address {mac} mtu {mtu} up\naddress replace {gateway}/32 dev {name}\n");
        match link(self)? {
            Link::Missing => batch("ip", &format!("{add}{set}"))?,
            Link::Other => batch("ip", &format!("link delete {name}\n{add}{set}"))?,
            Link::Off => batch("ip", &set)?,
            Link::Right => {}
        }
        let peers = peers::read()?;
        for table in &TABLES {
            batch(table.program, &table.corrections(self, &peers)?)?;
        }
        Ok(())
    }

    fn remove(&self) -> Result<()> {
        if !matches!(link(self)?, Link::Missing) {
            run(&["ip", "link", "delete", &self.link])?;
        }
        Ok(())
    }
}
