//! Keeps a cluster's schedule of snapshots, and its alarms current. Neither is any rollout's business.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use towline_common::unix_seconds;
use towline_plan::{
    render,
    snapshot::{self, Cause},
    view::EtcdMember,
};
use towline_proto::NodeName;

use crate::{
    cluster::Cluster,
    errand::{Member, StatusResponse},
};

const TICK: Duration = Duration::from_secs(2);

/// Before the first snapshot, so that an install is over, and before another try.
const PAUSE: Duration = Duration::from_secs(60);

/// Between two looks for alarms. While one is raised, every tick looks.
const ALARM_PERIOD: Duration = Duration::from_secs(30);

const ANSWER: Duration = Duration::from_secs(5);

pub async fn watch(cluster: Arc<Cluster>) {
    let all = cluster.shelf().list().unwrap_or_default();
    cluster.state.lock().await.observed.etcd.last_snapshot = snapshot::latest(&all).cloned();
    tokio::join!(schedule(&cluster), alarms(&cluster));
}

async fn schedule(cluster: &Arc<Cluster>) {
    // With the interval and the data's generation that it was worked out for.
    let mut next: Option<((Duration, u64), Instant)> = None;
    loop {
        sleep(TICK).await;
        let (terms, is_served) = {
            let state = cluster.state.lock().await;
            let (data, backup) = (&state.observed.ledger.data, state.plans.as_ref().map(|it| &it.active.spec().backup));
            let has_members = state.observed.assigned.values().any(|it| it.digest(render::ETCD).is_some());
            let is_installed =
                state.observed.rollout.last_good.is_some() || !state.serving(render::APISERVER).is_empty();
            let is_in_use = has_members && is_installed;
            let Some(backup) = backup.filter(|it| it.enabled && is_in_use && data.restore.is_none()) else { continue };
            ((backup.interval.0, data.generation), !state.etcd_voters().is_empty())
        };
        let (interval, generation) = terms;
        let first = || {
            let mut all = cluster.shelf().list().unwrap_or_default().into_iter();
            let last = all.find(|it| it.cause == Cause::Scheduled);
            let last = last.filter(|it| it.contents.as_ref().is_some_and(|it| it.generation == generation));
            Instant::now() + last.map_or(PAUSE.min(interval), |it| snapshot::due_in(&it, interval, unix_seconds()))
        };
        let mut due = next.filter(|it| it.0 == terms).map_or_else(first, |it| it.1);
        // Agents take a moment to find a controller that has just started, which is no failure.
        if Instant::now() >= due + if is_served { Duration::ZERO } else { PAUSE } {
            let taken = cluster.take_snapshot(Cause::Scheduled, false).await;
            let failed = taken.inspect_err(|error| tracing::warn!("{}: no snapshot of etcd: {error:#}", cluster.name));
            due = Instant::now() + if failed.is_err() { PAUSE.min(interval) } else { interval };
        }
        next = Some((terms, due));
    }
}

async fn alarms(cluster: &Arc<Cluster>) {
    loop {
        let is_raised = !cluster.state.lock().await.observed.etcd.alarms.is_empty();
        sleep(if is_raised { TICK } else { ALARM_PERIOD }).await;
        // A member with a CORRUPT alarm is not healthy, so any that is connected is asked.
        let mut members = cluster.etcd_hosts().await;
        fastrand::shuffle(&mut members);
        for node in members {
            if cluster.ask_member(&node).await.is_ok() {
                break;
            }
        }
    }
}

impl Cluster {
    async fn etcd_hosts(&self) -> Vec<NodeName> {
        let state = self.state.lock().await;
        let hosts = state.observed.assigned.iter().filter(|(_, it)| it.digest(render::ETCD).is_some());
        hosts.map(|(name, _)| name.clone()).collect()
    }

    /// Also notes the alarms that it knows of.
    async fn ask_member(self: &Arc<Self>, node: &NodeName) -> Result<StatusResponse> {
        let status = timeout(ANSWER, Member::on(self, node).status()).await.ok().context("it does not answer")??;
        let known = &mut self.state.lock().await.observed.etcd.alarms;
        if std::mem::replace(known, status.alarms()) != *known {
            self.wake.notify_one();
        }
        Ok(status)
    }

    pub async fn etcd_members(self: &Arc<Self>) -> Vec<EtcdMember> {
        let ask = |node: NodeName| async move {
            let status = self.ask_member(&node).await;
            let error = status.as_ref().err().map(|error| error.root_cause().to_string());
            EtcdMember { node, answer: status.ok().map(|it| it.answer()), error }
        };
        join_all(self.etcd_hosts().await.into_iter().map(ask)).await
    }
}
