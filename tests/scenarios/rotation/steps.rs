//! The rotation, as its operator goes through it.

use std::thread;

use anyhow::{Result, anyhow};
use serde_json::json;
use towline_lab::{PAGE, Run, cache::images::BUSYBOX, wait_for};
use towline_scenarios::{CLUSTER_CA, PATIENCE, cluster::Cluster, load::Writer, shows, wait_for_agents};

const ROTATE: &str = "certs rotate --all --ca-cert own.crt --ca-key own.key --yes --timeout 600s";

/// As a company's CA would be: RSA in PKCS#1, under a name with two parts of one type.
const MAKE_CA: &str = "openssl genrsa -traditional -out own.key 2048
    openssl req -x509 -key own.key -days 3650 -subj /DC=test/DC=lab/CN=own -out own.crt";

/// An API server that has just restarted may not be the one that answers.
fn kubectl(cluster: &Cluster, words: &str) -> Result<String> {
    wait_for(words, PATIENCE, || cluster.kubectl(words))
}

fn start_pod(cluster: &Cluster, name: &str) -> Result<()> {
    let container = json!({"name": name, "image": BUSYBOX, "command": ["sleep", "3600"]});
    let spec = json!({"nodeName": "w1", "terminationGracePeriodSeconds": 1, "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    wait_for("the pod to be accepted", PATIENCE, || cluster.lab.kubectl_apply(&pod)).map(drop)
}

/// The rotation waits for this object, and for no other of its kind.
fn is_held_by(cluster: &Cluster, why: &str, object: &str) -> Result<()> {
    cluster.wait(&format!("the rotation to wait for {object}"), |status| {
        let mut reasons = status.waiting.iter().map(|it| &it.blocker.reason);
        reasons.any(|it| it.contains(why) && it.ends_with(&format!(": default/{object}")))
    })
}

pub fn the_first_command_stops_with_both_cas_trusted(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    start_pod(cluster, "first")?;
    cluster.lab.hub().sh(MAKE_CA)?;
    shows(&cluster.towline(ROTATE)?, &["then stop until it is run again"])?;
    shows(&cluster.towline("status")?, &["is not finished"])?;
    // Until now the writer has had a kubeconfig from before. This one has to last to the end.
    writer.is_unharmed(&cluster.lab)?;
    cluster.lab.fetch_kubeconfig()
}

pub fn the_second_waits_for_pods_and_tokens_and_then_finishes(
    cluster: &mut Cluster,
    writer: &mut Writer,
) -> Result<()> {
    let mut command = cluster.lab.hub().command("towline");
    command.args(ROTATE.split(' '));
    let rotating = thread::spawn(move || command.run());

    is_held_by(cluster, "before the new CA was trusted", "first")?;
    start_pod(cluster, "second")?;
    kubectl(cluster, "delete pod first --wait=false --ignore-not-found")?;

    is_held_by(cluster, "pods may hold a token of the old key", "second")?;
    is_held_by(cluster, "Secrets hold a token of the old key", "legacy")?;
    kubectl(cluster, "delete pod second --wait=false --ignore-not-found")?;
    kubectl(cluster, r#"patch secret legacy -p {"data":{"token":null}}"#)?;

    rotating.join().map_err(|_| anyhow!("the command's thread panicked"))??;
    assert_eq!(cluster.status()?.rotating, []);
    let own = cluster.lab.hub().sh("cat own.crt")?;
    for host in &cluster.hosts {
        assert_eq!(host.run(&["cat", CLUSTER_CA])?, own, "on {}", host.name);
    }
    writer.is_unharmed(&cluster.lab)
}

/// CoreDNS can know of the Service only through a token and a CA that still work.
pub fn a_new_pod_finds_a_new_service_by_name(cluster: &mut Cluster) -> Result<()> {
    cluster.lab.deploy_page_on("w1", "w1")?;
    shows(&cluster.lab.fetch_page()?, &[PAGE])
}

pub fn an_agent_that_slept_through_a_rotation_comes_back(cluster: &mut Cluster, writer: &mut Writer) -> Result<()> {
    let w1 = cluster.lab.host("w1")?;
    w1.sh("systemctl stop towline-agent")?;
    cluster.wait_for_node("w1", "to be away", |node| !node.connected)?;
    shows(&cluster.towline("certs rotate towline-ca --yes --force")?, &["when they next connect", "lab/w1"])?;
    w1.sh("systemctl start towline-agent")?;
    wait_for_agents(&cluster.lab)?;
    writer.is_unharmed(&cluster.lab)?;
    eprintln!("{} writes, none failed", writer.acknowledged().len());
    Ok(())
}
