//! Backups at intervals, and soon after each completed plan, since an older one cannot follow a change of keys.

use std::{
    fs, io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use towline_common::{blocking, durable, lock, unix_seconds};
use towline_proto::Digest;

use super::Recipients;
use crate::controller::Controller;

const SUFFIX: &str = ".tar.zst.age";

/// The longest that a completed plan, or a backup that failed, waits for the next.
const LOOK: Duration = Duration::from_secs(60);

pub struct Schedule {
    pub directory: PathBuf,
    /// Read each time, so that a change needs no restart.
    pub recipients: PathBuf,
    pub every: Duration,
    pub keep: usize,
}

pub struct Scheduled {
    pub schedule: Schedule,
    /// Tells this controller's files from another's. One that lost its disk and started afresh must not prune them.
    prefix: String,
    failure: Mutex<Option<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// Oldest first.
    pub backups: Vec<Kept>,
    /// Why the last try failed, if it did.
    pub failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub path: PathBuf,
    /// Counts up, so that a clock that jumps cannot make the newest look old.
    pub number: u64,
    pub taken: i64,
    pub bytes: u64,
}

impl Schedule {
    /// Fails on settings under which no backup could be written.
    pub fn check(&self) -> Result<()> {
        Recipients::read(&self.recipients)?;
        let writable =
            durable::create_dirs(&self.directory, 0o700).and_then(|()| tempfile::tempfile_in(&self.directory));
        writable.map(drop).with_context(|| {
            format!("cannot write backups to {}; under systemd, name it in ReadWritePaths=", self.directory.display())
        })
    }
}

impl Scheduled {
    pub fn new(schedule: Schedule, salt: &[u8]) -> Self {
        Self { schedule, prefix: format!("towline-{}-", Digest::of(salt).short()), failure: None.into() }
    }

    pub fn list(&self) -> Result<Listing> {
        let mut backups = Vec::new();
        for entry in fs::read_dir(&self.schedule.directory)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|it| it.to_str()?.strip_prefix(&self.prefix)?.strip_suffix(SUFFIX));
            let Some(number) = name.and_then(|number| number.parse().ok()) else { continue };
            let Some(file) = durable::optional(path.metadata())? else { continue };
            let taken = file.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
            backups.push(Kept { path, number, taken, bytes: file.len() });
        }
        backups.sort_by_key(|it| it.number);
        Ok(Listing { backups, failure: lock(&self.failure).clone() })
    }

    fn take(&self, controller: &Controller, milestones: &Milestones) -> Result<()> {
        let (recipients, earlier) = (Recipients::read(&self.schedule.recipients)?, self.list()?.backups);
        let number = earlier.last().map_or(1, |it| it.number.saturating_add(1));
        let path = self.schedule.directory.join(format!("{}{number:06}{SUFFIX}", self.prefix));
        durable::replace(&path, |file| controller.shared.write_backup(&recipients, file).map_err(io::Error::other))?;
        tracing::info!("saved a backup as {}", path.display());
        durable::write(&self.mark(), 0o600, milestones.digest.to_string().as_bytes())?;
        // A frozen controller may know less than its earlier backups do.
        let mut spare = earlier.iter().rev().skip(self.schedule.keep.saturating_sub(1)).filter(|_| !milestones.frozen);
        spare.try_for_each(|it| durable::remove(&it.path))
    }

    /// Says which milestones the newest backup has, so that one which is owed stays so through a restart.
    fn mark(&self) -> PathBuf {
        self.schedule.directory.join(format!(".{}latest", self.prefix))
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>, controller: Arc<Controller>) {
        // A controller that keeps restarting must not push out its older backups.
        let newest = self.list().ok().and_then(|mut it| it.backups.pop());
        let age = newest.and_then(|it| u64::try_from(unix_seconds() - it.taken).ok()).map(Duration::from_secs);
        let mut due = Instant::now() + age.map_or(Duration::ZERO, |age| self.schedule.every.saturating_sub(age));
        let mut saved = fs::read_to_string(self.mark()).ok().and_then(|it| it.parse().ok());
        loop {
            let now = milestones(&controller).await;
            if !controller.clusters().is_empty() && (Instant::now() >= due || Some(now.digest) != saved) {
                let (this, controller) = (self.clone(), controller.clone());
                let failure = blocking(move || this.take(&controller, &now)).await.err().map(|it| format!("{it:#}"));
                match &failure {
                    Some(error) => tracing::error!("cannot back up: {error}"),
                    None => (due, saved) = (Instant::now() + self.schedule.every, Some(now.digest)),
                }
                *lock(&self.failure) = failure;
            }
            tokio::time::sleep(LOOK.min(self.schedule.every)).await;
        }
    }
}

#[derive(Clone, Copy)]
struct Milestones {
    /// Of the CAs that the controller accepts, and each cluster's latest completed plan.
    digest: Digest,
    frozen: bool,
}

async fn milestones(controller: &Controller) -> Milestones {
    let (mut reached, mut frozen) = (controller.shared.trust.set().bundle(), false);
    for cluster in controller.clusters() {
        let rollout = &cluster.state.lock().await.observed.rollout;
        reached += &format!("{} {} {}\n", cluster.name, rollout.last_good.unwrap_or(0), rollout.is_frozen());
        frozen |= rollout.is_frozen();
    }
    Milestones { digest: Digest::of(reached), frozen }
}
