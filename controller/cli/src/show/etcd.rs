//! etcd's members and snapshots as text.

use std::time::Duration;

use serde::Serialize;
use towline_common::unix_seconds;
use towline_plan::{
    snapshot::Snapshot,
    view::{EtcdMember, EtcdStatus},
};

use super::{status::labelled, table, time, word};

#[derive(Serialize)]
pub struct Whole {
    pub members: Vec<EtcdMember>,
    #[serde(flatten)]
    pub etcd: EtcdStatus,
}

#[derive(Serialize)]
pub struct Named<'a> {
    pub name: String,
    #[serde(flatten)]
    pub snapshot: &'a Snapshot,
}

pub fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn problems(etcd: &EtcdStatus) -> impl Iterator<Item = String> {
    etcd.problems.iter().map(|it| format!("etcd: {}{}", it.problem, labelled("next", &it.fix)))
}

pub fn last_snapshot(etcd: &EtcdStatus) -> String {
    let Some(snapshot) = &etcd.health.last_snapshot else { return "There is no snapshot of etcd yet.".into() };
    let seconds = unix_seconds().saturating_sub(snapshot.taken).max(0).unsigned_abs();
    let age = Duration::from_secs(if seconds < 60 { seconds } else { seconds - seconds % 60 });
    format!("The last snapshot of etcd, {}, is {} old.", snapshot.name(), humantime::format_duration(age))
}

pub fn whole(Whole { members, etcd }: &Whole) -> String {
    let row = |member: &EtcdMember| {
        let [node, none] = [&*member.node, "-"].map(String::from);
        let Some(it) = &member.answer else {
            let error = member.error.clone().unwrap_or_default();
            return [node, none.clone(), "unreachable".into(), none.clone(), none.clone(), none, error];
        };
        let alarms: Vec<_> = it.alarms.iter().map(word).collect();
        [
            node,
            it.id.clone(),
            it.role.clone(),
            it.version.clone(),
            size(it.bytes),
            size(it.bytes_in_use),
            alarms.join(", "),
        ]
    };
    let members = table(["NODE", "ID", "ROLE", "VERSION", "SIZE", "IN USE", "PROBLEM"], members.iter().map(row));
    problems(etcd).chain([members, last_snapshot(etcd)]).collect::<Vec<_>>().join("\n\n")
}

pub fn snapshots(all: &[Snapshot]) -> String {
    let row = |it: &Snapshot| {
        let [objects, plan, kubernetes] = it.contents.as_ref().map_or(["-"; 3].map(String::from), |it| {
            [it.objects.to_string(), it.plan.to_string(), format!("1.{}", it.kubernetes_minor)]
        });
        [it.name(), time(it.taken), size(it.bytes), objects, plan, kubernetes]
    };
    table(["SNAPSHOT", "TAKEN", "SIZE", "OBJECTS", "PLAN", "KUBERNETES"], all.iter().map(row))
}
