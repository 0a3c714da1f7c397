//! From a backup into a data directory whose controller is stopped. Every cluster comes back frozen.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use towline_common::durable;
use towline_plan::advance::Freeze;
use towline_proto::ClusterName;

use super::{Key, Summary, archive};
use crate::{
    etcd::Shelf,
    store::{Batch, Place, Records, Store},
};

/// The whole controller, with its CA; or `only` one cluster, beside whatever the directory has.
pub async fn restore(backup: impl Read, key: &Key, place: &Place, only: Option<&ClusterName>) -> Result<Summary> {
    let store = place.open_alone().await.context("stop the controller first")?;
    let restored = fill(backup, key, &store, &place.data_dir, only);
    store.close();
    restored
}

fn fill(
    backup: impl Read,
    key: &Key,
    store: &Arc<Store>,
    data_dir: &Path,
    only: Option<&ClusterName>,
) -> Result<Summary> {
    if let Some(name) = store.clusters()?.into_iter().find(|name| only.is_none_or(|only| only == name)) {
        let fix = if only.is_some() { "" } else { ", or add one cluster to it with --cluster NAME" };
        bail!("this controller already has the cluster {name}\n  fix: choose an empty --data-dir or --store{fix}");
    }
    let is_wanted = |cluster: &ClusterName| only.is_none_or(|only| only == cluster);

    // Beside the shelves, which may be on a file system of their own.
    let staging = data_dir.join("snapshots/.restoring");
    durable::optional(fs::remove_dir_all(&staging))?;
    let read = archive::read(backup, key, |cluster, name, content| {
        if !is_wanted(cluster) {
            return Ok(());
        }
        durable::create_dirs(&staging.join(&**cluster), 0o700)?;
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(staging.join(&**cluster).join(name))?;
        io::copy(content, &mut file).and_then(|_| file.sync_all())
    });
    let restored = read.and_then(|(mut summary, stored)| {
        let names = Vec::from_iter(summary.clusters.keys().map(|name| &**name)).join(", ");
        summary.clusters.retain(|name, _| is_wanted(name));
        ensure!(only.is_none() || !summary.clusters.is_empty(), "the backup has no such cluster, only: {names}");
        for (cluster, contents) in &summary.clusters {
            let shelf = Shelf::of(data_dir, cluster);
            let folder = shelf.folder();
            durable::create_dirs(folder, 0o700)?;
            let mut files = contents.snapshot.iter();
            files.try_for_each(|name| durable::rename(&staging.join(&**cluster).join(name), &folder.join(name)))?;
        }
        Records::new(store, "").overwrite(frozen(stored, &summary, only.is_none())?).map(|()| summary)
    });
    durable::optional(fs::remove_dir_all(&staging))?;
    restored.context("nothing was restored")
}

fn frozen(stored: archive::Records, summary: &Summary, whole: bool) -> Result<Batch> {
    let (mut batch, mut rollouts) = (Batch::default(), Vec::new());
    for cluster in summary.clusters.keys() {
        rollouts.push((cluster, archive::rollout_of(cluster, &stored)?));
    }
    for (key, value) in stored {
        let wanted = match key.splitn(4, '/').collect::<Vec<_>>()[..] {
            // A token may have been used or revoked since.
            ["cluster", _, "token", _] => false,
            ["cluster" | "clusters", name, ..] => summary.clusters.contains_key(name),
            _ => whole,
        };
        if wanted {
            batch.put_bytes(key, value);
        }
    }
    for (cluster, mut rollout) in rollouts {
        (rollout.freeze, rollout.ahead) = (Some(Freeze::Restored { applied: false }), Default::default());
        batch.put(format!("cluster/{cluster}/rollout"), &rollout)?;
    }
    Ok(batch)
}
