//! A controller that was restored from a backup must not take the nodes back in time with it.

use std::fs;

use anyhow::Result;
use towline_lab::{Run, paths};
use towline_plan::view::RolloutPhase;
use towline_scenarios::{cluster::Cluster, restarts::Restarts, shows};

pub fn a_controller_on_older_data_freezes_until_it_is_thawed(cluster: &mut Cluster) -> Result<()> {
    let (data, backup) = (paths::controller_data(), paths::hub().join("controller-backup"));
    cluster.lab.stop_controller()?;
    cluster.lab.hub().command("cp").arg("--archive").args([&data, &backup]).run()?;
    start_controller(cluster)?;
    let spec = cluster.spec_restarting(&["w1"], "after-the-backup");
    cluster.apply(&spec, "")?;

    let restarts = Restarts::from_now(cluster)?;
    cluster.lab.stop_controller()?;
    fs::remove_dir_all(&data)?;
    fs::rename(&backup, &data)?;
    start_controller(cluster)?;
    cluster.comes_to(RolloutPhase::Frozen)?;
    shows(&cluster.towline("status")?, &["holds a newer assignment", "towline rollout resume --thaw"])?;
    shows(&cluster.towline_fails("rollout resume")?, &["the cluster is frozen"])?;
    shows(&cluster.towline_fails("rollout resume --thaw")?, &["apply the spec that the cluster runs"])?;

    cluster.apply(&spec, "--detach")?;
    cluster.towline("rollout resume --thaw")?;
    cluster.comes_to(RolloutPhase::Complete)?;
    restarts.are(cluster, &[])?;

    // The node that was ahead takes orders again.
    let spec = cluster.spec_restarting(&["w1"], "after-the-thaw");
    cluster.apply(&spec, "")?;
    restarts.are(cluster, &["w1 dnsmasq"])
}

fn start_controller(cluster: &Cluster) -> Result<()> {
    cluster.lab.start_controller()?;
    cluster.wait("every agent to connect", |status| status.nodes.iter().all(|it| it.connected))
}
