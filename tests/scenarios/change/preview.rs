//! `apply` does what was previewed and allowed, and no more.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_lab::{Spec, paths};
use towline_scenarios::{cluster::Cluster, restarts::Restarts, shows};

use crate::refusal::refused;

fn with_file(cluster: &Cluster, path: &str, content: Value) -> Spec {
    cluster.spec().components(json!({"host": {"files": {path: content}}}))
}

pub fn a_saved_plan_is_applied_and_a_stale_one_refused(cluster: &mut Cluster) -> Result<()> {
    let [first, second] = ["first", "second"].map(|text| with_file(cluster, "/etc/greeting", json!(text)));
    cluster.plan(&first, "--out first.plan")?;
    cluster.plan(&second, "--out second.plan")?;
    cluster.towline("apply --plan first.plan --timeout 2m")?;
    let printed = cluster.towline_fails("apply --plan second.plan --timeout 2m")?;
    shows(&printed, &["the preview is stale", "has been published", "plan again"])?;
    for host in &cluster.hosts {
        assert_eq!(host.sh("cat /etc/greeting")?, "first", "on {}", host.name);
    }
    shows(&cluster.apply(&first, "")?, &["nothing to change"])?;
    Ok(())
}

pub fn a_secret_reaches_the_nodes_and_no_preview(cluster: &mut Cluster) -> Result<()> {
    const SECRET: &str = "correct-horse-battery-staple";
    fs::write(paths::hub().join("password.txt"), SECRET)?;
    let spec = with_file(cluster, "/etc/password", json!({"file": "password.txt"}));
    let shown = [
        cluster.plan(&spec, "--out secret.plan")?,
        cluster.plan(&spec, "-o json")?,
        fs::read_to_string(paths::hub().join("secret.plan"))?,
        cluster.apply(&spec, "")?,
    ];
    for text in shown {
        shows(&text, &["/etc/password", "(secret file:password.txt"])?;
        assert!(!text.contains(SECRET), "the secret shows in:\n{text}");
    }
    assert_eq!(cluster.lab.host("w1")?.sh("cat /etc/password")?, SECRET);
    Ok(())
}

pub fn a_removal_needs_allowing(cluster: &mut Cluster) -> Result<()> {
    let (host, mut spec) = (cluster.lab.host("w1")?, with_file(cluster, "/etc/passing", json!("here")));
    cluster.apply(&spec, "")?;
    spec.0["components"]["host"]["files"].as_object_mut().context("the spec has no files")?.remove("/etc/passing");

    shows(&refused(cluster, &spec, "")?, &["/etc/passing is removed from", "fix: pass --allow removal"])?;
    assert_eq!(host.sh("cat /etc/passing")?, "here");
    cluster.apply(&spec, "--allow removal")?;
    assert_eq!(host.try_sh("ls /etc/passing")?.stdout, "", "the file should be gone");
    Ok(())
}

pub fn only_and_limit_confine_a_change(cluster: &mut Cluster) -> Result<()> {
    let kube_proxy = json!({"nodes": {"w1": {"components": {"kubeProxy": {"env": {"MARK": "scope"}}}}}});
    let spec = cluster.spec_restarting(&["w1", "w2"], "scope").merge(kube_proxy);
    shows(&refused(cluster, &spec, "--only dnsmask --limit w3")?, &["names no component", "names no node"])?;

    let restarts = Restarts::from_now(cluster)?;
    cluster.apply(&spec, "--only dnsmasq --limit w1")?;
    restarts.are(cluster, &["w1 dnsmasq"])?;
    cluster.apply(&spec, "")?;
    restarts.are(cluster, &["w1 dnsmasq", "w1 kube-proxy", "w2 dnsmasq"])
}
