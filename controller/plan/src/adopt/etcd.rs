//! etcd: its members by its own list, and each one's identity and settings.

use std::net::{Ipv4Addr, SocketAddrV4};

use towline_proto::NodeName;

use super::{
    Hosts, Observation, carry,
    nodes::{Fleet, Node},
    problem,
    remarks::Remarks,
    running::Running,
};
use crate::{
    Version,
    ledger::{EtcdCluster, EtcdIdentity},
    preflight::Problem,
    render::{ETCD, ETCD_PORT},
    spec::{self, Arg},
};

const PEER_PORT: u16 = 2380;

#[derive(Debug, Clone, Default)]
pub struct Member {
    pub name: String,
    pub peer_urls: Vec<String>,
    pub is_learner: bool,
    /// `None` unless this very member answered on the host that has its address.
    pub version: Option<Version>,
}

fn endpoint(url: &str) -> Option<SocketAddrV4> {
    url.strip_prefix("https://")?.trim_end_matches('/').parse().ok()
}

/// The one host that has the address in an URL of etcd's.
pub fn holder<'a>(hosts: &'a Hosts, url: &str) -> Result<&'a NodeName, Problem> {
    let Some(endpoint) = endpoint(url) else {
        return Err(problem(format!("etcd is at {url}"), "have it use https, and an IPv4 address in place of a name"));
    };
    let mut holders = hosts.iter().filter(|(_, host)| host.has(*endpoint.ip())).map(|(name, _)| name);
    match (holders.next(), holders.next()) {
        (Some(name), None) => Ok(name),
        (Some(one), Some(other)) => {
            Err(problem(format!("both {one} and {other} say that they have etcd's {url}"), "find out which is wrong"))
        }
        (None, _) => Err(problem(
            format!("the member of etcd at {url} has no agent that is connected"),
            "install towline-agent on that host and join it, or remove the member from etcd",
        )),
    }
}

/// Returns the cluster, and the newest version among its members.
pub fn read<'a>(seen: &'a Observation, fleet: &mut Fleet<'a>, remarks: &mut Remarks) -> (EtcdCluster, Option<Version>) {
    let mut cluster = EtcdCluster { token: "etcd-cluster".into(), members: Default::default() };
    for member in &seen.members {
        match locate(seen, member) {
            Ok((name, address, running, version)) => {
                let node = fleet.0.entry(name).or_insert_with(|| Node::new(name, running.host, address));
                if node.address != address {
                    let problem =
                        format!("etcd is at {address} and the Node at {}, and a node has one address", node.address);
                    remarks.refuse_on(name, problem, "give kubelet etcd's address as its --node-ip");
                }
                cluster.members.insert(name.clone(), address);
                running.flags.get("initial-cluster-token").into_iter().for_each(|it| cluster.token = it.into());
                take(node, member, &running, version, remarks);
            }
            Err(Problem { problem, fix }) => remarks.refuse(problem, fix),
        }
    }
    let versions = || seen.members.iter().filter_map(|it| it.version);
    if let Some((oldest, newest)) = versions().min().zip(versions().max()) {
        if oldest.line() != newest.line() {
            remarks.refuse(format!("etcd's members run both {oldest} and {newest}"), "finish that upgrade first");
        } else if !((3, 4)..=(3, 6)).contains(&newest.line()) {
            remarks.refuse(format!("etcd {newest} is not supported"), "bring it to a release from 3.4 to 3.6");
        }
    }
    (cluster, versions().max())
}

fn locate<'a>(
    seen: &'a Observation,
    member: &Member,
) -> Result<(&'a NodeName, Ipv4Addr, Running<'a>, Version), Problem> {
    let (called, urls) = (&member.name, member.peer_urls.join(","));
    let Some(at) = endpoint(&urls).filter(|it| it.port() == PEER_PORT) else {
        let fix = format!("give it only https://ADDRESS:{PEER_PORT}, with `etcdctl member update`");
        return Err(problem(format!("etcd's member {called:?} is known to its peers as {urls}"), fix));
    };
    if member.is_learner || called.is_empty() {
        return Err(problem(format!("etcd's member at {urls} has not finished joining"), "promote it, or remove it"));
    }
    let name = holder(&seen.hosts, &urls)?;
    let running = seen.hosts.get(name).and_then(|host| host.running(ETCD));
    let (running, version) = running.zip(member.version).ok_or_else(|| {
        let fix =
            format!("start it, and add https://127.0.0.1:{ETCD_PORT} to its listen-client-urls and its certificate");
        problem(format!("{name}: etcd's member {called:?} does not answer on 127.0.0.1:{ETCD_PORT}"), fix)
    })?;
    Ok((name, *at.ip(), running, version))
}

fn take(node: &mut Node, member: &Member, running: &Running, version: Version, remarks: &mut Remarks) {
    for flag in ["config-file", "wal-dir", "force-new-cluster", "peer-cert-allowed-cn", "peer-cert-allowed-hostname"] {
        if running.flags.get(flag).is_some_and(|it| it != "false") {
            remarks.refuse_on(node.name, format!("etcd runs with {flag}"), "have it run without that setting");
        }
    }
    if running.path("peer-trusted-ca-file") != running.path("trusted-ca-file") {
        let fix = "give it the same file as trusted-ca-file and peer-trusted-ca-file";
        remarks.refuse_on(node.name, "etcd does not trust one CA for both clients and peers", fix);
    }
    let mut component = carry::component(node.name, running, remarks);
    for (flag, value) in std::mem::take(&mut component.args) {
        let value = value.map(|it| match it {
            Arg::One(value) => value,
            Arg::Many(values) => values.join(","),
        });
        component.config.insert(flag, value.into());
    }
    let data_directory = running.path("data-dir").unwrap_or_default().trim_end_matches('/').into();
    node.originals.etcd = Some(EtcdIdentity { name: member.name.clone(), data_directory });
    node.groups.insert(0, spec::ETCD);
    node.runs(running, "etcd", version, component, remarks);
}
