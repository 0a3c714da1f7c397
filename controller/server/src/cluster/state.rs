//! A cluster's state in memory, and its records in the store. The store is always written first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::task::AbortHandle;
use towline_plan::{
    Ledger, Target,
    advance::{Action, Errand, Observed, Plans},
    ledger::Enrolled,
    view::Wait,
};
use towline_proto::{ClusterName, Digest, NodeName, SealedStep, StepState};

use super::{forget::Formers, history::History, tokens::Token, vault::Vault};
use crate::{
    refusal::denied,
    store::{Batch, Records, Store},
};

pub struct State {
    pub records: Records,
    pub observed: Observed,
    /// `None` until a spec has been applied.
    pub plans: Option<Plans>,
    pub history: History,
    pub formers: Formers,
    pub vault: Vault,
    pub tokens: BTreeMap<String, Token>,
    pub waiting: BTreeMap<Target, Vec<Wait>>,
    pub(super) renewing: BTreeMap<NodeName, towline_plan::advance::Blocker>,
    /// When each target began to wait, by step.
    pub(super) waiting_since: BTreeMap<(Target, String), Duration>,
    pub(super) errands: BTreeMap<Errand, AbortHandle>,
    /// Some enrolled node may have no steps yet, or the table of peers may be out of date.
    pub(super) fleet_changed: bool,
}

fn prefix(name: &ClusterName) -> String {
    format!("cluster/{name}/")
}

/// The ledger's nodes are stored one by one, so that a write costs what it changes.
pub(super) fn write_nodes(batch: &mut Batch, before: &Ledger, after: &Ledger) -> Result<()> {
    let gone = before.nodes.keys().filter(|name| !after.nodes.contains_key(*name));
    gone.for_each(|name| batch.delete(format!("node/{name}")));
    let mut changed = after.nodes.iter().filter(|&(name, node)| before.nodes.get(name) != Some(node));
    changed.try_for_each(|(name, node)| batch.put(format!("node/{name}"), node))
}

impl State {
    /// Makes a new cluster's keys.
    pub fn create(name: &ClusterName, store: &Arc<Store>) -> Result<()> {
        let (keys, secrets) = Vault::generate(name)?;
        let mut batch = Batch::default().with(format!("clusters/{name}"), &())?;
        batch.put(format!("{}ledger", prefix(name)), &Ledger { keys, ..Ledger::default() })?;
        secrets.write(&prefix(name), &mut batch);
        Records::new(store, "").commit(batch)
    }

    /// Of a cluster that does not exist, it is empty.
    pub fn load(name: &ClusterName, store: &Arc<Store>) -> Result<Self> {
        let mut records = Records::new(store, prefix(name));
        let mut observed = Observed {
            ledger: Ledger { nodes: records.list("node")?, ..records.get("ledger")?.unwrap_or_default() },
            rollout: records.get("rollout")?.unwrap_or_default(),
            assigned: records.list("assigned")?,
            applied: records.list("applied")?,
            ..Observed::default()
        };
        for (digest, bytes) in records.list_bytes("step")? {
            let step = SealedStep::open(bytes).with_context(|| format!("the stored step {digest} is damaged"))?;
            observed.steps.insert(step.digest(), step.into());
        }
        let mut state = Self {
            history: History::load(&mut records)?,
            formers: Formers::load(&mut records)?,
            vault: Vault::load(&mut records)?,
            tokens: records.list("token")?,
            records,
            observed,
            plans: None,
            waiting: BTreeMap::new(),
            renewing: BTreeMap::new(),
            waiting_since: BTreeMap::new(),
            errands: BTreeMap::new(),
            fleet_changed: true,
        };
        state.follow_rollout()?;
        Ok(state)
    }

    /// Stores `batch` and `actions` together, and only then lets the actions be seen.
    pub fn commit(&mut self, mut batch: Batch, actions: Vec<Action>) -> Result<()> {
        let mut amendments = Vec::new();
        for action in &actions {
            match action {
                Action::Assign(node, assigned) => {
                    self.fleet_changed |= !assigned.assignment.remove.is_empty();
                    batch.put(format!("assigned/{node}"), assigned)?;
                }
                Action::Apply(name, Some(applied)) => batch.put(format!("applied/{name}"), applied)?,
                Action::Apply(name, None) => batch.delete(format!("applied/{name}")),
                Action::Rollout(rollout) => batch.put("rollout", rollout)?,
                Action::Amend(amendment) => amendments.push(amendment),
            }
        }
        let formers = self.write_formers(&mut batch, &amendments)?;
        if !amendments.is_empty() {
            let (before, after) = (&self.observed.ledger, self.observed.ledger.amended(amendments));
            batch.put("ledger", &after)?;
            write_nodes(&mut batch, before, &after)?;
            self.fleet_changed = true;
        }
        self.records.commit(batch)?;
        self.take_formers(formers);
        actions.into_iter().for_each(|action| self.observed.take(action));
        Ok(())
    }

    pub fn commit_node(&mut self, mut batch: Batch, name: &NodeName, node: Enrolled) -> Result<()> {
        batch.put(format!("node/{name}"), &node)?;
        self.records.commit(batch)?;
        self.observed.ledger.nodes.insert(name.clone(), node);
        self.fleet_changed = true;
        Ok(())
    }

    /// Loads the plans that the rollout names, unless they are the ones in memory.
    pub fn follow_rollout(&mut self) -> Result<()> {
        let rollout = &self.observed.rollout;
        let wanted: Vec<u64> = [rollout.plan].into_iter().chain(rollout.queue.iter().copied()).collect();
        if rollout.plan == 0
            || self.plans.iter().flat_map(Plans::all).map(|it| it.header.number).eq(wanted.iter().copied())
        {
            return Ok(());
        }
        let mut plans = wanted.into_iter().map(|number| self.plan(number)).collect::<Result<Vec<_>>>()?;
        self.plans = Some(Plans { active: plans.remove(0), queued: plans });
        self.fleet_changed = true;
        Ok(())
    }

    /// The nodes where a step is healthy and is not about to be restarted.
    pub fn serving(&self, step: &str) -> Vec<NodeName> {
        let is_granted = |node| {
            self.observed
                .assigned
                .get(node)
                .and_then(|it| it.turn.as_ref())
                .is_some_and(|it| it.before.contains_key(step))
        };
        let is_healthy =
            |report: &towline_proto::Report| report.steps.get(step).is_some_and(|it| it.state() == StepState::Healthy);
        let reports = self.observed.reports.iter();
        reports
            .filter(|(node, report)| is_healthy(report) && !is_granted(*node))
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// The steps that a node may know of: those that it was assigned or told to stage, and those it may go back to.
    pub fn steps_of(&self, node: &NodeName) -> impl Iterator<Item = &Arc<SealedStep>> {
        let assigned = self.observed.assigned.get(node).into_iter();
        let named = assigned
            .clone()
            .flat_map(|it| it.assignment.steps.values().map(|slot| &slot.digest).chain(&it.assignment.stage));
        let before = assigned.filter_map(|it| it.turn.as_ref()).flat_map(|turn| turn.before.values().copied());
        let digests: BTreeSet<Digest> = named.filter_map(|it| it.parse().ok()).chain(before).collect();
        digests.into_iter().filter_map(|digest| self.observed.steps.get(&digest))
    }

    pub fn step_of(&self, node: &NodeName, digest: &str) -> Result<&Arc<SealedStep>> {
        let digest = digest.parse().ok();
        self.steps_of(node)
            .find(|step| Some(step.digest()) == digest)
            .ok_or_else(|| denied(format!("that is not one of {node}'s steps")))
    }
}
