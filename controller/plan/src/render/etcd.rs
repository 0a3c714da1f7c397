//! etcd. Its members start as one static cluster, but the list of them is in the permit and not in the step.

use std::collections::BTreeMap;

use towline_proto::{Authority, DataDirectory, Dependency, Permit, Step, Tier, resource::Kind};

use super::{
    ETCD, ETCD_PORT, Node, Unrendered,
    builder::{Builder, Service, Subject, http, tcp},
    host, systemd,
};
use crate::{catalogue::Product, ledger::EtcdCluster};

pub const PKI: &str = "/etc/etcd/pki";
const DATA: &str = "/var/lib/etcd";
const PERMIT: &str = "/var/lib/etcd/towline-permit";
pub const PEER_PORT: u16 = 2380;
pub const METRICS_PORT: u16 = 2381;

/// A member that starts empty under its old identity would vote with no memory of what it promised.
const GUARD: &str = "test -d /var/lib/etcd/member/wal || test -e /var/lib/etcd/towline-permit || \
    { echo 'refusing to start: /var/lib/etcd is empty, and this member has no permit to fill it' >&2; exit 1; }";

/// A NOSPACE alarm stops writes, but restarting the member would not help.
pub const HEALTH: &str = "/health?exclude=NOSPACE";

pub fn step(node: &Node) -> Result<Step, Unrendered> {
    let mut step = Builder::new(node, ETCD, Tier::Etcd);
    step.pki = PKI.into();
    let directory = step.artifact(Product::Etcd)?;
    step.tool(&directory, "etcdctl");
    let found = node.enrolled.originals.as_ref().and_then(|it| it.etcd.as_ref());
    let (name, data) = found.map_or((&**node.name, DATA), |it| (&it.name, &it.data_directory));
    let [permit, guard] = [PERMIT, GUARD].map(|text| text.replace(DATA, data));
    step.add(Kind::DataDirectory(DataDirectory {
        path: data.into(),
        permit_path: permit.clone(),
        ..Default::default()
    }));
    let names = vec![node.name.to_string(), node.address.to_string(), "localhost".into(), "127.0.0.1".into()];
    let tls = step.credential("member", Authority::Etcd, Subject { names, ..Subject::client(node.name) });

    let [client, local, peer] = [
        format!("{}:{ETCD_PORT}", node.address),
        format!("127.0.0.1:{ETCD_PORT}"),
        format!("{}:{PEER_PORT}", node.address),
    ];
    let overrides = &node.components.etcd;
    // It serves metrics and health pages and no keys, so Prometheus needs no certificate that could read them.
    let metrics = node.spec.monitoring.enabled.then(|| format!("{}:{METRICS_PORT}", node.address));
    let settings = overrides.configure(serde_json::json!({
        "name": name,
        "data-dir": data,
        "listen-client-urls": format!("https://{client},https://{local}"),
        "advertise-client-urls": format!("https://{client}"),
        "listen-peer-urls": format!("https://{peer}"),
        "initial-advertise-peer-urls": format!("https://{peer}"),
        "listen-metrics-urls": metrics.as_ref().map(|endpoint| format!("http://{endpoint}")),
        "client-cert-auth": true,
        "trusted-ca-file": tls.ca,
        "cert-file": tls.certificate,
        "key-file": tls.key,
        "peer-client-cert-auth": true,
        "peer-trusted-ca-file": tls.ca,
        "peer-cert-file": tls.certificate,
        "peer-key-file": tls.key,
        // The first two are 3.6's defaults, and the third is 3.5's.
        "snapshot-count": 10000,
        "logger": "zap",
        "pre-vote": true,
    }));
    // etcd refuses a setting that is given both as a flag and as a variable.
    let variables: BTreeMap<_, _> = settings
        .iter()
        .filter(|(key, _)| !overrides.args.contains_key(*key))
        .map(|(key, value)| (format!("ETCD_{}", key.to_uppercase().replace('-', "_")), value))
        .filter(|(variable, _)| !overrides.env.contains_key(variable))
        .collect();
    let line = |(name, value): (&String, &&serde_json::Value)| {
        systemd::assignment(name, &value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    let config = step.text("/etc/etcd/etcd.env", variables.iter().map(line).collect::<String>());

    let members = node.etcd_members()?;
    let others = members.iter().filter(|&&address| address != node.address);
    let probes = others.map(|address| tcp(format!("{address}:{PEER_PORT}"))).collect();
    step.step.dependency =
        Some(Dependency { name: "a quorum of etcd".into(), probes, at_least: members.len() as u32 / 2 });
    step.step.tunnel_ports = vec![ETCD_PORT.into()];
    step.step.conclusive = true;
    step.listens([&client, &local, &peer]);
    step.step.listens.extend(metrics);
    step.needs(&[host::NAME]);
    let service = Service {
        description: "etcd",
        command: &[&format!("{directory}/etcd")],
        // Not Type=notify: etcd says that it is ready only once it has a quorum.
        settings: &[
            ("EnvironmentFile", &config),
            ("EnvironmentFile", &format!("-{permit}")),
            ("ExecStartPre", &systemd::command(["/bin/sh", "-c", &guard])),
            ("OOMScoreAdjust", "-999"),
        ],
        ..Service::default()
    };
    Ok(step.service(service, overrides, Some(http(local, HEALTH, Some(&tls)))))
}

/// What lets a founding member start on an empty directory.
pub fn permit(cluster: &EtcdCluster) -> Permit {
    let members: Vec<_> =
        cluster.members.iter().map(|(name, address)| format!("{name}=https://{address}:{PEER_PORT}")).collect();
    let variables = [
        ("ETCD_INITIAL_CLUSTER", &*members.join(",")),
        ("ETCD_INITIAL_CLUSTER_STATE", "new"),
        ("ETCD_INITIAL_CLUSTER_TOKEN", &cluster.token),
    ];
    Permit {
        id: format!("new/{}", cluster.token),
        text: variables.map(|(name, value)| systemd::assignment(name, value)).concat(),
        ..Default::default()
    }
}
