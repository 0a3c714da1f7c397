//! The controller is lost, and comes back from a backup by the steps of docs/backup.md.

use std::{fs, process::Child};

use anyhow::{Result, ensure};
use towline_lab::{CLUSTER, Run, hub, paths, wait_for};
use towline_plan::view::{RolloutPhase, Status};
use towline_scenarios::{
    PATIENCE,
    cluster::{Cluster, waits_because},
    restarts::Restarts,
    shows, wait_for_agents,
};

pub fn a_backup_holds_the_cluster_and_its_latest_snapshot(cluster: &Cluster) -> Result<()> {
    cluster.towline("backup key backup.key")?;
    cluster.towline("backup create --out backup.age --recipients backup.key.pub")?;
    shows(&cluster.towline("backup verify backup.age --key backup.key")?, &[CLUSTER, ".db"])
}

/// Every node has changed since the backup.
pub fn a_backup_from_before_an_upgrade_downgrades_and_restarts_nothing(cluster: &mut Cluster) -> Result<()> {
    let (restarts, data) = (Restarts::from_now(cluster)?, paths::controller_data());
    let versions = |it: &Cluster| it.kubectl("get nodes -o jsonpath={.items[*].status.nodeInfo.kubeletVersion}");
    let upgraded = versions(cluster)?;
    cluster.lab.kill_controller()?;
    fs::remove_dir_all(&data)?;
    cluster.towline(&format!("restore backup.age --key backup.key --data-dir {}", data.display()))?;
    cluster.lab.start_controller()?;
    cluster.comes_to(RolloutPhase::Frozen)?;
    let is_ahead = |status: &Status| status.nodes.iter().all(|it| it.connected && waits_because(it, "it is ahead"));
    cluster.wait("every node to be listed as ahead", is_ahead)?;
    shows(&cluster.towline("status")?, &["restored from a backup", "w1: it is ahead", "rollout resume --thaw"])?;
    shows(&cluster.towline_fails("rollout resume --thaw")?, &["apply the spec that the cluster runs"])?;

    cluster.apply(&cluster.spec(), "--detach --allow one-way")?;
    wait_for("the thaw", PATIENCE, || cluster.towline("rollout resume --thaw"))?;
    cluster.comes_to(RolloutPhase::Complete)?;
    restarts.are(cluster, &[])?;
    ensure!(versions(cluster)? == upgraded, "the kubelets were {upgraded}");
    shows(&cluster.towline_fails("rollback 1 --yes")?, &["Kubernetes cannot go back to 1.33"])
}

struct Second(Child);

impl Drop for Second {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// One agent goes by hand, as when the first controller is dead, and the first controller sends the rest.
pub fn the_cluster_moves_to_a_controller_with_another_ca(cluster: &mut Cluster) -> Result<()> {
    let (restarts, hub) = (Restarts::from_now(cluster)?, cluster.lab.hub());
    let second = |words: &str| cluster.towline(&format!("--credentials second/admin.json {words}"));
    let status = || anyhow::Ok(serde_json::from_str::<Status>(&second("status -o json")?)?);
    wait_for_agents(&cluster.lab)?;
    cluster.towline("backup create --out backup.age --recipients backup.key.pub")?;
    cluster.towline(&format!("restore backup.age --key backup.key --data-dir second --cluster {CLUSTER}"))?;
    let mut serve = hub.command("towline");
    serve.args(["serve", "--data-dir", "second", "--listen", &format!("{}:7445", hub::ADDRESS)]);
    let _second = Second(serve.stderr(fs::File::create(paths::hub().join("second.log"))?).spawn()?);
    let destination = wait_for("the second controller", PATIENCE, || second("move destination"))?;

    cluster.lab.host("w1")?.command("towline-agent").args(["move", &destination]).run()?;
    cluster.towline(&format!("move to {destination}"))?;
    shows(&cluster.towline("status")?, &["it has moved to the controller at"])?;
    cluster.lab.write_spec(&cluster.spec())?;
    second("apply -f cluster.yaml --yes --detach")?;
    wait_for("every agent to arrive", PATIENCE, || second("rollout resume --thaw"))?;
    restarts.are(cluster, &[])?;

    cluster.lab.write_spec(&cluster.spec_restarting(&["cp1"], "after-the-move"))?;
    second("apply -f cluster.yaml --yes --timeout 3m")?;
    ensure!(status()?.phase == RolloutPhase::Complete, "{}", second("status")?);
    restarts.are(cluster, &["cp1 dnsmasq"])
}
