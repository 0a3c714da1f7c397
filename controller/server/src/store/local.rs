//! Records in sled, on the controller's own disk.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result};
use towline_common::{durable, lock};

use super::{Backend, Writes};

pub struct Local {
    db: sled::Db,
    directory: PathBuf,
    /// sled's side files that are known to be on disk.
    synced: Mutex<HashSet<OsString>>,
}

impl Local {
    pub fn open(directory: &Path) -> Result<Self> {
        let config = sled::Config::new().path(directory).cache_capacity(32 << 20).flush_every_ms(None);
        let db = config
            .open()
            .with_context(|| format!("cannot open {}; is another controller using it?", directory.display()))?;
        // Opening writes sled's configuration and a snapshot, and syncs neither.
        for entry in fs::read_dir(directory)? {
            durable::sync(&entry?.path())?;
        }
        directory.ancestors().take(2).try_for_each(durable::sync)?;
        Ok(Self { db, directory: directory.into(), synced: Mutex::default() })
    }

    /// sled's own flush does not fsync, and it never syncs the side files that hold large values.
    fn sync(&self) -> Result<()> {
        let (mut synced, blobs) = (lock(&self.synced), self.directory.join("blobs"));
        self.db.flush()?;
        let present = fs::read_dir(&blobs)?.map(|entry| Ok(entry?.file_name())).collect::<Result<HashSet<_>>>()?;
        for name in present.difference(&synced) {
            durable::optional(durable::sync(&blobs.join(name)))?;
        }
        if present != *synced {
            durable::sync(&blobs)?;
        }
        *synced = present;
        Ok(durable::sync(&self.directory.join("db"))?)
    }
}

impl Backend for Local {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let record = |(key, value): (sled::IVec, sled::IVec)| Ok((str::from_utf8(&key)?.into(), value.to_vec()));
        self.db.scan_prefix(prefix).map(|entry| record(entry?)).collect()
    }

    fn write(&self, writes: Writes) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(&*key, value),
                None => batch.remove(&*key),
            }
        }
        let written = self.db.apply_batch(batch).map_err(Into::into).and_then(|()| self.sync());
        written.with_context(|| format!("cannot write to {}", self.directory.display()))
    }
}
