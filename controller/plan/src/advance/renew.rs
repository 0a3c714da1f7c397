//! Restarts of processes that would keep an old certificate for too long.
//!
//! They spend the same budgets as turns, however near an expiry is. But they belong to no plan: a rollout that has
//! stopped does not hold them up, they halt none, and their waits are kept apart from its own.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};
use towline_proto::{StepState, Tier};

use super::{
    Blocker, Engine, Errand, Phase, Urgency,
    budget::Budget,
    install::progress,
    node::{Node, has_ended},
};
use crate::{Cost, transition::holds_data};

/// How long Kubernetes has to find a node Ready again. If it does not, the node counts against the budget as down.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(120);

/// A grant to restart some of one tier's steps on one node, as they are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    pub tier: Tier,
    pub steps: BTreeSet<String>,
    pub phase: Phase,
}

impl Renewal {
    fn doing(&self) -> String {
        format!("restarting {} for new certificates", Vec::from_iter(self.steps.iter().map(|it| &**it)).join(" and "))
    }
}

impl<'a> Engine<'a> {
    /// For a pass in which the plan itself must not act.
    pub(super) fn only_renew(&mut self) -> Vec<Node<'a>> {
        let (plan, observed) = (self.plan, self.observed);
        let mut nodes: Vec<_> = plan.nodes().map(|(name, steps)| Node::new(name, steps, observed)).collect();
        self.continue_renewals(&mut nodes);
        self.grant_renewals(&mut nodes);
        nodes
    }

    pub(super) fn continue_renewals(&mut self, nodes: &mut [Node<'a>]) {
        for node in nodes {
            let Some(renewal) = node.assigned.renewal.clone() else { continue };
            match self.next_phase(node, &renewal) {
                Ok(next) => node.assigned.to_mut().renewal = next.map(|phase| Renewal { phase, ..renewal }),
                Err(blocker) => {
                    let reason = format!("{}: {}", renewal.doing(), blocker.reason);
                    self.decision.renewing.insert(node.name.clone(), Blocker { reason, ..blocker });
                }
            }
        }
    }

    /// `None` once the grant is over. A restart that fails ends it too, and leaves a node that counts as down.
    fn next_phase(&mut self, node: &Node, renewal: &Renewal) -> Result<Option<Phase>, Blocker> {
        if renewal.phase != Phase::Change {
            let errand = Errand::Turn { node: node.name.clone(), turn: node.assigned.turns, phase: renewal.phase };
            let is_over = self.age(&errand) > VERIFY_TIMEOUT || self.skips(node);
            return match self.require(errand, "waiting for Kubernetes") {
                Err(blocker) if !is_over => Err(Blocker { urgency: Urgency::Working, ..blocker }),
                _ => Ok(None),
            };
        }
        let is_pending = |step: &&String| node.assigned.digest(step).is_some() && !has_ended(node.state(step));
        match renewal.steps.iter().find(is_pending) {
            Some(_) if self.skips(node) && node.report.is_none() && !holds_data(renewal.tier) => Ok(None),
            Some(_) if node.report.is_none() => Err(node.absence()),
            Some(step) => Err(progress(node.answer(step))),
            None if renewal.tier == Tier::Controllers => Ok(Some(Phase::HandOver)),
            None => Ok((renewal.tier == Tier::Node && node.has_pods()).then_some(Phase::Verify)),
        }
    }

    /// Why no turn of this tier may start. Budgets count a renewal only against others of its kind.
    pub(super) fn await_renewals(&mut self, nodes: &[Node], tier: Tier) -> Option<String> {
        let (node, renewal) = nodes.iter().find_map(|node| {
            let counts = |renewal: &&Renewal| !self.skips(node) || renewal.tier == tier;
            Some((node, node.assigned.renewal.as_ref().filter(counts)?))
        })?;
        let blocker = self.decision.renewing.get(node.name).cloned();
        let blocker = blocker.unwrap_or_else(|| Urgency::Working.because(renewal.doing()));
        self.wait(node.target(), Blocker { urgency: blocker.urgency.min(Urgency::Stalled), ..blocker });
        Some(format!("{} is taking up new certificates", node.name))
    }

    pub(super) fn grant_renewals(&mut self, nodes: &mut [Node<'a>]) {
        for tier in [Tier::ApiServer, Tier::Controllers, Tier::Node] {
            let idle = nodes.iter().enumerate().filter(|(_, node)| node.assigned.renewal.is_none());
            let mut stale: Vec<_> =
                idle.filter(|(_, node)| self.stale(node, tier).next().is_some()).map(|(index, _)| index).collect();
            if stale.is_empty() {
                continue;
            }
            let mut budget = self.renewal_budget(nodes, tier);
            if let Ok(budget) = &budget {
                stale.sort_by_key(|&index| (budget.rank(&nodes[index]).0, nodes[index].report.map(|it| it.expires)));
            }
            for index in stale {
                let node = &mut nodes[index];
                let admitted = budget.as_mut().map_err(|it| it.clone()).and_then(|budget| match node.hold() {
                    Some(reason) => Err(Urgency::Stalled.because(format!("it is on hold: {reason}"))),
                    None => budget.allows(node, Cost::Restart).map(|()| budget.spend(node, Cost::Restart)),
                });
                match admitted {
                    Ok(()) => self.begin_renewal(node, tier),
                    Err(blocker) => {
                        let reason = format!("waiting to restart for new certificates: {}", blocker.reason);
                        self.decision.renewing.entry(node.name.clone()).or_insert(Blocker { reason, ..blocker });
                    }
                }
            }
        }
    }

    /// A node's steps of this tier that need a restart and are not in the middle of anything, each with its run.
    fn stale<'n>(
        &self,
        node: &'n Node<'a>,
        tier: Tier,
    ) -> impl Iterator<Item = (&'a String, &'a String)> + use<'a, 'n> {
        let observed = self.observed;
        node.report.into_iter().flat_map(|report| &report.stale).filter(move |&(step, run)| {
            node.assigned.assignment.steps.get(step).is_some_and(|slot| {
                slot.ends_run != *run
                    && observed.step(&slot.digest).is_some_and(|it| it.tier() == tier)
                    && matches!(node.state(step), StepState::Healthy | StepState::Unhealthy)
            })
        })
    }

    /// The tier's budget, less what renewals have spent of it, or why none may start.
    fn renewal_budget(&mut self, nodes: &[Node], tier: Tier) -> Result<Budget, Blocker> {
        if self.plan.spec().certificates.lifetime.outlasts_windows() {
            self.await_window().map_err(|it| Blocker { urgency: Urgency::Queued, ..it })?;
        }
        let renews = |node: &Node| node.assigned.renewal.as_ref().is_some_and(|it| it.tier == tier);
        // The members are asked only once it is over, so that the next grant rests on a later answer.
        if let Some(node) = nodes.iter().find(|node| tier != Tier::Node && renews(node)) {
            return Err(Urgency::Queued.because(format!("one at a time, and it is {}'s turn", node.name)));
        }
        let mut budget = Budget::new(self, nodes, tier, true);
        // Kubernetes finds a node Ready although its kube-proxy has not come back.
        let has_failed = |node: &Node| {
            let mut slots = node.assigned.assignment.steps.iter();
            tier == Tier::Node
                && slots.any(|(step, slot)| !slot.ends_run.is_empty() && node.state(step) == StepState::Failed)
        };
        nodes.iter().filter(|node| renews(node) || has_failed(node)).for_each(|node| budget.spend(node, Cost::Restart));
        Ok(budget)
    }

    fn begin_renewal(&self, node: &mut Node<'a>, tier: Tier) {
        let stale: Vec<_> = self.stale(node, tier).collect();
        stale.iter().for_each(|(step, run)| node.end_run(step, run));
        let steps = stale.into_iter().map(|(step, _)| step.clone()).collect();
        node.assigned.to_mut().renewal = Some(Renewal { tier, steps, phase: Phase::Change });
    }
}
