//! Keeps every step that the node has or will have staged: downloads new ones, renews certificates that are due, and
//! replaces programs that were swapped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{self, Instant};
use towline_common::{
    backoff::{Backoff, jitter},
    cache,
};
use towline_proto::{Digest, Trouble};

use super::{Node, tend};
use crate::{connection::Unanswered, journal, renewal, transfer::prune};

/// One step downloads while another is unpacked and synced. More would only delay the most urgent.
const AT_ONCE: usize = 2;

/// Pruning waits until the journal has been still for this long, so that it is never in a change's way.
const STILL: Duration = Duration::from_secs(3);

/// A new plan or limit may leave this node's steps as they are, so it also looks this often.
const PRUNE_PERIOD: Duration = Duration::from_secs(3600);

struct Failure {
    trouble: Trouble,
    backoff: Backoff,
    retry_at: Instant,
}

pub async fn run(node: &Node) {
    let mut journal = node.journal.subscribe();
    let (mut staged, mut busy) = (BTreeSet::new(), BTreeSet::new());
    let mut failures: BTreeMap<Digest, Failure> = BTreeMap::new();
    let mut work = FuturesUnordered::new();
    let mut checked_at = Instant::now();
    let mut prune_at = Instant::now() + STILL;
    loop {
        let wanted: Vec<Digest> = {
            let journal = journal.borrow_and_update();
            journal::named_by(&journal.assignment).chain(journal.steps.values().filter_map(|it| it.running)).collect()
        };
        staged.retain(|digest| wanted.contains(digest));
        failures.retain(|digest, _| wanted.contains(digest));
        for &digest in &wanted {
            let cooling = failures.get(&digest).is_some_and(|failure| failure.retry_at > Instant::now());
            if staged.contains(&digest) || busy.contains(&digest) || cooling {
                continue;
            }
            if is_staged(node, digest) {
                staged.insert(digest);
                failures.remove(&digest);
            } else if busy.len() < AT_ONCE && node.host.hold().is_none() {
                busy.insert(digest);
                work.push(async move { (digest, stage(node, digest).await) });
            }
        }
        node.set(|report| &mut report.staged, staged.iter().map(Digest::to_string).collect());
        let worst = failures.values().map(|failure| &failure.trouble).max_by_key(|it| it.fatal);
        node.set(|report| &mut report.staging, worst.cloned());

        let next_retry = failures.values().map(|failure| failure.retry_at).filter(|&at| at > Instant::now()).min();
        tokio::select! {
            Some((digest, result)) = work.next() => {
                busy.remove(&digest);
                let earlier = failures.remove(&digest);
                match result {
                    Ok(()) => drop(staged.insert(digest)),
                    Err(error) => {
                        tracing::warn!("{error:#}");
                        let mut backoff = earlier.map_or(Backoff::up_to(Duration::from_secs(10)), |it| it.backoff);
                        let retry_at = Instant::now() + backoff.delay();
                        failures.insert(digest, Failure { trouble: trouble(&error), backoff, retry_at });
                    }
                }
            }
            _ = journal.changed() => prune_at = Instant::now() + STILL,
            () = time::sleep_until(prune_at), if busy.is_empty() => {
                let pruned = prune::run(node).await.inspect_err(|error| {
                    if !error.is::<Unanswered>() {
                        tracing::warn!("cannot prune: {error:#}");
                    }
                });
                prune_at = Instant::now() + if pruned.unwrap_or(false) { jitter(PRUNE_PERIOD) } else { tend::PERIOD };
            }
            () = renewal::next_look(checked_at, tend::PERIOD) => {
                checked_at = Instant::now();
                staged.retain(|&digest| is_staged(node, digest));
                if busy.is_empty() {
                    let _ = tidy_vault(node).inspect_err(|error| tracing::warn!("{error:#}"));
                }
            }
            () = time::sleep_until(next_retry.unwrap_or_else(Instant::now)), if next_retry.is_some() => {}
        }
    }
}

fn is_staged(node: &Node, digest: Digest) -> bool {
    node.step(digest).is_ok_and(|step| node.host.is_staged(&step))
}

fn tidy_vault(node: &Node) -> Result<()> {
    let digests = node.journal.borrow().digests();
    node.host.tidy(&digests.into_iter().map(|digest| node.step(digest)).collect::<Result<Vec<_>>>()?)
}

async fn stage(node: &Node, digest: Digest) -> Result<()> {
    let controller = node.connected().await?;
    if node.step(digest).is_err() {
        node.learn(controller.steps(&[digest]).await?).await?;
    }
    let step = node.step(digest)?;
    let staged = node.host.stage(&step, &controller).await;
    for repair in staged.with_context(|| format!("cannot stage {}", step.name))? {
        node.note_repair(&step.name, repair).await?;
    }
    tracing::info!("{}: staged", step.name);
    node.restaged.send_replace(());
    Ok(())
}

/// Trouble with the controller or the network passes by itself, or is the controller's to report. The rest needs a
/// person.
pub fn trouble(error: &anyhow::Error) -> Trouble {
    let passing = |cause: &(dyn std::error::Error + 'static)| {
        cause.is::<Unanswered>()
            || matches!(cause.downcast_ref(), Some(cache::Error::Interrupted(_) | cache::Error::Refused(_)))
    };
    Trouble { fatal: !error.chain().any(passing), ..super::trouble(error) }
}
