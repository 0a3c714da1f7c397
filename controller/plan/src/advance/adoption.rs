//! The little that the engine adds for an adopted cluster.

use towline_proto::Tier;

use super::{Blocker, Engine, Errand, Urgency, node::Node};
use crate::render::{KUBE_PROXY, PROXY_LABEL};

impl Engine<'_> {
    /// No original gives way until this plan has a snapshot, whichever command made the plan.
    pub(super) fn snapshot_before_converting(&mut self, node: &Node, tier: Tier) -> Result<(), Blocker> {
        let converts =
            node.changes_in(tier).any(|it| it.from.original().is_some() && it.to.is_some_and(|to| to.unit().is_some()));
        let plan = self.rollout.plan;
        if !converts || self.observed.rollout.snapshot == plan {
            return Ok(());
        }
        self.require(Errand::Snapshot { plan }, "taking a snapshot of etcd")?;
        self.rollout.snapshot = plan;
        Err(Urgency::Queued.because("recording the snapshot"))
    }

    /// The original kube-proxy runs wherever the agent is not heading for Towline's, so it also follows a revert.
    pub(super) fn steer_daemon_set(&mut self, nodes: &[Node]) {
        let observed = self.observed;
        for node in nodes.iter().filter(|node| observed.ledger.adoption.is_some() && node.report.is_some()) {
            let failed = node.answer(KUBE_PROXY).and_then(|it| it.trouble.as_ref()).is_some_and(|it| it.fatal);
            let heading_for = node.running(KUBE_PROXY).filter(|_| failed).or(node.assigned.digest(KUBE_PROXY));
            let step = heading_for.and_then(|digest| observed.steps.get(&digest));
            let Some((step, object)) = step.zip(observed.kube_node(node.name)) else { continue };
            let leaves = step.original().is_none();
            if object.labels.contains_key(PROXY_LABEL) != leaves {
                let doing = "moving the DaemonSet's pod";
                let errand = self.require(Errand::GiveWay { node: node.name.clone(), leaves }, doing);
                self.wait(
                    node.target(),
                    errand.err().unwrap_or_else(|| Urgency::Working.because(doing)).of(KUBE_PROXY),
                );
            }
        }
    }
}
