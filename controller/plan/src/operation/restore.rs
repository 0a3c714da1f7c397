//! `towline etcd restore`: stop; a new generation of the data; start; drop the nodes' caches.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_proto::{Digest, NodeName, Tier};

use super::{Situation, Stage};
use crate::{
    Ledger, Plan,
    ledger::{Amendment, Data, EtcdCluster, Floor, Restoring},
    render::restore::{CONTROL_PLANE, is_outlived},
    snapshot::Snapshot,
    spec::{self, Fault, KeyPath},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub snapshot: Snapshot,
    /// Hosts of etcd or the control plane to go on without. They are no members afterwards.
    pub without: BTreeSet<NodeName>,
}

fn fault(problem: impl Into<String>, fix: impl Into<String>) -> Fault {
    Fault::new(KeyPath::default(), problem.into(), fix.into())
}

fn stage(at: &Situation, title: impl Into<String>, generation: u64, restore: Option<Restoring>) -> Stage {
    Stage { tiers: CONTROL_PLANE, ..at.stage(title) }.amending(Amendment::Data(Data { generation, restore }.into()))
}

impl Restore {
    pub(super) fn stages(&self, at: &Situation) -> Result<Vec<Stage>, Fault> {
        let (ledger, name) = (&at.observed.ledger, self.snapshot.name());
        let old =
            ledger.etcd.as_ref().ok_or_else(|| fault("this cluster has no etcd yet", "finish its install first"))?;
        let is_original = |name: &NodeName| {
            let (watched, steps) = (at.observed.watched(name), at.current.active.steps_of(name).into_iter().flatten());
            let mut steps = steps.map(|(_, step)| step).filter(|step| CONTROL_PLANE.contains(&step.tier()));
            steps.any(|step| step.original().is_some() || watched.contains(&step.name))
        };
        if ledger.nodes.keys().any(is_original) {
            let fix = "get the file with `towline etcd export`, and restore it as that installer documents";
            return Err(fault("a part of the control plane is still the original installer's", fix));
        }
        self.check_versions(at)?;
        let generation = ledger.data.generation + 1;
        let token = Digest::of(format!("{} {generation} {}", old.token, self.snapshot.sha256)).short();
        let cluster = EtcdCluster { token, members: self.members(at)? };
        // A file may be from any time, and the vault has every generation.
        let every_key = || (1..=ledger.keys.encryption.trusted.keys().copied().max().unwrap_or(0)).collect();
        let keys = self.snapshot.contents.as_ref().map_or_else(every_key, |it| it.encryption_keys.clone());
        let restoring =
            |filling| Some(Restoring { snapshot: self.snapshot.clone(), without: self.without.clone(), filling });

        let mut stages = Vec::new();
        if !ledger.data.restore.as_ref().is_some_and(|earlier| earlier.filling) {
            stages.push(stage(at, "stop etcd and the control plane", ledger.data.generation, restoring(false)));
        }
        stages.push(
            stage(at, format!("restore etcd from {name}"), generation, restoring(true))
                .amending(Amendment::Etcd(cluster))
                .amending(Amendment::Keys(ledger.keys.decrypting(keys).into())),
        );
        stages.push(start(at, generation));
        // Otherwise this pass would also do what the operator has held back, or what has failed.
        if at.at_rest().is_ok() && self.without.is_empty() {
            stages.push(at.stage("restart kubelet and kube-proxy after the restore"));
        }
        Ok(stages)
    }

    fn check_versions(&self, at: &Situation) -> Result<(), Fault> {
        let (Some(contents), lock) = (&self.snapshot.contents, &at.current.active.inputs.lock) else { return Ok(()) };
        let versions = [
            ("etcd 3", contents.etcd_minor, lock.etcd.minor),
            ("Kubernetes 1", contents.kubernetes_minor, lock.api_minor()),
        ];
        for (product, then, now) in versions {
            let fix = match then {
                _ if then > now => format!("apply a spec with {product}.{then} first, or choose an older snapshot"),
                _ if then + 1 < now => {
                    "choose a newer snapshot: data can cross only one minor release at a time".into()
                }
                _ => continue,
            };
            let name = self.snapshot.name();
            return Err(fault(
                format!("{name} was written by {product}.{then}, and the cluster has {product}.{now}"),
                fix,
            ));
        }
        Ok(())
    }

    /// The spec's, so a host that was about to become a member, or that has taken a lost one's place, gets the data too.
    fn members(&self, at: &Situation) -> Result<BTreeMap<NodeName, std::net::Ipv4Addr>, Fault> {
        let (spec, observed) = (at.current.active.spec(), at.observed);
        let members = || spec.members(spec::ETCD).map(|(name, _)| name);
        let is_started = |name: &&NodeName| observed.assigned.get(*name).is_some_and(|it| it.is_started());
        let servers = spec.members(spec::CONTROL_PLANE).map(|(name, _)| name);
        let hosts: BTreeSet<_> = members().chain(servers.filter(is_started)).collect();
        if let Some(name) = self.without.iter().find(|name| !hosts.contains(name)) {
            return Err(fault(
                format!("--without {name} names no host of etcd or the control plane"),
                "see `towline status`",
            ));
        }
        let mut away = Vec::new();
        for name in hosts.into_iter().filter(|name| !self.without.contains(*name)) {
            match observed.reports.get(name) {
                None => away.push(&**name),
                Some(report) if report.hold.is_empty() => {}
                Some(_) => return Err(fault(format!("{name} is on hold"), "run `towline-agent release` there")),
            }
        }
        if !away.is_empty() {
            let all: Vec<_> = self.without.iter().map(|it| &**it).chain(away.iter().copied()).collect();
            return Err(fault(
                format!("no agent is connected on {}, so nothing can be stopped or restored there", away.join(", ")),
                format!("start the host and its agent, or, if it is lost, pass --without {}", all.join(",")),
            ));
        }
        let kept = members().filter(|name| !self.without.contains(*name));
        let kept: BTreeMap<_, _> =
            kept.filter_map(|name| Some((name.clone(), observed.ledger.address(spec, name)?))).collect();
        if kept.is_empty() {
            return Err(fault(
                "no host is left to restore etcd on",
                "give one a new host with `towline node replace NAME`",
            ));
        }
        Ok(kept)
    }
}

/// An upgrade that was cut short may not have raised its floors yet, and nothing can take its snapshot now.
fn start(at: &Situation, generation: u64) -> Stage {
    let (plan, floors) = (&at.current.active, &at.observed.ledger.floors);
    let minors = [(Tier::Etcd, plan.inputs.lock.etcd.minor), (Tier::ApiServer, plan.inputs.lock.api_minor())];
    let raised = minors.into_iter().filter(|(tier, minor)| floors.get(tier).is_none_or(|floor| floor.minor < *minor));
    let raised = raised.map(|(tier, minor)| Amendment::Floor(tier, Floor { minor, plan: plan.header.number }));
    raised.fold(stage(at, "start etcd and the control plane", generation, None), Stage::amending)
}

pub(super) fn cancel(at: &Situation) -> Result<Vec<Stage>, Fault> {
    let data = &at.observed.ledger.data;
    match &data.restore {
        Some(restore) if !restore.filling => Ok(vec![start(at, data.generation)]),
        Some(_) => Err(fault("members may have been given the snapshot already", "finish with `towline etcd restore`")),
        None => Err(fault("no restore has stopped this cluster", "see `towline status`")),
    }
}

pub(super) fn refusals(plan: &Plan, ledger: &Ledger) -> Option<Fault> {
    let problem = "that plan's steps were for etcd as it was before or during a restore";
    is_outlived(plan, ledger).then(|| fault(problem, "apply the spec that you want, with no --only or --limit"))
}
