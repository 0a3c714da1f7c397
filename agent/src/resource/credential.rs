//! A key made on this node, and its certificate. Both are staged in the vault, then copied to where the step says.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towline_common::{
    blocking,
    durable::{self, Document},
    identity::{Key, Validity},
    unix_millis,
};
use towline_proto::{Credential, Digest, File};

use super::{Drift, Resource, file, vault};
use crate::{connection::Controller, paths, renewal};

/// At the shortest life, this many reach back further than any process lags.
const REPLACED_KEPT: usize = 10;

/// A certificate whose file was overwritten, and which a process may still hold.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Replaced {
    pub at_millis: i64,
    pub until: i64,
}

#[derive(Serialize, Deserialize)]
struct History {
    replaced: Vec<Replaced>,
}

impl Document for History {
    const FORMAT: u32 = 1;
}

fn history(credential: &Credential) -> PathBuf {
    paths::state("replaced").join(Digest::of(&credential.certificate_path).to_string())
}

/// Oldest first.
pub fn replaced(credential: &Credential) -> Vec<Replaced> {
    History::load(&history(credential)).ok().flatten().map(|it| it.replaced).unwrap_or_default()
}

pub fn forget_replaced(credential: &Credential) -> Result<()> {
    durable::remove(&history(credential))
}

fn validity(path: impl AsRef<Path>) -> Option<Validity> {
    Validity::of(&durable::read(path.as_ref()).ok()??).ok()
}

/// Of the certificate where its process reads it.
pub fn in_place(credential: &Credential) -> Option<Validity> {
    validity(&credential.certificate_path)
}

/// The certificate in place, if a newer one is staged.
pub fn outgoing(credential: &Credential) -> Option<Validity> {
    let (old, new) = (in_place(credential)?, validity(vault::certificate(credential))?);
    (old.from <= new.from && (old.from, old.until) != (new.from, new.until)).then_some(old)
}

pub fn is_staged(credential: &Credential) -> bool {
    vault::key(credential).exists() && validity(vault::certificate(credential)).is_some_and(|it| !renewal::is_due(it))
}

pub async fn stage(step: Digest, credential: &Credential, controller: &Controller) -> Result<()> {
    if is_staged(credential) {
        return Ok(());
    }
    let path = vault::key(credential);
    let key = blocking(move || {
        // Two versions of a step may be staged at once, and must agree on the key.
        static MAKING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _sole = towline_common::lock(&MAKING);
        if let Some(pem) = durable::read(&path)? {
            return Key::from_pem(pem);
        }
        let key = Key::generate()?;
        durable::write(&path, 0o600, key.reveal().as_bytes())?;
        Ok(key)
    });
    let certificate = controller.sign(step, credential, &key.await?).await?;
    let path = vault::certificate(credential);
    blocking(move || durable::write(&path, 0o644, certificate.as_bytes())).await
}

fn files(credential: &Credential) -> [File; 2] {
    [
        file::copy(&credential.key_path, 0o600, &vault::key(credential)),
        file::copy(&credential.certificate_path, 0o644, &vault::certificate(credential)),
    ]
}

impl Resource for Credential {
    fn observe(&self) -> Result<Drift> {
        let [key, certificate] = files(self);
        let stale = certificate.observe()?.map(|_| format!("{} was not the latest certificate", self.certificate_path));
        Ok(key.observe()?.or(stale))
    }

    fn converge(&self) -> Result<()> {
        if let Some(old) = outgoing(self) {
            let mut replaced = replaced(self);
            replaced.push(Replaced { at_millis: unix_millis(), until: old.until });
            replaced.drain(..replaced.len().saturating_sub(REPLACED_KEPT));
            History { replaced }.save(&history(self))?;
        }
        files(self).iter().try_for_each(File::converge)
    }

    fn remove(&self) -> Result<()> {
        files(self).iter().try_for_each(File::remove)?;
        forget_replaced(self)
    }
}
