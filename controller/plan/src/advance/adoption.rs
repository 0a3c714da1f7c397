//! The little that the engine adds for an adopted cluster.

use std::collections::BTreeSet;

use towline_proto::{NodeName, Step, Tier};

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

    /// A first start would take an original's place with no budget and no way back, and would fill etcd afresh.
    pub(super) fn spares_original(&self, node: &Node, step: &Step) -> Result<(), Blocker> {
        let has_original =
            self.observed.ledger.originals(node.name).is_some_and(|it| it.components.contains_key(&step.name));
        if !has_original || step.original().is_some() || node.assigned.installed {
            return Ok(());
        }
        let next = format!("run `towline adopt --hand-back {}`, and then `towline adopt --resume`", node.name);
        Err(Urgency::Fatal.because("it missed the pass that watches its originals").next(next))
    }

    /// kubeadm's API server knows only the member on its own host, so it is down for that member's turn and longer.
    pub(super) fn awaits_original_servers(&mut self, members_up: &BTreeSet<NodeName>) -> Option<Blocker> {
        let servers = Some(self.members(Tier::ApiServer)).filter(|_| self.observed.ledger.is_mixed())?;
        let late = self.serving(Tier::ApiServer, servers.clone()).map(|(up, _)| &(&servers - up) & members_up);
        let blocker = |name: &NodeName| Urgency::Working.because(format!("waiting for the API server on {name}"));
        late.map_or_else(Some, |late| late.first().map(blocker))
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
