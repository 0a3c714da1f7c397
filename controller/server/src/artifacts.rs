//! Downloads each blob once, verifies it, and serves it to agents.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
    sync::Mutex,
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::{Stream, stream};
use tokio::{sync::Semaphore, time::Instant};
use towline_common::{blocking, cache::Cache, dial, http, lock};
use towline_plan::blob::{Blob, Origin};
use towline_proto::{Chunk, Digest};

use crate::resolve::Upstream;

/// How long a failure is remembered, so that a fleet of waiting agents does not hammer the source.
const REMEMBER: Duration = Duration::from_secs(30);

pub struct Artifacts {
    cache: Cache,
    /// Few at once, so that the most urgent arrives first.
    downloads: Semaphore,
    failures: Mutex<BTreeMap<(Digest, Origin), (Instant, String)>>,
}

impl Artifacts {
    pub fn new(directory: PathBuf) -> Self {
        Self { cache: Cache::new(directory), downloads: Semaphore::new(2), failures: Mutex::default() }
    }

    pub fn holds(&self, sha256: Digest) -> bool {
        self.cache.path(sha256).exists()
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn forget_failures(&self) {
        lock(&self.failures).clear();
    }

    pub async fn fetch(&self, blob: &Blob, upstream: &Upstream) -> Result<()> {
        let (entry, key) = (self.cache.entry(blob.sha256).await, (blob.sha256, blob.origin.clone()));
        if entry.path().exists() {
            return Ok(());
        }
        if let Some((_, error)) = lock(&self.failures).get(&key).filter(|(at, _)| at.elapsed() < REMEMBER) {
            return Err(anyhow!("{error}"));
        }
        let (_turn, origin) = (self.downloads.acquire().await?, blob.origin.to_string());
        upstream.fill(&entry, &blob.origin).await.map_err(|error| {
            let error = format!("cannot download {}: {error}", http::shown(&origin));
            tracing::warn!("{error}");
            lock(&self.failures).insert(key, (Instant::now(), error.clone()));
            anyhow!(error)
        })?;
        tracing::info!("downloaded and verified {}", http::shown(&origin));
        Ok(())
    }

    pub fn read(&self, sha256: Digest, offset: u64) -> Result<impl Stream<Item = Result<Chunk>> + use<>> {
        let mut file = File::open(self.cache.path(sha256))?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(chunks(file))
    }
}

pub fn chunks(file: File) -> impl Stream<Item = Result<Chunk>> {
    let next = |file: File| {
        // gRPC's own prefix and protobuf's tag must fit in the same frame.
        let length = dial::FRAME - 16;
        let mut data = Vec::with_capacity(length as usize);
        (&file).take(length.into()).read_to_end(&mut data)?;
        Ok((!data.is_empty()).then(|| (Chunk { data: data.into() }, file)))
    };
    stream::try_unfold(file, move |file| blocking(move || next(file)))
}
