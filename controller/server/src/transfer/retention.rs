//! What the caches must keep: all that the current plans need, and the plan that a rollback would go to.

use std::{collections::BTreeSet, fs, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::Instant;
use tonic::Code;
use towline_common::{
    blocking,
    cache::{Item, surplus},
    lock,
};
use towline_plan::{Plan, advance::Plans};
use towline_proto::{Digest, NodeName, Retention, SealedStep};

use crate::{
    cluster::{Cluster, State},
    controller::Controller,
    refusal::refuse,
};

/// While the cache is within its limit, a look costs one listing of its directory.
const PERIOD: Duration = Duration::from_secs(10);

/// How long a blob that no plan has used is kept for one: an operator uploads it before the plan is published.
const AWAITING_A_PLAN: Duration = Duration::from_secs(7 * 24 * 3600);

/// How long a choice of what to prune stands while nothing that it rests on is seen to change.
const RECONSIDER: Duration = Duration::from_secs(3600);

/// What must stay may exceed the limit for good, and finding that out takes as long as the fleet is large.
#[derive(Default, PartialEq)]
struct Grounds {
    cached_bytes: u64,
    imported_blobs: usize,
    /// Each cluster's latest plan, and the latest that was completed.
    plans: Vec<(u64, Option<u64>)>,
}

impl Cluster {
    pub async fn retention(&self, node: &NodeName) -> Result<Retention> {
        let mut state = self.state.lock().await;
        let previous = self.previous_plan(&mut state)?;
        // A frozen controller does not know the latest plans.
        let plans = state.plans.as_ref().filter(|_| !state.observed.rollout.is_frozen());
        let plans = plans.ok_or_else(|| refuse(Code::FailedPrecondition, "the controller has no current plan"))?;
        let steps = plans.all().chain(previous.as_deref()).filter_map(|plan| plan.steps_of(node));
        let steps = steps.flat_map(|steps| steps.values()).map(|step| step.digest().into()).collect();
        Ok(Retention { limit: plans.last().spec().downloads.cache.node.0, steps })
    }

    fn previous_plan(&self, state: &mut State) -> Result<Option<Arc<Plan>>> {
        let (number, mut known) = (state.previous_plan(), lock(&self.transfers.previous_plan));
        if known.as_ref().map(|plan| plan.header.number) != number {
            *known = number.map(|number| state.plan(number)).transpose()?.map(Arc::new);
        }
        Ok(known.clone())
    }

    pub fn needed_blobs(&self, state: &mut State) -> Result<BTreeSet<Digest>> {
        let previous = self.previous_plan(state)?;
        let plans = || state.plans.iter().flat_map(Plans::all).chain(previous.as_deref());
        let planned = plans().flat_map(|plan| plan.targets.values()).flat_map(|steps| steps.values());
        // A node that was away may be on an older plan still.
        let assigned = state.observed.assigned.keys().flat_map(|node| state.steps_of(node));
        // The lock also has what a node of another kind would need, should one join.
        let locked = plans().flat_map(|plan| plan.inputs.blobs()).map(|it| it.sha256);
        Ok(blobs(planned.chain(assigned)).chain(locked).collect())
    }
}

fn blobs<'a>(steps: impl Iterator<Item = &'a Arc<SealedStep>>) -> impl Iterator<Item = Digest> {
    steps.flat_map(|step| step.blobs()).filter_map(|digest| digest.parse().ok())
}

/// Keeps the controller's own cache within its limit. Never returns.
pub async fn keep_within_limit(controller: Arc<Controller>) {
    let mut chosen = (Grounds::default(), Instant::now());
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(error) = prune(&controller, &mut chosen).await {
            tracing::warn!("cannot prune the downloads: {error:#}");
        }
    }
}

async fn prune(controller: &Controller, chosen: &mut (Grounds, Instant)) -> Result<()> {
    let (clusters, directory) = (controller.clusters(), controller.shared.artifacts.cache().directory().to_owned());
    let (mut limit, mut plans) = (None, Vec::new());
    for cluster in &clusters {
        let state = cluster.state.lock().await;
        plans.push((state.history.latest(), state.observed.rollout.last_good));
        limit = limit.max(state.plans.as_ref().map(|plans| plans.last().spec().downloads.cache.controller.0));
    }
    let Some(limit) = limit else { return Ok(()) };
    let items = blocking(move || Ok(Item::all_in(&directory)?)).await?;
    if surplus(&items, limit, |_| false).is_empty() {
        return Ok(());
    }
    let imported_blobs = controller.shared.imported.blobs().len();
    let grounds = Grounds { cached_bytes: items.iter().map(|item| item.bytes).sum(), imported_blobs, plans };
    if chosen.0 == grounds && chosen.1.elapsed() < RECONSIDER {
        return Ok(());
    }
    *chosen = (grounds, Instant::now());
    // Every cluster stays locked, so that no plan is published between the choice and the removal.
    let (mut states, mut needed, mut once_used) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for cluster in &clusters {
        let mut state = cluster.state.lock().await;
        if state.observed.rollout.is_frozen() {
            return Ok(());
        }
        needed.extend(cluster.needed_blobs(&mut state)?);
        once_used.extend(blobs(state.observed.steps.values()));
        states.push(state);
    }
    needed.extend(controller.shared.imported.blobs());
    let keep = move |item: &Item| {
        let recent = item.written.elapsed().unwrap_or_default() < AWAITING_A_PLAN;
        item.digest().is_none_or(|digest| needed.contains(&digest) || recent && !once_used.contains(&digest))
    };
    blocking(move || {
        surplus(&items, limit, keep).into_iter().try_for_each(|Item { path, .. }| {
            fs::remove_file(path).with_context(|| path.display().to_string())?;
            tracing::info!("pruned {}", path.display());
            Ok(())
        })
    })
    .await
}
