//! etcd's members and the API servers, by etcd's and Kubernetes' own word.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_lab::{Host, wait_for};
use towline_plan::{
    spec::{CONTROL_PLANE, ETCD},
    view::RolloutPhase,
};
use towline_scenarios::{ETCDCTL, PATIENCE, cluster::Cluster, items, load::Writer, shows, wait_for_nodes};

/// Each member's id, by its name. Exactly these must vote.
fn voters(asked: &Host, expected: &[&str]) -> Result<BTreeMap<String, Value>> {
    let listed = wait_for("etcd", PATIENCE, || asked.sh(&format!("{ETCDCTL} member list --write-out=json")))?;
    let listed: Value = serde_json::from_str(&listed)?;
    ensure!(items(&listed["members"]).all(|it| it["isLearner"] != true), "a learner is left: {listed}");
    let name = |member: &Value| member["name"].as_str().unwrap_or_default().to_owned();
    let ids: BTreeMap<_, _> = items(&listed["members"]).map(|it| (name(it), it["ID"].clone())).collect();
    ensure!(ids.keys().eq(expected), "the members are {listed}");
    Ok(ids)
}

fn etcd_run(host: &Host) -> Result<String> {
    host.sh("systemctl show --value --property=InvocationID etcd")
}

pub fn one_host_grows_to_three(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    let cp1 = cluster.lab.host("cp1")?;
    let run = etcd_run(&cp1)?;
    cluster.lab.enrol(&cluster.lab.boot(&["cp2", "cp3"])?)?;
    cluster.apply(&cluster.spec().five_nodes(), "")?;
    voters(&cp1, &["cp1", "cp2", "cp3"])?;
    ensure!(etcd_run(&cp1)? == run, "the first member was restarted");
    wait_for_nodes(&cp1, &["cp1", "cp2", "cp3", "w1", "w2"])?;
    writer.is_unharmed(&cluster.lab)
}

pub fn a_destroyed_host_is_replaced(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    const MEMBERS: [&str; 3] = ["cp1", "cp2", "cp3"];
    let (lab, cp2) = (&cluster.lab, cluster.lab.host("cp2")?);
    let old = voters(&cp2, &MEMBERS)?;
    shows(&cluster.towline_fails("node replace cp1 --yes --allow removal")?, &["seems alive and well"])?;

    lab.host("cp1")?.remove()?;
    cluster.wait_for_node("cp1", "to be missed", |it| !it.connected)?;
    lab.fetch_kubeconfig()?;
    writer.has_lost_nothing(lab)?;
    cluster.towline("node replace cp1 --force --yes --allow removal --detach")?;
    lab.enrol(&lab.boot(&["cp1"])?)?;
    cluster.comes_to(RolloutPhase::Complete)?;

    let new = voters(&lab.host("cp1")?, &MEMBERS)?;
    ensure!(MEMBERS.map(|it| new[it] == old[it]) == [false, true, true], "the ids went from {old:?} to {new:?}");
    wait_for_nodes(&cp2, &["cp1", "cp2", "cp3", "w1", "w2"])?;
    shows(&cluster.plan(&cluster.spec(), "")?, &["nothing to change"])?;
    writer.has_lost_nothing(lab)
}

/// On the way down cp1 leaves altogether, and cp3 gives up one role and keeps the other.
pub fn etcd_grows_to_five_and_shrinks_to_one(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    let [cp1, cp2, cp3] = [cluster.lab.host("cp1")?, cluster.lab.host("cp2")?, cluster.lab.host("cp3")?];
    let three = cluster.spec();
    cluster.lab.enrol(&cluster.lab.boot(&["e1", "e2"])?)?;
    cluster.apply(&three.clone().node("e1", &[ETCD]).node("e2", &[ETCD]), "")?;
    voters(&cp2, &["cp1", "cp2", "cp3", "e1", "e2"])?;
    writer.is_unharmed(&cluster.lab)?;

    let run = etcd_run(&cp2)?;
    let mut one = three.merge(json!({"nodes": {"cp3": {"groups": [CONTROL_PLANE]}}}));
    one.0["nodes"].as_object_mut().context("the spec has no nodes")?.remove("cp1");
    cluster.apply(&one, "--allow removal")?;
    cluster.lab.fetch_kubeconfig()?;
    voters(&cp2, &["cp2"])?;
    ensure!(etcd_run(&cp2)? == run, "the member that stays was restarted");
    cp1.sh("test -d /var/lib/etcd/towline-aside-1/member/wal; test ! -e /etc/kubernetes")?;
    cp3.sh("systemctl is-active kube-apiserver; ! systemctl is-active etcd")?;
    writer.has_lost_nothing(&cluster.lab)
}
