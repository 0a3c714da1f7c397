//! Where secrets, keys and certificates are staged. Each is named by what a step says of it.

use std::{collections::BTreeSet, fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use prost::Message;
use towline_common::durable;
use towline_proto::{Credential, Digest, SealedStep, SecretRef};

use crate::paths;

pub fn secret(secret: &SecretRef) -> PathBuf {
    paths::state("vault").join(format!("{}.secret", Digest::of(secret.encode_to_vec())))
}

/// One key for a path, whatever the certificate says: a process that reloads the pair never meets a mismatch.
pub fn key(credential: &Credential) -> PathBuf {
    paths::state("vault").join(format!("{}.key", Digest::of(&credential.key_path)))
}

pub fn certificate(credential: &Credential) -> PathBuf {
    paths::state("vault").join(format!("{}.crt", Digest::of(credential.encode_to_vec())))
}

/// Deletes whatever none of these steps refers to, so that a secret does not outlive its use.
pub fn keep_only(steps: &[Arc<SealedStep>]) -> Result<()> {
    let credentials = steps.iter().flat_map(|step| step.credentials()).flat_map(|it| [key(it), certificate(it)]);
    let wanted: BTreeSet<_> = steps.iter().flat_map(|step| step.secrets()).map(secret).chain(credentials).collect();
    for entry in durable::optional(fs::read_dir(paths::state("vault")))?.into_iter().flatten() {
        let path = entry?.path();
        if !wanted.contains(&path) {
            durable::remove(&path)?;
        }
    }
    Ok(())
}
