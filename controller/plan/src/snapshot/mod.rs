//! What is known of a snapshot of etcd, and which snapshots to keep. They are ordered by a counter, never by a clock.

mod retention;

use std::collections::BTreeSet;

pub use retention::{due_in, expendable, surplus};
use serde::{Deserialize, Serialize};
use towline_proto::Digest;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// Higher than that of every snapshot that the cluster had at the time.
    pub number: u64,
    pub cause: Cause,
    /// When it was taken, or uploaded.
    pub taken: i64,
    pub bytes: u64,
    pub sha256: Digest,
    /// `None` for a file that an operator brought.
    pub contents: Option<Contents>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Scheduled,
    Manual,
    /// That plan was about to take a one-way step.
    BeforePlan(u64),
    Uploaded,
}

/// What the data needs of the cluster that it is restored into.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    pub plan: u64,
    /// How many restores the cluster had been through.
    pub generation: u64,
    pub etcd_minor: u32,
    pub kubernetes_minor: u32,
    /// The generations of the encryption key that its Secrets may be written with.
    pub encryption_keys: BTreeSet<u64>,
    /// Keys in etcd, without Events.
    pub objects: u64,
    /// The last snapshot from before the cluster began to shrink, if it has.
    pub peak: Option<Peak>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peak {
    pub name: String,
    pub objects: u64,
}

impl Snapshot {
    pub fn name(&self) -> String {
        match self.cause {
            Cause::Scheduled => format!("scheduled-{}", self.number),
            Cause::Manual => format!("manual-{}", self.number),
            Cause::BeforePlan(plan) => format!("before-plan-{plan}"),
            Cause::Uploaded => format!("uploaded-{}", self.number),
        }
    }

    /// The peak of the snapshot that follows this one. Losing a tenth at a time is a cluster's ordinary life.
    pub fn peak_for(&self, next: &Contents) -> Option<Peak> {
        let own = self.contents.as_ref().filter(|own| own.generation == next.generation)?;
        let peak = own.peak.clone().unwrap_or_else(|| Peak { name: self.name(), objects: own.objects });
        (next.objects < peak.objects - peak.objects / 10).then_some(peak)
    }

    /// Its peak, if more than half of that is gone.
    pub fn emptied_since(&self) -> Option<&Peak> {
        let contents = self.contents.as_ref()?;
        contents.peak.as_ref().filter(|peak| contents.objects < peak.objects / 2)
    }
}

/// The last that was taken of this cluster. Here and in `retention`, lists have the newest first.
pub fn latest(all: &[Snapshot]) -> Option<&Snapshot> {
    all.iter().find(|it| it.cause != Cause::Uploaded)
}
