//! From a request to a draft of its plans, with the digest that ties a publication to its preview.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use tokio::sync::{Mutex, MutexGuard};
use towline_plan::{
    Cost, Inputs, Ledger, Plan,
    advance::{Action, State as RunState},
    blob::Platform,
    operation::{self, Procedure, Scope, Stage},
    pins::{self, Need, Pins},
    spec::{Downloader, Fault, KeyPath, Spec},
    view::Preview,
};
use towline_proto::{ClusterName, Digest};

use super::{State, vault::Vault};
use crate::{
    controller::Shared,
    refusal::invalid,
    resolve::{self, Assembled, Memory, Search, Secrets},
    store::Batch,
};

pub struct Request {
    pub goal: Goal,
    pub scope: Scope,
    /// What the operator's machine has resolved.
    pub pins: Pins,
    /// What runs, where the spec is to adopt it.
    pub adopting: Option<crate::survey::Surveyed>,
}

pub enum Goal {
    /// With the values of the secrets that it refers to.
    Spec(Box<Spec>, Secrets),
    /// `None` for the previous plan.
    Rollback(Option<u64>),
    /// With the values of the secrets that the operator brings to it.
    Procedure(Box<Procedure>, Secrets),
}

pub struct Draft {
    pub preview: Preview,
    /// Empty where the current plans already are what is asked for.
    pub(super) plans: Vec<Plan>,
    /// What stands between this draft and a plan, and is left to the operator's machine.
    pub(super) needs: BTreeSet<Need>,
    pub(super) ledger: Ledger,
    pub(super) secrets: Vault,
}

/// Drafts under the cluster's lock, and lets go of that whenever upstream must be asked.
pub async fn draft<'a>(
    state: &'a Mutex<State>,
    cluster: &ClusterName,
    request: &Request,
    shared: &Shared,
    is_preview: bool,
) -> Result<(MutexGuard<'a, State>, Draft)> {
    let (spec, values) = match &request.goal {
        Goal::Spec(spec, values) => (spec, values),
        Goal::Rollback(number) => {
            let mut state = state.lock().await;
            let wanted = state.earlier(*number)?;
            return state.draft(cluster, wanted, &request.scope, shared).map(|draft| (state, draft));
        }
        Goal::Procedure(procedure, values) => {
            let state = state.lock().await;
            let wanted = state.ordered(procedure, values, shared)?;
            return state.draft(cluster, wanted, &request.scope, shared).map(|draft| (state, draft));
        }
    };
    let key = Memory::key(spec, values)?;
    let mut found = shared.previewed.recall(key, is_preview);
    found.pins.images.retain(|_, _| !(is_preview && spec.downloads.images.always_pull));
    let mut search = Search::new(spec, values, &shared.artifacts, shared.imported.pins(), found);
    search.found.pins.extend(request.pins.clone());
    let (mut is_vetted, mut faults) = (false, Vec::new());
    loop {
        let state = state.lock().await;
        let previous = state.plans.as_ref().map(|plans| plans.last().inputs.clone());
        let (previous, platforms) = (previous.as_deref(), &Platform::of_fleet(&state.observed.ledger));
        let Assembled { mut inputs, secrets, needs } =
            search.assemble(resolve::Context { previous, vault: &state.vault, platforms })?;
        let is_theirs = spec.downloads.by == Downloader::Operator && needs.iter().any(Need::is_download);
        // What would be refused anyway is refused before the network can fail, or take its time.
        if needs.is_empty() || !is_vetted || !faults.is_empty() || is_theirs {
            let install = || format!("install Kubernetes {}", inputs.lock.control_plane);
            let title = previous.map_or_else(install, |last| inputs.lock.summary(&last.lock));
            let is_changed = previous.is_none_or(|last| last.lock != inputs.lock);
            let notes = if is_changed { pins::notes(&inputs.lock, &search.found) } else { Vec::new() };
            pins::assume(&mut inputs, &needs);
            let wanted = Wanted { way: Way::Change(inputs.into(), title), secrets, is_resolved: needs.is_empty() };
            let wanted = if let Some(found) = &request.adopting { state.adopting(found, wanted)? } else { wanted };
            let mut draft = state.draft(cluster, wanted, &request.scope, shared)?;
            draft.preview.warnings.extend(notes);
            draft.preview.refusals.append(&mut faults);
            draft.preview.refusals.extend(state.authority_faults(spec, values));
            if is_theirs && !draft.preview.is_refused() {
                draft.needs = needs.iter().filter(|need| need.is_download()).cloned().collect();
                let problem = "the controller lacks something that the operator's machine is to download";
                draft.preview.refusals.push(Fault::new(KeyPath::new(["downloads", "by"]), problem, "try again"));
            }
            if needs.is_empty() || draft.preview.is_refused() {
                shared.previewed.keep(key, search.found);
                return Ok((state, draft));
            }
        }
        drop(state);
        (is_vetted, faults) = (true, search.ask(needs).await.err().unwrap_or_default());
    }
}

pub(super) enum Way {
    /// To these inputs, under this title.
    Change(Box<Inputs>, String),
    /// To an earlier plan as it was.
    Revival(Plan, String),
    Stages(Vec<Stage>),
}

pub(super) struct Wanted {
    pub way: Way,
    /// The values that the vault does not have yet.
    pub secrets: Vault,
    /// False while some of the inputs are assumed or missing.
    pub is_resolved: bool,
}

impl State {
    fn earlier(&mut self, number: Option<u64>) -> Result<Wanted> {
        let number = number
            .or(self.previous_plan())
            .ok_or_else(|| invalid("there is no earlier completed plan to go back to"))?;
        if number > self.history.latest() {
            return Err(invalid(format!("there is no plan {number}; see `towline history`")));
        }
        let (plan, title) = (self.plan(number)?, format!("rollback to plan {number}"));
        // Its spec alone would say more than a partial plan did.
        let way = if plan.header.partial {
            Way::Revival(plan, title)
        } else {
            Way::Change((*plan.inputs).clone().into(), title)
        };
        Ok(Wanted { way, secrets: Vault::default(), is_resolved: true })
    }

    fn draft(&self, cluster: &ClusterName, wanted: Wanted, scope: &Scope, shared: &Shared) -> Result<Draft> {
        let Wanted { way, mut secrets, is_resolved } = wanted;
        let (base, mut ledger) = (self.history.latest(), self.observed.ledger.clone());
        let (current, observed) = (self.plans.as_ref(), &self.observed);
        let mut plans = match way {
            Way::Change(inputs, title) => {
                ledger.allot(&inputs.spec);
                let is_whole = |last: &Plan| *last.inputs == *inputs && !last.header.partial && scope.is_all();
                let standing = current.filter(|it| !operation::owes_turnover(scope.force, it, observed));
                if standing.is_some_and(|it| is_whole(it.last()) && it.last().header.open_chore(observed).is_none()) {
                    Vec::new()
                } else {
                    let own = self.own_authorities(&inputs, &mut secrets);
                    let mut stages = operation::stages(*inputs, &title, current, observed, &ledger);
                    stages.iter_mut().take(1).for_each(|first| first.amendments.extend(own.clone()));
                    let stages = operation::with_turnover(stages, scope.force, current, observed);
                    operation::passes(stages, scope, base + 1, current, observed, &ledger)
                }
            }
            Way::Revival(plan, title) => {
                ledger.allot(plan.spec());
                vec![operation::revive(plan, title, base + 1, current.context("no plan")?, &ledger)]
            }
            Way::Stages(stages) => operation::passes(stages, scope, base + 1, current, observed, &ledger),
        };
        for plan in plans.iter_mut().filter(|plan| plan.header.partial) {
            plan.inherit(current.iter().flat_map(|it| it.all()).map(|plan| &*plan.inputs));
        }
        let after = || ledger.amended(plans.iter().flat_map(|plan| &plan.header.amendments));
        let mut refusals =
            plans.last().map(|last| operation::refusals(last, current, observed, &after())).unwrap_or_default();
        refusals
            .extend(plans.last().iter().filter(|_| is_resolved).flat_map(|last| scope.faults(last, observed, &ledger)));
        let repeats = |new: &Plan, old: &Plan| {
            // Applying a spec never carries on with a task: it takes that plan's place.
            let no_task = new.header.chore.is_none() && old.header.open_chore(observed).is_none();
            let completes = old.header.partial && !new.header.partial;
            no_task
                && !completes
                && new.header.amendments.is_empty()
                && new.inputs == old.inputs
                && new.digests() == old.digests()
        };
        if let (Some(current), [only]) = (current, &plans[..])
            && current.queued.is_empty()
            && repeats(only, &current.active)
        {
            plans.clear();
        }

        let mut digest = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &shared.trust.salt));
        let shown: Vec<&Plan> = if plans.is_empty() {
            current.into_iter().flat_map(|it| it.all()).collect()
        } else {
            plans.iter().collect()
        };
        for plan in &shown {
            digest.update(&serde_json::to_vec(&(&plan.header, &plan.inputs, Vec::from_iter(plan.digests())))?);
        }
        secrets.values().for_each(|value| digest.update(&Digest::of(value).0));
        let mut preview = Preview::new(cluster.clone(), base, Digest([0; 32]), &shown, current, observed);
        // What new plans restart also depends on how far the current ones have got.
        for group in preview.passes.iter().flat_map(|pass| &pass.groups).filter(|_| preview.new) {
            for change in group.changes.iter().filter(|change| change.cost > Cost::Nothing) {
                digest.update(&serde_json::to_vec(&(&group.nodes, &change.step, change.cost, change.one_way))?);
            }
        }
        preview.digest = Digest::of(digest.sign());
        Ok(Draft { preview: Preview { refusals, ..preview }, plans, needs: BTreeSet::new(), ledger, secrets })
    }

    /// After a canary has failed: publishes the last good plan again, or says why not.
    pub fn roll_back(&mut self) -> Result<()> {
        let mut rollout = self.observed.rollout.clone();
        let RunState::Halted { mut failure, .. } = rollout.state.clone() else { return Ok(()) };
        let good =
            rollout.last_good.filter(|&good| good != rollout.plan).map(|number| self.plan(number)).transpose()?;
        let (current, ledger) = (self.plans.as_ref().context("no plan")?, self.observed.ledger.clone());
        let plan = good.ok_or_else(|| "no earlier plan was completed".to_owned()).and_then(|good| {
            let title = format!("automatic rollback to plan {}", good.header.number);
            let plan = operation::revive(good, title, self.history.latest() + 1, current, &ledger);
            operation::refusals(&plan, Some(current), &self.observed, &ledger)
                .pop()
                .map_or(Ok(plan), |fault| Err(fault.problem))
        });
        match plan {
            Ok(plan) => {
                rollout.begin(&[plan.header.number]);
                rollout.undoing = Some(failure);
                self.publish(&[plan], ledger, Batch::default(), vec![Action::Rollout(rollout)])
            }
            Err(reason) => {
                failure.aftermath += &format!("; the plan was not rolled back: {reason}");
                rollout.state = RunState::Halted { failure, undo: false };
                self.commit(Batch::default(), vec![Action::Rollout(rollout)])
            }
        }
    }
}
