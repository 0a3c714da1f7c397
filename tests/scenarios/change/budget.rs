//! A disruption budget is named and never forced.

use anyhow::Result;
use serde_json::json;
use towline_lab::{KUBERNETES, KUBERNETES_NEXT};
use towline_plan::{advance::Phase, view::RolloutPhase};
use towline_scenarios::{
    cluster::{Cluster, version_of, waits_because},
    load::web,
    shows,
};

use crate::upgrade::KUBERNETES_STEPS;

const BUDGET: &str = "keep-the-ledger";

/// Only a minor upgrade drains nodes, so these behaviours share one.
pub fn a_budget_stalls_one_node_and_abort_lifts_only_towlines_cordons(cluster: &mut Cluster) -> Result<()> {
    let pod = json!({
        "containers": [web::container("exec sleep 2147483647")],
        "nodeSelector": {"kubernetes.io/hostname": "w1"},
        "terminationGracePeriodSeconds": 1,
    });
    let objects = json!([web::budget(BUDGET, "ledger"), web::workload("Deployment", "ledger", pod)]);
    web::deploy(&cluster.lab, "deployment/ledger", &objects)?;
    let protected = ledger_pods(cluster)?;
    cluster.kubectl("cordon cp1")?;
    let spec = cluster.spec().kubernetes(KUBERNETES_NEXT);
    cluster.apply(&spec, "--allow one-way --detach")?;

    abort_lifts_only_towlines_cordons(cluster)?;
    other_nodes_go_ahead(cluster)?;
    assert_eq!(ledger_pods(cluster)?, protected, "the protected pod was evicted");
    resume_finishes_without_the_budget(cluster)
}

fn abort_lifts_only_towlines_cordons(cluster: &Cluster) -> Result<()> {
    cluster
        .wait_for_node("w1", "to name the budget", |it| it.turn == Some(Phase::Drain) && waits_because(it, BUDGET))?;
    assert_eq!(cordoned(cluster)?, ["cp1", "w1"], "cordons during the drain");
    shows(&cluster.towline("status")?, &[BUDGET, "cannot be evicted"])?;

    cluster.towline("rollout abort")?;
    cluster.comes_to(RolloutPhase::Aborted)?;
    assert_eq!(cordoned(cluster)?, ["cp1"], "cordons after the abort");
    let taints = cluster.kubectl("get nodes --output=jsonpath={.items[*].spec.taints[*].key}")?;
    assert!(!taints.contains("towline.io"), "Towline has left a taint: {taints}");
    Ok(())
}

fn other_nodes_go_ahead(cluster: &Cluster) -> Result<()> {
    cluster.towline("rollout resume")?;
    for node in ["w2", "cp1"] {
        let upgraded = Some(KUBERNETES_NEXT);
        cluster.wait_for_node(node, "to go ahead", |it| it.turn.is_none() && version_of(it, "kubelet") == upgraded)?;
    }
    cluster.wait_for_node("w1", "to stay behind, and name the budget", |it| {
        waits_because(it, BUDGET) && version_of(it, "kubelet") == Some(KUBERNETES)
    })
}

fn resume_finishes_without_the_budget(cluster: &Cluster) -> Result<()> {
    cluster.towline("rollout abort")?;
    cluster.comes_to(RolloutPhase::Aborted)?;
    cluster.kubectl(&format!("delete poddisruptionbudget {BUDGET}"))?;
    cluster.towline("rollout resume")?;
    cluster.comes_to(RolloutPhase::Complete)?;
    cluster.runs(&KUBERNETES_STEPS, KUBERNETES_NEXT)?;
    assert_eq!(cordoned(cluster)?, ["cp1"], "the operator's cordon should outlast that node's own drain");
    Ok(())
}

fn ledger_pods(cluster: &Cluster) -> Result<String> {
    cluster.kubectl("get pods --selector=app=ledger --output=name")
}

fn cordoned(cluster: &Cluster) -> Result<Vec<String>> {
    let nodes = cluster.kubectl("get nodes --field-selector=spec.unschedulable=true --output=name")?;
    Ok(nodes.lines().map(|it| it.trim_start_matches("node/").into()).collect())
}
