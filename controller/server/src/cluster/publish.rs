//! Previews, and publishing. Both come from one draft.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use tonic::Code;
use towline_plan::{
    advance::{Action, Errand, Freeze, State as RunState},
    operation, preflight, render,
    view::{Allowance, Preview},
};
use towline_proto::{Digest, Tier};

use super::{Cluster, Request, State, draft, propose::Draft};
use crate::{
    refusal::{invalid, refuse},
    store::Batch,
    tunnel,
};

impl Cluster {
    /// Changes nothing, here or on any node.
    pub async fn preview(self: &Arc<Self>, request: &Request) -> Result<Preview> {
        let (state, Draft { mut preview, plans, ledger, .. }) =
            draft(&self.state, &self.name, request, &self.shared, true).await?;
        let Some(plan) = plans.last().or(state.plans.as_ref().map(|it| it.last())).cloned() else { return Ok(preview) };
        let unchecked: Vec<_> = plan
            .nodes()
            .filter(|(name, _)| !state.observed.assigned.get(*name).is_some_and(|it| it.is_fit_for(plan.header.number)))
            .collect();
        // A host that joined by group token waits for its own checks, and holds up nobody's change.
        let unchecked = unchecked.into_iter().filter(|(name, _)| plan.spec().nodes.contains_key(*name));
        let minor = plan.inputs.lock.api_minor();
        let is_minor_upgrade = ledger.floors.get(&Tier::ApiServer).is_some_and(|floor| minor > floor.minor);
        let api_servers = if is_minor_upgrade { state.serving(render::APISERVER) } else { Vec::new() };
        drop(state);

        let (plan, ledger) = (&plan, &ledger.amended(plans.iter().flat_map(|it| &it.header.amendments)));
        let checks = unchecked.map(|(name, steps)| async move {
            let surveyed = self.sessions.get(name).ok()?.survey(preflight::survey(steps)).await.ok()?;
            Some((name.clone(), preflight::check(plan, ledger, name, &surveyed)))
                .filter(|(_, problems)| !problems.is_empty())
        });
        preview.problems = join_all(checks).await.into_iter().flatten().collect();
        for node in api_servers {
            let (client, request) = (
                tunnel::client(self, tunnel::Service::Api, Some(node.clone())),
                http::Request::get("/metrics").body(Vec::new())?,
            );
            match client.request_text(request).await {
                Ok(metrics) => {
                    let called = operation::removed_apis(&metrics, minor)
                        .into_iter()
                        .map(|api| format!("{node} has had calls to {api}"));
                    called.for_each(|reason| preview.confirm.entry(Allowance::RemovedApis).or_default().push(reason));
                }
                Err(error) => {
                    preview.warnings.push(format!("cannot tell whether {node} has had calls to removed APIs: {error}"))
                }
            }
        }
        Ok(preview)
    }

    /// Returns the plan that is then being rolled out.
    pub async fn apply(
        self: &Arc<Self>,
        request: &Request,
        previewed: (u64, Digest),
        pause_before_one_way: bool,
    ) -> Result<u64> {
        let (mut state, Draft { preview, plans, ledger, secrets, .. }) =
            draft(&self.state, &self.name, request, &self.shared, false).await?;
        if previewed != (preview.base, preview.digest) {
            let cause = if preview.base == previewed.0 {
                "a node has joined, a rollout has moved on, or a secret or a host has changed".into()
            } else {
                format!("plan {} has been published", preview.base)
            };
            return Err(refuse(Code::Aborted, format!("the preview is stale: {cause} since; plan again")));
        }
        if let Some(fault) = preview.refusals.first() {
            return Err(invalid(format!("{}; {}", fault.problem, fault.fix)));
        }
        let mut rollout = state.observed.rollout.clone();
        rollout.begin(&plans.iter().map(|plan| plan.header.number).collect::<Vec<_>>());
        // With nothing new to publish, whatever is left of the current plan is tried again.
        (rollout.state, rollout.undoing) = (RunState::Running, None);
        rollout.skipped.clear();
        if let Some(Freeze::Restored { applied }) = &mut rollout.freeze {
            *applied = true;
        }
        rollout.pause_before =
            preview.passes.iter().filter(|pass| pause_before_one_way && pass.one_way).map(|pass| pass.plan).collect();
        if rollout.pause_before.contains(&rollout.plan) {
            rollout.state = RunState::Paused;
        }
        let (number, mut batch) = (rollout.plan, Batch::default());
        if rollout != state.observed.rollout {
            secrets.write("", &mut batch);
            state.publish(&plans, ledger, batch, vec![Action::Rollout(rollout)])?;
            state.vault.absorb(secrets);
            plans.iter().for_each(|it| {
                tracing::info!("{}: published plan {}: {}", self.name, it.header.number, it.header.title)
            });
        }
        self.retry(&mut state)?;
        Ok(number)
    }

    /// The operator may have removed a cause, so nothing that was found before stands.
    pub(super) fn retry(self: &Arc<Self>, state: &mut State) -> Result<()> {
        self.shared.artifacts.forget_failures();
        self.recheck_downloads(state);
        let stale = state.errands.extract_if(.., |errand, _| !matches!(errand, Errand::Turn { .. }));
        for (errand, task) in stale {
            task.abort();
            state.observed.findings.remove(&errand);
        }
        if state.observed.rollout.is_running() && !state.observed.rollout.is_frozen() {
            self.act(state, state.observed.retry_first_starts())?;
        }
        self.wake.notify_one();
        self.settle(state)
    }
}
