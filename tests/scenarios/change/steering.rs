//! The operator decides when nodes change, and which.

use anyhow::Result;
use serde_json::json;
use towline_common::unix_seconds;
use towline_plan::view::RolloutPhase;
use towline_scenarios::{
    cluster::{Cluster, waits_because},
    restarts::Restarts,
    shows,
};

pub fn a_closed_window_holds_restarts_back(cluster: &mut Cluster) -> Result<()> {
    // 1970 began on a Thursday, so this is always three days from now.
    let day = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"][usize::try_from(unix_seconds() / 86_400 % 7)?];
    let closed = format!("{day} 02:00-03:00");
    let (spec, restarts) = (cluster.spec_restarting(&["w1"], "window"), Restarts::from_now(cluster)?);
    let within = |window: &str| spec.clone().merge(json!({"rollout": {"windows": [window]}}));

    cluster.apply(&within(&closed), "--detach")?;
    cluster.wait_for_node("w1", "to wait for the window", |it| waits_because(it, "maintenance window"))?;
    shows(&cluster.towline("status")?, &[&closed])?;
    restarts.are(cluster, &[])?;

    cluster.apply(&within("00:00-24:00"), "")?;
    restarts.are(cluster, &["w1 dnsmasq"])
}

pub fn a_pause_starts_no_node_and_a_skip_leaves_one_out(cluster: &mut Cluster) -> Result<()> {
    let (spec, restarts) = (cluster.spec_restarting(&["w1", "w2"], "pause"), Restarts::from_now(cluster)?);
    // The hold keeps the rollout from ending before it can be paused.
    let host = cluster.lab.host("w2")?;
    host.sh("towline-agent hold --reason waiting")?;
    cluster.wait_for_node("w2", "to be on hold", |it| it.hold.is_some())?;
    cluster.apply(&spec, "--detach")?;
    cluster.wait_for_node("w1", "to finish", |it| it.turn.is_none() && it.waiting.is_empty())?;

    cluster.towline("rollout pause")?;
    host.sh("towline-agent release")?;
    cluster.wait_for_node("w2", "to wait for the pause alone", |it| waits_because(it, "the rollout is paused"))?;
    cluster.comes_to(RolloutPhase::Paused)?;
    restarts.are(cluster, &["w1 dnsmasq"])?;

    cluster.towline("rollout skip w2")?;
    cluster.towline("rollout resume")?;
    shows(&cluster.towline("rollout watch --timeout 2m")?, &["is complete", "skipped w2"])?;
    restarts.are(cluster, &["w1 dnsmasq"])?;

    cluster.apply(&spec, "")?;
    restarts.are(cluster, &["w1 dnsmasq", "w2 dnsmasq"])
}
