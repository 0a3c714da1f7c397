//! An upgrade finishes by itself, whichever of its parts is killed on the way.

use anyhow::{Context, Result};
use towline_lab::{Host, KUBERNETES_NEXT};
use towline_plan::{advance::Phase, view::RolloutPhase};
use towline_scenarios::cluster::{Cluster, is_in_state, is_moving};

use crate::upgrade::KUBERNETES_STEPS;

/// One death in each of a minor upgrade's three passes.
pub fn an_upgrade_outlasts_the_controller_a_host_and_an_agent(cluster: &mut Cluster) -> Result<()> {
    let spec = cluster.spec().kubernetes(KUBERNETES_NEXT);
    let first = cluster.preview(&spec)?.passes.first().context("the preview has no pass")?.plan;
    cluster.apply(&spec, "--allow one-way --detach")?;

    caught_changing(cluster, first, "kube-apiserver")?;
    cluster.lab.kill_controller()?;
    cluster.lab.start_controller()?;

    let host = caught_changing(cluster, first + 1, "kube-apiserver")?;
    host.power_off()?;
    cluster.wait_for_node(&host.name, "to be missed", |it| !it.connected)?;
    host.power_on()?;

    // systemd starts it again.
    caught_changing(cluster, first + 2, "kubelet")?.sh("systemctl kill --signal=KILL towline-agent")?;

    cluster.comes_to(RolloutPhase::Complete)?;
    cluster.runs(&KUBERNETES_STEPS, KUBERNETES_NEXT)?;
    let nodes = cluster.kubectl("get nodes --no-headers")?;
    // A cordon would show as `Ready,SchedulingDisabled`.
    let done = nodes.lines().filter(|it| it.contains(" Ready ") && it.contains(&format!("v{KUBERNETES_NEXT}")));
    assert_eq!(done.count(), cluster.hosts.len(), "every node should be Ready, upgraded and uncordoned:\n{nodes}");
    Ok(())
}

/// Waits until some node is in the middle of switching this step, in this plan.
fn caught_changing(cluster: &Cluster, plan: u64, step: &str) -> Result<Host> {
    let what = format!("a node to change {step} in plan {plan}");
    let caught = cluster.wait_to_find(&what, |status| {
        if status.plan > plan || !is_moving(status.phase) {
            return Some(None);
        }
        let mut nodes = status.nodes.iter().filter(|_| status.plan == plan);
        nodes.find(|it| it.turn == Some(Phase::Change) && is_in_state(it, step, "starting")).cloned().map(Some)
    })?;
    let node = caught.with_context(|| format!("it is too late for {what}:\n{}", cluster.describe()))?;
    cluster.lab.host(&node.name)
}
