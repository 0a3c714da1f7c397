//! The end of a cluster that has been reset. Its name is then free, and nothing of it can serve the next of that name.

use anyhow::{Context, Result};
use towline_common::durable;
use towline_plan::ledger::Keys;
use towline_proto::{Digest, SecretRef};

use super::{Cluster, State, Vault};
use crate::{
    etcd::Shelf,
    store::{Batch, Records},
};

impl Cluster {
    /// Under the lock that saw the last node go, so nobody finds the reset complete and the cluster still there.
    /// The records go last, so a crash on the way only has it done again.
    pub(super) fn retire_if_reset(&self, state: &mut State) -> Result<()> {
        let (ledger, rollout) = (&state.observed.ledger, &state.observed.rollout);
        if !ledger.is_reset || rollout.last_good != Some(rollout.plan) || rollout.is_frozen() || self.is_retired() {
            return Ok(());
        }
        let mark = Digest::of(ledger.keys.etcd.signer_pem()).short();
        let place = self.shared.data_dir.join("retired").join(format!("{}-{mark}", self.name));
        durable::create_dirs(&place, 0o700)?;
        // Without these, no Secret in a snapshot or in the data that was moved aside could ever be read.
        for generation in state.vault.generations(Keys::ENCRYPTION) {
            let keys =
                state.vault.file(&SecretRef { name: Keys::ENCRYPTION.into(), generation, ..SecretRef::default() })?;
            durable::write(&place.join(format!("encryption-{generation}.json")), 0o600, &*keys)?;
        }
        let shelf = Shelf::of(&self.shared.data_dir, &self.name);
        // It stays on its file system, under a name that no cluster can have.
        let kept = shelf.folder().with_extension(&mark);
        durable::optional(durable::rename(shelf.folder(), &kept))
            .with_context(|| format!("cannot rename {} to {}", shelf.folder().display(), kept.display()))?;

        let (mut records, mut batch) = (Records::new(&self.shared.store, ""), Batch::default());
        let (entry, folder) = (format!("clusters/{}", self.name), format!("cluster/{}", self.name));
        records.list_bytes(&folder)?.into_iter().for_each(|(key, _)| batch.delete(format!("{folder}/{key}")));
        records.get::<()>(&entry)?;
        batch.delete(entry);
        records.commit(batch)?;
        state.vault = Vault::default();
        self.retired.cancel();
        tracing::info!("{}: reset; what is kept of it is in {} and {}", self.name, kept.display(), place.display());
        Ok(())
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }
}
