//! What was restarted, by the word of each host's systemd and not of Towline.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;
use towline_lab::{Host, in_parallel};
use towline_plan::{Cost, view::Preview};

use crate::cluster::Cluster;

/// By `NODE STEP`, as in `w1 kubelet`.
pub type Counts = BTreeMap<String, usize>;

/// The journal's id for "Started UNIT".
const STARTED: &str = "MESSAGE_ID=39f53479d3a045ac8e11786248231fbf";

/// Each unit's starts up to some moment.
pub struct Restarts(Counts);

impl Restarts {
    pub fn from_now(cluster: &Cluster) -> Result<Self> {
        starts(cluster).map(Self)
    }

    pub fn counts(&self, cluster: &Cluster) -> Result<Counts> {
        let mut counts = starts(cluster)?;
        for (key, earlier) in &self.0 {
            let now = counts.entry(key.clone()).or_default();
            ensure!(*now >= *earlier, "the journal has lost starts of {key}");
            *now -= earlier;
        }
        counts.retain(|_, count| *count > 0);
        Ok(counts)
    }

    /// These have restarted once each, and nothing else has.
    pub fn are(&self, cluster: &Cluster, expected: &[&str]) -> Result<()> {
        let (found, expected) = (self.counts(cluster)?, Counts::from_iter(expected.iter().map(|&it| (it.into(), 1))));
        ensure!(found == expected, "the restarts were {found:?}, not {expected:?}");
        Ok(())
    }
}

pub fn previewed(preview: &Preview) -> Counts {
    let mut counts = Counts::new();
    for group in preview.passes.iter().flat_map(|pass| &pass.groups) {
        for change in group.changes.iter().filter(|it| it.cost > Cost::Nothing) {
            group.nodes.iter().for_each(|node| *counts.entry(format!("{node} {}", change.step)).or_default() += 1);
        }
    }
    counts
}

fn starts(cluster: &Cluster) -> Result<Counts> {
    Ok(in_parallel(&cluster.hosts, starts_on)?.into_iter().flatten().collect())
}

fn starts_on(host: &Host) -> Result<Counts> {
    let mut counts = Counts::new();
    host.run(&["journalctl", "--sync"])?;
    for line in host.run(&["journalctl", "--quiet", "--output=json", "--output-fields=UNIT", STARTED])?.lines() {
        let entry: Value = serde_json::from_str(line)?;
        if let Some(step) = entry["UNIT"].as_str().and_then(step_of) {
            *counts.entry(format!("{} {step}", host.name)).or_default() += 1;
        }
    }
    ensure!(!counts.is_empty(), "{}'s journal shows no start of any component", host.name);
    Ok(counts)
}

/// `None` for the host's own units.
fn step_of(unit: &str) -> Option<&str> {
    match unit.strip_suffix(".service")? {
        "towline-network" => Some("network"),
        name @ ("etcd" | "containerd" | "dnsmasq" | "api-proxy") => Some(name),
        name => name.starts_with("kube").then_some(name),
    }
}
