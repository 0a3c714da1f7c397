//! A controller whose records may be older than the cluster assigns nothing, and says what would put it in charge.

use towline_proto::NodeName;

use super::{Decision, Engine, Freeze, Observed, Urgency};
use crate::{Target, view::abridge};

impl Engine<'_> {
    pub(super) fn stand_still(mut self) -> Decision {
        let rollout = &self.observed.rollout;
        let (apply, thaw) =
            ("`towline apply --detach` the spec that the cluster runs", "`towline rollout resume --thaw`");
        let (reason, next) = match &rollout.freeze {
            Some(Freeze::Moved(to)) => (
                format!("it has moved to the controller at {}", to.controllers.join(", ")),
                format!("use that controller, or call the move off with {thaw}"),
            ),
            Some(Freeze::Restored { applied }) => (
                "it was restored from a backup, so nothing is assigned".into(),
                if *applied { thaw.into() } else { format!("{apply}, then {thaw}") },
            ),
            None => (
                "nodes are ahead of this controller, so nothing is assigned".into(),
                format!("start the controller on its latest data, or {apply} and then {thaw}"),
            ),
        };
        self.wait(Target::Cluster, Urgency::Fatal.because(reason).next(next));
        for node in &rollout.ahead {
            let reason = "it is ahead: it holds a newer assignment than this controller knows of";
            self.wait(Target::Node(node.clone()), Urgency::Stalled.because(reason));
        }
        if let Some(fault) = self.observed.strangers() {
            self.wait(Target::Cluster, Urgency::Stalled.because(fault.0).next(fault.1));
        }
        self.decision
    }
}

impl Observed {
    /// The problem and the fix, if Towline made Nodes that this ledger lacks. Their routes and ranges would be taken.
    pub fn strangers(&self) -> Option<(String, &'static str)> {
        let ours = self.kube.iter().flatten().filter(|(_, node)| node.step.is_some());
        let names = ours.filter_map(|(name, _)| name.parse::<NodeName>().ok());
        let unknown: Vec<_> = names.filter(|name| !self.ledger.nodes.contains_key(name)).collect();
        let fix = "drain each, run `towline-agent reset` on it and `kubectl delete node` it; it can join again after the thaw";
        (!unknown.is_empty()).then(|| (format!("this controller has no record of {}", abridge(&unknown)), fix))
    }
}
