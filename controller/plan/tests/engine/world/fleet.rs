//! Specs, and the hosts that enrol for them.

use std::net::Ipv4Addr;

use towline_plan::{
    Ledger, Version,
    catalogue::Arch,
    ledger::{Enrolled, Host},
    spec::{Arg, Component, Source, Spec},
};
use towline_proto::{Digest, NodeName};

pub fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

pub fn version(text: &str) -> Option<Version> {
    Some(text.parse().unwrap())
}

pub fn parse(text: &str) -> Spec {
    Source::parse("cluster.yaml", text).unwrap_or_else(|report| panic!("{report}")).0
}

/// Kubernetes 1.33.4 on cp1.., with etcd there too or else on e1.., and workers w1...
pub fn spec(separate_etcd: usize, control_plane: usize, workers: usize) -> Spec {
    let stacked = |n| separate_etcd == 0 && (n == 1 || control_plane > 2);
    let etcd = (1..=separate_etcd).map(|n| format!("  e{n}: {{groups: [etcd]}}\n"));
    let control_plane = (1..=control_plane)
        .map(|n| format!("  cp{n}: {{groups: [kube_control_plane{}]}}\n", if stacked(n) { ", etcd" } else { "" }));
    let workers = (1..=workers).map(|n| format!("  w{n}: {{groups: [kube_node]}}\n"));
    parse(&format!(
        "apiVersion: towline/v1\nkind: Cluster\nname: prod\nkubernetes: {{version: 1.33.4}}
downloads: {{versions: {{etcd: 3.5.32, containerd: 2.2.7}}}}\nnodes:\n{}",
        etcd.chain(control_plane).chain(workers).collect::<String>()
    ))
}

pub fn set_flag(component: &mut Component, flag: &str, value: impl ToString) {
    component.args.insert(flag.into(), Some(Arg::One(value.to_string())));
}

pub fn enrol(ledger: &mut Ledger, name: &NodeName, arch: Arch) {
    let mut addresses = (Ipv4Addr::new(10, 77, 1, 1).to_bits()..).map(Ipv4Addr::from_bits);
    let address = addresses.find(|address| ledger.nodes.values().all(|it| it.address != *address)).unwrap();
    let host = Host {
        arch,
        os: "Debian".into(),
        cgroup_version: 2,
        systemd_resolved: false,
        old_libc: false,
        traits: Default::default(),
        mtus: [].into(),
        ipv6: [(address, [0xfd77, 0, 0, 0, 0, 0, 0, ledger.nodes.len() as u16 + 1].into())].into(),
    };
    ledger.nodes.insert(
        name.clone(),
        Enrolled { key: Digest::of(&**name), address, pool: None, pod_range: None, host, originals: None },
    );
}
