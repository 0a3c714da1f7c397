//! The agent once the controller has told it to leave. It converges nothing, and keeps its identity only to say so.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use tonic::Code;
use towline_common::{backoff::Backoff, blocking};
use towline_proto::{Departure, Digests, Trouble};

use super::clean;
use crate::{
    command::run,
    connection::{self, Controller, Identity},
    converge::Node,
    hold, proxy,
};

pub async fn serve(identity: Identity, node: Arc<Node>) -> Result<()> {
    tokio::select! {
        ended = connection::run(identity, node.clone()) => return ended,
        () = depart(&node) => {}
    }
    proxy::forget()?;
    clean::agent()?;
    tracing::info!("this host has left its cluster");
    run(&["systemctl", "stop", "--no-block", "towline-agent"]).map(drop)
}

async fn depart(node: &Node) {
    const RETRY: Backoff = Backoff::up_to(Duration::from_secs(5));
    let unless_held = || hold::reason().map_or(Ok(()), |reason| bail!("the node is on hold: {reason}"));
    let mut backoff = RETRY;
    while let Err(error) =
        blocking(move || unless_held().and(clean::ensure_no_task()).and_then(|()| clean::host())).await
    {
        tracing::warn!("cannot clean the host: {error:#}");
        let trouble = Some(Trouble { error: format!("{error:#}"), ..Trouble::default() });
        node.report(|report| report.departure = Some(Departure { done: false, trouble }));
        backoff.wait().await;
    }
    node.report(|report| (report.steps, report.departure) = ([].into(), Some(Departure { done: true, trouble: None })));
    backoff = RETRY;
    while !is_revoked().await.unwrap_or(false) {
        backoff.wait().await;
    }
}

async fn is_revoked() -> Result<bool> {
    let controller = Controller::dial(Identity::read()?.context("no identity")?.credentials).await?;
    let answer = controller.client().get_steps(Digests::default()).await;
    Ok(answer.is_err_and(|status| status.code() == Code::PermissionDenied))
}
