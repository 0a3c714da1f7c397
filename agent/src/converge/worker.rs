//! The life of one step: decides from the journal alone what is to be done, so a restart resumes where it stopped.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use towline_common::backoff::Backoff;
use towline_proto::{Digest, Slot, StepReport, StepState, Trouble};

use super::{Node, trouble};
use crate::{
    host::Host,
    journal::{Intent, Journal, Record},
};

pub struct Worker {
    pub node: Arc<Node>,
    pub name: String,
}

#[derive(Debug, PartialEq)]
pub enum Task {
    /// Take the step off the host.
    Remove,
    /// Wait until the slot may be switched to, then journal the intent.
    Begin(Intent),
    /// Carry out the journalled intent.
    Change(Intent),
    /// Keep the running version healthy.
    Tend(Digest),
    Nothing,
}

pub fn next_task(journal: &Journal, name: &str) -> Task {
    let record = journal.steps.get(name);
    if journal.assignment.remove.iter().any(|it| it == name) {
        return if record.is_some() { Task::Remove } else { Task::Nothing };
    }
    let Record { running, intent, latch, .. } = record.cloned().unwrap_or_default();
    let slot = journal.assignment.steps.get(name).and_then(intent_of);
    let same = |digest, attempt| slot.is_none_or(|slot| (slot.digest, slot.attempt) == (digest, attempt));
    let latched = latch.is_some_and(|latch| same(latch.digest, latch.attempt));
    match (slot, intent) {
        (_, Some(intent)) if latched || same(intent.digest, intent.attempt) => Task::Change(intent),
        (Some(slot), _) if !latched && (intent.is_some() || running != Some(slot.digest)) => Task::Begin(slot),
        _ => running.map_or(Task::Nothing, Task::Tend),
    }
}

fn intent_of(slot: &Slot) -> Option<Intent> {
    Some(Intent {
        digest: slot.digest.parse().ok()?,
        attempt: slot.attempt,
        restart: slot.restart,
        one_way: slot.one_way,
    })
}

impl Worker {
    pub async fn run(self) {
        const RETRY: Backoff = Backoff::up_to(Duration::from_secs(30));
        let mut backoff = RETRY;
        loop {
            let task = next_task(&self.node.journal.borrow(), &self.name);
            let result = match task {
                Task::Remove => self.remove().await,
                Task::Begin(intent) => self.begin(&task, intent).await,
                Task::Change(intent) => self.change(&task, intent).await,
                Task::Tend(digest) => self.tend(&task, digest).await,
                Task::Nothing => self.unless_superseded(&task, std::future::pending()).await.unwrap_or(Ok(())),
            };
            let Err(error) = result else {
                backoff = RETRY;
                continue;
            };
            tracing::warn!("{}: {error:#}", self.name);
            let state = if matches!(task, Task::Tend(_)) { StepState::Unhealthy } else { StepState::Failed };
            self.report(&task, state, Some(trouble(error)));
            self.unless_superseded(&task, backoff.wait()).await;
        }
    }

    /// Runs `work` unless a new assignment calls for another task first. Only waiting may be given up this way,
    /// never a write.
    pub async fn unless_superseded<T>(&self, task: &Task, work: impl Future<Output = T>) -> Option<T> {
        let mut journal = self.node.journal.subscribe();
        tokio::select! {
            biased;
            _ = journal.wait_for(|journal| next_task(journal, &self.name) != *task) => None,
            result = work => Some(result),
        }
    }

    pub fn host(&self) -> &'static dyn Host {
        self.node.host
    }

    pub fn record(&self) -> Record {
        self.node.journal.borrow().steps.get(&self.name).cloned().unwrap_or_default()
    }

    pub async fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.node.record(|journal| change(journal.steps.entry(self.name.clone()).or_default())).await
    }

    /// Reports on the slot that `task` serves. While a change is being put back, or has been, that is the change.
    pub fn report(&self, task: &Task, state: StepState, trouble: Option<Trouble>) {
        let record = self.record();
        let is_stopped = || record.running.is_some_and(|it| self.node.step(it).is_ok_and(|step| step.is_stopped()));
        let state = if state == StepState::Healthy && is_stopped() { StepState::Stopped } else { state };
        let slot = self.node.journal.borrow().assignment.steps.get(&self.name).and_then(intent_of);
        let latch = record
            .latch
            .filter(|latch| slot.is_some_and(|it| (it.digest, it.attempt) == (latch.digest, latch.attempt)));
        let (digest, attempt, state, trouble) = match (task, latch) {
            (_, Some(latch)) => {
                let state = match state {
                    StepState::Healthy => StepState::Reverted,
                    StepState::Unhealthy => StepState::Failed,
                    other => other,
                };
                (Some(latch.digest), latch.attempt, state, Some(latch.trouble))
            }
            (Task::Begin(intent) | Task::Change(intent), None) => (Some(intent.digest), intent.attempt, state, trouble),
            _ => (record.running, slot.map_or(0, |slot| slot.attempt), state, trouble),
        };
        let text = |digest: Option<Digest>| digest.map(String::from).unwrap_or_default();
        let step =
            StepReport { running: text(record.running), digest: text(digest), attempt, state: state.into(), trouble };
        self.node.set(|report| report.steps.entry(self.name.clone()).or_default(), step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Latch;

    fn intent(version: &str, attempt: u64) -> Intent {
        Intent { digest: Digest::of(version), attempt, restart: true, one_way: false }
    }

    fn task(slot: Option<Intent>, record: Record) -> Task {
        let mut journal = Journal::default();
        journal.steps.insert("etcd".into(), record);
        let slot =
            slot.map(|it| Slot { digest: it.digest.into(), attempt: it.attempt, restart: true, ..Slot::default() });
        journal.assignment.steps.extend(slot.map(|slot| ("etcd".into(), slot)));
        next_task(&journal, "etcd")
    }

    fn running_old() -> Record {
        Record { running: Some(Digest::of("old")), ..Record::default() }
    }

    fn reverted() -> Record {
        let latch = Latch { digest: Digest::of("new"), attempt: 1, trouble: Trouble::default() };
        Record { latch: Some(latch), ..running_old() }
    }

    #[test]
    fn a_revert_latches_until_a_new_attempt() {
        assert_eq!(task(Some(intent("new", 1)), reverted()), Task::Tend(Digest::of("old")));
        assert_eq!(task(Some(intent("new", 2)), reverted()), Task::Begin(intent("new", 2)));
    }

    #[test]
    fn a_crash_resumes_the_change_or_the_revert_that_it_cut_short() {
        let changing = Record { intent: Some(intent("new", 1)), ..running_old() };
        assert_eq!(task(Some(intent("new", 1)), changing), Task::Change(intent("new", 1)));
        let reverting = Record { intent: Some(intent("old", 1)), ..reverted() };
        assert_eq!(task(Some(intent("new", 1)), reverting), Task::Change(intent("old", 1)));
    }

    #[test]
    fn a_half_made_change_that_is_called_off_is_undone() {
        let changing = Record { intent: Some(intent("new", 1)), ..running_old() };
        assert_eq!(task(Some(intent("old", 2)), changing), Task::Begin(intent("old", 2)));
    }

    #[test]
    fn a_step_missing_from_the_assignment_is_kept() {
        assert_eq!(task(None, running_old()), Task::Tend(Digest::of("old")));
    }
}
