//! The controller's own work on Kubernetes, etcd and downloads. Each errand is one try; the engine repeats it.

mod cloud_taint;
mod drain;
mod etcd;
mod gate;
mod give_way;
mod leader;
mod members;
mod node;
mod objects;
mod rotation;
mod turnover;
mod verify;
mod watch;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
pub use etcd::{Member, StatusResponse};
use futures_util::future::try_join_all;
use towline_common::backoff::jitter;
use towline_plan::{
    Inputs,
    advance::{Errand, Found, Job, Phase},
    preflight,
    snapshot::Cause,
};
use towline_proto::{Digest, NodeRecord, SealedStep, resource::Kind};
pub use turnover::{Seat, seats};
pub use watch::watch_nodes;

use crate::cluster::Cluster;

/// For one try of most errands.
const TIMEOUT: Duration = Duration::from_secs(30);
/// For one pass over a step's objects, which may be thousands.
const APPLY_TIMEOUT: Duration = Duration::from_secs(180);

/// `age` is the time since its first try.
pub async fn run(cluster: &Arc<Cluster>, errand: &Errand, age: Duration) -> Found {
    let limit = match errand {
        Errand::Fetch { .. } | Errand::Snapshot { .. } | Errand::Repair { .. } => Duration::MAX,
        Errand::VerifySnapshot { .. } => Duration::MAX,
        Errand::Turnover(Job::Miss(..)) => Duration::MAX,
        Errand::Apply { .. } | Errand::Prune { .. } => APPLY_TIMEOUT,
        Errand::Rotation(_) => rotation::TIMEOUT,
        _ => TIMEOUT,
    };
    match tokio::time::timeout(limit, attempt(cluster, errand, age)).await {
        Ok(Ok(found)) => found,
        Ok(Err(error)) => Found::Pending(error.root_cause().to_string()),
        Err(_) => Found::Pending(format!("no answer in {} s", limit.as_secs())),
    }
}

/// Brisk at first, since most waits are short, and slower the longer one lasts.
pub fn pause(errand: &Errand, age: Duration) -> Duration {
    let shortest = match errand {
        Errand::Fetch { .. } | Errand::Survey { .. } | Errand::Snapshot { .. } => Duration::from_secs(3),
        Errand::Repair { .. } | Errand::VerifySnapshot { .. } => Duration::from_secs(3),
        Errand::Members { .. } | Errand::Rehearse { .. } => Duration::from_millis(500),
        _ => Duration::from_millis(150),
    };
    jitter((age / 50).clamp(shortest, Duration::from_secs(3)))
}

async fn attempt(cluster: &Arc<Cluster>, errand: &Errand, age: Duration) -> Result<Found> {
    let client = cluster.kubernetes();
    match errand {
        Errand::Fetch { blob } => {
            let (fetched, title) = (cluster.fetch(blob).await, &blob.title);
            Ok(fetched.map_or_else(|error| Found::Failed(format!("{title}: {error:#}")), |()| Found::Done))
        }
        Errand::Survey { node, .. } => {
            let survey = cluster
                .state
                .lock()
                .await
                .plans
                .as_ref()
                .and_then(|it| it.active.steps_of(node))
                .map(preflight::survey);
            Ok(Found::Facts(cluster.sessions.get(node)?.survey(survey.context("the node has no steps")?).await?.into()))
        }
        Errand::Apply { step: digest } => {
            let step = step(cluster, digest).await?;
            let first = step.kinds().next();
            match first {
                Some(Kind::NodeRecord(record)) if is_written(cluster, record, *digest).await => {
                    Ok(Found::Pending("written".into()))
                }
                Some(Kind::NodeRecord(record)) => {
                    node::converge(&client, record, *digest, &versions(cluster, record).await).await
                }
                _ => objects::apply(cluster, &step).await,
            }
        }
        Errand::Prune { steps, delete_data } => {
            let old = try_join_all(steps.iter().map(|digest| step(cluster, digest))).await?;
            objects::prune(cluster, &old, *delete_data).await
        }
        Errand::Repair { step: digest } => objects::repair(cluster, &*step(cluster, digest).await?).await,
        Errand::Probe { step: digest } => objects::probe(cluster, &*step(cluster, digest).await?).await,
        Errand::Members { tier, nodes } => Ok(members::check(cluster, *tier, nodes).await),
        Errand::Snapshot { plan } => cluster.take_snapshot(Cause::BeforePlan(*plan), false).await.map(|_| Found::Done),
        Errand::VerifySnapshot { name, sha256 } => cluster.verify_snapshot(name, *sha256).await,
        Errand::Turn { node, turn, phase } => {
            let (inputs, plan) = active(cluster).await?;
            let rollout = &inputs.spec.rollout;
            match phase {
                Phase::GateBefore => {
                    gate::run(&client, rollout.gates.before.as_ref(), "before", node, (plan, *turn)).await
                }
                Phase::GateAfter => {
                    gate::run(&client, rollout.gates.after.as_ref(), "after", node, (plan, *turn)).await
                }
                Phase::Drain => drain::drain(cluster, node, rollout, age).await,
                Phase::Verify => verify::verify(&client, node, age).await,
                // A failure here costs only time: the lease also runs out by itself.
                Phase::HandOver => {
                    let _ = leader::find(cluster).await;
                    Ok(Found::Done)
                }
                Phase::Change | Phase::Uncordon | Phase::Undo => Ok(Found::Done),
            }
        }
        Errand::Rehearse { node, .. } => drain::rehearse(&client, node, &active(cluster).await?.0.spec.rollout).await,
        Errand::GiveWay { node, leaves } => give_way::steer(&client, node, *leaves).await,
        Errand::Turnover(job) => turnover::run(cluster, job).await,
        Errand::Rotation(duty) => rotation::run(cluster, duty, age).await,
        Errand::Uncordon { node } => node::uncordon(&client, node).await,
        Errand::MarkOutdated { node, outdated } => node::mark_outdated(&client, node, *outdated).await,
    }
}

async fn step(cluster: &Cluster, digest: &Digest) -> Result<Arc<SealedStep>> {
    cluster.state.lock().await.observed.steps.get(digest).cloned().context("no such step")
}

/// In a large fleet, the engine may take several tries' time to notice.
async fn is_written(cluster: &Cluster, record: &NodeRecord, digest: Digest) -> bool {
    cluster.state.lock().await.observed.kube_node(&record.name).is_some_and(|it| it.step == Some(digest))
}

/// Every version of a Node that a plan has had. A new Node has no earlier one to look for.
async fn versions(cluster: &Cluster, record: &NodeRecord) -> Vec<NodeRecord> {
    let state = cluster.state.lock().await;
    let exists = state.observed.kube_node(&record.name).is_some();
    let kinds = state.observed.steps.values().take_while(|_| exists).filter_map(|step| step.kinds().next());
    let records = kinds.filter_map(|kind| if let Kind::NodeRecord(it) = kind { Some(it) } else { None });
    records.filter(|it| it.name == record.name).cloned().collect()
}

async fn active(cluster: &Cluster) -> Result<(Arc<Inputs>, u64)> {
    let state = cluster.state.lock().await;
    state.plans.as_ref().map(|plans| (plans.active.inputs.clone(), plans.active.header.number)).context("no plan")
}

/// A refusal that trying again will not change is a failure. Any other error is passed on, to be tried again.
fn rejected(what: &str, error: kube::Error) -> Result<Found> {
    // An unknown field, or a value of the wrong type, is answered with 500.
    let is_malformed = |message: &str| message.contains("failed to create typed patch object");
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422) || is_malformed(&status.message) => {
            Ok(Found::Failed(format!("{what}: {}", status.message)))
        }
        kube::Error::Api(status) => Ok(Found::Pending(format!("{what}: {}", status.message))),
        other => Err(other.into()),
    }
}
