//! What a preview says of nodes that leave, and of etcd's members.

use super::{Allowance, Change, ChangeKind, Group, Preview, abridge};
use crate::{
    Cost, Plan,
    advance::Observed,
    ledger::Move,
    render::{APISERVER, KUBELET},
};

impl Preview {
    /// Returns the nodes that go in this pass.
    pub(super) fn note_turnover(&mut self, plan: &Plan, observed: &Observed) -> Vec<Group> {
        let (ledger, owed) = (&observed.ledger, observed.rollout.owed(&plan.header));
        let (mut drained, mut others) = (Vec::new(), Vec::new());
        for change in owed.iter().filter_map(|it| it.as_move()) {
            let (name, fate) = match change {
                Move::Leave(_, leaving) if leaving.at_once => continue,
                Move::Leave(name, _) => (name, "is taken out of the cluster, and its host is cleaned"),
                Move::Forget(name, _) => {
                    (name, "is revoked with no drain; its host is cleaned if it ever connects again")
                }
                Move::Stay(name) => {
                    self.warnings.push(format!("{name} was leaving, and stays"));
                    continue;
                }
                _ => continue,
            };
            let member = if ledger.is_voter(name) { ", a member of etcd," } else { "" };
            self.confirm.entry(Allowance::Removal).or_default().push(format!("{name}{member} {fate}"));
            let has_pods = observed.assigned.get(name).is_some_and(|it| it.digest(KUBELET).is_some());
            let list = if has_pods && matches!(change, Move::Leave(..)) { &mut drained } else { &mut others };
            list.push(name.clone());
            if plan.spec().nodes.contains_key(name) {
                self.warnings.push(format!(
                    "the new {name} joins with a token from `towline token create --cluster {} --node {name}`",
                    self.cluster
                ));
            }
        }
        let voters = ledger.etcd.as_ref().map_or(0, |it| it.members.len());
        let left = (!owed.is_empty()).then(|| ledger.amended(owed)).and_then(|it| Some(it.etcd?.members.len()));
        if left.is_some_and(|left| left < voters && 2 * left <= voters + ledger.turnover.retired.len()) {
            self.warnings.push("etcd has no quorum without these, so go on with `towline etcd restore`".into());
        }
        if owed.iter().any(|it| it.as_move() == Some(&Move::List)) {
            let servers = observed.assigned.iter().filter(|(_, it)| it.digest(APISERVER).is_some());
            let unshown = servers.map(|(name, _)| name).filter(|it| plan.spec().nodes.contains_key(*it));
            let unshown: Vec<_> = unshown.filter(|it| plan.steps_of(it).is_none()).cloned().collect();
            self.warnings.extend((!unshown.is_empty()).then(|| {
                let (number, nodes) = (plan.header.number, abridge(&unshown));
                format!(
                    "plan {number} is rendered for {nodes} once the new members have joined, and restarts API servers"
                )
            }));
        }
        let group = |(nodes, cost): (Vec<_>, _)| {
            let (step, kind) = ("node".into(), ChangeKind::Remove);
            let change = Change { step, kind, cost, one_way: false, from: None, to: None, diffs: Vec::new() };
            (!nodes.is_empty()).then(|| Group { tier: Some(towline_proto::Tier::Node), nodes, changes: vec![change] })
        };
        [(others, Cost::Nothing), (drained, Cost::Drain)].into_iter().filter_map(group).collect()
    }
}
