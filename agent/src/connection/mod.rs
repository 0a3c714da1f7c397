//! The agent's side of the connection. It always dials, and nothing that a step does can block it.

mod controller;
mod identity;
mod relocation;
mod tunnel;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
pub use controller::{Controller, Unanswered};
pub use identity::Identity;
pub use relocation::move_by_hand;
use tokio::{sync::mpsc, time};
use tokio_stream::{
    StreamExt,
    wrappers::{ReceiverStream, WatchStream},
};
use towline_common::{
    backoff::{Backoff, jitter},
    cache::Cache,
    dial::explain,
};
use towline_proto::{Empty, FromAgent, Hello, from_agent, resource, to_agent};

use crate::{converge::Node, host::Host, paths, transfer::Sharer};

const HEARTBEAT: Duration = Duration::from_secs(15);

/// The controller reaches etcd and the API only through their nodes, so those come back ahead of the crowd.
fn retry(node: &Node) -> Backoff {
    let is_gateway = node.assigned_steps().iter().any(|step| !step.tunnel_ports.is_empty());
    Backoff::up_to(Duration::from_secs(if is_gateway { 1 } else { 5 }))
}

/// Keeps a session open for as long as the agent runs.
pub async fn run(mut identity: Identity, node: Arc<Node>) -> Result<()> {
    let instance_id = format!("{:016x}", fastrand::u64(..));
    let (mut backoff, mut said) = (retry(&node), String::new());
    loop {
        let began = time::Instant::now();
        let ended = session(&mut identity, &node, &instance_id).await;
        node.controller.send_replace(None);
        if began.elapsed() > HEARTBEAT {
            (backoff, said) = (retry(&node), String::new());
        }
        if let Err(error) = ended.map_err(|error| format!("{error:#}"))
            && error != said
        {
            tracing::warn!("{error}; trying again");
            said = error;
        }
        backoff.wait().await;
    }
}

/// Returns without an error when the agent's certificate is due, so that the next session renews it.
async fn session(identity: &mut Identity, node: &Arc<Node>, instance_id: &str) -> Result<()> {
    if let Err(error) = identity.renew_if_due(node.host).await {
        tracing::warn!("cannot renew the agent's certificate: {error:#}");
    }
    // A renewal that has just failed is not worth another session at once.
    let pause = if identity.is_due() { crate::renewal::period(Duration::from_secs(600)) } else { Duration::ZERO };
    let renew_at = time::Instant::now() + pause;
    let validity = towline_common::identity::Validity::of(identity.credentials.certificate.as_bytes());
    node.report(|report| report.identity_expires = validity.map_or(0, |it| it.until));
    let host = node.host;
    let controller = Controller::dial(identity.credentials.clone()).await?;
    let hello = from_agent::Kind::Hello(Hello {
        version: env!("CARGO_PKG_VERSION").into(),
        capabilities: resource::Kind::ON_NODES.map(String::from).into(),
        instance_id: instance_id.into(),
        boot_id: host.boot_id()?,
        held: node.journal.borrow().assignment.order,
    });
    let (outbox, queued) = mpsc::channel(8);
    let reports = WatchStream::new(node.report.subscribe()).map(from_agent::Kind::Report);
    let messages = tokio_stream::once(hello).chain(reports.merge(ReceiverStream::new(queued)));
    let opened = controller.client().session(messages.map(|kind| FromAgent { kind: Some(kind) })).await;
    // A controller that hangs up, and gives no answer, has refused the certificate. Its CA may have been replaced.
    if opened.as_ref().is_err_and(|status| std::error::Error::source(status).is_some()) {
        identity.renew(host).await?;
    }
    let mut inbox = opened.map_err(explain)?.into_inner();
    tracing::info!("connected to the controller as {}", identity.node);
    node.controller.send_replace(Some(controller.clone()));

    let (cluster, credentials) = (identity.cluster.clone(), identity.credentials.clone());
    let shares =
        Sharer { cluster, credentials, downloads: Cache::new(paths::DOWNLOADS), outbox: outbox.clone() }.spawn();
    let mut inspected_ports = Vec::new();
    let mut heartbeat = time::interval_at(time::Instant::now() + jitter(HEARTBEAT), HEARTBEAT);
    loop {
        let message = tokio::select! {
            message = inbox.message() => message.map_err(explain)?.context("the controller ended the session")?.kind,
            _ = heartbeat.tick() => Some(to_agent::Kind::Ping(Empty {})),
        };
        match message {
            Some(to_agent::Kind::Assignment(assignment)) => drop(node.offered.send_replace(assignment)),
            Some(to_agent::Kind::Notice(notice)) => node.take_notice(&notice),
            Some(to_agent::Kind::Survey(survey)) => {
                answer(host, move || host.facts(&survey).map(from_agent::Kind::Facts), outbox.clone())
            }
            Some(to_agent::Kind::Inspect(question)) => {
                inspected_ports.clone_from(&question.ports);
                answer(host, move || host.inspect(&question).map(from_agent::Kind::Inspection), outbox.clone())
            }
            Some(to_agent::Kind::OpenTunnel(open)) => {
                let is_inspected = inspected_ports.contains(&open.port);
                drop(tokio::spawn(tunnel::open(open, is_inspected, node.clone(), controller.clone())))
            }
            Some(to_agent::Kind::Renew(_)) => return identity.renew(host).await,
            Some(to_agent::Kind::Share(share)) => drop(shares.send(share)),
            // A full outbox holds messages that say as much as a heartbeat would.
            Some(to_agent::Kind::Ping(empty)) => drop(outbox.try_send(from_agent::Kind::Heartbeat(empty))),
            Some(to_agent::Kind::Controllers(all)) => identity.learn_of(host, all.addresses)?,
            Some(to_agent::Kind::MoveTo(destination)) => {
                return identity.move_to(host, destination).await.context("cannot move to the other controller");
            }
            None => {}
        }
        if time::Instant::now() > renew_at && identity.is_due() {
            return Ok(());
        }
    }
}

fn answer(
    host: &'static dyn Host,
    gather: impl FnOnce() -> Result<from_agent::Kind> + Send + 'static,
    outbox: mpsc::Sender<from_agent::Kind>,
) {
    tokio::spawn(async move {
        match host.work(gather).await {
            Ok(answer) => drop(outbox.send(answer).await),
            Err(error) => tracing::warn!("cannot gather facts: {error:#}"),
        }
    });
}
