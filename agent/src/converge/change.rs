//! Moves a step from one version to another, and back if the new one does not turn healthy.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};
use towline_proto::{DataDirectory, Digest, Original, Report, SealedStep, StepState, Tier, Trouble, resource::Kind};

use super::{
    confirm::{persist, unit_of},
    trouble,
    worker::{Task, Worker},
};
use crate::journal::{Intent, Latch, Record};

/// A resource's kind and id.
type Identity = (&'static str, String);

fn identity(kind: &Kind) -> Identity {
    let (kind, id) = kind.identity();
    (kind, id.into())
}

fn data_directory(step: &SealedStep) -> Option<DataDirectory> {
    step.kinds().find_map(|kind| if let Kind::DataDirectory(data) = kind { Some(data.clone()) } else { None })
}

/// What an original goes on using when it is given its place back.
fn inherits(original: &Original, kind: &Kind) -> bool {
    match kind {
        Kind::Unit(_) => !original.unit_file.is_empty(),
        _ => matches!(kind, Kind::Remnants(_)),
    }
}

impl Worker {
    pub async fn begin(&self, task: &Task, intent: Intent) -> Result<()> {
        let host = self.host();
        let Some(step) = self.unless_superseded(task, self.until_ready(task, intent.digest)).await.transpose()? else {
            return Ok(());
        };
        let owned = self.identities(self.node.journal.borrow().steps.values().flat_map(Record::digests))?;
        let claiming = step.clone();
        host.work(move || {
            let mut new = claiming.kinds().filter(|kind| !owned.contains(&identity(kind)));
            new.try_for_each(|kind| host.resource(kind)?.claim())
        })
        .await?;
        let permit = self.node.journal.borrow().assignment.steps.get(&self.name).and_then(|slot| slot.permit.clone());
        let permit = permit.filter(|permit| !self.node.journal.borrow().permits.contains(&permit.id));
        if let (Some(permit), Some(data)) = (permit.clone(), data_directory(&step)) {
            host.present(data, permit, step, &self.node).await?;
        }
        self.node
            .record(|journal| {
                journal.permits.extend(permit.map(|permit| permit.id));
                let record = journal.steps.entry(self.name.clone()).or_default();
                record.leftovers.extend(record.intent.map(|abandoned| abandoned.digest));
                (record.intent, record.latch) = (Some(intent), None);
            })
            .await
    }

    async fn until_ready(&self, task: &Task, digest: Digest) -> Result<Arc<SealedStep>> {
        let mut reports = self.node.report.subscribe();
        loop {
            let obstacle = self.obstacle(&reports.borrow_and_update(), digest)?;
            let Some((state, reason)) = obstacle else { return self.node.step(digest) };
            self.report(task, state, reason.map(trouble));
            reports.changed().await?;
        }
    }

    fn obstacle(&self, report: &Report, digest: Digest) -> Result<Option<(StepState, Option<String>)>> {
        if let Some(reason) = self.host().hold() {
            return Ok(Some((StepState::Blocked, Some(format!("the node is on hold: {reason}")))));
        }
        if !report.staged.contains(&digest.to_string()) {
            return Ok(Some((StepState::Staging, None)));
        }
        let (step, journal) = (self.node.step(digest)?, self.node.journal.borrow());
        let settled = |name: &String| {
            let (slot, step) = (journal.assignment.steps.get(name), report.steps.get(name));
            slot.zip(step).is_some_and(|(slot, step)| step.digest == slot.digest && step.state() == StepState::Healthy)
        };
        let need = step.needs.iter().find(|need| !settled(need));
        Ok(need.map(|need| (StepState::Blocked, Some(format!("waiting for {need}")))))
    }

    pub async fn change(&self, task: &Task, intent: Intent) -> Result<()> {
        let host = self.host();
        let (step, record) = (self.node.step(intent.digest)?, self.record());
        if step.tier() == Tier::Agent {
            return self.succeed(task, intent, &step).await;
        }
        let reverting = record.latch.is_some();
        let way_back = record.running.filter(|&running| running != intent.digest && !intent.one_way);
        tracing::info!(
            "{}: {} {}",
            self.name,
            if reverting { "going back to" } else { "starting" },
            intent.digest.short()
        );
        self.report(task, StepState::Starting, None);

        let mut outcome = persist(host, &step, move |step| step.kinds().try_for_each(|kind| host.ensure(kind))).await;
        if outcome.is_ok() {
            // Before the restart, or the process would still load a file that this version has dropped.
            outcome = self.sweep(Some(intent.digest), |kind| matches!(kind, Kind::File(_))).await;
        }
        if outcome.is_ok() {
            let Some(confirmed) = self.start_and_confirm(task, &step, intent.restart).await else { return Ok(()) };
            outcome = confirmed;
        } else if way_back.is_none() {
            return outcome;
        }
        if let Err(error) = outcome {
            let logged = step.clone();
            let log = host.work(move || Ok(unit_of(&logged).and_then(|it| host.log_tail(&it).ok()))).await?;
            let trouble = Trouble { log: log.unwrap_or_default(), fatal: true, ..trouble(error) };
            tracing::warn!("{}: {}", self.name, trouble.error);
            if let Some(running) = way_back {
                return self.turn_back(intent, running, trouble).await;
            }
            // There is nothing to go back to. systemd keeps trying, and the cause may yet go away.
            self.report(task, StepState::Failed, Some(trouble));
            if self.unless_superseded(task, self.until_healthy(&step)).await.is_none() {
                return Ok(());
            }
        }
        self.finish(&step).await
    }

    pub async fn turn_back(&self, failed: Intent, running: Digest, trouble: Trouble) -> Result<()> {
        self.update(|record| {
            record.latch = Some(Latch { digest: failed.digest, attempt: failed.attempt, trouble });
            record.intent = Some(Intent { digest: running, ..failed });
            record.leftovers.insert(failed.digest);
        })
        .await
    }

    pub async fn finish(&self, step: &Arc<SealedStep>) -> Result<()> {
        let host = self.host();
        if let Some(data) = data_directory(step) {
            host.work(move || host.withdraw(&data)).await?;
        }
        self.sweep(Some(step.digest()), |_| true).await?;
        self.update(|record| {
            *record = Record { running: Some(step.digest()), latch: record.latch.take(), ..Record::default() }
        })
        .await?;
        tracing::info!("{}: healthy", self.name);
        self.report(&Task::Tend(step.digest()), StepState::Healthy, None);
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let host = self.host();
        self.node.report.subscribe().wait_for(|report| report.hold.is_empty()).await?;
        if !self.erase_traces().await? {
            return Ok(());
        }
        self.sweep(None, |_| true).await?;
        let step = self.record().current().map(|digest| self.node.step(digest)).transpose()?;
        if let Some(data) = step.and_then(|it| data_directory(&it)) {
            host.work(move || host.withdraw(&data).and_then(|()| host.set_aside(&data))).await?;
        }
        self.node.record(|journal| drop(journal.steps.remove(&self.name))).await?;
        self.node.report(|report| drop(report.steps.remove(&self.name)));
        tracing::info!("{}: removed", self.name);
        Ok(())
    }

    /// Removes what other versions of this step put on the host, unless `keep` or another step has it too.
    async fn sweep(&self, keep: Option<Digest>, of_kind: fn(&Kind) -> bool) -> Result<()> {
        let host = self.host();
        let versions: BTreeSet<_> = self.record().digests().filter(|&digest| Some(digest) != keep).collect();
        for digest in versions {
            let wanted = {
                let journal = self.node.journal.borrow();
                let others = journal.steps.iter().filter(|(name, _)| **name != self.name);
                self.identities(others.filter_map(|(_, record)| record.current()).chain(keep))?
            };
            let (step, kept) = (self.node.step(digest)?, keep.map(|it| self.node.step(it)).transpose()?);
            host.work(move || {
                let original = kept.as_ref().and_then(|it| it.original());
                let stays = |kind| wanted.contains(&identity(kind)) || original.is_some_and(|it| inherits(it, kind));
                let mut unwanted = step.kinds().rev().filter(|kind| of_kind(kind) && !stays(kind));
                unwanted.try_for_each(|kind| host.resource(kind)?.remove().context(kind.identity().1.to_owned()))
            })
            .await?;
        }
        Ok(())
    }

    fn identities(&self, steps: impl Iterator<Item = Digest>) -> Result<BTreeSet<Identity>> {
        let mut identities = BTreeSet::new();
        for digest in steps {
            identities.extend(self.node.step(digest)?.kinds().map(identity));
        }
        Ok(identities)
    }
}
