//! The state that the agent's tasks share. Each piece is a watch channel, so tasks wake on events.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use tokio::sync::watch::Sender;
use towline_common::{lock, unix_seconds};
use towline_proto::{Assignment, Digest, Notice, Repair, Report, SealedStep};

use crate::{connection::Controller, host::Host, journal::Journal};

const REPAIRS_KEPT: usize = 20;

pub struct Node {
    pub host: &'static dyn Host,
    /// Shows only what is on disk.
    pub journal: Sender<Journal>,
    pub report: Sender<Report>,
    pub controller: Sender<Option<Controller>>,
    /// The latest that the controller sent, which may not be stored yet.
    pub offered: Sender<Assignment>,
    /// The digest of the table of peers that it should have.
    pub offered_peers: Sender<Option<Digest>>,
    pub peers_changed: Sender<()>,
    /// A step was staged, perhaps with new certificates.
    pub restaged: Sender<()>,
    steps: Mutex<HashMap<Digest, Arc<SealedStep>>>,
    writing: tokio::sync::Mutex<()>,
}

impl Node {
    pub fn open(host: &'static dyn Host) -> Result<Arc<Self>> {
        let journal = host.read_journal()?;
        let mut report =
            Report { held: journal.assignment.order, repairs: journal.repairs.clone(), ..Report::default() };
        for (name, record) in &journal.steps {
            report.steps.entry(name.clone()).or_default().running =
                record.running.map(String::from).unwrap_or_default();
        }
        report.hold = host.hold().unwrap_or_default();
        Ok(Arc::new(Self {
            host,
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

    pub fn take_notice(&self, notice: &Notice) {
        crate::renewal::set_life(notice.certificate_life);
        self.offered_peers.send_replace(notice.peers.parse().ok());
    }

    /// Changes the journal. Nobody sees the change until it would survive a power cut.
    pub async fn record(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let _sole = self.writing.lock().await;
        let mut journal = self.journal.borrow().clone();
        change(&mut journal);
        if journal == *self.journal.borrow() {
            return Ok(());
        }
        let host = self.host;
        let journal = host.work(move || host.write_journal(&journal).map(|()| journal)).await?;
        self.set(|report| &mut report.held, journal.assignment.order);
        self.set(|report| &mut report.repairs, journal.repairs.clone());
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

    /// The same for one field, without a copy of the rest.
    pub fn set<T: PartialEq>(&self, field: impl FnOnce(&mut Report) -> &mut T, value: T) {
        self.report.send_if_modified(|report| {
            let field = field(report);
            std::mem::replace(field, value) != *field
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
        let step = self.host.read_step(digest)?;
        lock(&self.steps).insert(digest, step.clone());
        Ok(step)
    }

    pub async fn learn(&self, steps: Vec<SealedStep>) -> Result<()> {
        let host = self.host;
        let write = |step: SealedStep| host.work(move || host.write_step(step));
        // Side by side, so that they share the disk's flushes.
        futures_util::future::try_join_all(steps.into_iter().map(write)).await?;
        let in_use = self.journal.borrow().digests();
        lock(&self.steps).retain(|digest, _| in_use.contains(digest));
        Ok(())
    }

    /// Deletes every other step's file. It never yields, so no task counts on a step that is about to go.
    pub fn forget_steps_but(&self, keep: &BTreeSet<Digest>) -> Result<()> {
        lock(&self.steps).retain(|digest, _| keep.contains(digest));
        self.host.forget_steps_but(keep)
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
