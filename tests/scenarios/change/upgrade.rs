//! Upgrades under load. Each restarts exactly what its preview said, and no client notices.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use towline_lab::{CLUSTER, KUBERNETES_NEXT, Lab, Spec, paths, wait_for};
use towline_plan::{Version, catalogue::Product, view::Preview};
use towline_scenarios::{
    cluster::{Cluster, PATIENCE},
    load::Load,
    restarts::{Restarts, previewed},
};

pub const KUBERNETES_STEPS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"];

pub fn oldest_spec(lab: &Lab) -> Result<Spec> {
    let spec = lab.spec()?.five_nodes().version(Product::Etcd, release(lab, Product::Etcd, (3, 4))?);
    Ok(spec.version(Product::Containerd, release(lab, Product::Containerd, (1, 6))?))
}

fn release(lab: &Lab, product: Product, line: (u32, u32)) -> Result<Version> {
    let versions = lab.parts.versions(product);
    let found = versions.iter().copied().rfind(|it| it.line() == line);
    found.with_context(|| format!("the lab has no {product} {}.{}, only {versions:?}", line.0, line.1))
}

pub fn etcd_goes_up_a_minor_after_a_snapshot(cluster: &mut Cluster, load: &mut Load) -> Result<()> {
    let version = release(&cluster.lab, Product::Etcd, (3, 5))?;
    let spec = cluster.spec().version(Product::Etcd, version);
    let preview = upgrade(cluster, load, &spec, "--allow one-way")?;
    cluster.runs(&["etcd"], version)?;
    has_snapshot(&preview)
}

pub fn containerd_goes_up_a_minor_and_restarts_no_container(cluster: &mut Cluster, load: &mut Load) -> Result<()> {
    let version = release(&cluster.lab, Product::Containerd, (1, 7))?;
    let spec = cluster.spec().version(Product::Containerd, version);
    upgrade_in_place(cluster, load, &spec)?;
    cluster.runs(&["containerd"], version)
}

pub fn kubernetes_goes_up_a_minor_after_a_snapshot(cluster: &mut Cluster, load: &mut Load) -> Result<()> {
    let version = Version::new(1, 34, 0);
    let spec = cluster.spec().kubernetes(version);
    let preview = upgrade(cluster, load, &spec, "--allow one-way")?;
    let one_way: Vec<_> = preview.passes.iter().map(|pass| pass.one_way).collect();
    assert_eq!(one_way, [false, true, false], "of the three passes, only the second should be one-way");
    cluster.runs(&KUBERNETES_STEPS, version)?;
    has_snapshot(&preview)
}

pub fn a_kubernetes_patch_restarts_no_container(cluster: &mut Cluster, load: &mut Load) -> Result<()> {
    let spec = cluster.spec().kubernetes(KUBERNETES_NEXT);
    upgrade_in_place(cluster, load, &spec)?;
    cluster.runs(&KUBERNETES_STEPS, KUBERNETES_NEXT)
}

fn upgrade(cluster: &mut Cluster, load: &mut Load, spec: &Spec, flags: &str) -> Result<Preview> {
    let (preview, restarts) = (cluster.preview(spec)?, Restarts::from_now(cluster)?);
    let progress = cluster.apply(spec, flags)?;
    load.is_unharmed(&cluster.lab).with_context(|| format!("after this rollout:\n{progress}"))?;
    assert_eq!(restarts.counts(cluster)?, previewed(&preview), "restarts seen and previewed, in:\n{progress}");
    Ok(preview)
}

fn upgrade_in_place(cluster: &mut Cluster, load: &mut Load, spec: &Spec) -> Result<()> {
    let before = containers(cluster)?;
    upgrade(cluster, load, spec, "")?;
    let after = containers(cluster)?;
    let (gone, new) = (&before - &after, &after - &before);
    ensure!(gone.is_empty() && new.is_empty(), "containers have ended: {gone:#?}\nand started: {new:#?}");
    Ok(())
}

/// Each running container's host, id and process, once no pod is coming or going.
fn containers(cluster: &Cluster) -> Result<BTreeSet<String>> {
    wait_for("every pod to run", PATIENCE, || {
        let pods = cluster.kubectl("get pods --all-namespaces --no-headers")?;
        ensure!(pods.lines().all(|pod| pod.contains(" 1/1 ") && pod.contains(" Running ")), "{pods}");
        Ok(())
    })?;
    let mut found = BTreeSet::new();
    for host in &cluster.hosts {
        let tasks = host.run(&["/opt/towline/bin/ctr", "--namespace=k8s.io", "tasks", "list"])?;
        let running = tasks.lines().filter(|task| task.contains("RUNNING"));
        found.extend(running.map(|task| task.split_whitespace().fold(host.name.clone(), |all, it| all + " " + it)));
    }
    ensure!(!found.is_empty(), "containerd lists no running container");
    Ok(found)
}

fn has_snapshot(preview: &Preview) -> Result<()> {
    let pass = preview.passes.iter().find(|pass| pass.one_way).context("the preview shows no one-way pass")?;
    let path = paths::controller_data().join(format!("snapshots/{CLUSTER}/before-plan-{}.db", pass.plan));
    let found = path.metadata().with_context(|| format!("there is no snapshot at {}", path.display()))?;
    ensure!(found.len() > 0, "{} is empty", path.display());
    Ok(())
}
