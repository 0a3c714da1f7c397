//! Keeps a running step right. It may rewrite a file and start a stopped unit. To restart a running one takes a grant.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::sleep;
use towline_common::backoff::jitter;
use towline_proto::{Digest, SealedStep, Slot, StepState, resource::Kind};

use super::{
    confirm::passes_probe,
    trouble,
    worker::{Task, Worker},
};
use crate::{
    host::Host,
    journal::Intent,
    resource::{self, credential},
};

pub const PERIOD: Duration = Duration::from_secs(15);

/// So that a recovery is reported promptly.
const PERIOD_WHILE_UNHEALTHY: Duration = Duration::from_secs(1);

struct Repaired {
    what: String,
    /// A change in the table of peers would explain it.
    follows_peers: bool,
}

impl Worker {
    pub async fn tend(&self, task: &Task, digest: Digest) -> Result<()> {
        let (step, host) = (self.node.step(digest)?, self.host());
        let mut peers = self.node.peers_changed.subscribe();
        let follows_peers = step.kinds().any(resource::follows_peers);
        let (mut restaged, renews) = (self.node.restaged.subscribe(), step.credentials().next().is_some());
        // The table may have changed while the step was starting.
        let mut new_peers = true;
        loop {
            let repairing = step.clone();
            let (repairs, outcome) = host.work(move || Ok(repair(host, &repairing))).await?;
            new_peers |= peers.has_changed()?;
            for repair in repairs.into_iter().filter(|repair| !(repair.follows_peers && new_peers)) {
                self.node.note_repair(&self.name, repair.what).await?;
            }
            let looking = async { (passes_probe(host, &step).await, host.certificates(&step).await) };
            let Some((probed, loaded)) = self.unless_superseded(task, looking).await else { return Ok(()) };
            // Nothing is awaited from here to the report, which would otherwise answer for a grant that is not used yet.
            let held = self.node.journal.borrow().assignment.steps.get(&self.name).cloned();
            let granted = held.as_ref().and_then(|slot| granted_restart(host, &step, slot));
            let health = match granted.map(|intent| (intent, host.hold())) {
                Some((intent, None)) => {
                    tracing::info!("{}: restarting, to take up new certificates", self.name);
                    return self.update(|record| (record.intent, record.latch) = (Some(intent), None)).await;
                }
                Some((_, Some(reason))) => Err(anyhow!("the node is on hold: {reason}")),
                None => outcome.and(probed),
            };
            let (state, period) = match health {
                Ok(()) if loaded.is_settling => (StepState::Healthy, PERIOD_WHILE_UNHEALTHY),
                Ok(()) => (StepState::Healthy, PERIOD),
                Err(_) if granted.is_some() => (StepState::Blocked, PERIOD_WHILE_UNHEALTHY),
                Err(_) => (StepState::Unhealthy, PERIOD_WHILE_UNHEALTHY),
            };
            self.node.report.send_if_modified(|report| loaded.record(&self.name, report));
            self.report(task, state, health.err().map(trouble));
            let mut journal = self.node.journal.subscribe();
            let woken = async {
                tokio::select! {
                    _ = peers.changed(), if follows_peers => true,
                    _ = restaged.changed(), if renews => false,
                    // A new slot for the same version is answered at once.
                    _ = journal.wait_for(|journal| journal.assignment.steps.get(&self.name) != held.as_ref()) => false,
                    () = sleep(jitter(period)) => false,
                }
            };
            let Some(by_peers) = self.unless_superseded(task, woken).await else { return Ok(()) };
            new_peers = by_peers;
        }
    }
}

/// The grant names a run of the unit, so it is spent once that run is over, whatever ended it.
fn granted_restart(host: &'static dyn Host, step: &SealedStep, slot: &Slot) -> Option<Intent> {
    let is_for_this_run = !slot.ends_run.is_empty()
        && slot.digest.parse() == Ok(step.digest())
        && host.invocation(step.unit()?)? == slot.ends_run;
    is_for_this_run.then_some(Intent { digest: step.digest(), attempt: slot.attempt, restart: true, one_way: false })
}

/// Goes on past a resource that cannot be repaired, and returns the first such error.
fn repair(host: &'static dyn Host, step: &SealedStep) -> (Vec<Repaired>, Result<()>) {
    let (mut repairs, mut outcome) = (Vec::new(), Ok(()));
    if host.hold().is_some() {
        return (repairs, outcome);
    }
    let mut note = |result: Result<Option<String>>, follows_peers| match result {
        Ok(what) => repairs.extend(what.map(|what| Repaired { what, follows_peers })),
        Err(error) if outcome.is_ok() => outcome = Err(error),
        Err(_) => {}
    };
    for kind in step.kinds() {
        let repaired = repair_resource(host, kind);
        // Nothing is copied or started from a program that no longer matches the plan.
        if repaired.is_err() && matches!(kind, Kind::Artifact(_)) {
            return (repairs, repaired.map(drop));
        }
        note(repaired, resource::follows_peers(kind));
    }
    note(step.unit().map_or(Ok(None), |unit| start_if_stopped(host, unit)), false);
    (repairs, outcome)
}

fn repair_resource(host: &'static dyn Host, kind: &Kind) -> Result<Option<String>> {
    let resource = host.resource(kind)?;
    let Some(drift) = resource.observe()? else { return Ok(None) };
    if let Kind::Credential(it) = kind
        && credential::outgoing(it).is_some()
    {
        resource.converge().context(drift)?;
        tracing::info!("renewed {}", it.certificate_path);
        return Ok(None);
    }
    let kept = resource.keep()?;
    resource.converge().with_context(|| drift.clone())?;
    Ok(Some(kept.map_or(drift.clone(), |kept| format!("{drift}; kept as {}", kept.display()))))
}

fn start_if_stopped(host: &'static dyn Host, unit: &towline_proto::Unit) -> Result<Option<String>> {
    if host.seems_active(unit) || !host.unit_state(unit)?.stopped {
        return Ok(None);
    }
    host.start(unit, false)?;
    Ok(Some(format!("{} was stopped", unit.name)))
}
