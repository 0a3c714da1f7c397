//! The loop around `advance`: store what it decides, then send it, then run its errands.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::discriminant,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tokio::task::block_in_place;
use towline_plan::{
    Target,
    advance::{Action, Blocker, Errand, Finding, Found, State as RunState, Urgency, advance},
    view::{Status, Wait},
};

use super::{Cluster, State};
use crate::{errand, store::Batch};

/// Events wake the loop. This is for what has none: time-outs and maintenance windows.
const TICK: Duration = Duration::from_secs(1);

const BRIEF: Duration = Duration::from_millis(25);

const OVERDUE: Duration = Duration::from_secs(180);

/// Far more rounds than any one event leads to.
const MAX_ROUNDS: usize = 100;

impl Cluster {
    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let (idle, took) = {
                let mut state = self.state.lock().await;
                let began = Instant::now();
                let settled = block_in_place(|| self.settle(&mut state));
                let settled = settled.inspect_err(|error| tracing::error!("{}: {error:#}", self.name));
                (settled.is_ok() && state.waiting.is_empty() && state.renewing.is_empty(), began.elapsed())
            };
            // A pass looks at every node, so in a large fleet it leaves as much time to the agents' calls as it takes.
            if took > BRIEF {
                tokio::time::sleep(took.min(TICK)).await;
            }
            if tokio::time::timeout(TICK, self.wake.notified()).await.is_err() && idle {
                block_in_place(towline_common::release_memory);
                self.wake.notified().await;
            }
        }
    }

    /// Advances until nothing more can be decided without new observations.
    pub fn settle(self: &Arc<Self>, state: &mut State) -> Result<()> {
        self.advanced.send_replace(());
        for _ in 0..MAX_ROUNDS {
            if state.fleet_changed {
                state.extend_plans()?;
                state.fleet_changed = false;
                // A frozen controller may know too few nodes, and must not take their routes away.
                match state.plans.as_ref().filter(|_| !state.observed.rollout.is_frozen()) {
                    Some(plans) => self.peers.publish(state.observed.peers(&plans.active), state.lifetime().0),
                    None => self.peers.withdraw(),
                }
            }
            let Some(plans) = &state.plans else { return Ok(()) };
            let decision = advance(plans, &state.observed, self.now());
            if !decision.actions.is_empty() {
                self.act(state, decision.actions)?;
            } else if decision.roll_back {
                state.roll_back()?;
            } else {
                self.run_errands(state, decision.errands);
                self.note_waits(state, decision.waiting);
                state.renewing = decision.renewing;
                return self.retire_if_reset(state);
            }
        }
        bail!("the rollout does not settle")
    }

    pub(super) fn act(&self, state: &mut State, actions: Vec<Action>) -> Result<()> {
        let mut assignments = Vec::new();
        for action in &actions {
            match action {
                Action::Assign(node, assigned) => assignments.push((node.clone(), assigned.assignment.clone())),
                Action::Rollout(rollout) if rollout.state != state.observed.rollout.state => {
                    if let RunState::Halted { failure: it, .. } = &rollout.state {
                        tracing::warn!(
                            "{}: plan {} failed at {} on {}: {:?}",
                            self.name,
                            it.plan,
                            it.step,
                            it.target,
                            it.error
                        );
                    }
                }
                _ => {}
            }
        }
        let (enrolled, last_good) = (state.observed.ledger.nodes.len(), state.observed.rollout.last_good);
        state.commit(Batch::default(), actions)?;
        if let Some(plan) = state.observed.rollout.last_good.filter(|&it| Some(it) != last_good) {
            tracing::info!("{}: completed plan {plan}", self.name);
        }
        if state.observed.ledger.nodes.len() < enrolled {
            self.sessions.end_revoked(&state.observed.ledger);
        }
        for (node, assignment) in assignments {
            if let Ok(session) = self.sessions.get(&node) {
                session.assignment.send_if_modified(|sent| sent.replace(assignment) != *sent);
            }
        }
        state.follow_rollout()
    }

    fn run_errands(self: &Arc<Self>, state: &mut State, wanted: BTreeSet<Errand>) {
        state.errands.extract_if(.., |errand, _| !wanted.contains(errand)).for_each(|(_, task)| task.abort());
        state.observed.findings.retain(|errand, _| wanted.contains(errand));
        for errand in wanted {
            state
                .errands
                .entry(errand.clone())
                .or_insert_with(|| tokio::spawn(self.clone().repeat(errand)).abort_handle());
        }
    }

    /// Drops what the running try finds, and has the errand begin again if it is still wanted.
    pub async fn restart_errand(&self, errand: &Errand) {
        self.state.lock().await.errands.remove(errand);
        self.wake.notify_one();
    }

    async fn repeat(self: Arc<Self>, errand: Errand) {
        let (began, mut best) = (self.now().monotonic, 0);
        loop {
            let at = self.now().monotonic;
            let (result, advanced) = match errand::run(&self, &errand, at - began).await {
                Found::Progressing { reason, progress } => {
                    let advanced = progress > best;
                    best = best.max(progress);
                    (Found::Pending(reason), advanced)
                }
                other => (other, false),
            };
            let done = matches!(result, Found::Done);
            let mut state = self.state.lock().await;
            if state.errands.get(&errand).is_none_or(|task| task.id() != tokio::task::id()) {
                return;
            }
            let earlier =
                state.observed.findings.get(&errand).filter(|it| discriminant(&it.result) == discriminant(&result));
            let since = earlier.filter(|_| !advanced).map_or(at, |it| it.since);
            state.observed.findings.insert(errand.clone(), Finding { result, since, at });
            drop(state);
            self.wake.notify_one();
            if done {
                return;
            }
            tokio::time::sleep(errand::pause(&errand, at - began)).await;
        }
    }

    fn note_waits(&self, state: &mut State, waiting: BTreeMap<Target, Vec<Blocker>>) {
        let (now, earlier) = (self.now().monotonic, std::mem::take(&mut state.waiting_since));
        state.waiting.clear();
        for (target, blocker) in
            waiting.into_iter().flat_map(|(target, all)| all.into_iter().map(move |it| (target.clone(), it)))
        {
            let key = (target.clone(), blocker.step.clone());
            // A place in a queue is never overdue: whatever is at its head is.
            let since = earlier.get(&key).copied().filter(|_| blocker.urgency > Urgency::Queued).unwrap_or(now);
            state.waiting_since.insert(key, since);
            state.waiting.entry(target).or_default().push(Wait { blocker, overdue: now - since > OVERDUE });
        }
    }

    pub async fn status(&self) -> Status {
        let state = self.state.lock().await;
        state.with_renewals(Status::new(self.name.clone(), state.plans.as_ref(), &state.observed, &state.waiting))
    }
}
