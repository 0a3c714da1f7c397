//! What the agent must remember through a crash: its assignment, and how far each step has got.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use towline_common::durable::{self, Document};
use towline_proto::{Assignment, Digest, Repair, SealedStep, Trouble};

use crate::paths;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub assignment: Assignment,
    pub steps: BTreeMap<String, Record>,
    /// Ids of the permits that have been used.
    pub permits: BTreeSet<String>,
    pub repairs: Vec<Repair>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The version that last proved healthy.
    pub running: Option<Digest>,
    /// A change that has begun and has not ended.
    pub intent: Option<Intent>,
    /// A change that was put back. It is not tried again under the same attempt.
    pub latch: Option<Latch>,
    /// Other versions whose resources may still be on the host.
    pub leftovers: BTreeSet<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub digest: Digest,
    pub attempt: u64,
    pub restart: bool,
    /// The change must not be put back once its unit has been restarted.
    pub one_way: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Latch {
    pub digest: Digest,
    pub attempt: u64,
    pub trouble: Trouble,
}

impl Document for Journal {
    const FORMAT: u32 = 1;
}

impl Journal {
    pub fn read() -> Result<Self> {
        Ok(Self::load(&paths::state("journal.json"))?.unwrap_or_default())
    }

    pub fn write(&self) -> Result<()> {
        self.save(&paths::state("journal.json"))
    }

    /// Every step that the journal speaks of.
    pub fn digests(&self) -> BTreeSet<Digest> {
        self.steps.values().flat_map(Record::digests).chain(named_by(&self.assignment)).collect()
    }
}

impl Record {
    /// Every version that may have resources on the host.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.current().into_iter().chain(self.running).chain(self.leftovers.iter().copied())
    }

    /// The version that the host has, or is on its way to.
    pub fn current(&self) -> Option<Digest> {
        self.intent.map(|intent| intent.digest).or(self.running)
    }
}

/// The steps to stage, most urgent first, and then the rest.
pub fn named_by(assignment: &Assignment) -> impl Iterator<Item = Digest> {
    let digests = assignment.stage.iter().chain(assignment.steps.values().map(|slot| &slot.digest));
    digests.filter_map(|digest| digest.parse().ok())
}

pub fn read_step(digest: Digest) -> Result<SealedStep> {
    let path = paths::state("steps").join(digest.to_string());
    let step = SealedStep::open(durable::read(&path)?.with_context(|| format!("{} is missing", path.display()))?)?;
    ensure!(step.digest() == digest, "{} is damaged", path.display());
    Ok(step)
}

pub fn write_step(step: &SealedStep) -> Result<()> {
    durable::write(&paths::state("steps").join(step.digest().to_string()), 0o600, step.bytes())
}

pub fn forget_steps_but(keep: &BTreeSet<Digest>) -> Result<()> {
    let mut files = towline_common::cache::Item::all_in(&paths::state("steps"))?;
    files.retain(|file| file.digest().is_some_and(|digest| !keep.contains(&digest)));
    Ok(files.iter().try_for_each(|file| std::fs::remove_file(&file.path))?)
}
