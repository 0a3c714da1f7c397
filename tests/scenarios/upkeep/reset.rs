//! `towline-agent reset` and `towline reset`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Host, cache::images::BUSYBOX, paths, wait_for};
use towline_plan::{
    spec::{CONTROL_PLANE, ETCD, WORKER},
    view::RolloutPhase,
};
use towline_scenarios::{IDENTITY, PATIENCE, cluster::Cluster, fails, load::Writer, shows};

use crate::{listing::Listing, maintenance::lines};

const FOREIGN_RULE: &str = "-A OUTPUT -d 192.0.2.1/32 -j RETURN";

fn run_pod(cluster: &Cluster, name: &str, mut container: Value, volumes: Value) -> Result<()> {
    (container["name"], container["image"]) = (name.into(), BUSYBOX.into());
    let spec = json!({"nodeSelector": {"kubernetes.io/hostname": "w2"}, "containers": [container], "volumes": volumes});
    cluster.lab.kubectl_apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}))?;
    let ready = format!("wait --timeout=10s --for=condition=Ready pod/{name}");
    wait_for(&format!("the pod {name} to run"), PATIENCE, || cluster.kubectl(&ready).map(drop))
}

/// With a host port, a token, a link that leads out of its scratch space, and a volume that kubelet binds from the
/// very disk that it keeps pods on. Returns where that is mounted.
fn run_pod_with_a_volume(cluster: &Cluster, host: &Host) -> Result<String> {
    host.write("/var/volume/part/data", "precious")?;
    let (size, modes) = (json!({"storage": "1Mi"}), ["ReadWriteOnce"]);
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [host.name]});
    cluster.lab.kubectl_apply(&json!([
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume"}, "spec": {
            "capacity": size, "accessModes": modes, "local": {"path": "/var/volume"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "volume"}, "spec": {
            "resources": {"requests": size}, "accessModes": modes, "volumeName": "volume", "storageClassName": "",
        }},
    ]))?;
    let container = json!({
        "command": ["sh", "-ec", "ln -sfn /var/volume /scratch/out; exec sleep 2147483647"],
        "ports": [{"containerPort": 80, "hostPort": 8080}],
        "volumeMounts": [{"name": "volume", "mountPath": "/part", "subPath": "part"}, {"name": "scratch", "mountPath": "/scratch"}],
    });
    let volumes = json!([{"name": "volume", "persistentVolumeClaim": {"claimName": "volume"}}, {"name": "scratch", "emptyDir": {}}]);
    run_pod(cluster, "keeper", container, volumes)?;
    host.sh("findmnt --raw --noheadings --output TARGET | grep local-volume/volume")
}

pub fn a_worker_is_left_as_it_was_but_for_a_volume_and_a_foreign_rule(
    cluster: &mut Cluster,
    bare: &Listing,
) -> Result<()> {
    let w2 = cluster.lab.host("w2")?;
    let volume = run_pod_with_a_volume(cluster, &w2)?;
    w2.sh(&format!("iptables --wait -t nat {FOREIGN_RULE}"))?;
    wait_for("all kinds of rules", PATIENCE, || {
        shows(&w2.sh("iptables-save")?, &["KUBE-SVC-", "KUBE-FIREWALL", "CNI-DN-"])
    })?;

    let listed = w2.sh("towline-agent reset --dry-run")?;
    shows(&listed, &["remove unit kubelet.service", &format!("{volume} stays mounted")])?;
    fails(w2.command("towline-agent").arg("reset"), "", &["nothing was changed", "--yes"])?;
    w2.sh(&format!("systemctl is-active kubelet towline-agent; test -e {IDENTITY}"))?;
    // The pod ignores SIGTERM, so the first run is cut short while it waits for that.
    w2.sh("towline-agent reset --yes >/dev/null 2>&1 & while systemctl -q is-active kubelet && kill -0 $!; do sleep 0.1; done; kill -9 $!; wait")?;
    shows(&w2.sh("towline-agent reset --yes 2>&1")?, &["This host is reset", "towline node replace"])?;

    assert_eq!(w2.sh(&format!("cat /var/volume/part/data {volume}/part/data"))?, "preciousprecious");
    w2.sh(&format!("iptables --wait -t nat {}", FOREIGN_RULE.replace("-A", "-C")))?;
    bare.comes_back(&w2, |line| match *line.split(' ').collect::<Vec<_>>() {
        ["file" | "mount", path, ..] => {
            [&volume, "/var/volume"].iter().any(|it| Path::new(path).starts_with(it) || Path::new(it).starts_with(path))
        }
        _ => line == format!("rule {FOREIGN_RULE}"),
    })
}

pub fn the_worker_joins_again_and_runs_a_pod(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    let (lab, w2) = (&cluster.lab, cluster.lab.host("w2")?);
    let patched = lines(&w2, "patched")?;
    cluster.towline("node replace w2 --force --yes --allow removal --detach")?;
    lab.join(&w2, &lab.token("w2")?)?;
    cluster.comes_to(RolloutPhase::Complete)?;
    run_pod(
        cluster,
        "newcomer",
        json!({"command": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]}),
        json!([]),
    )?;
    assert_eq!(lines(&w2, "patched")?, patched);
    assert_eq!(w2.sh("cat /var/volume/part/data")?, "precious");
    writer.is_unharmed(lab)
}

pub fn the_whole_cluster_goes_and_its_data_stays(cluster: &mut Cluster, bare: &Listing) -> Result<()> {
    let [cp1, w1] = [cluster.lab.host("cp1")?, cluster.lab.host("w1")?];
    w1.sh(&format!("/opt/towline/bin/ctr -n theirs images pull --hosts-dir /etc/containerd/certs.d {BUSYBOX}"))?;
    cluster.towline("etcd snapshot")?;
    shows(&cluster.towline_fails("reset --yes")?, &["cluster lab is destroyed", "--allow removal"])?;
    cluster.towline("reset --yes --allow removal --timeout 5m")?;

    bare.comes_back(&cp1, |line| line.starts_with("file /var/lib/etcd"))?;
    assert_eq!(cp1.sh("cd /var/lib/etcd; ls; ls */member")?, "towline-aside-1\nsnap\nwal");
    for host in &cluster.hosts {
        wait_for("the agent to be gone", PATIENCE, || {
            host.sh("test ! -e /var/lib/towline-agent; test ! -e /etc/kubernetes; ! systemctl is-active towline-agent")
        })?;
    }
    ensure!(!w1.sh("find /var/lib/containerd -name busybox")?.is_empty(), "another user's image is gone");
    shows(&cluster.towline_fails("status")?, &["no cluster"])?;
    let kept = cluster
        .lab
        .hub()
        .sh(&format!("cd {}; find retired snapshots/lab.* -type f", paths::controller_data().display()))?;
    shows(&kept, &[".db", "encryption-1.json"])
}

pub fn the_name_is_installed_afresh_on_no_old_data(cluster: &mut Cluster) -> Result<()> {
    let (lab, cp1) = (&cluster.lab, cluster.lab.host("cp1")?);
    lab.join(&cp1, &lab.token("cp1")?)?;
    shows(&lab.apply(&lab.spec()?.node("cp1", &[ETCD, CONTROL_PLANE, WORKER]))?, &["Plan 1 is complete"])?;
    let stored = cluster.kubectl("get configmaps --output=name")?;
    ensure!(!stored.contains("write-"), "the new cluster has the old one's data:\n{stored}");
    cp1.sh("test -d /var/lib/etcd/towline-aside-1/member/wal").map(drop)
}
