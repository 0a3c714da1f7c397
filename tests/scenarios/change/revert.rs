//! A change that does not turn healthy is put back, with no person's help.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_lab::wait_for;
use towline_plan::view::RolloutPhase;
use towline_scenarios::{
    cluster::{Cluster, PATIENCE, is_in_state},
    restarts::Restarts,
    shows,
};

const COMPLAINT: &str = "unknown flag: --no-such-flag";

fn bad_flag(component: &str) -> Value {
    json!({component: {"args": {"no-such-flag": "on"}}})
}

pub fn a_bad_api_server_flag_is_undone_on_the_first_node(cluster: &mut Cluster) -> Result<()> {
    is_undone_on_the_first_node(cluster, "apiserver", "kube-apiserver")
}

pub fn a_kubelet_that_exits_is_undone_on_the_first_node(cluster: &mut Cluster) -> Result<()> {
    is_undone_on_the_first_node(cluster, "kubelet", "kubelet")
}

fn is_undone_on_the_first_node(cluster: &mut Cluster, component: &str, step: &str) -> Result<()> {
    let (good, restarts) = (cluster.spec(), Restarts::from_now(cluster)?);
    let printed = cluster.apply_fails(&good.clone().components(bad_flag(component)), "")?;
    shows(&printed, &[COMPLAINT, "the node is back on what it ran before", "was rolled back"])?;

    let node = cluster.status()?.failure.context("status shows no failure")?.target.to_string();
    shows(&printed, &[&format!("{step} failed on {node}")])?;
    let touched = Vec::from_iter(restarts.counts(cluster)?.into_keys());
    assert_eq!(touched, [format!("{node} {step}")], "only the canary should have restarted:\n{printed}");
    for host in &cluster.hosts {
        let left = host.try_sh("grep -rl no-such-flag /etc/systemd/system")?.stdout;
        assert_eq!(left, "", "the flag is still on {}", host.name);
    }
    cluster.wait_for_node(&node, "to be healthy", |it| is_in_state(it, step, "healthy"))?;
    shows(&cluster.apply(&good, "")?, &["nothing to change"])?;
    Ok(())
}

pub fn the_agent_reverts_with_the_controller_gone(cluster: &mut Cluster) -> Result<()> {
    let (good, host) = (cluster.spec(), cluster.lab.host("w2")?);
    cluster.apply(&good.clone().merge(json!({"nodes": {"w2": {"components": bad_flag("kubelet")}}})), "--detach")?;
    cluster.wait_for_node("w2", "to start the bad kubelet", |it| is_in_state(it, "kubelet", "starting"))?;
    cluster.lab.kill_controller()?;

    // The first line keeps the old kubelet, before it has been replaced, from passing for the revert.
    let reverted = format!(
        "journalctl --unit=kubelet | grep -q -e '{COMPLAINT}'
         if grep no-such-flag /etc/systemd/system/kubelet.service; then exit 1; fi
         systemctl is-active kubelet"
    );
    wait_for("w2 to put its kubelet back", PATIENCE, || host.sh(&reverted))?;

    cluster.lab.start_controller()?;
    cluster.comes_to(RolloutPhase::RolledBack)?;
    shows(&cluster.towline("rollout status")?, &["kubelet failed on w2", COMPLAINT])?;
    cluster.wait("every agent to connect", |status| status.nodes.iter().all(|it| it.connected))?;
    cluster.apply(&good, "").map(drop)
}
