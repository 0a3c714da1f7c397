//! A key made on this node, and its certificate. Both are staged in the vault, then copied to where the step says.

use anyhow::Result;
use towline_common::{
    blocking, durable,
    identity::{Key, Validity},
};
use towline_proto::{Credential, Digest, File};

use super::{Drift, Resource, file, vault};
use crate::connection::Controller;

pub fn validity(credential: &Credential) -> Option<Validity> {
    Validity::of(&durable::read(&vault::certificate(credential)).ok()??).ok()
}

pub fn is_staged(credential: &Credential) -> bool {
    vault::key(credential).exists() && validity(credential).is_some_and(|validity| !validity.is_due())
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
        files(self).iter().try_for_each(File::converge)
    }

    fn remove(&self) -> Result<()> {
        files(self).iter().try_for_each(File::remove)
    }
}
