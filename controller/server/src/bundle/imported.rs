//! The bundles that a controller has imported. Their pins answer before upstream is asked, and their blobs stay in the
//! cache, whatever its limit, until they are forgotten: in an air gap nothing can be downloaded again.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufWriter, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use futures_util::Stream;
use serde::{Deserialize, Serialize};
use tonic::Code;
use towline_common::{
    blocking, cache,
    durable::{self, Document},
    lock,
};
use towline_plan::pins::Pins;
use towline_proto::{Chunk, Digest};

use super::{
    Summary,
    format::{self, Index},
    transport,
};
use crate::{
    controller::Controller,
    refusal::{invalid, refuse},
};

/// In the cache's directory, so that a blob moves into place with a rename.
const STAGING: &str = "importing";

pub struct Imported {
    file: PathBuf,
    cache: PathBuf,
    bundles: Mutex<Bundles>,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Bundles(Vec<(Digest, Index)>);

impl Document for Bundles {
    const FORMAT: u32 = 1;
}

impl Imported {
    pub fn open(data_dir: &Path, cache: &cache::Cache) -> Result<Arc<Self>> {
        let (file, cache) = (data_dir.join("bundles.json"), cache.directory().to_owned());
        durable::optional(fs::remove_dir_all(cache.join(STAGING))).context("cannot clear an unfinished import")?;
        Ok(Arc::new(Self { bundles: Bundles::load(&file)?.unwrap_or_default().into(), file, cache }))
    }

    pub fn list(&self) -> Vec<Summary> {
        lock(&self.bundles).0.iter().map(|(id, index)| index.summary(*id)).collect()
    }

    /// Where bundles disagree, the one imported last wins.
    pub fn pins(&self) -> Pins {
        let mut pins = Pins::default();
        lock(&self.bundles).0.iter().for_each(|(_, index)| pins.extend(index.pins.clone()));
        pins
    }

    pub fn blobs(&self) -> BTreeSet<Digest> {
        lock(&self.bundles).0.iter().flat_map(|(_, index)| index.blobs.keys()).copied().collect()
    }

    /// Without `record`, its blobs are cached like any download, and its pins are not used.
    pub async fn receive<S, E>(self: &Arc<Self>, chunks: S, record: bool) -> Result<Summary>
    where
        S: Stream<Item = Result<Chunk, E>> + Unpin + Send + 'static,
    {
        let this = self.clone();
        blocking(move || this.import(transport::reader(chunks), record)).await
    }

    pub(super) fn import(&self, bundle: impl Read, record: bool) -> Result<Summary> {
        durable::create_dirs(&self.cache, 0o700)?;
        durable::create_dirs(&self.cache.join(STAGING), 0o700)?;
        let staging = tempfile::tempdir_in(self.cache.join(STAGING))?;
        let stage = |digest: Digest, blob: &mut dyn Read| {
            let mut file = BufWriter::with_capacity(256 << 10, File::create(staging.path().join(digest.to_string()))?);
            io::copy(blob, &mut file)?;
            file.into_inner()?.sync_all()
        };
        let (id, index) =
            format::read(bundle, stage).map_err(|error| invalid(format!("nothing was imported: {error:#}")))?;

        // Held throughout, so that forgetting another bundle cannot take a blob that both have.
        let mut bundles = lock(&self.bundles);
        for name in index.blobs.keys().map(Digest::to_string) {
            fs::rename(staging.path().join(&name), self.cache.join(&name))?;
        }
        durable::sync(&self.cache)?;
        let summary = index.summary(id);
        if record {
            let others = bundles.0.iter().filter(|(other, _)| *other != id).cloned();
            let updated = Bundles(others.chain([(id, index)]).collect());
            updated.save(&self.file)?;
            *bundles = updated;
        }
        Ok(summary)
    }

    /// Deletes its blobs too, but for those that are `needed` or that another bundle has.
    pub(super) fn forget(&self, id: &str, needed: impl Fn(&Digest) -> bool) -> Result<Summary> {
        let mut bundles = lock(&self.bundles);
        let (named, others): (Vec<_>, Vec<_>) =
            bundles.0.iter().cloned().partition(|(other, _)| !id.is_empty() && other.to_string().starts_with(id));
        let [(id, index)] = &named[..] else {
            let problem = format!("{} imported bundles have an id that starts with {id:?}", named.len());
            return Err(refuse(Code::NotFound, format!("{problem}; see `towline bundle list --imported`")));
        };
        let others = Bundles(others);
        others.save(&self.file)?;
        *bundles = others;
        let is_spare = |blob: &&Digest| !needed(blob) && bundles.0.iter().all(|(_, it)| !it.blobs.contains_key(blob));
        index.blobs.keys().filter(is_spare).try_for_each(|blob| durable::remove(&self.cache.join(blob.to_string())))?;
        Ok(index.summary(*id))
    }
}

impl Controller {
    pub async fn drop_bundle(&self, id: String) -> Result<Summary> {
        // Every cluster stays locked, so that no plan is published between the choice and the removal.
        let (clusters, mut states, mut needed) = (self.clusters(), Vec::new(), BTreeSet::new());
        for cluster in &clusters {
            let mut state = cluster.state.lock().await;
            needed.extend(cluster.needed_blobs(&mut state)?);
            states.push(state);
        }
        // A frozen cluster has plans that the controller does not know.
        let is_frozen = states.iter().any(|state| state.observed.rollout.is_frozen());
        let imported = self.shared.imported.clone();
        let summary = blocking(move || imported.forget(&id, |blob| is_frozen || needed.contains(blob))).await?;
        self.shared.previewed.clear();
        Ok(summary)
    }
}
