//! Damage on a node is put right and reported, unless a person has asked to be left alone.

use anyhow::{Context, Result};
use towline_lab::in_parallel;
use towline_scenarios::{
    cluster::{Cluster, is_in_state},
    load::Load,
    restarts::Restarts,
    shows,
};

const DNSMASQ_CONFIG: &str = "/etc/towline/dnsmasq.conf";

pub fn etcds_config_is_repaired_on_every_member_while_writes_go_on(cluster: &Cluster, load: &mut Load) -> Result<()> {
    const CONFIG: &str = "/etc/etcd/etcd.env";
    const DAMAGE: &str = "ETCD_LISTEN_CLIENT_URLS=nonsense";
    let members: Vec<_> = cluster.hosts.iter().filter(|host| host.name.starts_with("cp")).collect();
    let (originals, restarts) =
        (in_parallel(&members, |host| host.run(&["cat", CONFIG]))?, Restarts::from_now(cluster)?);
    in_parallel(&members, |host| host.write(CONFIG, DAMAGE))?;

    for (host, original) in members.iter().zip(originals) {
        let report = repair(cluster, &host.name, &format!("{CONFIG} was edited"))?;
        let (_, kept) = report.split_once("kept as ").with_context(|| format!("nothing was kept: {report}"))?;
        assert_eq!(host.run(&["cat", kept])?, DAMAGE, "the kept edit on {}", host.name);
        assert_eq!(host.run(&["cat", CONFIG])?, original, "the repaired file on {}", host.name);
    }
    restarts.are(cluster, &[])?;
    load.is_unharmed(&cluster.lab)
}

pub fn a_file_a_program_a_unit_and_a_route_are_repaired(cluster: &Cluster) -> Result<()> {
    let (host, restarts) = (cluster.lab.host("w1")?, Restarts::from_now(cluster)?);
    let program = host.sh("ls /opt/towline/kube-proxy/*/kube-proxy")?;
    let state = format!(
        "sha256sum {DNSMASQ_CONFIG} {program}; ip -4 route show dev towline0; nft list table ip towline; systemctl is-active kubelet"
    );
    let before = host.sh(&state)?;
    host.sh(&format!(
        "rm {DNSMASQ_CONFIG} {program}
         echo swapped >{program}
         ip route delete $(ip -4 route show dev towline0 | head -n 1 | cut -d ' ' -f 1)
         nft delete table ip towline
         systemctl stop kubelet"
    ))?;

    let reports = [
        &format!("{DNSMASQ_CONFIG} was missing"),
        &format!("{program} was changed; kept in"),
        "a route to a peer on towline0 was missing",
        "nftables table towline was missing",
        "kubelet.service was stopped",
    ];
    for report in reports {
        repair(cluster, "w1", report)?;
    }
    shows(&cluster.towline("status")?, &reports)?;
    assert_eq!(host.sh(&state)?, before);
    restarts.are(cluster, &["w1 kubelet"])
}

pub fn a_hold_stops_repair_and_survives_a_reboot(cluster: &Cluster) -> Result<()> {
    let host = cluster.lab.host("w2")?;
    let original = host.run(&["cat", DNSMASQ_CONFIG])?;
    host.sh(&format!("towline-agent hold --reason 'trying a setting'; echo '# mine' >>{DNSMASQ_CONFIG}"))?;
    host.power_off()?;
    cluster.wait_for_node("w2", "to be missed", |it| !it.connected)?;
    host.power_on()?;

    // A new agent looks for drift in a step before it says how that step is.
    cluster.wait_for_node("w2", "to have checked dnsmasq", |it| is_in_state(it, "dnsmasq", "healthy"))?;
    assert_eq!(host.run(&["cat", DNSMASQ_CONFIG])?, format!("{original}\n# mine"), "the edit should stay");
    shows(&cluster.towline("status")?, &["w2: on hold: trying a setting", "towline-agent release"])?;

    host.sh("towline-agent release")?;
    repair(cluster, "w2", &format!("{DNSMASQ_CONFIG} was edited"))?;
    assert_eq!(host.run(&["cat", DNSMASQ_CONFIG])?, original);
    cluster.wait_for_node("w2", "to be off hold and healthy", |it| {
        it.hold.is_none() && it.steps.values().all(|step| step.state == "healthy")
    })
}

/// Waits until the node reports a repair with these words, and returns the whole report.
fn repair(cluster: &Cluster, node: &str, words: &str) -> Result<String> {
    cluster.wait_to_find(&format!("{node} to report {words:?}"), |status| {
        let repairs = &status.nodes.iter().find(|it| *it.name == *node)?.repairs;
        repairs.iter().find(|it| it.what.contains(words)).map(|it| it.what.clone())
    })
}
