//! etcd in a status, and a restore in a preview.

use std::{
    collections::BTreeSet,
    time::{Duration, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use towline_proto::{NodeName, StepState};

use super::{Allowance, ChangeKind, Preview, abridge};
use crate::{
    Cost, Plan,
    advance::Observed,
    ledger::{Amendment, Restoring},
    preflight::Problem,
    render::{ETCD, restore::CONTROL_PLANE},
    snapshot::Snapshot,
};

/// What the controller last learnt of etcd and its snapshots.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EtcdHealth {
    pub alarms: BTreeSet<Alarm>,
    pub last_snapshot: Option<Snapshot>,
    /// Why the last try at a snapshot failed, if it did.
    pub snapshot_failure: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Alarm {
    NoSpace,
    Corrupt,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EtcdStatus {
    #[serde(flatten)]
    pub health: EtcdHealth,
    pub problems: Vec<Problem>,
}

/// One member, as it answers now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMember {
    pub node: NodeName,
    pub answer: Option<MemberAnswer>,
    /// Why it gave none.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberAnswer {
    /// In hexadecimal, as etcdctl takes it.
    pub id: String,
    /// `leader`, `follower`, `learner` or `leaderless`.
    pub role: String,
    pub version: String,
    pub bytes: u64,
    /// What would be left of `bytes` after defragmenting.
    pub bytes_in_use: u64,
    /// Those raised for this member.
    pub alarms: BTreeSet<Alarm>,
}

fn problem(problem: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { problem: problem.into(), fix: fix.into() }
}

impl EtcdStatus {
    pub(super) fn new(observed: &Observed) -> Self {
        let health = observed.etcd.clone();
        let alarms = health.alarms.iter().map(|alarm| match alarm {
            Alarm::NoSpace => problem(
                "alarm NOSPACE: etcd is full, and refuses writes",
                "`towline etcd defrag`; if that frees too little, raise components.etcd.config.quota-backend-bytes",
            ),
            Alarm::Corrupt => problem(
                "alarm CORRUPT: a member's data differs from the others', and etcd refuses all requests",
                "`towline etcd restore`; `towline etcd status` names the member",
            ),
        });
        let failure = health.snapshot_failure.iter().map(|error| {
            problem(format!("the last snapshot failed: {error}"), "remove the cause, then `towline etcd snapshot`")
        });
        let emptied = health.last_snapshot.iter().filter_map(Snapshot::emptied_since).map(|peak| {
            problem(
                format!(
                    "more than half of the {} objects in snapshot {} are gone, so it is being kept",
                    peak.objects, peak.name
                ),
                format!(
                    "`towline etcd restore {}`, or, if that was meant, `towline etcd snapshot --accept-shrink`",
                    peak.name
                ),
            )
        });
        let problems = outage(observed).into_iter().chain(alarms).chain(failure).chain(emptied).collect();
        Self { health, problems }
    }
}

/// A member whose agent is away may well be running, so it takes one that is known to be down.
fn outage(observed: &Observed) -> Option<Problem> {
    let members = &observed.ledger.etcd.as_ref().filter(|_| observed.ledger.data.restore.is_none())?.members;
    let state = |name: &NodeName| Some(observed.reports.get(name)?.steps.get(ETCD)?.state());
    let down: Vec<_> = members.keys().filter(|name| state(name) == Some(StepState::Unhealthy)).cloned().collect();
    let up =
        members.keys().filter(|name| matches!(state(name), Some(StepState::Healthy | StepState::Reverted))).count();
    let first = down.first()?;
    Some(if up > members.len() / 2 {
        problem(
            format!("it has a quorum, but is down on {}", abridge(&down)),
            format!("see `journalctl -u etcd` there; if its data is lost, `towline node replace {first}`"),
        )
    } else {
        problem(
            format!("it has lost its quorum: {up} of {} members are known to serve", members.len()),
            "bring the members back; if the data of half or more is lost, `towline etcd restore`",
        )
    })
}

impl Preview {
    /// Shows a restore's passes as the stops and starts that they are, and says what they cost.
    pub(super) fn note_restore(&mut self, plans: &[&Plan]) {
        for (index, plan) in plans.iter().enumerate() {
            let mut amendments = plan.header.amendments.iter();
            let Some(data) = amendments.find_map(|it| if let Amendment::Data(data) = it { Some(data) } else { None })
            else {
                continue;
            };
            let kind = match &data.restore {
                Some(restoring) if restoring.filling => ChangeKind::Restore,
                Some(_) => ChangeKind::Stop,
                None => ChangeKind::Start,
            };
            let groups = self.passes.iter_mut().skip(index).take(1).flat_map(|pass| &mut pass.groups);
            let groups = groups.filter(|group| group.tier.is_some_and(|tier| CONTROL_PLANE.contains(&tier)));
            for change in groups.flat_map(|group| &mut group.changes).filter(|it| it.kind == ChangeKind::Update) {
                if kind != ChangeKind::Restore || change.step == ETCD {
                    change.kind = kind;
                }
                change.cost = Cost::Nothing;
            }
            if let Some(restoring) = data.restore.as_ref().filter(|it| it.filling) {
                self.note_loss(restoring);
            } else if data.restore.is_none() && index + 1 == plans.len() {
                self.warnings.push("afterwards, `towline apply` brings the nodes up to date with the spec".into());
            }
        }
    }

    fn note_loss(&mut self, Restoring { snapshot, without, .. }: &Restoring) {
        let when = match &snapshot.contents {
            Some(_) => {
                let seconds = snapshot.taken.clamp(0, 253_402_300_799).unsigned_abs();
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
            }
            None => "that file was made".into(),
        };
        let loss = format!("all that was written to Kubernetes since {when} is lost, and all that was deleted returns");
        self.confirm.entry(Allowance::OneWay).or_default().push(loss);
        self.warnings
            .push("the API is down until etcd and the control plane have started again; pods keep running".into());
        if snapshot.contents.is_none() {
            self.warnings
                .push("nothing is known of this file: it must be of this cluster, and of no newer release".into());
        }
        if !without.is_empty() {
            let names = abridge(&Vec::from_iter(without.iter().cloned()));
            self.warnings.push(format!("left out, and afterwards no member of etcd: {names}"));
        }
    }
}
