//! Takes a cluster's snapshots, one at a time, and deletes old ones only once a new one is safe on the disk.

use std::{collections::BTreeSet, fs::File, io::Write, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::{task::block_in_place, time::timeout};
use tonic::{Code, Streaming};
use towline_common::{blocking, unix_seconds};
use towline_plan::{
    Version,
    advance::Found,
    render,
    snapshot::{self, Cause, Contents, Snapshot},
    view::Alarm,
};
use towline_proto::{Chunk, Digest, NodeName, Tier};

use super::{Shelf, Spool};
use crate::{
    cluster::{Cluster, State},
    errand::Member,
    refusal::{invalid, refuse},
};

/// What a snapshot leaves free. The controller's store is on the same disk, and stops the controller if it is full.
const RESERVE: u64 = 256 << 20;

/// Twice the largest database that etcd's makers advise.
const MAX_UPLOAD: u64 = 16 << 30;

/// For a member to count its keys.
const PATIENCE: Duration = Duration::from_secs(20);

impl State {
    /// A host that a restore left out may come back with the old data, and say that it is healthy.
    pub(super) fn etcd_voters(&self) -> Vec<NodeName> {
        let mut serving = self.serving(render::ETCD);
        serving.retain(|name| self.observed.ledger.etcd.as_ref().is_some_and(|etcd| etcd.members.contains_key(name)));
        fastrand::shuffle(&mut serving);
        serving
    }

    /// The names of the snapshots that no retention may take. A frozen controller cannot know which, so it keeps all.
    fn needed(&self, all: &[Snapshot]) -> BTreeSet<String> {
        let (rollout, restore) = (&self.observed.rollout, &self.observed.ledger.data.restore);
        let needed = all.iter().filter(|it| rollout.is_frozen() || it.cause == Cause::BeforePlan(rollout.snapshot));
        needed.chain(restore.as_ref().map(|it| &it.snapshot)).map(Snapshot::name).collect()
    }
}

impl Cluster {
    pub fn shelf(&self) -> Shelf {
        Shelf::of(&self.shared.data_dir, &self.name)
    }

    pub fn snapshot_named(&self, name: &str) -> Result<Snapshot> {
        let found = self.shelf().list()?.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| {
            refuse(Code::NotFound, format!("there is no snapshot {name:?}; see `towline etcd snapshots`"))
        })
    }

    /// With `accept_shrink`, the cluster is meant to be as small as it is.
    pub async fn take_snapshot(self: &Arc<Self>, cause: Cause, accept_shrink: bool) -> Result<Snapshot> {
        let _sole = self.shelving.lock().await;
        let mut taken = Err(anyhow!("no member of etcd is healthy"));
        let members = self.state.lock().await.etcd_voters();
        for node in members {
            taken = self.take_from(&node, cause, accept_shrink).await;
            taken = taken.map_err(|error| anyhow!("from {node}: {}", error.root_cause()));
            if taken.is_ok() {
                break;
            }
        }
        let health = &mut self.state.lock().await.observed.etcd;
        health.snapshot_failure = taken.as_ref().err().map(ToString::to_string);
        health.last_snapshot = taken.as_ref().ok().cloned().or(health.last_snapshot.take());
        self.wake.notify_one();
        taken
    }

    async fn take_from(self: &Arc<Self>, node: &NodeName, cause: Cause, accept_shrink: bool) -> Result<Snapshot> {
        let mut member = Member::on(self, node);
        let asked = timeout(PATIENCE, async { anyhow::Ok((member.status().await?, member.objects().await?)) }).await;
        let (status, objects) = asked.ok().context("it does not answer, or has no quorum")??;
        ensure!(!status.alarms().contains(&Alarm::Corrupt), "etcd has a CORRUPT alarm");
        let (shelf, earlier) = (self.shelf(), self.state.lock().await.observed.ledger.keys.encryption.clone());
        let (all, mut spool) = (shelf.list()?, shelf.spool()?);
        self.make_room(&all, status.db_size).await?;
        let taken = unix_seconds();
        member.snapshot(&mut spool).await?;
        let (sha256, bytes) = spool.finish()?;
        let mut contents = {
            let state = self.state.lock().await;
            let ledger = &state.observed.ledger;
            let floor = |tier| ledger.floors.get(&tier).map(|floor| floor.minor);
            let planned = state.plans.as_ref().map(|plans| plans.active.inputs.lock.api_minor());
            Contents {
                plan: state.observed.rollout.plan,
                generation: ledger.data.generation,
                etcd_minor: floor(Tier::Etcd)
                    .map_or_else(|| status.version.parse::<Version>().map(|it| it.minor), Ok)?,
                kubernetes_minor: floor(Tier::ApiServer).or(planned).unwrap_or_default(),
                // A rotation may have moved on meanwhile.
                encryption_keys: earlier.trusted.keys().chain(ledger.keys.encryption.trusted.keys()).copied().collect(),
                objects,
                peak: None,
            }
        };
        contents.peak = snapshot::latest(&all).filter(|_| !accept_shrink).and_then(|it| it.peak_for(&contents));
        self.shelve(
            Snapshot { number: next_number(&all), cause, taken, bytes, sha256, contents: Some(contents) },
            spool,
        )
        .await
    }

    pub async fn receive_snapshot(&self, mut chunks: Streaming<Chunk>) -> Result<Snapshot> {
        let _sole = self.shelving.lock().await;
        let shelf = self.shelf();
        let (all, mut spool) = (shelf.list()?, shelf.spool()?);
        let mut room = shelf.free_bytes()?.saturating_sub(RESERVE).min(MAX_UPLOAD);
        let full = format!("the controller has room for a snapshot of at most {} MiB", room >> 20);
        while let Some(chunk) =
            timeout(PATIENCE, chunks.message()).await.map_err(|_| invalid("the upload stalled"))??
        {
            room = room.checked_sub(chunk.data.len() as u64).ok_or_else(|| invalid(&full))?;
            block_in_place(|| spool.write_all(&chunk.data))?;
        }
        let ((sha256, bytes), number) = (spool.finish().map_err(invalid)?, next_number(&all));
        // A copy of one that the controller took, whose own file may be damaged.
        let known = all.into_iter().find(|it| it.sha256 == sha256);
        let new = Snapshot { number, cause: Cause::Uploaded, taken: unix_seconds(), bytes, sha256, contents: None };
        self.shelve(known.unwrap_or(new), spool).await
    }

    async fn make_room(&self, all: &[Snapshot], bytes: u64) -> Result<()> {
        let (shelf, needed) = (self.shelf(), self.state.lock().await.needed(all));
        let lacking = bytes.saturating_add(RESERVE).saturating_sub(shelf.free_bytes()?);
        let doomed = snapshot::expendable(all, lacking, &needed)
            .with_context(|| format!("the controller's disk needs {} MiB more", lacking.div_ceil(1 << 20)))?;
        doomed.into_iter().try_for_each(|it| {
            tracing::warn!("{}: deleting snapshot {} early, since the disk is nearly full", self.name, it.name());
            shelf.remove(it)
        })
    }

    async fn shelve(&self, snapshot: Snapshot, spool: Spool) -> Result<Snapshot> {
        let shelf = self.shelf();
        block_in_place(|| shelf.put(&snapshot, spool))?;
        tracing::info!("{}: saved snapshot {} of etcd", self.name, snapshot.name());
        let all = shelf.list()?;
        let (keep, mut needed) = {
            let state = self.state.lock().await;
            (state.plans.as_ref().map_or(u16::MAX, |plans| plans.active.spec().backup.keep), state.needed(&all))
        };
        needed.insert(snapshot.name());
        block_in_place(|| {
            snapshot::surplus(&all, keep.into(), &needed).into_iter().try_for_each(|it| shelf.remove(it))
        })?;
        Ok(snapshot)
    }

    pub async fn verify_snapshot(&self, name: &str, sha256: Digest) -> Result<Found> {
        let (shelf, found) = (self.shelf(), self.snapshot_named(name));
        let verified = blocking(move || shelf.verify(&Snapshot { sha256, ..found? })).await;
        Ok(verified.map_or_else(|error| Found::Failed(format!("{error:#}")), |()| Found::Done))
    }

    /// The snapshot that is being restored, if that node holds a permit for it. No other may have it.
    pub async fn permitted_snapshot(&self, node: &NodeName, sha256: &str) -> Result<Option<File>> {
        let state = self.state.lock().await;
        let slot = state.observed.assigned.get(node).and_then(|it| it.assignment.steps.get(render::ETCD));
        let permit = slot.and_then(|slot| slot.permit.as_ref()?.restore.as_ref()).filter(|it| it.sha256 == sha256);
        let restoring = permit.and(state.observed.ledger.data.restore.as_ref());
        let snapshot = restoring.map(|it| &it.snapshot).filter(|it| it.sha256.to_string() == sha256);
        snapshot.map(|it| self.shelf().open(it)).transpose()
    }
}

fn next_number(all: &[Snapshot]) -> u64 {
    all.first().map_or(1, |newest| newest.number.saturating_add(1))
}
