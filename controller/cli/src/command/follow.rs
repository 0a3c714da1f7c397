//! Follows a rollout until it ends. It only watches: ending it leaves the rollout running.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::{self, Instant};
use towline_common::backoff::Backoff;
use towline_plan::view::{RolloutPhase, Status};
use towline_proto::ClusterRef;

use super::OutputArg;
use crate::{
    client::{Client, Statuses},
    show::{self, progress::Progress},
};

/// A failure on a node from before this command may already be cured, so the agent gets the time to try again.
const GRACE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Stop following after this long, as in `10m`, and exit with 1. The rollout goes on
    #[arg(long)]
    timeout: Option<humantime::Duration>,
}

/// The operation that this command published.
#[derive(Clone, Copy)]
pub struct Operation {
    pub last: u64,
    /// The plan that it asked to pause before.
    pub pause: Option<u64>,
}

pub async fn follow(
    client: &mut Client,
    cluster: &ClusterRef,
    args: &Args,
    output: &OutputArg,
    operation: Option<Operation>,
) -> Result<()> {
    let began = Instant::now();
    let mut statuses = client.watch(cluster).await?;
    let mut status = statuses.next().await?;
    let mut progress = Progress::new(&status, output.is_json());
    let fatal_from = began + if status.fatal().next().is_some() { GRACE } else { Duration::ZERO };
    let outcome = loop {
        progress.update(&status)?;
        if let Some(outcome) = outcome(&status, operation, Instant::now() >= fatal_from) {
            break outcome;
        }
        let limit = args.timeout.map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
        tokio::select! {
            next = next(client, cluster, &mut statuses, &progress) => status = next,
            () = time::sleep_until(fatal_from), if Instant::now() < fatal_from => {}
            () = time::sleep(limit) => {
                break Err(anyhow!("the rollout has not ended in time, and goes on\n{}", show::status::rollout(&status)));
            }
        }
    };
    progress.finish();
    let took = began.elapsed().as_secs_f64();
    match (&outcome, output.is_json()) {
        (_, true) => show::json(&status)?,
        (Ok(summary), false) => show::text(format_args!("{summary} ({took:.1}s)"))?,
        (Err(_), false) => {}
    }
    outcome.map(drop)
}

/// Outlasts a restart of the controller, as the rollout does.
async fn next(client: &mut Client, cluster: &ClusterRef, statuses: &mut Statuses, progress: &Progress) -> Status {
    let mut backoff = Backoff::up_to(Duration::from_secs(2));
    loop {
        match statuses.next().await {
            Ok(status) => return status,
            Err(error) => drop(progress.line("controller", "", &format!("{error:#}; reconnecting"))),
        }
        *statuses = loop {
            backoff.wait().await;
            client.disconnect();
            if let Ok(statuses) = client.watch(cluster).await {
                break statuses;
            }
        };
    }
}

fn outcome(status: &Status, operation: Option<Operation>, fatal_counts: bool) -> Option<Result<String>> {
    let plan = status.plan;
    let stopped = |message: String| bail!(message);
    Some(match status.phase {
        _ if operation.is_some_and(|it| plan > it.last) && status.failure.is_none() => stopped(format!(
            "plan {plan} has been published in this one's place; follow it with `towline rollout watch`"
        )),
        RolloutPhase::Complete => Ok(show::status::summary(status)),
        RolloutPhase::Paused if operation.is_some_and(|it| it.pause == Some(plan)) => Ok(format!(
            "Paused before plan {plan}, which is one-way. Go on with `towline rollout resume`, or back with `towline rollback`."
        )),
        RolloutPhase::NoPlan => stopped("no spec has been applied yet; run `towline apply`".into()),
        RolloutPhase::Paused => stopped("the rollout is paused; go on with `towline rollout resume`".into()),
        RolloutPhase::Aborted => stopped("the rollout was aborted".into()),
        RolloutPhase::Failed | RolloutPhase::RolledBack => stopped(show::status::failure(status)?),
        RolloutPhase::Running | RolloutPhase::RollingBack | RolloutPhase::Settling if !fatal_counts => return None,
        _ => {
            let problems: Vec<_> = status.fatal().map(|(target, wait)| show::status::wait(target, wait)).collect();
            if problems.is_empty() {
                return None;
            }
            stopped(format!("plan {plan} cannot go on:\n{}", problems.join("\n")))
        }
    })
}
