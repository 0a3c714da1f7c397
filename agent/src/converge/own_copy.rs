//! Keeps a copy of the running agent for the units that run it, so that they outlive the agent's package.

use std::path::Path;

use tokio::time::sleep;
use towline_proto::{AGENT_COPY, resource::Kind};

use super::{Node, tend};
use crate::{host::Host, resource};

/// Waits for the first assignment: a host that has not passed its checks is left as it is.
pub async fn make(node: &Node) {
    let _ = node.journal.subscribe().wait_for(|journal| journal.assignment.order.is_some()).await;
    refresh(node.host).await;
}

pub async fn keep(node: &Node) {
    loop {
        sleep(tend::PERIOD).await;
        make(node).await;
    }
}

/// The copy is replaced by a rename, so a process that runs the old one goes on undisturbed.
pub async fn refresh(host: &'static dyn Host) {
    let copy = Kind::File(resource::file::copy(AGENT_COPY, 0o755, Path::new("/proc/self/exe")));
    if host.hold().is_none()
        && !resource::agent::is_on_trial()
        && let Err(error) = host.work(move || host.ensure(&copy)).await
    {
        tracing::warn!("{error:#}");
    }
}
