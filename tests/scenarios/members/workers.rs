//! Workers that are removed from the spec, and a pool's that just vanish.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_lab::{Host, wait_for};
use towline_scenarios::{
    IDENTITY, PATIENCE,
    cluster::Cluster,
    load::{Writer, web},
    shows, wait_for_nodes,
};

fn pod_range(cluster: &Cluster, node: &str) -> Result<String> {
    wait_for("the Node", PATIENCE, || cluster.kubectl(&format!("get node {node} --output=jsonpath={{.spec.podCIDR}}")))
}

fn comes_to_be_clean(host: &Host) -> Result<()> {
    let script = format!("test ! -e {IDENTITY}; test ! -e /etc/kubernetes; ! systemctl is-active kubelet");
    wait_for(&format!("{} to be clean", host.name), PATIENCE, || host.sh(&script).map(drop))
}

pub fn a_removed_worker_is_drained_and_cleaned(
    cluster: &mut Cluster,
    writer: &mut Writer,
    range: &mut String,
) -> Result<()> {
    let on_w2 = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["w2"]});
    let preferred = json!([{"weight": 100, "preference": {"matchExpressions": [on_w2]}}]);
    let pod = json!({
        "containers": [web::container("exec sleep 2147483647")],
        "terminationGracePeriodSeconds": 1,
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    });
    web::deploy(&cluster.lab, "deployment/tenant", &web::workload("Deployment", "tenant", pod))?;
    let home = |it: &Cluster| it.kubectl("get pods --selector=app=tenant --output=jsonpath={.items[*].spec.nodeName}");
    assert_eq!(home(cluster)?, "w2");

    *range = pod_range(cluster, "w2")?;
    let mut spec = cluster.spec().merge(json!({"groups": {"spot": {"forgetAfterSeconds": 5}}}));
    spec.0["nodes"].as_object_mut().context("the spec has no nodes")?.remove("w2");
    shows(&cluster.apply_fails(&spec, "")?, &["nothing was changed", "--allow removal"])?;
    cluster.apply(&spec, "--allow removal")?;

    assert_eq!(home(cluster)?, "w1");
    wait_for_nodes(&cluster.lab.host("w1")?, &["cp1", "cp2", "cp3", "w1"])?;
    comes_to_be_clean(&cluster.lab.host("w2")?)?;
    writer.is_unharmed(&cluster.lab)
}

pub fn a_pools_node_takes_the_range_and_vanishes(cluster: &Cluster, range: &str) -> Result<()> {
    let w2 = cluster.lab.host("w2")?;
    cluster.lab.join(&w2, &cluster.towline("token create --group spot")?)?;
    wait_for_nodes(&w2, &["cp1", "cp2", "cp3", "w1", "w2"])?;
    assert_eq!(pod_range(cluster, "w2")?, range);
    w2.power_off()
}

pub fn the_vanished_node_is_forgotten_and_cleans_itself(cluster: &Cluster) -> Result<()> {
    cluster.wait("w2 to be forgotten", |status| status.nodes.iter().all(|it| *it.name != *"w2"))?;
    let w2 = cluster.lab.host("w2")?;
    w2.power_on()?;
    comes_to_be_clean(&w2)?;
    let nodes = cluster.kubectl("get nodes --output=name")?;
    ensure!(nodes == "node/cp2\nnode/cp3\nnode/w1", "the Nodes are:\n{nodes}");
    Ok(())
}
