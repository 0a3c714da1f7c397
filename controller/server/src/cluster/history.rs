//! Plans in the store. Each holds only how it differs from its parent, and names its steps and inputs by digest.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towline_common::unix_seconds;
use towline_plan::{
    Header, Inputs, Ledger, Plan, Target, Version,
    advance::{Action, Outcome},
    view::HistoryEntry,
};
use towline_proto::Digest;

use super::{State, state::write_nodes};
use crate::store::{Batch, Records};

type Digests = BTreeMap<(Target, String), Digest>;

/// Steps that differ from before. `None` drops one.
type Delta = Vec<(Target, String, Option<Digest>)>;

#[derive(Serialize, Deserialize)]
struct Stored {
    header: Header,
    published: i64,
    kubernetes: Version,
    inputs: Digest,
    /// From the parent as that was published.
    delta: Delta,
}

/// The steps of nodes that enrolled after a plan was published.
#[derive(Serialize, Deserialize)]
struct Annex {
    plan: u64,
    delta: Delta,
}

pub struct History {
    plans: BTreeMap<u64, Stored>,
    annexes: BTreeMap<u64, Annex>,
}

fn delta(old: &Digests, new: &Digests) -> Delta {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).filter(|&key| old.get(key) != new.get(key)).collect();
    keys.into_iter().map(|key| (key.0.clone(), key.1.clone(), new.get(key).copied())).collect()
}

fn replay(digests: &mut Digests, delta: &Delta) {
    for (target, name, digest) in delta.iter().cloned() {
        match digest {
            Some(digest) => digests.insert((target, name), digest),
            None => digests.remove(&(target, name)),
        };
    }
}

impl History {
    pub fn load(records: &mut Records) -> Result<Self> {
        Ok(Self { plans: records.list("plan")?, annexes: records.list("annex")? })
    }

    pub fn latest(&self) -> u64 {
        self.plans.keys().next_back().copied().unwrap_or(0)
    }

    pub fn next_annex(&self) -> u64 {
        self.annexes.len() as u64
    }

    fn as_published(&self, number: u64) -> Digests {
        let lineage: Vec<_> =
            std::iter::successors(self.plans.get(&number), |it| self.plans.get(&it.header.parent)).collect();
        let mut digests = Digests::new();
        lineage.into_iter().rev().for_each(|stored| replay(&mut digests, &stored.delta));
        digests
    }
}

impl State {
    pub fn plan(&mut self, number: u64) -> Result<Plan> {
        let stored =
            self.history.plans.get(&number).with_context(|| format!("plan {number} is missing from the store"))?;
        let inputs: Inputs =
            self.records.get(&format!("inputs/{}", stored.inputs))?.context("a plan's spec is missing")?;
        let mut digests = self.history.as_published(number);
        digests.retain(|(target, step), _| !self.formers.owned(target, step, number, None));
        for (&index, annex) in self.history.annexes.iter().filter(|(_, it)| it.plan == number) {
            let kept =
                annex.delta.iter().filter(|(target, step, _)| !self.formers.owned(target, step, number, Some(index)));
            replay(&mut digests, &kept.cloned().collect());
        }
        let mut plan = Plan { header: stored.header.clone(), inputs: Arc::new(inputs), targets: BTreeMap::new() };
        for ((target, name), digest) in digests {
            let step =
                self.observed.steps.get(&digest).with_context(|| format!("step {digest} is missing from the store"))?;
            plan.targets.entry(target).or_default().insert(name, step.clone());
        }
        Ok(plan)
    }

    /// Stores an operation's plans, with the pod ranges that they allot and whatever else must come with them.
    pub fn publish(&mut self, plans: &[Plan], ledger: Ledger, mut batch: Batch, actions: Vec<Action>) -> Result<()> {
        let mut published = Vec::new();
        let mut before = plans.first().map(|first| self.history.as_published(first.header.parent)).unwrap_or_default();
        for plan in plans {
            let (bytes, digests) = (serde_json::to_vec(&plan.inputs)?, plan.digests());
            let inputs = Digest::of(&bytes);
            if self.history.plans.values().all(|it| it.inputs != inputs) {
                batch.put_bytes(format!("inputs/{inputs}"), bytes);
            }
            let (header, kubernetes) = (plan.header.clone(), plan.inputs.lock.control_plane);
            let stored =
                Stored { header, published: unix_seconds(), kubernetes, inputs, delta: delta(&before, &digests) };
            batch.put(format!("plan/{}", plan.header.number), &stored)?;
            published.push((plan.header.number, stored));
            before = digests;
        }
        self.commit_steps(plans, ledger, batch, actions)?;
        self.history.plans.extend(published);
        self.follow_rollout()
    }

    /// Gives steps to the nodes that have enrolled since the current plans were rendered.
    pub fn extend_plans(&mut self) -> Result<()> {
        let Some(current) = &self.plans else { return Ok(()) };
        let (mut ledger, mut batch, mut annexes) = (self.observed.ledger.clone(), Batch::default(), Vec::new());
        ledger.allot(current.active.spec());
        let (mut ahead, mut plans) = (Cow::Borrowed(&ledger), Vec::new());
        for plan in current.all() {
            self.observed.rollout.owed(&plan.header).iter().for_each(|amendment| ahead.to_mut().amend(amendment));
            let added = plan.annex(&ahead);
            if !added.targets.is_empty() {
                let number = self.history.next_annex() + annexes.len() as u64;
                let annex = Annex { plan: plan.header.number, delta: delta(&Digests::new(), &added.digests()) };
                batch.put(format!("annex/{number}"), &annex)?;
                annexes.push((number, annex));
            }
            plans.push(added);
        }
        self.commit_steps(&plans, ledger, batch, Vec::new())?;
        self.history.annexes.extend(annexes);
        self.plans
            .iter_mut()
            .flat_map(|it| [&mut it.active].into_iter().chain(&mut it.queued))
            .zip(plans)
            .for_each(|(plan, added)| plan.absorb(added, &self.observed.steps));
        Ok(())
    }

    fn commit_steps(&mut self, plans: &[Plan], ledger: Ledger, mut batch: Batch, actions: Vec<Action>) -> Result<()> {
        let steps = plans.iter().flat_map(|plan| plan.targets.values()).flat_map(|steps| steps.values());
        for step in steps.filter(|step| !self.observed.steps.contains_key(&step.digest())) {
            batch.put_bytes(format!("step/{}", step.digest()), step.bytes().to_vec());
        }
        write_nodes(&mut batch, &self.observed.ledger, &ledger)?;
        self.commit(batch, actions)?;
        self.observed.ledger.nodes = ledger.nodes;
        plans.iter().for_each(|plan| self.observed.learn(plan));
        Ok(())
    }

    pub fn history(&self) -> Vec<HistoryEntry> {
        let (rollout, ledger) = (&self.observed.rollout, &self.observed.ledger);
        let entry = |stored: &Stored| HistoryEntry {
            plan: stored.header.number,
            parent: stored.header.parent,
            published: stored.published,
            title: stored.header.title.clone(),
            kubernetes: stored.kubernetes,
            outcome: rollout.outcomes.get(&stored.header.number).copied(),
            active: rollout.plan == stored.header.number,
            one_way: ledger
                .floors
                .values()
                .any(|floor| floor.plan == stored.header.number && stored.header.parent != 0),
        };
        self.history.plans.values().map(entry).collect()
    }

    /// Where a plain `rollback` goes: the latest whole plan that was completed, and is not what is wanted now.
    pub fn previous_plan(&self) -> Option<u64> {
        let rollout = &self.observed.rollout;
        let current = self.history.plans.get(rollout.queue.last().unwrap_or(&rollout.plan))?;
        let completed =
            |it: &&Stored| rollout.outcomes.get(&it.header.number) == Some(&Outcome::Completed) && !it.header.partial;
        self.history
            .plans
            .values()
            .rev()
            .filter(completed)
            .find(|it| it.inputs != current.inputs)
            .map(|it| it.header.number)
    }
}
