//! A host and its agent, which follows the real one's journal: begin, then finish or turn back and latch.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use towline_plan::advance::Observed;
use towline_proto::{Assignment, Report, Slot, StepReport, StepState, Trouble};

#[derive(Default)]
pub struct Host {
    /// When it lost power.
    pub down: Option<Duration>,
    /// Its agent is dead, and its units run on.
    pub frozen: bool,
    /// No new version of this step turns healthy here.
    pub rejects: Option<&'static str>,
    /// No version of this step is healthy here, not even the one that runs.
    pub sick: Option<&'static str>,
    pub fails_gates: bool,
    /// Its steps are healthy, but Kubernetes does not find it Ready.
    pub not_ready: bool,
    /// A disruption budget refuses to let its pods go.
    pub undrainable: bool,
    pub drained: bool,
    pub assignment: Assignment,
    pub records: BTreeMap<String, Record>,
    pub report: Report,
    /// Units that were running, in the order that they were restarted.
    pub restarts: Vec<String>,
    /// The ids of the tasks that it has run.
    pub tasks: Vec<String>,
    pub fails_tasks: bool,
    pub boots: u32,
    /// Its task has taken its power. The test brings it back.
    pub rebooting: bool,
    pub stopped: BTreeSet<String>,
    /// The ids of the permits under which it has restored a snapshot.
    pub restored: Vec<String>,
    staged: BTreeSet<String>,
}

#[derive(Default)]
pub struct Record {
    pub running: String,
    pub intent: Option<Slot>,
    latch: Option<Slot>,
}

fn same(a: &Slot, b: &Slot) -> bool {
    (&a.digest, a.attempt) == (&b.digest, b.attempt)
}

impl Host {
    pub fn is_connected(&self) -> bool {
        self.down.is_none() && !self.frozen
    }

    /// Whether the step would answer, had the host power.
    pub fn runs(&self, step: &str) -> bool {
        self.records
            .get(step)
            .filter(|_| !self.stopped.contains(step))
            .is_some_and(|it| !it.running.is_empty() && it.intent.as_ref().is_none_or(|it| !it.restart))
    }

    pub fn serves(&self, step: &str) -> bool {
        self.down.is_none() && self.sick != Some(step) && self.runs(step)
    }

    fn run_task(&mut self, task: &towline_proto::Task) -> towline_proto::TaskReport {
        use towline_proto::TaskState::{Done, Failed, Rebooting};
        if !self.tasks.contains(&task.id) {
            self.tasks.push(task.id.clone());
            self.rebooting = task.reboot && !self.fails_tasks;
        }
        let state = if self.fails_tasks {
            Failed
        } else if self.rebooting {
            Rebooting
        } else {
            Done
        };
        towline_proto::TaskReport {
            id: task.id.clone(),
            state: state.into(),
            trouble: None,
            boot_id: self.boots.to_string(),
        }
    }

    /// Moves each step on by one stage. `cut_off` says whether a step's dependency is down.
    pub fn work(&mut self, observed: &Observed, cut_off: impl Fn(&str) -> bool) {
        let assignment = self.assignment.clone();
        self.staged.extend(assignment.stage.iter().chain(assignment.steps.values().map(|it| &it.digest)).cloned());
        (self.report.held, self.report.staged) = (assignment.order, self.staged.iter().cloned().collect());
        self.report.task = assignment.task.as_ref().map(|task| self.run_task(task));
        if assignment.leave.is_some() {
            (self.records, self.report.steps) = Default::default();
            self.report.departure = Some(towline_proto::Departure { done: true, trouble: None });
        }
        for name in &assignment.remove {
            self.records.remove(name);
            self.report.steps.remove(name);
        }
        for (name, slot) in &assignment.steps {
            let settled = |need: &String| {
                let (slot, step) = (assignment.steps.get(need), self.report.steps.get(need));
                slot.zip(step).is_some_and(|(slot, it)| it.digest == slot.digest && it.state() == StepState::Healthy)
            };
            let may_begin = || observed.step(&slot.digest).unwrap().needs.iter().all(settled);
            let record = self.records.entry(name.clone()).or_default();
            let ends_run = self.report.stale.get(name) == Some(&slot.ends_run);
            let stops = observed.step(&slot.digest).unwrap().is_stopped();
            let (sick, cut_off) = (self.sick == Some(name) && !stops, |step| cut_off(step) && !stops);
            let state = if record.latch.as_ref().is_some_and(|it| same(it, slot)) {
                if sick { StepState::Failed } else { StepState::Reverted }
            } else if record.intent.as_ref().is_some_and(|it| same(it, slot)) {
                record.finish(slot, cut_off(name), sick || self.rejects == Some(name))
            } else if record.intent.is_none() && record.running == slot.digest && !ends_run {
                if sick || cut_off(name) { StepState::Unhealthy } else { StepState::Healthy }
            } else if self.report.hold.is_empty() && may_begin() {
                (record.intent, record.latch) = (Some(slot.clone()), None);
                self.report.stale.retain(|step, _| step != name || !slot.restart);
                self.restarts.extend((slot.restart && !record.running.is_empty()).then(|| name.clone()));
                if let Some(permit) =
                    slot.permit.as_ref().filter(|it| it.restore.is_some() && !self.restored.contains(&it.id))
                {
                    self.restored.push(permit.id.clone());
                    self.sick.take_if(|sick| sick == name);
                }
                StepState::Starting
            } else {
                StepState::Blocked
            };
            let is_stopped = observed.step(&record.running).is_some_and(|it| it.is_stopped());
            _ = if is_stopped { self.stopped.insert(name.clone()) } else { self.stopped.remove(name) };
            let state = if is_stopped && state == StepState::Healthy { StepState::Stopped } else { state };
            let trouble = (state != StepState::Healthy)
                .then(|| Trouble { error: format!("{name} is {state:?}"), ..Trouble::default() });
            let (running, digest, attempt) = (record.running.clone(), slot.digest.clone(), slot.attempt);
            self.report
                .steps
                .insert(name.clone(), StepReport { running, digest, attempt, state: state.into(), trouble });
        }
    }
}

impl Record {
    fn finish(&mut self, slot: &Slot, cut_off: bool, rejected: bool) -> StepState {
        if cut_off {
            StepState::Blocked
        } else if !rejected || self.running == slot.digest {
            (self.running, self.intent) = (slot.digest.clone(), None);
            StepState::Healthy
        } else if slot.one_way || self.running.is_empty() {
            StepState::Failed
        } else {
            self.latch = self.intent.take();
            StepState::Reverted
        }
    }
}
