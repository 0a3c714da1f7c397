//! Makes the host match its assignment: one task that stages, and one for each step.
//!
//! The order is always: stage, journal the intent, switch, restart, confirm, journal the result, report.

mod change;
mod confirm;
mod node;
mod own_copy;
mod removal;
mod stage;
mod succession;
mod tend;
mod worker;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
pub use node::Node;
use towline_common::backoff::Backoff;
use towline_proto::{Assignment, Digest, Trouble};

use crate::{
    connection::Unanswered,
    host::{Host, Linux},
    journal::{self, Journal},
    resource,
};

pub async fn run(node: Arc<Node>) -> Result<()> {
    tokio::join!(
        accept_assignments(&node),
        accept_peers(&node),
        watch_hold(&node),
        own_copy::keep(&node),
        stage::run(&node),
        crate::task::follow(&node),
        spawn_workers(&node)
    );
    Ok(())
}

/// Puts back what a reboot loses, from the journal alone.
pub fn restore() -> Result<()> {
    let mut outcome = Ok(());
    for digest in Journal::read()?.steps.values().filter_map(journal::Record::current) {
        for kind in journal::read_step(digest)?.kinds().filter(|kind| resource::is_volatile(kind)) {
            // One bad sysctl must not cost the node its network.
            outcome = outcome.and(<dyn Host>::ensure(&Linux, kind));
        }
    }
    outcome
}

async fn accept_assignments(node: &Arc<Node>) {
    let mut offered = node.offered.subscribe();
    loop {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        let mut latest = || offered.borrow_and_update().clone();
        while let Err(error) = accept(node, latest()).await {
            let trouble = stage::trouble(&error.context("cannot take the assignment"));
            node.report(|report| report.staging = Some(trouble));
            backoff.wait().await;
        }
        if offered.changed().await.is_err() {
            return;
        }
    }
}

/// An assignment is held only once all of its steps are on disk.
async fn accept(node: &Arc<Node>, assignment: Assignment) -> Result<()> {
    if assignment.order <= node.journal.borrow().assignment.order {
        return Ok(());
    }
    let missing: BTreeSet<_> = journal::named_by(&assignment).filter(|&digest| node.step(digest).is_err()).collect();
    if !missing.is_empty() {
        node.learn(node.connected().await?.steps(&Vec::from_iter(missing)).await?).await?;
    }
    node.record(|journal| journal.assignment = assignment).await
}

async fn accept_peers(node: &Node) {
    const RETRY: Backoff = Backoff::up_to(Duration::from_secs(30));
    let (mut offered, mut backoff, mut wants_whole) = (node.offered_peers.subscribe(), RETRY, false);
    while offered.changed().await.is_ok() {
        let Some(wanted) = *offered.borrow_and_update() else { continue };
        let Err(error) = fetch_peers(node, wanted, wants_whole).await else {
            (backoff, wants_whole) = (RETRY, false);
            continue;
        };
        tracing::warn!("cannot get the table of peers: {error:#}");
        wants_whole |= !error.is::<Unanswered>();
        let _ = tokio::time::timeout(backoff.delay(), offered.changed()).await;
        offered.mark_changed();
    }
}

async fn fetch_peers(node: &Node, wanted: Digest, whole: bool) -> Result<()> {
    let host = node.host;
    let held = host.work(move || Ok(host.peers())).await?;
    if held == Some(wanted) {
        return Ok(());
    }
    let change = node.connected().await?.peers(held.filter(|_| !whole)).await?;
    // Before as well as after, so that no step takes a new peer's missing route for drift.
    node.peers_changed.send_replace(());
    let outcome = host.work(move || host.change_peers(&change)).await;
    node.peers_changed.send_replace(());
    outcome
}

async fn watch_hold(node: &Node) {
    loop {
        node.set(|report| &mut report.hold, node.host.hold().unwrap_or_default());
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

async fn spawn_workers(node: &Arc<Node>) {
    own_copy::make(node).await;
    let (mut journal, mut spawned) = (node.journal.subscribe(), BTreeSet::new());
    loop {
        let names: Vec<String> = {
            let journal = journal.borrow_and_update();
            journal.assignment.steps.keys().chain(journal.steps.keys()).cloned().collect()
        };
        for name in names.into_iter().filter(|name| spawned.insert(name.clone())) {
            tokio::spawn(worker::Worker { node: node.clone(), name }.run());
        }
        if journal.changed().await.is_err() {
            return;
        }
    }
}

fn trouble(error: impl std::fmt::Display) -> Trouble {
    Trouble { error: format!("{error:#}"), ..Trouble::default() }
}
