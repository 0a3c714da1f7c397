//! Where a controller keeps its state, and the guards against one cluster having two stores.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use towline_common::durable;

use super::{Batch, Broken, Etcd, Records, Store, local::Local};

pub struct Place {
    pub data_dir: PathBuf,
    /// Without it, records are kept in the data directory.
    pub etcd: Option<Etcd>,
}

impl Place {
    /// `None` while another controller leads.
    pub async fn try_open(&self) -> Result<Option<Arc<Store>>> {
        let Some(etcd) = &self.etcd else { return self.local().map(Some) };
        if self.data_dir.join("store").exists() {
            ensure!(
                self.local()?.clusters()?.is_empty(),
                "{} holds clusters of its own\n  fix: run `towline migrate`, or choose another --data-dir",
                self.data_dir.display()
            );
            self.retire_local()?;
        }
        self.make_private()?;
        etcd.lead().await
    }

    /// For a command that must have the store to itself.
    pub async fn open_alone(&self) -> Result<Arc<Store>> {
        self.try_open().await?.context("a controller is running on this store; stop every one first")
    }

    /// Moves every record from the data directory into etcd, and returns how many. It is safe to run again.
    pub async fn migrate(&self) -> Result<usize> {
        let etcd = self.etcd.as_ref().context("name the etcd to move to, with --store")?;
        ensure!(self.data_dir.join("store").exists(), "{} has no store of its own to move", self.data_dir.display());
        // Held open to the end, so that no controller starts on it meanwhile.
        let local = self.local().context("stop the controller first")?;
        let records = local.export()?;
        let shared = etcd.lead().await?.context("a controller is running on that etcd; stop every one first")?;
        let moved = (|| {
            let clusters = shared.clusters()?;
            if let Some(name) = clusters.first().filter(|_| shared.export().is_ok_and(|it| it != records)) {
                bail!("that etcd already has the cluster {name}; add to it with `towline restore --cluster`");
            }
            let mut batch = Batch::default();
            records.iter().for_each(|(key, value)| batch.put_bytes(key, value.clone()));
            Records::new(&shared, "").overwrite(batch)?;
            self.retire_local()
        })();
        shared.close();
        moved.map(|()| records.len())
    }

    fn local(&self) -> Result<Arc<Store>> {
        let (store, retired) = (self.data_dir.join("store"), self.data_dir.join("store.migrated"));
        ensure!(
            store.exists() || !retired.exists(),
            "this controller's store has moved to etcd\n  fix: pass --store; or, to restore a backup here, delete the old copy {}",
            retired.display()
        );
        self.make_private()?;
        Store::new(Local::open(&store)?, Broken::default())
    }

    fn retire_local(&self) -> Result<()> {
        let (store, retired) = (self.data_dir.join("store"), self.data_dir.join("store.migrated"));
        durable::rename(&store, &retired)
            .with_context(|| format!("cannot set the store aside as {}", retired.display()))
    }

    fn make_private(&self) -> Result<()> {
        let private = durable::create_dirs(&self.data_dir, 0o700)
            .and_then(|()| fs::set_permissions(&self.data_dir, Permissions::from_mode(0o700)));
        private.with_context(|| format!("cannot use {}; choose another place with --data-dir", self.data_dir.display()))
    }
}
