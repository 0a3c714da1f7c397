//! `towline node remove` and `towline node replace`.

use serde::{Deserialize, Serialize};
use towline_proto::{NodeName, StepState, Tier};

use super::{Situation, Stage, forget, leave, scope::NO_TIERS, stages, with_turnover};
use crate::{
    ledger::Move,
    spec::{Fault, KeyPath},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub node: NodeName,
    pub force: bool,
}

fn fault(problem: String, fix: impl Into<String>) -> Fault {
    Fault::new(KeyPath::default(), problem, fix.into())
}

impl Departure {
    /// Of a node that is in no spec: a pool's, or one that is leaving already.
    pub(super) fn removal(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        let (name, ledger, rollout) = (&self.node, &at.observed.ledger, &at.observed.rollout);
        if at.current.last().spec().nodes.contains_key(name) && !ledger.is_leaving(name) {
            let fix =
                format!("take it out and run `towline apply`, or keep the name with `towline node replace {name}`");
            return Err(fault(format!("{name} is in the spec"), fix));
        }
        let forgetting = forget(name, ledger)
            .ok_or_else(|| fault(format!("the cluster has no node {name}"), "see `towline status`"))?;
        let is_started = at.observed.assigned.get(name).is_some_and(|it| it.is_started());
        let change = if self.force || !is_started && !at.observed.reports.contains_key(name) {
            forgetting
        } else if ledger.is_leaving(name) {
            return Err(fault(
                format!("{name} is leaving already"),
                "follow it with `towline rollout watch`, or pass --force",
            ));
        } else {
            // It would resume a rollout that someone has stopped, or take the place of another command's passes.
            let mut queued = at.current.queued.iter().flat_map(|plan| &plan.header.amendments);
            let is_ordered =
                at.current.all().any(|it| it.header.chore.is_some()) || queued.any(|it| it.as_move().is_none());
            if (is_ordered || !rollout.is_running()) && !has_completed(at) {
                at.at_rest()?;
            }
            leave(name, at.current.active.spec(), ledger)
        };
        Ok(self.stages("remove", change, at))
    }

    pub(super) fn replacement(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        let (name, observed) = (&self.node, at.observed);
        if !at.current.last().spec().nodes.contains_key(name) {
            let fix = match observed.ledger.nodes.contains_key(name) {
                true => format!("use `towline node remove {name}`"),
                false => "see `towline status` for the names".into(),
            };
            return Err(fault(format!("{name} is not in the spec"), fix));
        }
        let forgetting = forget(name, &observed.ledger).ok_or_else(|| {
            let fix =
                format!("run `towline token create --node {name}`, and `towline-agent join TOKEN` on the new one");
            fault(format!("no host has joined as {name}"), fix)
        })?;
        let is_ready = observed.kube_node(name).map(|it| it.ready);
        let sign_of_life = match observed.reports.get(name) {
            Some(report) => {
                let ails = |state| matches!(state, StepState::Unhealthy | StepState::Failed | StepState::Blocked);
                let is_well = is_ready != Some(false) && !report.steps.values().any(|it| ails(it.state()));
                is_well.then_some("its agent is connected and its steps are healthy")
            }
            None => (is_ready == Some(true)).then_some("Kubernetes finds it Ready"),
        };
        if let Some(sign) = sign_of_life.filter(|_| !self.force) {
            let fix = "if it has only just died, try again in a minute; to drop it with no drain, pass --force";
            return Err(fault(format!("{name} seems alive and well: {sign}"), fix));
        }
        if is_needed_for_quorum(name, at) && !self.force {
            let fix = "mend or replace the members that are down first; to give up the quorum, pass --force";
            return Err(fault(
                format!("{name}'s member of etcd serves, and the others have no quorum without it"),
                fix,
            ));
        }
        Ok(self.stages("replace", forgetting, at))
    }

    /// An unfinished change of the whole spec goes on. Otherwise only what names etcd's members is rendered anew.
    fn stages(&self, verb: &str, change: Move, at: &Situation) -> Vec<Stage> {
        let (current, observed, last) = (Some(at.current), at.observed, at.current.last());
        let title = format!("{verb} {}", self.node);
        let mut stages = if has_completed(at) || last.header.partial {
            let tiers = match last.spec().is_etcd(&self.node) || observed.ledger.is_voter(&self.node) {
                true if last.header.partial => Tier::Etcd..=Tier::ApiServer,
                true => super::ALL_TIERS,
                false => NO_TIERS,
            };
            vec![Stage { tiers, ..at.stage(title) }]
        } else {
            stages((*last.inputs).clone(), &title, current, observed, &observed.ledger)
        };
        stages.iter_mut().take(1).for_each(|first| first.amendments.push(change.clone().into()));
        // Members that a restore has left out stay out.
        if stages.iter().any(|it| it.tiers.is_empty()) {
            stages
        } else {
            with_turnover(stages, false, current, observed)
        }
    }
}

fn is_needed_for_quorum(name: &NodeName, at: &Situation) -> bool {
    let voters = || at.observed.ledger.etcd.iter().flat_map(|it| it.members.keys());
    let member = |voter| at.observed.reports.get(voter)?.steps.get(crate::render::ETCD);
    let serving: Vec<_> =
        voters().filter(|&it| member(it).is_some_and(|it| it.state() == StepState::Healthy)).collect();
    serving.contains(&name) && 2 * (serving.len() - 1) < voters().count()
}

fn has_completed(at: &Situation) -> bool {
    at.observed.rollout.last_good == Some(at.current.last().header.number)
}
