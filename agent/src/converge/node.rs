//! The state that the agent's tasks share. Each piece is a watch channel, so tasks wake on events.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use tokio::sync::watch::Sender;
use towline_common::{blocking, cache::Item, lock, unix_seconds};
use towline_proto::{Assignment, Digest, Peers, Repair, Report, SealedStep};

use crate::{
    connection::Controller,
    journal::{self, Journal},
};

const REPAIRS_KEPT: usize = 20;

pub struct Node {
    /// Shows only what is on disk.
    pub journal: Sender<Journal>,
    pub report: Sender<Report>,
    pub controller: Sender<Option<Controller>>,
    /// The latest that the controller sent, which may not be stored yet.
    pub offered: Sender<Assignment>,
    pub offered_peers: Sender<Option<Peers>>,
    pub peers_changed: Sender<()>,
    /// A step was staged, perhaps with new certificates.
    pub restaged: Sender<()>,
    steps: Mutex<HashMap<Digest, Arc<SealedStep>>>,
    writing: tokio::sync::Mutex<()>,
}

impl Node {
    pub fn open() -> Result<Arc<Self>> {
        let journal = Journal::read()?;
        let mut report =
            Report { held: journal.assignment.order, repairs: journal.repairs.clone(), ..Report::default() };
        for (name, record) in &journal.steps {
            report.steps.entry(name.clone()).or_default().running =
                record.running.map(String::from).unwrap_or_default();
        }
        report.hold = crate::hold::reason().unwrap_or_default();
        Ok(Arc::new(Self {
            journal: Sender::new(journal),
            report: Sender::new(report),
            controller: Sender::default(),
            offered: Sender::default(),
            offered_peers: Sender::default(),
            peers_changed: Sender::default(),
            restaged: Sender::default(),
            steps: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        }))
    }

    pub fn offer_peers(&self, peers: Peers) {
        crate::renewal::set_life(peers.certificate_life);
        self.offered_peers.send_replace(Some(peers));
    }

    /// Changes the journal. Nobody sees the change until it would survive a power cut.
    pub async fn record(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let _sole = self.writing.lock().await;
        let mut journal = self.journal.borrow().clone();
        change(&mut journal);
        if journal == *self.journal.borrow() {
            return Ok(());
        }
        let journal = blocking(move || journal.write().map(|()| journal)).await?;
        self.report(|report| (report.held, report.repairs) = (journal.assignment.order, journal.repairs.clone()));
        self.journal.send_replace(journal);
        Ok(())
    }

    /// Changes the report, which is sent only if it then differs.
    pub fn report(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_if_modified(|report| {
            let before = report.clone();
            change(report);
            *report != before
        });
    }

    pub async fn note_repair(&self, step: &str, what: String) -> Result<()> {
        tracing::warn!("{step}: repaired: {what}");
        self.record(|journal| {
            journal.repairs.push(Repair { at: unix_seconds(), step: step.into(), what });
            journal.repairs.drain(..journal.repairs.len().saturating_sub(REPAIRS_KEPT));
        })
        .await
    }

    pub fn step(&self, digest: Digest) -> Result<Arc<SealedStep>> {
        if let Some(step) = lock(&self.steps).get(&digest) {
            return Ok(step.clone());
        }
        let step = Arc::new(journal::read_step(digest)?);
        lock(&self.steps).insert(digest, step.clone());
        Ok(step)
    }

    pub async fn learn(&self, steps: Vec<SealedStep>) -> Result<()> {
        let write = |step: SealedStep| blocking(move || journal::write_step(&step));
        // Side by side, so that they share the disk's flushes.
        futures_util::future::try_join_all(steps.into_iter().map(write)).await?;
        let in_use = self.journal.borrow().digests();
        lock(&self.steps).retain(|digest, _| in_use.contains(digest));
        Ok(())
    }

    /// Deletes every other step's file. It never yields, so no task counts on a step that is about to go.
    pub fn forget_steps_but(&self, keep: &BTreeSet<Digest>) -> Result<()> {
        lock(&self.steps).retain(|digest, _| keep.contains(digest));
        let mut files = Item::all_in(&crate::paths::state("steps"))?;
        files.retain(|file| file.digest().is_some_and(|digest| !keep.contains(&digest)));
        Ok(files.iter().try_for_each(|file| std::fs::remove_file(&file.path))?)
    }

    pub fn assigned_steps(&self) -> Vec<Arc<SealedStep>> {
        let journal = self.journal.borrow();
        journal.assignment.steps.values().filter_map(|slot| self.step(slot.digest.parse().ok()?).ok()).collect()
    }

    /// Waits for a session.
    pub async fn connected(&self) -> Result<Controller> {
        self.controller.subscribe().wait_for(Option::is_some).await?.clone().context("no session")
    }
}
