//! What it costs to replace one version of a step by another. Cost belongs to the change, not to the step.

use serde::{Deserialize, Serialize};
use towline_proto::{Step, Tier};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cost {
    #[default]
    Nothing,
    Restart,
    /// The node's pods are moved away, and then the unit restarts.
    Drain,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Transition {
    pub cost: Cost,
    /// The new version rewrites stored data so that the old cannot read it.
    pub one_way: bool,
}

pub fn transition(old: &Step, new: &Step) -> Transition {
    let loaded = |step: &Step| step.resources.iter().filter(|resource| !resource.live).cloned().collect::<Vec<_>>();
    let cost = if old.drain_key != new.drain_key {
        Cost::Drain
    } else if (new.unit().or(old.unit()).is_some() || new.tier() == Tier::Agent) && loaded(old) != loaded(new) {
        Cost::Restart
    } else {
        Cost::Nothing
    };
    Transition { cost, one_way: holds_data(new.tier()) && minor(new) > minor(old) }
}

/// These tiers have a floor, and are disrupted one member at a time.
pub fn holds_data(tier: Tier) -> bool {
    matches!(tier, Tier::Etcd | Tier::ApiServer)
}

pub fn minor(step: &Step) -> u32 {
    step.release.as_ref().map_or(0, |release| release.minor)
}
