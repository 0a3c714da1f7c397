//! Decides whether a new process is healthy. While what it depends on is down, the answer is "not yet", never "no".

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{Instant, sleep};
use towline_common::backoff::Backoff;
use towline_proto::{Displacement, Probe, SealedStep, StepState, Unit, resource::Kind};

use super::{
    trouble,
    worker::{Task, Worker},
};
use crate::host::{Host, UnitState};

/// Programs announce readiness to nobody, so they are asked this often.
const POLL: Duration = Duration::from_millis(100);

/// How often the costlier questions are asked: is it crashing, and is its dependency up?
const REVIEW: Duration = Duration::from_secs(4);

/// A process that has died this often will not get better by the deadline.
const CRASHES: u32 = 3;

/// How long a process that replaces a healthy one must stay up. Some answer their probe and then exit.
const STEADY: Duration = Duration::from_secs(1);

const PERSIST: Duration = Duration::from_secs(10);

impl Worker {
    /// `None` if a new assignment came first.
    pub async fn start_and_confirm(&self, task: &Task, step: &Arc<SealedStep>, restart: bool) -> Option<Result<()>> {
        let host = self.host();
        if let Err(error) = self.unless_superseded(task, until_vacated(host, step)).await? {
            return Some(Err(error));
        }
        // An original that is seen for the first time is only looked at.
        let may_start = step.original().is_none() || self.record().running.is_some();
        let start =
            move |step: &SealedStep| unit_of(step).filter(|_| may_start).map_or(Ok(()), |it| start(host, &it, restart));
        if let Err(error) = persist(host, step, start).await {
            return Some(Err(error));
        }
        let steady =
            if restart && !step.conclusive && self.record().running.is_some() { STEADY } else { Duration::ZERO };
        self.unless_superseded(task, self.confirm(task, step, steady)).await
    }

    async fn confirm(&self, task: &Task, step: &Arc<SealedStep>, steady: Duration) -> Result<()> {
        let timeout = Duration::from_secs(step.timeout.into());
        let (mut deadline, mut review_at, mut forgiven) = (Instant::now() + timeout, Instant::now() + REVIEW, 0);
        loop {
            let Err(error) = check(self.host(), step, steady).await else { return Ok(()) };
            if Instant::now() >= review_at {
                let state = unit_state(self.host(), step).await.ok().flatten();
                let (crashes, given_up) = state.map_or((0, false), |state| (state.restarts, state.failed));
                if let Err(down) = dependency(self.host(), step).await {
                    (deadline, forgiven) = (Instant::now() + timeout, crashes);
                    self.report(task, StepState::Blocked, Some(trouble(down)));
                } else if given_up || crashes >= forgiven + CRASHES {
                    return Err(error.context("it keeps exiting"));
                } else if Instant::now() > deadline {
                    return Err(error.context(format!("it was not healthy after {} s", timeout.as_secs())));
                } else {
                    self.report(task, StepState::Starting, None);
                }
                review_at = Instant::now() + REVIEW;
            }
            sleep(POLL).await;
        }
    }

    pub async fn until_healthy(&self, step: &Arc<SealedStep>) {
        while check(self.host(), step, STEADY).await.is_err() {
            sleep(STEADY).await;
        }
    }
}

/// The step's own unit, or that of the original which it watches.
pub fn unit_of(step: &SealedStep) -> Option<Unit> {
    let original = step.original().filter(|it| !it.unit_file.is_empty());
    step.unit().cloned().or(original.map(|it| Unit { name: it.unit.clone(), ..Unit::default() }))
}

/// Another program stops a displaced original, in its own time.
async fn until_vacated(host: &'static dyn Host, step: &SealedStep) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(step.timeout.into());
    for kind in step.kinds() {
        let Kind::Displacement(Displacement { title, endpoint, .. }) = kind else { continue };
        let listens = Probe { kind: Some(towline_proto::probe::Kind::Tcp(endpoint.clone())) };
        while !step.unit().is_some_and(|it| host.seems_active(it)) && host.probe(&listens).await.is_ok() {
            ensure!(Instant::now() < deadline, "{endpoint} was still held after {} s, by {title}", step.timeout);
            sleep(POLL).await;
        }
    }
    Ok(())
}

/// Tries for a while. systemd refuses all while it restarts or the host shuts down, which says nothing of the step.
pub async fn persist(
    host: &'static dyn Host,
    step: &Arc<SealedStep>,
    work: impl Fn(&SealedStep) -> Result<()> + Copy + Send + 'static,
) -> Result<()> {
    let (deadline, mut backoff) = (Instant::now() + PERSIST, Backoff::up_to(PERSIST / 4));
    loop {
        let step = step.clone();
        match host.work(move || work(&step)).await {
            Err(_) if Instant::now() < deadline => backoff.wait().await,
            outcome => return outcome,
        }
    }
}

/// A unit that exits before it says that it is ready fails its start. It did run, so the probe decides.
fn start(host: &'static dyn Host, unit: &Unit, restart: bool) -> Result<()> {
    let has_run = |state: UnitState| state.failed || !state.stopped && !state.active;
    host.start(unit, restart)
        .or_else(|error| if host.unit_state(unit).is_ok_and(has_run) { Ok(()) } else { Err(error) })
}

/// The probe passes, and it is the unit's own process that passed it.
async fn check(host: &'static dyn Host, step: &Arc<SealedStep>, steady: Duration) -> Result<()> {
    passes_probe(host, step).await?;
    if steady.is_zero() && step.probe.is_some() && step.unit().is_some_and(|it| host.seems_active(it)) {
        return Ok(());
    }
    let Some(first) = unit_state(host, step).await? else { return Ok(()) };
    ensure!(first.active, "its unit is not running");
    if !steady.is_zero() {
        sleep(steady).await;
        let later = unit_state(host, step).await?.ok_or_else(|| anyhow!("the step has no unit"))?;
        ensure!(later.active && later.invocation == first.invocation, "it exited soon after it started");
    }
    Ok(())
}

pub async fn passes_probe(host: &'static dyn Host, step: &SealedStep) -> Result<()> {
    let Some(probe) = &step.probe else { return Ok(()) };
    host.probe(probe).await
}

async fn dependency(host: &'static dyn Host, step: &SealedStep) -> Result<()> {
    let Some(dependency) = &step.dependency else { return Ok(()) };
    host.dependency(dependency).await
}

async fn unit_state(host: &'static dyn Host, step: &Arc<SealedStep>) -> Result<Option<UnitState>> {
    let step = step.clone();
    host.work(move || unit_of(&step).as_ref().map(|it| host.unit_state(it)).transpose())
        .await
        .context("cannot ask systemd")
}
