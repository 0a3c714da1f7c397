//! Jobs that must pass around each node's turn.

use anyhow::Result;
use serde_json::{Value, json};
use towline_lab::cache::images::BUSYBOX;
use towline_plan::view::RolloutPhase;
use towline_scenarios::{cluster::Cluster, restarts::Restarts, shows};

fn gate(script: &str) -> Value {
    json!({"image": BUSYBOX, "command": ["sh", "-c", script]})
}

pub fn gates_run_before_and_after_a_node(cluster: &mut Cluster) -> Result<()> {
    let (spec, restarts) = (cluster.spec_restarting(&["w1"], "passing-gates"), Restarts::from_now(cluster)?);
    let gates = json!({"before": gate("echo before $NODE_NAME"), "after": gate("echo after $NODE_NAME")});
    cluster.apply(&spec.clone().merge(json!({"rollout": {"gates": gates}})), "")?;
    restarts.are(cluster, &["w1 dnsmasq"])?;
    for when in ["before", "after"] {
        let job = cluster.kubectl(&format!("get jobs -n kube-system --selector=towline.io/gate={when} -o name"))?;
        assert_eq!(job.lines().count(), 1, "there should be one Job {when} the node: {job:?}");
        assert_eq!(cluster.kubectl(&format!("logs -n kube-system {job}"))?, format!("{when} w1"));
    }
    cluster.apply(&spec, "").map(drop)
}

pub fn a_failed_gate_halts_the_rollout_until_it_is_resumed(cluster: &mut Cluster) -> Result<()> {
    let (spec, restarts) = (cluster.spec_restarting(&["w1"], "failing-gate"), Restarts::from_now(cluster)?);
    let before = gate("timeout 5 wget -qO- http://page.default 2>/dev/null || { echo the page is down; exit 1; }");
    let printed = cluster.apply_fails(&spec.clone().merge(json!({"rollout": {"gates": {"before": before}}})), "")?;
    shows(&printed, &["gate failed on w1", "the page is down", "towline rollout resume"])?;
    restarts.are(cluster, &[])?;

    cluster.lab.deploy_page()?;
    cluster.lab.fetch_page()?;
    cluster.towline("rollout resume")?;
    cluster.comes_to(RolloutPhase::Complete)?;
    restarts.are(cluster, &["w1 dnsmasq"])?;

    // They would stall a later drain.
    cluster.kubectl("delete pods page client --wait=false")?;
    cluster.apply(&spec, "").map(drop)
}
