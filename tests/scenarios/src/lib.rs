//! Questions that several scenarios ask of a lab.

pub mod cluster;
pub mod load;
pub mod restarts;

use std::{collections::BTreeMap, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_lab::{Host, Lab, Run, in_parallel, wait_for};

pub const PATIENCE: Duration = Duration::from_secs(120);
pub const IDENTITY: &str = "/var/lib/towline-agent/identity.json";
/// The cluster's CA, on any host with a kubelet.
pub const CLUSTER_CA: &str = "/etc/kubernetes/pki/kubelet/kubernetes-ca.crt";
/// On any member of etcd.
pub const ETCDCTL: &str = "/opt/towline/bin/etcdctl --endpoints=https://127.0.0.1:2379 --cacert=/etc/etcd/pki/etcd-ca.crt \
                           --cert=/etc/etcd/pki/member.crt --key=/etc/etcd/pki/member.key";

const UNITS: &str =
    "etcd.service containerd.service 'kube*.service' api-proxy.service dnsmasq.service towline-network.service";

/// Runs checks in order, and says how long each took. A failure panics, so that the lab prints its logs.
#[macro_export]
macro_rules! checks {
    ($($check:path [$($argument:expr),*];)*) => {$(
        let began = std::time::Instant::now();
        $check($($argument),*).unwrap_or_else(|error| panic!("{}: {error:#}", stringify!($check)));
        eprintln!("ok {:5.1}s {}", began.elapsed().as_secs_f64(), stringify!($check));
    )*};
}

pub fn shows(text: &str, expected: &[&str]) -> Result<()> {
    let missing: Vec<_> = expected.iter().filter(|it| !text.contains(**it)).collect();
    ensure!(missing.is_empty(), "{missing:?} is missing from:\n{text}");
    Ok(())
}

/// The command must fail, and give these reasons on standard error.
pub fn fails(command: &mut Command, input: &str, reasons: &[&str]) -> Result<()> {
    let outcome = command.outcome(input)?;
    ensure!(outcome.status != 0, "{command:?} should have failed with {reasons:?}: {outcome:?}");
    shows(&outcome.stderr, reasons).with_context(|| format!("after printing:\n{}", outcome.stdout))
}

pub fn join_fails(host: &Host, token: &str, flags: &[&str], reasons: &[&str]) -> Result<()> {
    fails(host.command("towline-agent").args(["join", "-"]).args(flags), token, reasons)?;
    assert_eq!(host.sh("find /var/lib -path '/var/lib/towline-agent/*'")?, "", "a failed join left files");
    assert_eq!(host.try_sh("systemctl is-active towline-agent")?.stdout.trim(), "inactive");
    Ok(())
}

pub fn running_units(host: &Host) -> Result<Vec<String>> {
    let listed = host.sh(&format!("systemctl list-units --plain --no-legend {UNITS}"))?;
    Ok(listed.lines().filter_map(|line| line.split_whitespace().next()).map(String::from).collect())
}

/// Each component's InvocationID, which systemd changes at every start, by host and unit.
pub fn invocations(hosts: &[Host]) -> Result<BTreeMap<String, String>> {
    let of_host = |host: &Host| {
        let units = running_units(host)?;
        ensure!(!units.is_empty(), "{} runs no component", host.name);
        let ids = host.sh(&format!("systemctl show --value --property=InvocationID {}", units.join(" ")))?;
        let ids: Vec<_> = ids.split_whitespace().map(String::from).collect();
        ensure!(ids.len() == units.len(), "{} has {ids:?} for {units:?}", host.name);
        Ok(units.iter().map(|unit| format!("{}/{unit}", host.name)).zip(ids).collect::<Vec<_>>())
    };
    Ok(in_parallel(hosts, of_host)?.into_iter().flatten().collect())
}

pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn wait_for_agents(lab: &Lab) -> Result<()> {
    wait_for("every agent to be connected", PATIENCE, || {
        let nodes = &lab.status()?["nodes"];
        ensure!(items(nodes).count() > 0 && items(nodes).all(|node| node["connected"] == true), "{nodes}");
        Ok(())
    })
}

/// Until kubectl, run on `host`, lists exactly these nodes, all Ready.
pub fn wait_for_nodes(host: &Host, names: &[&str]) -> Result<()> {
    wait_for(&format!("{names:?} to be Ready"), PATIENCE, || {
        let table = host.run(&["kubectl", "get", "nodes", "--no-headers"])?;
        let rows = table.lines().map(|row| row.split_whitespace().take(2).collect::<Vec<_>>());
        ensure!(rows.eq(names.iter().map(|&name| vec![name, "Ready"])), "the nodes are:\n{table}");
        Ok(())
    })
}
