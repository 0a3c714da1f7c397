//! Where a cluster's keys are. Only a host that runs an API server, or an etcd that one uses, is asked for any.

use std::collections::{BTreeMap, BTreeSet};

use towline_proto::NodeName;

use super::{Host, Hosts, etcd, problem, running::Running};
use crate::{
    Ledger,
    preflight::Problem,
    render::{API_PORT, APISERVER, ETCD},
};

/// Paths on one API server's host. Each pair is a CA's certificates and its key.
#[derive(Debug, Clone, PartialEq)]
pub struct KeyFiles {
    pub kubernetes: [String; 2],
    pub front_proxy: [String; 2],
    /// The key is here only where kubeadm runs etcd, or the host is a member.
    pub etcd: [String; 2],
    pub signing: String,
    pub verifying: Vec<String>,
    pub encryption: Option<String>,
    /// The API server's own certificate.
    pub serving: String,
}

impl KeyFiles {
    pub fn all(&self) -> Vec<String> {
        let pairs = [&self.kubernetes, &self.front_proxy, &self.etcd].into_iter().flatten();
        pairs.chain([&self.signing, &self.serving]).chain(&self.verifying).chain(&self.encryption).cloned().collect()
    }

    fn of(node: &NodeName, server: &Running) -> Result<Self, Problem> {
        let flags = &server.flags;
        let is_everywhere = flags.get("bind-address").is_none_or(|it| ["0.0.0.0", "::"].contains(&it));
        if !is_everywhere || flags.get("secure-port").is_some_and(|it| it.parse() != Ok(API_PORT)) {
            let fix = format!("set its --secure-port to {API_PORT}, and remove its --bind-address");
            return Err(problem(format!("{node}: the API server is not on port {API_PORT} of every address"), fix));
        }
        let path = |flag| {
            let fix = "set it, as kubeadm and Kubespray do";
            server.path(flag).ok_or_else(|| problem(format!("{node}: the API server has no --{flag}"), fix))
        };
        let pair = |flag| path(flag).map(|it| [it.clone(), key_beside(&it)]);
        Ok(Self {
            kubernetes: pair("client-ca-file")?,
            front_proxy: pair("requestheader-client-ca-file")?,
            etcd: pair("etcd-cafile")?,
            signing: path("service-account-signing-key-file")?,
            verifying: flags.list("service-account-key-file").map(|it| server.on_host(it)).collect(),
            encryption: server.path("encryption-provider-config"),
            serving: path("tls-cert-file")?,
        })
    }
}

/// As kubeadm names it, or as Kubespray does for etcd.
fn key_beside(certificate: &str) -> String {
    match certificate.strip_suffix(".pem") {
        Some(stem) => format!("{stem}-key.pem"),
        None => format!("{}.key", certificate.trim_end_matches(".crt")),
    }
}

/// Of each host that says it runs an API server. It is believed once it has shown the same keys as all the others.
pub fn key_files(hosts: &Hosts, ledger: &Ledger) -> Result<BTreeMap<NodeName, KeyFiles>, Problem> {
    let mut files = BTreeMap::new();
    for (name, server) in hosts.iter().filter_map(|(name, host)| Some((name, host.running(APISERVER)?))) {
        if let Some(pool) = ledger.nodes.get(name).and_then(|it| it.pool.as_ref()) {
            let said = format!("{name} runs an API server, and joined with a token for the workers of group {pool}");
            return Err(problem(said, "join it again, with a token from `towline token create --node`"));
        }
        files.insert(name.clone(), KeyFiles::of(name, &server)?);
    }
    if files.is_empty() {
        let fix = "install towline-agent on every host of the cluster, and join each under the name of its Node";
        return Err(problem("no host that has joined and is connected runs an API server", fix));
    }
    Ok(files)
}

/// The hosts whose etcd the API servers say that they use. At least one.
pub fn etcd_hosts(hosts: &Hosts) -> Result<BTreeSet<&NodeName>, Problem> {
    let (mut found, mut unknown) = (BTreeSet::new(), None);
    for (name, server) in hosts.iter().filter_map(|(name, host)| Some((name, host.running(APISERVER)?))) {
        for url in server.flags.list("etcd-servers") {
            let is_local = url.contains("//127.0.0.1:") || url.contains("//localhost:");
            match if is_local { Ok(name) } else { etcd::holder(hosts, url) } {
                Ok(name) => drop(found.insert(name)),
                Err(problem) => unknown = Some(problem),
            }
        }
    }
    let none = || problem("the API servers name no etcd", "give them --etcd-servers");
    if found.is_empty() { Err(unknown.unwrap_or_else(none)) } else { Ok(found) }
}

/// Where a member of etcd would have its CA's key.
pub fn etcd_key(host: &Host) -> Option<String> {
    host.running(ETCD)?.path("trusted-ca-file").map(|it| key_beside(&it))
}
