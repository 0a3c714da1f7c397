//! From a bare host to a pod that runs on it, in a cluster that is up. Each side has one cluster, and a new host a run.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_lab::{CLUSTER, Host, Lab, Stopwatch, cache::images::BUSYBOX, in_parallel, kubeadm, wait_for};
use towline_plan::spec::{CONTROL_PLANE, ETCD, WORKER};

use crate::compare::{Schedule, Side, figures, fresh_lab, median, round};

/// They follow one another, and add up to the whole. The second and the last are not the installer's.
const PARTS: [&str; 4] = ["before_containerd", "containerd_starting", "before_kubelet", "kubelet_to_running_pod"];

pub fn run(Schedule { runs, only }: Schedule) -> Result<Value> {
    let mut sides = [Side::Towline, Side::Kubeadm].map(|side| (side, Vec::new()));
    for (side, joins) in sides.iter_mut().filter(|(side, _)| only.is_none_or(|only| only == *side)) {
        let lab = fresh_lab(*side)?;
        *joins = measure(*side, &lab, runs).inspect_err(|_| lab.print_logs())?;
    }
    let [ours, theirs] = sides.map(|(_, joins)| joins);
    let totals = |joins: &[[f64; 4]]| joins.iter().map(|parts| round(parts.iter().sum())).collect::<Vec<_>>();
    let mut figures = figures("join", &totals(&ours), &totals(&theirs));
    for (key, joins) in [("towline_parts", ours), ("kubeadm_parts", theirs)] {
        for (index, part) in PARTS.into_iter().enumerate() {
            figures[key][part] = json!(median(&Vec::from_iter(joins.iter().map(|parts| parts[index]))));
        }
    }
    Ok(figures)
}

fn measure(side: Side, lab: &Lab, runs: usize) -> Result<Vec<[f64; 4]>> {
    println!("\njoin: {side:?}, a cluster of one host, off the clock");
    let (first, clock) = (lab.boot(&["cp1"])?, Stopwatch::start());
    let token = match side {
        Side::Kubeadm => kubeadm::install(lab, &first, &clock).map(|()| String::new())?,
        Side::Towline => {
            clock.step("install", || lab.install(&lab.spec()?.node("cp1", &[ETCD, CONTROL_PLANE, WORKER])))?;
            lab.towline(&["token", "create", "--cluster", CLUSTER, "--group", WORKER])?
        }
    };
    clock.step("wait for CoreDNS", || {
        lab.kubectl(&["--namespace=kube-system", "rollout", "status", "--timeout=3m", "deployment/coredns"])
    })?;
    let join = |run| {
        println!("\njoin: {side:?}, run {run} of {runs}");
        let host = lab.boot(&[&format!("w{run}")])?.remove(0);
        // The last run's unwritten pages would slow this one's first fsync.
        lab.hub().run(&["sync"])?;
        let (began, clock) = (now()?, Stopwatch::start());
        let join = || match side {
            Side::Kubeadm => kubeadm::add_worker(lab, &host, &first[0], &clock),
            Side::Towline => {
                clock.step("install the agent", || lab.install_agent(&host))?;
                clock.step("towline-agent join", || lab.join(&host, &token))
            }
        };
        let jobs: [&(dyn Fn() -> Result<()> + Sync); 2] = [&join, &|| run_pod(lab, &host, &clock)];
        in_parallel(&jobs, |job| job())?;
        let parts = split(&host, began, now()?)?;
        PARTS.iter().zip(parts).for_each(|(part, seconds)| println!("{seconds:25.1}s  {}", part.replace('_', " ")));
        Ok(parts)
    };
    (1..=runs).map(join).collect()
}

/// The same for both sides. The pod waits for its node from the start, as one that an autoscaler acts on does.
fn run_pod(lab: &Lab, host: &Host, clock: &Stopwatch) -> Result<()> {
    lab.kubectl_apply(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": host.name},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": host.name},
            "containers": [{"name": "idle", "image": BUSYBOX, "command": ["sleep", "2147483647"]}],
        },
    }))?;
    let until = |condition: &str| {
        let arguments = ["wait", "--timeout=30s", &format!("--for=condition={condition}"), "pod", &host.name];
        wait_for(condition, Duration::from_secs(180), || lab.kubectl(&arguments).map(drop))
    };
    clock.step("the node is Ready, and the pod is scheduled", || until("PodScheduled"))?;
    clock.step("the pod runs", || until("Ready"))
}

/// By systemd's own times. The hosts share this machine's clock.
fn split(host: &Host, began: f64, ended: f64) -> Result<[f64; 4]> {
    let time = |unit: &str, interface: &str, property: &str| -> Result<f64> {
        let (path, interface) = (
            format!("/org/freedesktop/systemd1/unit/{unit}_2eservice"),
            format!("org.freedesktop.systemd1.{interface}"),
        );
        let said = host.run(&["busctl", "get-property", "org.freedesktop.systemd1", &path, &interface, property])?;
        Ok(said.strip_prefix("t ").with_context(|| format!("{said:?} is no time"))?.parse::<f64>()? / 1e6)
    };
    let times = [
        began,
        time("containerd", "Service", "ExecMainStartTimestamp")?,
        time("containerd", "Unit", "ActiveEnterTimestamp")?,
        time("kubelet", "Service", "ExecMainStartTimestamp")?,
        ended,
    ];
    Ok(std::array::from_fn(|index| times[index + 1] - times[index]))
}

fn now() -> Result<f64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64())
}
