//! etcd's snapshots, its defragmentation, and a restore after two of its three disks are lost.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Host, Lab, in_parallel, wait_for};
use towline_plan::view::RolloutPhase;
use towline_scenarios::{
    ETCDCTL, PATIENCE, checks,
    cluster::{Cluster, is_in_state},
    items,
    load::{Writer, all_stored},
    shows,
};

const MEMBERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const QUOTA_MIB: u64 = 24;

#[test]
fn a_cluster_that_loses_two_of_three_etcd_disks_is_restored_by_one_command() {
    let lab = Lab::fresh().unwrap();
    let spec = MEMBERS.iter().fold(lab.spec().unwrap(), |spec, name| spec.node(name, &["etcd", "kube_control_plane"]));
    let spec = spec
        .node("w1", &["kube_node"])
        .components(json!({"etcd": {"config": {"quota-backend-bytes": QUOTA_MIB << 20}}}))
        .merge(json!({"backup": {"interval": "10s", "keep": 2}}));
    let cluster = &Cluster::install(lab, spec).unwrap();
    let writer = &mut Writer::start(cluster.lab.host("w1").unwrap()).unwrap();
    let mut saved = Vec::new();
    checks! {
        defragmenting_harms_no_write[cluster, writer];
        a_full_etcd_shows_its_alarm_and_defragmenting_cures_it[cluster, writer];
        snapshots_are_taken_on_schedule[cluster];
        a_snapshot_can_be_taken_now_and_exported[cluster, writer, &mut saved];
        wiped_members_do_not_start_and_status_says_what_to_do[cluster];
        a_restore_needs_a_sound_snapshot_and_a_confirmation[cluster];
        one_command_restores_every_write_before_the_snapshot[cluster, &saved];
        old_data_is_kept_and_no_snapshot_is_left_on_a_node[cluster];
        a_new_pod_runs[cluster];
        a_disk_from_before_the_restore_does_not_start[cluster];
        a_restore_that_is_stuck_stays_stopped_through_a_reboot[cluster];
        a_member_that_was_off_does_not_come_back[cluster, &saved];
    }
}

fn defragmenting_harms_no_write(cluster: &Cluster, writer: &mut Writer) -> Result<()> {
    shows(&cluster.towline("etcd defrag --yes --timeout 2m")?, &["one at a time, leader last", "is complete"])?;
    shows(&cluster.towline("etcd status")?, &["cp1", "cp2", "cp3", "leader", "follower", "MiB"])?;
    writer.is_unharmed(&cluster.lab)
}

fn a_full_etcd_shows_its_alarm_and_defragmenting_cures_it(cluster: &Cluster, writer: &mut Writer) -> Result<()> {
    let fill = format!("for _ in $(seq 100); do head -c 1000000 /dev/zero | {ETCDCTL} put /lab/filler || exit 0; done");
    let cp1 = cluster.lab.host("cp1")?;
    wait_for("etcd to be full", PATIENCE, || shows(&cp1.try_sh(&fill)?.stderr, &["database space exceeded"]))?;
    wait_for("the alarm", PATIENCE, || shows(&cluster.towline("etcd status")?, &["NOSPACE"]))?;
    wait_for("status to show it", PATIENCE, || {
        shows(&cluster.towline("status")?, &["NOSPACE", "`towline etcd defrag`"])
    })?;
    cluster.towline("etcd defrag --yes --timeout 2m")?;
    cluster.wait("the alarm to go", |status| status.etcd.health.alarms.is_empty())?;
    writer.has_lost_nothing(&cluster.lab)
}

fn snapshots_are_taken_on_schedule(cluster: &Cluster) -> Result<()> {
    wait_for("a scheduled snapshot", PATIENCE, || {
        let all: Value = serde_json::from_str(&cluster.towline("etcd snapshots -o json")?)?;
        let newest = items(&all).find(|it| it["cause"] == "scheduled").context("there is none")?;
        ensure!(newest["contents"]["objects"].as_u64() > Some(100), "{newest}");
        shows(&cluster.towline("status")?, &["The last snapshot of etcd, scheduled-"])
    })
}

fn a_snapshot_can_be_taken_now_and_exported(
    cluster: &Cluster,
    writer: &mut Writer,
    saved: &mut Vec<String>,
) -> Result<()> {
    cluster.kubectl("create secret generic kept --from-literal=word=before")?;
    writer.has_lost_nothing(&cluster.lab)?;
    *saved = writer.acknowledged().to_vec();
    ensure!(!saved.is_empty(), "nothing has been written");
    let taken: Value = serde_json::from_str(&cluster.towline("etcd snapshot -o json")?)?;
    cluster.towline(&format!("etcd export manual-{} --out saved.db", taken["number"]))?;
    shows(
        &cluster.lab.hub().sh("stat -c mode=%a saved.db; sha256sum saved.db")?,
        &["mode=600", taken["sha256"].as_str().context("no digest")?],
    )?;
    shows(&cluster.towline_fails("etcd export --out saved.db")?, &["exists"])?;
    cluster.kubectl("create configmap too-late").map(drop)
}

fn wiped_members_do_not_start_and_status_says_what_to_do(cluster: &Cluster) -> Result<()> {
    let wipe = |host: &Host| {
        host.sh("systemctl kill --signal=STOP etcd; rm -r /var/lib/etcd")?;
        host.power_off()?;
        host.power_on()?;
        wait_for("etcd to refuse", PATIENCE, || host.sh("journalctl -u etcd | grep 'has no permit to fill it'"))
    };
    let wiped = [cluster.lab.host("cp1")?, cluster.lab.host("cp2")?];
    in_parallel(&wiped, wipe)?;
    cluster.wait("both agents to say so", |status| {
        let nodes = || status.nodes.iter();
        nodes().all(|it| it.connected) && nodes().take(2).all(|it| is_in_state(it, "etcd", "unhealthy"))
    })?;
    shows(&cluster.towline("status")?, &["etcd: it has lost its quorum", "`towline etcd restore`"])?;
    for host in &wiped {
        assert_eq!(host.sh("find /var/lib -path '/var/lib/etcd/*'")?, "", "on {}", host.name);
    }
    Ok(())
}

fn a_restore_needs_a_sound_snapshot_and_a_confirmation(cluster: &Cluster) -> Result<()> {
    shows(&cluster.towline("etcd restore --dry-run")?, &["etcd: stop", "the API is down", "is lost"])?;
    shows(&cluster.towline_fails("etcd restore --yes")?, &["nothing was changed", "--allow one-way"])?;
    shows(&cluster.towline_fails("etcd restore nightly --yes")?, &["there is no snapshot \"nightly\""])?;
    cluster.lab.hub().sh("head -c -4096 saved.db > short.db")?;
    shows(&cluster.towline_fails("etcd restore --file short.db --yes --allow one-way")?, &["no whole snapshot"])
}

fn one_command_restores_every_write_before_the_snapshot(cluster: &Cluster, saved: &[String]) -> Result<()> {
    cluster.towline("etcd restore --file saved.db --yes --allow one-way --timeout 4m")?;
    all_stored(&cluster.lab, saved)?;
    let found = wait_for("the Secret", PATIENCE, || cluster.kubectl("get secret kept --output=jsonpath={.data.word}"))?;
    assert_eq!(found, "YmVmb3Jl");
    let names = wait_for("the API", PATIENCE, || cluster.kubectl("get configmaps --output=name"))?;
    ensure!(!names.contains("too-late"), "a write from after the snapshot is still there");
    Writer::start(cluster.lab.host("w1")?)?.has_lost_nothing(&cluster.lab)?;
    shows(&cluster.plan(&cluster.spec(), "")?, &["nothing to change"])
}

fn old_data_is_kept_and_no_snapshot_is_left_on_a_node(cluster: &Cluster) -> Result<()> {
    for (name, aside) in MEMBERS.into_iter().zip(["", "", "towline-aside-1\n"]) {
        assert_eq!(cluster.lab.host(name)?.sh("ls /var/lib/etcd")?, format!("member\n{aside}towline-generation"));
    }
    cluster.lab.host("cp3")?.sh("test -s /var/lib/etcd/towline-aside-1/member/snap/db").map(drop)
}

fn a_new_pod_runs(cluster: &Cluster) -> Result<()> {
    let run = "run greeter --image=lab.test/busybox:1 --restart=Never --command -- echo greetings";
    wait_for("a pod to be accepted", PATIENCE, || cluster.kubectl(run))?;
    wait_for("the pod's log", PATIENCE, || shows(&cluster.kubectl("logs greeter")?, &["greetings"]))
}

fn a_disk_from_before_the_restore_does_not_start(cluster: &Cluster) -> Result<()> {
    let cp3 = cluster.lab.host("cp3")?;
    cp3.sh("cd /var/lib/etcd; systemctl kill --signal=STOP etcd; rm -r member towline-generation; \
            mv towline-aside-1/member .; systemctl kill --signal=KILL etcd")?;
    wait_for("etcd to refuse", PATIENCE, || cp3.sh("journalctl -u etcd | grep 'does not hold the restored data'"))
        .map(drop)
}

/// With cp2 off, and a directory on cp3 where its agent needs a file.
fn a_restore_that_is_stuck_stays_stopped_through_a_reboot(cluster: &Cluster) -> Result<()> {
    let [cp1, cp2, cp3] = [cluster.lab.host("cp1")?, cluster.lab.host("cp2")?, cluster.lab.host("cp3")?];
    cp2.sh("systemctl stop towline-agent")?;
    cp2.power_off()?;
    cluster.wait_for_node("cp2", "to be away", |node| !node.connected)?;
    shows(&cluster.towline_fails("etcd restore --dry-run")?, &["no agent is connected on cp2", "--without cp2"])?;
    cp3.sh("mkdir /var/lib/etcd/towline-generation")?;
    cluster.towline("etcd restore --file saved.db --without cp2 --yes --allow one-way,removal --detach")?;
    cluster.wait_for_node("cp3", "to fail", |node| is_in_state(node, "etcd", "failed"))?;
    cp1.power_off()?;
    cp1.power_on()?;
    let starts = cp1.sh("systemctl show --value --property=InactiveExitTimestampMonotonic etcd kube-apiserver")?;
    ensure!(starts.split_whitespace().eq(["0", "0"]), "they have been started since the reboot: {starts}");
    cp3.sh("rmdir /var/lib/etcd/towline-generation; systemctl restart towline-agent")?;
    cluster.wait("the restore to end", |status| status.phase == RolloutPhase::Complete)
}

fn a_member_that_was_off_does_not_come_back(cluster: &Cluster, saved: &[String]) -> Result<()> {
    let cp2 = cluster.lab.host("cp2")?;
    cp2.power_on()?;
    wait_for("cp2 to lose its etcd", PATIENCE, || cp2.sh("test ! -e /etc/systemd/system/etcd.service"))?;
    let is_off = "test -d /var/lib/etcd/towline-aside-1/member && ! systemctl is-active etcd";
    wait_for("its data to be set aside", PATIENCE, || cp2.sh(is_off))?;
    let members = wait_for("etcd", PATIENCE, || cluster.lab.host("cp1")?.sh(&format!("{ETCDCTL} member list")))?;
    ensure!(members.lines().count() == 2 && !members.contains("cp2"), "{members}");
    all_stored(&cluster.lab, saved)
}
