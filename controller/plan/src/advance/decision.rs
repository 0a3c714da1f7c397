//! What `advance` returns: data, so that it can be tested and shown.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_proto::NodeName;

use super::{Applied, Assigned, Errand, Observed, Rollout};
use crate::{Target, ledger::Amendment};

#[derive(Debug, Default)]
pub struct Decision {
    /// To be stored together. Only then are assignments sent, and `advance` asked again.
    pub actions: Vec<Action>,
    /// To be run, if there are no actions.
    pub errands: BTreeSet<Errand>,
    /// Why everything else waits.
    pub waiting: BTreeMap<Target, Vec<Blocker>>,
    /// Restarts for new certificates, under way or waiting. They are no part of the rollout.
    pub renewing: BTreeMap<NodeName, Blocker>,
    /// The canary failed: publish the last good plan again.
    pub roll_back: bool,
}

#[derive(Debug, Clone, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "actions live only until they are stored")]
pub enum Action {
    Assign(NodeName, Assigned),
    Apply(String, Option<Applied>),
    Amend(Amendment),
    Rollout(Rollout),
}

impl Observed {
    pub fn take(&mut self, action: Action) {
        match action {
            Action::Assign(node, assigned) => drop(self.assigned.insert(node, assigned)),
            Action::Apply(name, Some(applied)) => drop(self.applied.insert(name, applied)),
            Action::Apply(name, None) => drop(self.applied.remove(&name)),
            Action::Amend(amendment) => self.amend(&amendment),
            Action::Rollout(rollout) => self.rollout = rollout,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub urgency: Urgency,
    /// Empty where the wait is not one step's.
    pub step: String,
    pub reason: String,
    /// What a person can do about it.
    pub next: String,
    pub log: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Urgency {
    /// Behind something that has its own reason.
    Queued,
    /// Work that ends by itself.
    Working,
    /// Held up by something that a person should know of.
    Stalled,
    /// It will not pass until a person acts.
    Fatal,
}

impl Urgency {
    pub fn because(self, reason: impl Into<String>) -> Blocker {
        Blocker { urgency: self, step: String::new(), reason: reason.into(), next: String::new(), log: String::new() }
    }
}

impl Blocker {
    pub fn of(self, step: &str) -> Self {
        Self { step: step.into(), ..self }
    }

    pub fn next(self, next: impl Into<String>) -> Self {
        Self { next: next.into(), ..self }
    }
}
