//! The agent's own step. The old process begins the change, and whichever process runs afterwards ends it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::{sleep, timeout};
use towline_common::blocking;
use towline_proto::{SealedStep, StepState, Trouble, resource::Kind};

use super::{
    own_copy, trouble,
    worker::{Task, Worker},
};
use crate::{
    host::Host,
    journal::Intent,
    resource::{
        agent::{self, Standing, Trial},
        unit,
    },
};

/// How long a new agent must hold one session before it counts.
const PROBATION: Duration = Duration::from_secs(5);

impl Worker {
    pub async fn succeed(&self, task: &Task, intent: Intent, step: &Arc<SealedStep>) -> Result<()> {
        let program = step.kinds().find_map(|kind| if let Kind::Agent(it) = kind { Some(it.clone()) } else { None });
        let trial = Trial { id: format!("{}-{}", intent.digest, intent.attempt), program };
        let limit = Duration::from_secs(step.timeout.into());
        self.report(task, StepState::Starting, None);
        let error = match self.host().standing(&trial)? {
            Standing::Adopted => return self.finish(step).await,
            Standing::Running => {
                let Some(served) = self.unless_superseded(task, self.serve_probation()).await else { return Ok(()) };
                served?;
                blocking(move || trial.adopt()).await?;
                own_copy::refresh(self.host()).await;
                return self.finish(step).await;
            }
            Standing::Untried => {
                // With no controller to connect to, any agent would fail.
                let Some(session) = self.unless_superseded(task, self.node.connected()).await else { return Ok(()) };
                session?;
                let Err(error) = hand_over(self.host(), trial, step.clone(), limit).await;
                error
            }
            Standing::Failed => {
                let Some(reached) = self.unless_superseded(task, self.reaches_controller()).await else {
                    return Ok(());
                };
                if !reached? {
                    tracing::warn!("this agent cannot reach the controller either, so the new one gets another trial");
                    return blocking(move || trial.annul()).await;
                }
                anyhow!("the new agent did not connect, and stay connected, within {} s", limit.as_secs())
            }
        };
        let log = blocking(|| unit::log_tail(&agent::own_unit())).await.unwrap_or_default();
        let trouble = Trouble { log, fatal: true, ..trouble(error) };
        tracing::warn!("{}: {}", self.name, trouble.error);
        if let Some(running) = self.record().running.filter(|&running| running != intent.digest) {
            return self.turn_back(intent, running, trouble).await;
        }
        self.report(task, StepState::Failed, Some(trouble));
        self.unless_superseded(task, std::future::pending()).await.unwrap_or(Ok(()))
    }

    /// Whether there is a session, or the next attempt makes one.
    async fn reaches_controller(&self) -> Result<bool> {
        let mut session = self.node.controller.subscribe();
        if session.borrow_and_update().is_none() {
            session.changed().await?;
        }
        Ok(session.borrow().is_some())
    }

    async fn serve_probation(&self) -> Result<()> {
        let mut session = self.node.controller.subscribe();
        loop {
            session.wait_for(Option::is_some).await?;
            if timeout(PROBATION, session.changed()).await.is_err() {
                return Ok(());
            }
        }
    }
}

/// Returns only if this process has not been replaced.
async fn hand_over(
    host: &'static dyn Host,
    trial: Trial,
    step: Arc<SealedStep>,
    limit: Duration,
) -> Result<std::convert::Infallible> {
    tracing::info!("handing over to the new agent");
    let begin = move || {
        step.kinds().filter(|kind| matches!(kind, Kind::Artifact(_))).try_for_each(|kind| host.ensure(kind))?;
        trial.begin(limit)
    };
    blocking(begin).await.context("cannot start the new agent")?;
    sleep(limit).await;
    bail!("the agent was not restarted; it must run as towline-agent.service")
}
