//! The preview of a reset. The plan's steps mean nothing then, so it takes the place of the usual one.

use towline_proto::{NodeName, Tier};

use super::{Allowance, Change, ChangeKind, Group, Preview, abridge};
use crate::{
    Cost, Plan,
    advance::Observed,
    ledger::{Amendment, Move},
};

impl Preview {
    pub(super) fn of_reset(mut self, plans: &[&Plan], observed: &Observed) -> Self {
        let amendments: Vec<_> = plans.iter().flat_map(|plan| &plan.header.amendments).collect();
        if !observed.ledger.is_reset && !amendments.contains(&&Amendment::Reset) {
            return self;
        }
        let is_forgotten = |name: &NodeName| {
            amendments.iter().any(|it| matches!(it.as_move(), Some(Move::Forget(it, _)) if it == name))
        };
        let (forgotten, nodes): (Vec<_>, Vec<_>) = observed.ledger.nodes.keys().cloned().partition(is_forgotten);
        let away: Vec<_> = nodes.iter().filter(|it| !observed.reports.contains_key(*it)).cloned().collect();
        let notes = [
            (forgotten, "not cleaned; run `towline-agent reset` there"),
            (away, "not connected, so the reset waits for them unless you pass --force"),
        ];
        let notes = notes.into_iter().filter(|(nodes, _)| !nodes.is_empty());
        self.warnings = notes.map(|(nodes, note)| format!("{note}: {}", abridge(&nodes))).collect();
        self.warnings.push(
            "volumes keep their data, and etcd's is moved aside; the snapshots and the keys that their Secrets are \
             encrypted with stay in the controller's data directory"
                .into(),
        );
        let fate = "is destroyed: every pod stops with no drain, and its CAs, plans and tokens are deleted";
        self.confirm = [(Allowance::Removal, vec![format!("cluster {} {fate}", self.cluster)])].into();
        let (step, kind, cost) = ("every step".into(), ChangeKind::Remove, Cost::Nothing);
        let changes = vec![Change { step, kind, cost, one_way: false, from: None, to: None, diffs: Vec::new() }];
        let group = (!nodes.is_empty()).then_some(Group { tier: Some(Tier::Node), nodes, changes });
        self.passes.iter_mut().for_each(|pass| pass.groups = group.clone().into_iter().collect());
        self
    }
}
