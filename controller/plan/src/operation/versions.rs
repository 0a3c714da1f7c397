//! Which versions a running cluster can go to in one operation.

use std::collections::BTreeSet;

use towline_proto::{SealedStep, Tier};

use crate::{
    Plan, Version,
    advance::Observed,
    catalogue::Product,
    preflight::CGROUP_FIX,
    render,
    skew::Skew,
    spec::{Fault, KeyPath},
    transition::minor,
};

/// Before this, etcd stored promotions of learners in a way that 3.6 cannot read.
const ETCD_BEFORE_3_6: Version = Version::new(3, 5, 32);

/// containerd's release lines in order, and those between which it also allows a direct upgrade.
const CONTAINERD_LINES: [(u32, u32); 6] = [(1, 6), (1, 7), (2, 0), (2, 1), (2, 2), (2, 3)];
const CONTAINERD_LONG_TERM: [(u32, u32); 2] = [(1, 7), (2, 3)];

pub fn refusals(plan: &Plan, observed: &Observed) -> Vec<Fault> {
    let (lock, kubernetes) = (&plan.inputs.lock, KeyPath::new(["kubernetes", "version"]));
    let version_of = |key| KeyPath::new(["downloads", "versions", key]);
    let mut faults = Vec::new();
    faults.extend(floor(plan, observed, Tier::ApiServer, Product::KubeApiserver, lock.api_minor(), &kubernetes));
    if faults.is_empty() {
        faults.extend(skew(plan, &kubernetes));
    }
    faults.extend(floor(plan, observed, Tier::Etcd, Product::Etcd, lock.etcd.minor, &version_of("etcd")));

    let oldest_etcd = running(observed, render::ETCD).first().copied();
    if let Some(oldest) = oldest_etcd.filter(|it| it.line() == (3, 5) && *it < ETCD_BEFORE_3_6 && lock.etcd.minor == 6)
    {
        let fix = format!("apply {ETCD_BEFORE_3_6} or a later 3.5 first, then {}", lock.etcd);
        faults.push(Fault::new(version_of("etcd"), format!("etcd {oldest} cannot be upgraded straight to 3.6"), fix));
    }
    if let Some(oldest) = running(observed, "containerd").first() {
        let (from, to) = (oldest.line(), lock.containerd.line());
        let between: Vec<_> =
            CONTAINERD_LINES.iter().filter(|&&it| from < it && it < to).map(|(a, b)| format!("{a}.{b}")).collect();
        if !between.is_empty() && [from, to] != CONTAINERD_LONG_TERM {
            let problem = format!("containerd cannot skip a minor release, from {oldest} to {}", lock.containerd);
            let fix = format!("go through {} first; only 1.7 to 2.3 may be done at once", between.join(", then "));
            faults.push(Fault::new(version_of("containerd"), problem, fix));
        }
    }
    for (name, steps) in plan.nodes() {
        let (role, enrolled) = (observed.ledger.role(plan.spec(), name), observed.ledger.nodes.get(name));
        if let (Some(kubelet), Some(role), Some(enrolled)) = (steps.get(render::KUBELET), role, enrolled)
            && enrolled.host.cgroup_version == 1
            && observed.assigned.get(name).is_some_and(|it| it.is_started())
            && render::refuses_cgroups(&plan.spec().components_of(&role), minor(kubelet), 1)
        {
            let problem = format!("{name} has cgroup v1, which kubelet 1.{} refuses", minor(kubelet));
            faults.push(Fault::new(KeyPath::new(["nodes", name]), problem, CGROUP_FIX));
        }
    }
    faults
}

fn running(observed: &Observed, step: &str) -> BTreeSet<Version> {
    let slots = observed.assigned.values().filter_map(|assigned| assigned.assignment.steps.get(step));
    slots.filter_map(|slot| observed.step(&slot.digest)?.release.as_ref()?.version.parse().ok()).collect()
}

/// A tier that holds data goes up one minor release at a time, all together, and never down.
fn floor(plan: &Plan, observed: &Observed, tier: Tier, product: Product, wanted: u32, path: &KeyPath) -> Option<Fault> {
    let (floor, version) = (observed.ledger.floors.get(&tier)?, plan.inputs.lock.version_of(product));
    let (name, major, at) = (if tier == Tier::Etcd { "etcd" } else { "Kubernetes" }, version.major, floor.minor);
    let behind = |step: &SealedStep| step.tier() == tier && minor(step) < wanted;
    let (problem, fix) = if wanted < at {
        let problem = format!(
            "{name} cannot go back to {major}.{wanted}: plan {} took a one-way step to {major}.{at}, which has written etcd's data since",
            floor.plan
        );
        (problem, format!("stay on {major}.{at}, where any patch release will do"))
    } else if wanted > at + 1 {
        let newest = |minor| product.versions().into_iter().filter(|it| it.minor == minor).max();
        let stone = |minor| newest(minor).map_or(format!("a {major}.{minor} release"), |it| it.to_string());
        let path: Vec<_> = (at + 1..wanted).map(stone).chain([version.to_string()]).collect();
        (
            format!("{name} cannot skip a minor release, from {major}.{at} to {version}"),
            format!("apply {}", path.join(", then ")),
        )
    } else if wanted > at && plan.nodes().any(|(_, steps)| steps.values().any(|step| behind(step))) {
        let problem = format!("--only or --limit would leave part of {name} behind in its upgrade to {major}.{wanted}");
        (problem, format!("include {product} on every node that runs it"))
    } else {
        return None;
    };
    Some(Fault::new(path.clone(), problem, fix))
}

fn skew(plan: &Plan, path: &KeyPath) -> Option<Fault> {
    let steps = || plan.nodes().flat_map(|(name, steps)| steps.values().map(move |step| (name, step)));
    let mut skew = Skew::default();
    steps().for_each(|(name, step)| skew.add(name, step));
    let conflict = steps().find_map(|(_, step)| skew.conflict(step))?;
    let fix = "upgrade the API servers first, and leave no node more than three minor releases behind them";
    Some(Fault::new(path.clone(), format!("this breaks the version skew rules: {conflict}"), fix))
}

/// The APIs that an API server's metrics show to have been called, and that release 1.`minor` no longer serves.
pub fn removed_apis(metrics: &str, minor: u32) -> BTreeSet<String> {
    let removed = |line: &str| {
        let labels = line.strip_prefix("apiserver_requested_deprecated_apis{")?.split_once('}')?.0;
        let label = |name: &str| {
            labels.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).map(|it| it.trim_matches('"'))
        };
        let release: u32 = label("removed_release")?.strip_prefix("1.")?.parse().ok()?;
        let api = format!("{}/{}", label("group")?, label("version")?);
        (release <= minor)
            .then(|| Some(format!("{} {}, removed in 1.{release}", api.trim_start_matches('/'), label("resource")?)))?
    };
    metrics.lines().filter_map(removed).collect()
}
