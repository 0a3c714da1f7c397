//! Kubernetes' version skew rules, for plans before they are published and for each grant as it is made.

use std::collections::BTreeMap;

use towline_proto::{NodeName, Step, Tier};

/// Some node for each minor release that each tier has.
#[derive(Debug, Default)]
pub struct Skew(BTreeMap<(Tier, u32), String>);

fn key(step: &Step) -> Option<(Tier, u32)> {
    step.release.as_ref().filter(|release| release.kubernetes).map(|release| (step.tier(), release.minor))
}

/// Whether a component of `tier` at `minor` may talk to an API server at `api`.
fn allowed(tier: Tier, minor: u32, api: u32) -> bool {
    match tier {
        Tier::ApiServer => minor.abs_diff(api) <= 1,
        Tier::Controllers => minor <= api && api - minor <= 1,
        _ => minor <= api && api - minor <= 3,
    }
}

impl Skew {
    pub fn add(&mut self, node: &NodeName, step: &Step) {
        if let Some(key) = key(step) {
            self.0.entry(key).or_insert_with(|| format!("{} on {node}", step.name));
        }
    }

    /// What `step` could not run beside.
    pub fn conflict(&self, step: &Step) -> Option<String> {
        let (tier, minor) = key(step)?;
        let clashes = |&(other_tier, other_minor): &(Tier, u32)| match (tier, other_tier) {
            (_, Tier::ApiServer) => !allowed(tier, minor, other_minor),
            (Tier::ApiServer, _) => !allowed(other_tier, other_minor, minor),
            _ => false,
        };
        let ((_, other_minor), other) = self.0.iter().find(|(key, _)| clashes(key))?;
        Some(format!("{} 1.{minor} cannot run beside {other}, which is at 1.{other_minor}", step.name))
    }
}
