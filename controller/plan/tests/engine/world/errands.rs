//! What Kubernetes, etcd and the hosts answer to the controller's errands.

use std::collections::BTreeSet;

use towline_plan::{
    advance::{Errand, Finding, Found, Phase},
    preflight::Surveyed,
    render::{APISERVER, ETCD, KUBELET},
};
use towline_proto::{Facts, NodeName, Tier, resource::Kind};

use super::World;

impl World {
    pub(super) fn run_errands(&mut self, prompt: &mut impl FnMut() -> bool) {
        for errand in self.errands.clone() {
            let (earlier, at) = (self.observed.findings.get(&errand), self.now.monotonic);
            if earlier.is_none_or(|it| !matches!(it.result, Found::Done)) && prompt() {
                let (since, result) = (earlier.map_or(at, |it| it.since), self.attempt(&errand));
                self.observed.findings.insert(errand, Finding { result, since, at });
            }
        }
    }

    /// What a host that passes every check says.
    pub fn survey(&self, node: &NodeName) -> Surveyed {
        let addresses = [(self.observed.ledger.nodes[node].address.to_string(), 1500)].into();
        Surveyed { facts: Facts { systemd: true, cgroup_version: 2, addresses, ..Facts::default() }, skew_millis: 0 }
    }

    fn attempt(&mut self, errand: &Errand) -> Found {
        let pending = |reason: &str| Found::Pending(reason.into());
        match errand {
            Errand::Fetch { .. } => Found::Done,
            Errand::VerifySnapshot { sha256, .. } if *sha256 == towline_proto::Digest::of("damaged") => {
                Found::Failed("the snapshot is damaged".into())
            }
            Errand::VerifySnapshot { .. } => Found::Done,
            Errand::Turnover(job) => self.run_job(job),
            Errand::Survey { node, .. } => Found::Facts(self.survey(node).into()),
            Errand::Members { tier, nodes } => {
                let step = if *tier == Tier::Etcd { ETCD } else { APISERVER };
                // The question goes through the agent's tunnel.
                let answers = |name: &&NodeName| self.hosts[*name].is_connected() && self.hosts[*name].serves(step);
                let up: BTreeSet<_> = nodes.iter().filter(|_| self.has_quorum()).filter(answers).cloned().collect();
                Found::Members { leader: self.leader.clone().filter(|it| step == ETCD && up.contains(it)), up }
            }
            Errand::Snapshot { plan } if self.has_quorum() => {
                self.snapshots.insert(*plan);
                Found::Done
            }
            _ if !self.has_api() => pending("connection refused"),
            Errand::Apply { step: digest } => match self.observed.steps[digest].kinds().next() {
                Some(Kind::NodeRecord(record)) => {
                    let object = self.kube.entry(record.name.clone()).or_default();
                    (object.step, object.labels) = (Some(*digest), record.labels.clone());
                    pending("written")
                }
                _ => Found::Done,
            },
            Errand::Turn { node, phase: Phase::Drain, .. } if !self.kube.contains_key(&**node) => {
                let stays = self.plans().active.steps_of(node).is_some_and(|it| it.contains_key(KUBELET));
                if stays { pending("no such Node") } else { Found::Done }
            }
            Errand::Uncordon { node } | Errand::MarkOutdated { node, .. } if !self.kube.contains_key(&**node) => {
                pending("no such Node")
            }
            Errand::Turn { node, phase: Phase::Drain, .. } => {
                self.kube.get_mut(&**node).unwrap().cordoned = true;
                let found = self.evict(node);
                self.host(node).drained |= matches!(found, Found::Done);
                found
            }
            Errand::Turn { node, phase: Phase::GateBefore | Phase::GateAfter, .. } if self.hosts[node].fails_gates => {
                Found::Failed("the Job failed".into())
            }
            Errand::Probe { .. } if self.fails_probes => Found::Failed("the image cannot be pulled".into()),
            Errand::Rotation(duty) if self.stuck_duty.is_some_and(|it| it(duty)) => Found::Failed("it is stuck".into()),
            Errand::Rehearse { node, .. } => self.evict(node),
            Errand::Turn { node, phase: Phase::Verify, .. } if !self.hosts[node].serves(KUBELET) => pending("no route"),
            Errand::Turn { node, phase: Phase::Verify, .. } if self.hosts[node].not_ready => {
                Found::Failed("the Node is not Ready".into())
            }
            Errand::GiveWay { node, leaves } => {
                let (labels, key) =
                    (&mut self.kube.get_mut(&**node).unwrap().labels, towline_plan::render::PROXY_LABEL);
                _ = if *leaves { labels.insert(key.into(), String::new()) } else { labels.remove(key) };
                pending("written")
            }
            Errand::Uncordon { node } => {
                (self.kube.get_mut(&**node).unwrap().cordoned, self.host(node).drained) = (false, false);
                pending("written")
            }
            Errand::MarkOutdated { node, outdated } => {
                self.kube.get_mut(&**node).unwrap().outdated = *outdated;
                pending("written")
            }
            _ => Found::Done,
        }
    }

    fn evict(&self, node: &NodeName) -> Found {
        if self.hosts[node].undrainable {
            Found::Failed("budget shop/web allows no eviction".into())
        } else {
            Found::Done
        }
    }
}
