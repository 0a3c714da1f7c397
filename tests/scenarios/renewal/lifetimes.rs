//! What must hold while certificates come and go.

use std::{collections::BTreeMap, thread, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use towline_common::unix_seconds;
use towline_lab::{Host, cache::images::BUSYBOX, in_parallel, wait_for};
use towline_plan::view::{Expiries, ExpiryState, RolloutPhase};
use towline_scenarios::{PATIENCE, cluster::Cluster, invocations, load::Writer, shows};

/// In seconds.
const LIFE: i64 = 120;
const PACE: i64 = 20;

/// The worker that goes off.
const SLEEPER: &str = "w2";

/// As Go and rustls put it, on either side of a connection.
const EXPIRED: &str = "certificate has expired|expired certificate|certificate expired|CertificateExpired";

pub struct Watch {
    /// When the first of the short certificates were signed.
    began: i64,
    went_off: i64,
    /// The journals may speak of no expired certificate from here on.
    clean_from: i64,
    awake: Vec<Host>,
    runs: BTreeMap<String, String>,
}

impl Watch {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let awake: Vec<_> = cluster.hosts.iter().filter(|host| host.name != SLEEPER).cloned().collect();
        let runs = wait_for("every unit to be running", PATIENCE, || invocations(&awake))?;
        Ok(Self { began: 0, went_off: 0, clean_from: 0, runs, awake })
    }

    /// Lets time pass, and stops at the first harm.
    fn until(&self, end: i64, cluster: &Cluster, writer: &mut Writer) -> Result<()> {
        loop {
            thread::sleep(Duration::from_secs((end - unix_seconds()).clamp(0, PACE).unsigned_abs()));
            let is_last = unix_seconds() >= end;
            writer.is_unharmed(&cluster.lab)?;
            in_parallel(&self.awake, |host| self.journal_is_clean(host))?;
            if is_last {
                return Ok(());
            }
        }
    }

    fn journal_is_clean(&self, host: &Host) -> Result<()> {
        let read = format!("journalctl --quiet --since=@{} >/tmp/journal", self.clean_from.max(1));
        let found = host.sh(&format!("{read}; grep -E '{EXPIRED}' /tmp/journal | head -5"))?;
        ensure!(found.is_empty(), "{}'s journal has:\n{found}", host.name);
        Ok(())
    }
}

pub fn list(cluster: &Cluster, flags: &str) -> Result<Expiries> {
    Ok(serde_json::from_str(&cluster.towline(&format!("certs list -o json {flags}"))?)?)
}

/// A Job needs the controller manager, its pod the scheduler and kubelet, and its log the API server's way to kubelet.
pub fn runs_a_job(cluster: &Cluster, node: &str) -> Result<()> {
    let name = format!("{node}-{}", unix_seconds());
    let pod = json!({
        "nodeSelector": {"kubernetes.io/hostname": node},
        "restartPolicy": "OnFailure",
        "containers": [{"name": "main", "image": BUSYBOX, "command": ["echo", "hello", name]}],
    });
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}});
    wait_for("the Job to be accepted", PATIENCE, || cluster.lab.kubectl_apply(&job))?;
    wait_for(&format!("the log of a new pod on {node}"), PATIENCE, || {
        shows(&cluster.kubectl(&format!("logs --selector=job-name={name}"))?, &[&format!("hello {name}")])
    })
}

fn set_lifetime(cluster: &mut Cluster, lifetime: &str) -> Result<String> {
    cluster.apply(&cluster.spec().merge(json!({"certificates": {"lifetime": lifetime}})), "")
}

pub fn with_time_in_hand_a_renewal_restarts_no_control_plane(cluster: &mut Cluster, watch: &Watch) -> Result<()> {
    set_lifetime(cluster, "400d")?;
    let old_end = unix_seconds() + 366 * 24 * 3600;
    wait_for("servers to have the new certificates, and clients perhaps still the old", PATIENCE, || {
        let entries = list(cluster, "")?.entries;
        let count = |name: &str, state, is_new| {
            let alike = entries.iter().filter(|it| it.name == name && it.state == state);
            alike.filter(|it| (it.expires > Some(old_end)) == is_new).count()
        };
        let found = [
            count("kube-apiserver/serving", ExpiryState::Valid, true),
            count("etcd/member", ExpiryState::Valid, true),
            count("kube-apiserver/kubelet-client", ExpiryState::Renewing, false),
            count("kube-proxy/client", ExpiryState::Renewing, false),
        ];
        ensure!(found == [2, 3, 2, 4], "{found:?} in {entries:?}");
        Ok(())
    })?;
    for (unit, run) in invocations(&watch.awake)? {
        // A kubelet that misses its new file is rightly restarted.
        ensure!(watch.runs.get(&unit) == Some(&run) || unit.ends_with("/kubelet.service"), "{unit} has restarted");
    }
    Ok(())
}

pub fn a_shorter_lifetime_is_taken_up_at_once(cluster: &mut Cluster, watch: &mut Watch) -> Result<()> {
    shows(&set_lifetime(cluster, &format!("{LIFE}s"))?, &["certificates last only 2m"])?;
    watch.began = unix_seconds();
    wait_for("every node's certificates to last no longer than the spec says", PATIENCE, || {
        let listed = list(cluster, "")?;
        let mut on_nodes = listed.entries.iter().filter(|it| it.node.is_some() && !it.name.ends_with("/loopback"));
        let identities = on_nodes.clone().filter(|it| it.name == "agent").count();
        ensure!(identities == cluster.hosts.len(), "{listed:?}");
        ensure!(on_nodes.all(|it| it.expires.is_some_and(|at| at <= unix_seconds() + LIFE)), "{listed:?}");
        Ok(())
    })
}

pub fn every_expiry_is_listed_soonest_first(cluster: &Cluster) -> Result<()> {
    let listed = list(cluster, "")?;
    ensure!(listed.entries.is_sorted_by_key(|it| it.expires.unwrap_or(i64::MAX)), "{listed:?}");
    wait_for("every kind to be listed", PATIENCE, || {
        let text = cluster.towline("certs list")?;
        shows(&text, &["towline-ca", "kubernetes-ca", "etcd-ca", "front-proxy-ca", "service-account", "encryption"])?;
        shows(&text, &["etcd/member", "kubelet/serving", "kube-apiserver/emergency", "kubeconfig", "and 4 more"])
    })?;
    shows(&cluster.towline_fails("certs list --node w9")?, &["no node has joined as w9"])
}

pub fn a_worker_goes_off_and_the_rollout_is_paused(cluster: &Cluster, watch: &mut Watch) -> Result<()> {
    cluster.lab.host(SLEEPER)?.power_off()?;
    watch.went_off = unix_seconds();
    cluster.towline("rollout pause").map(drop)
}

pub fn a_worker_that_was_off_past_its_expiry_comes_back(
    cluster: &Cluster,
    writer: &mut Writer,
    watch: &mut Watch,
) -> Result<()> {
    watch.until(watch.went_off + LIFE + 2, cluster, writer)?;
    cluster.lab.host(SLEEPER)?.power_on()?;
    wait_for("the worker to have loaded new certificates", PATIENCE, || {
        let entries = list(cluster, &format!("--node {SLEEPER}"))?.entries;
        // The agent's, api-proxy's, kube-proxy's and kubelet's two.
        ensure!(entries.len() == 5 && entries.iter().all(|it| it.state == ExpiryState::Valid), "{entries:?}");
        Ok(())
    })?;
    runs_a_job(cluster, SLEEPER)?;
    // It booted with expired certificates, and the API servers have said so.
    watch.clean_from = unix_seconds() + 1;
    cluster.towline("rollout resume").map(drop)
}

pub fn work_goes_on_until_the_third_lifetime_ends(cluster: &Cluster, writer: &mut Writer, watch: &Watch) -> Result<()> {
    let end = watch.began + 3 * LIFE;
    for checked_at in [end - LIFE, end - LIFE / 4] {
        watch.until(checked_at, cluster, writer)?;
        runs_a_job(cluster, "w1")?;
        cluster.wait("the plan to be complete", |status| status.phase == RolloutPhase::Complete)?;
    }
    watch.until(end, cluster, writer)?;
    eprintln!("{} writes were acknowledged, and none failed", writer.acknowledged().len());
    watch.journal_is_clean(&cluster.lab.host(SLEEPER)?)
}

pub fn only_what_had_to_restart_did(cluster: &Cluster, watch: &Watch) -> Result<()> {
    let runs = wait_for("every unit to be running", PATIENCE, || {
        let runs = invocations(&watch.awake)?;
        ensure!(runs.keys().eq(watch.runs.keys()), "{runs:?}");
        Ok(runs)
    })?;
    for (unit, run) in runs {
        ensure!((run != watch.runs[&unit]) == unit.contains("/kube"), "{unit} has had the wrong number of runs");
    }
    let status = cluster.status()?;
    let drift = status.nodes.iter().flat_map(|node| &node.repairs).find(|it| it.what.contains("certificate"));
    ensure!(status.plan == 3 && drift.is_none(), "renewal made a plan, or passed for drift:\n{}", cluster.describe());
    Ok(())
}
