//! Resolves and downloads for a spec on the operator's machine, with the very code that a controller uses.

use std::{collections::BTreeSet, path::Path, sync::OnceLock};

use anyhow::{Context as _, Result};
use futures_util::{StreamExt, future::ready, stream};
use serde::{Deserialize, Serialize};
use towline_plan::{
    blob::{Blob, Platform},
    catalogue::Arch,
    pins::{Found, Need, Pins},
    spec::{Auth, Fault, Spec},
};
use towline_proto::SecretValue;

use crate::{
    artifacts::Artifacts,
    cluster::{Secret, Vault},
    resolve::{Assembled, Context, Search, Secrets, Upstream},
};

pub struct Courier {
    spec: Spec,
    values: Secrets,
    artifacts: Artifacts,
}

/// What goes into a bundle.
#[derive(Clone, Default)]
pub struct Contents {
    pub title: String,
    pub pins: Pins,
    pub blobs: BTreeSet<Blob>,
}

/// What a controller wants of the operator's machine, where that does the downloading.
#[derive(Default, Serialize, Deserialize)]
pub struct Lacks {
    /// To make a plan.
    pub needs: BTreeSet<Need>,
    /// To roll it out.
    pub blobs: BTreeSet<Blob>,
}

impl Contents {
    pub fn extend(&mut self, other: Self) {
        self.title = if self.title.is_empty() { other.title } else { format!("{}, {}", self.title, other.title) };
        self.pins.extend(other.pins);
        self.blobs.extend(other.blobs);
    }
}

impl Courier {
    pub fn new(mut spec: Spec, secrets: impl IntoIterator<Item = (String, SecretValue)>, cache: &Path) -> Self {
        // OpenStack's objects are rendered only with a login, and name the same images with any. This one is never used.
        if let Some(settings) = &mut spec.cloud.openstack {
            let (auth_url, id) = (Some("https://keystone.invalid".into()), Some("none".into()));
            settings.auth = Some(Auth { auth_url, application_credential_id: id, ..Auth::default() });
        }
        let values = secrets.into_iter().map(|(name, secret)| (name, Secret(secret.value))).collect();
        Self { spec, values, artifacts: Artifacts::new(cache.into()) }
    }

    pub fn search(&self) -> Search<'_> {
        Search::new(&self.spec, &self.values, &self.artifacts, Pins::default(), Found::default())
    }

    /// All that a new cluster of these architectures would download. The faults are the spec's, or upstream's.
    pub async fn resolve(&self, architectures: &[Arch]) -> Result<Result<Contents, Vec<Fault>>> {
        let platforms = &architectures.iter().map(|&arch| Platform { arch, old_libc: None }).collect();
        let (mut search, vault) = (self.search(), &Vault::default());
        loop {
            let Assembled { inputs, mut needs, .. } = search.assemble(Context { previous: None, vault, platforms })?;
            needs.retain(Need::is_download);
            if needs.is_empty() {
                let title = format!("{} (Kubernetes {})", self.spec.name, inputs.lock.control_plane);
                return Ok(Ok(Contents { title, pins: search.found.pins, blobs: inputs.blobs_for(platforms) }));
            }
            if let Err(faults) = search.ask(needs).await {
                return Ok(Err(faults));
            }
        }
    }

    /// Fills the cache, and tells `starting` of each blob that it does not have yet.
    pub async fn download(&self, blobs: &BTreeSet<Blob>, starting: impl Fn(&Blob)) -> Result<()> {
        let (upstream, starting) = (&Upstream::new(&self.spec, &self.values), &starting);
        let download = |blob: Blob| async move {
            if !self.artifacts.holds(blob.sha256) {
                starting(&blob);
            }
            self.artifacts.fetch(&blob, upstream).await.context(blob.title)
        };
        // One that is under way is seen through. Cut short, it could still write to a cache that is being removed.
        let failure = OnceLock::new();
        let downloads = stream::iter(blobs.clone()).take_while(|_| ready(failure.get().is_none())).map(download);
        let note = |outcome: Result<()>| {
            let _ = outcome.map_err(|error| failure.set(error));
            ready(())
        };
        downloads.buffer_unordered(2).for_each(note).await;
        failure.into_inner().map_or(Ok(()), Err)
    }
}
