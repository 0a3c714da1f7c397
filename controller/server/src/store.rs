//! The store. Every write is a compare-and-swap, and is on disk before it returns.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, RwLock},
};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Serialize, de::DeserializeOwned};
use sled::transaction::{self, TransactionError};
use tokio::sync::watch;
use towline_common::{durable, lock};

pub const FORMAT: u32 = 1;

pub struct Store {
    db: sled::Db,
    directory: PathBuf,
    /// sled's side files that are known to be on disk.
    synced: Mutex<HashSet<OsString>>,
    /// Shared by commits, so that an export sees none of them half done.
    committing: RwLock<()>,
    /// After a failed sync nobody knows what the disk holds, so the controller must stop and read it again.
    broken: watch::Sender<Option<String>>,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        let config = sled::Config::new().path(directory).cache_capacity(32 << 20).flush_every_ms(None);
        let db = config
            .open()
            .with_context(|| format!("cannot open {}; is another controller using it?", directory.display()))?;
        let store = Arc::new(Self {
            db,
            directory: directory.into(),
            synced: Mutex::default(),
            committing: RwLock::default(),
            broken: watch::Sender::default(),
        });
        // Opening writes sled's configuration and a snapshot, and syncs neither.
        for entry in fs::read_dir(directory)? {
            durable::sync(&entry?.path())?;
        }
        directory.ancestors().take(2).try_for_each(durable::sync)?;
        let mut records = Records::new(&store, "");
        match records.get::<u32>("format")? {
            None => records.commit(Batch::default().with("format", &FORMAT)?)?,
            Some(FORMAT) => {}
            Some(other) => {
                bail!("{} has format {other}, from a newer release of Towline; run that release", directory.display())
            }
        }
        Ok(store)
    }

    /// Every record, as of one moment.
    pub fn export(&self) -> Result<BTreeMap<String, Vec<u8>>> {
        let _still = self.committing.write();
        let record =
            |(key, stored): (sled::IVec, sled::IVec)| Ok((str::from_utf8(&key)?.into(), split(&stored).1.into()));
        self.db.iter().map(|entry| record(entry?)).collect()
    }

    pub async fn broken(&self) -> anyhow::Error {
        let reason = self.broken.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        anyhow!("{}", reason.unwrap_or_default())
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

/// Writes that happen together or not at all. `None` deletes.
#[derive(Default)]
pub struct Batch(BTreeMap<String, Option<Vec<u8>>>);

impl Batch {
    pub fn put(&mut self, key: impl Into<String>, value: &impl Serialize) -> Result<()> {
        self.put_bytes(key, serde_json::to_vec(value)?);
        Ok(())
    }

    pub fn with(mut self, key: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        self.put(key, value).map(|()| self)
    }

    pub fn put_bytes(&mut self, key: impl Into<String>, value: Vec<u8>) {
        self.0.insert(key.into(), Some(value));
    }

    pub fn delete(&mut self, key: impl Into<String>) {
        self.0.insert(key.into(), None);
    }
}

/// One owner's view of the keys under a prefix. A write succeeds only over the revision that this view last saw.
pub struct Records {
    store: Arc<Store>,
    prefix: String,
    revisions: HashMap<String, u64>,
}

/// A stored value is its revision, then its bytes.
fn split(stored: &[u8]) -> (u64, &[u8]) {
    stored.split_first_chunk().map_or((0, stored), |(revision, value)| (u64::from_be_bytes(*revision), value))
}

impl Records {
    pub fn new(store: &Arc<Store>, prefix: impl Into<String>) -> Self {
        Self { store: store.clone(), prefix: prefix.into(), revisions: HashMap::new() }
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let Some(stored) = self.store.db.get(format!("{}{key}", self.prefix))? else { return Ok(None) };
        let (revision, value) = split(&stored);
        self.revisions.insert(key.into(), revision);
        self.decode(key, value).map(Some)
    }

    /// The values under `folder`, by the rest of their keys.
    pub fn list_bytes(&mut self, folder: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (prefix, mut found) = (format!("{}{folder}/", self.prefix), Vec::new());
        for entry in self.store.db.scan_prefix(&prefix) {
            let (key, stored) = entry?;
            let (name, (revision, value)) = (str::from_utf8(&key[prefix.len()..])?, split(&stored));
            self.revisions.insert(format!("{folder}/{name}"), revision);
            found.push((name.to_owned(), value.to_vec()));
        }
        Ok(found)
    }

    pub fn list<K, T>(&mut self, folder: &str) -> Result<BTreeMap<K, T>>
    where
        K: Ord + std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
        T: DeserializeOwned,
    {
        let entries = self.list_bytes(folder)?.into_iter();
        entries.map(|(name, value)| Ok((name.parse()?, self.decode(&format!("{folder}/{name}"), &value)?))).collect()
    }

    fn decode<T: DeserializeOwned>(&self, key: &str, value: &[u8]) -> Result<T> {
        serde_json::from_slice(value).with_context(|| format!("the stored record {}{key} is damaged", self.prefix))
    }

    /// Commits over whatever is there, for a caller that has the store to itself.
    pub fn overwrite(&mut self, batch: Batch) -> Result<()> {
        for key in batch.0.keys() {
            let stored = self.store.db.get(format!("{}{key}", self.prefix))?;
            self.revisions.extend(stored.map(|stored| (key.clone(), split(&stored).0)));
        }
        self.commit(batch)
    }

    /// Blocks rather than awaits, so that no cancelled caller leaves the store ahead of memory.
    pub fn commit(&mut self, Batch(writes): Batch) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let revision = |key: &String| self.revisions.get(key).copied().unwrap_or(0);
        let swap = |tree: &transaction::TransactionalTree| {
            for (key, value) in &writes {
                let path = format!("{}{key}", self.prefix);
                let replaced = match value {
                    Some(value) => tree.insert(&*path, [&(revision(key) + 1).to_be_bytes(), &value[..]].concat())?,
                    None => tree.remove(&*path)?,
                };
                if replaced.map_or(0, |stored| split(&stored).0) != revision(key) {
                    return transaction::abort(path);
                }
            }
            Ok(())
        };
        tokio::task::block_in_place(|| {
            let _committing = self.store.committing.read();
            let written = match self.store.db.transaction(swap) {
                Err(TransactionError::Abort(key)) => bail!("the stored record {key} has changed since it was read"),
                Err(TransactionError::Storage(error)) => Err(error.into()),
                Ok(()) => self.store.sync(),
            };
            let written = written.with_context(|| format!("cannot write to {}", self.store.directory.display()));
            written.inspect_err(|error| drop(self.store.broken.send_replace(Some(format!("{error:#}")))))
        })?;
        for (key, value) in writes {
            match value {
                Some(_) => *self.revisions.entry(key).or_default() += 1,
                None => drop(self.revisions.remove(&key)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_over_a_revision_that_was_not_seen_fails_whole() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let (mut first, mut second) = (Records::new(&store, "c/"), Records::new(&store, "c/"));
        first.commit(Batch::default().with("b", &1).unwrap()).unwrap();
        let both = || Batch::default().with("a", &2).unwrap().with("b", &2).unwrap();
        assert!(second.commit(both()).unwrap_err().to_string().contains("c/b has changed"));
        assert_eq!((second.get::<u32>("a").unwrap(), second.get("b").unwrap()), (None, Some(1)));
        second.commit(both()).unwrap();
        assert!(first.commit(Batch::default().with("b", &3).unwrap()).is_err());
    }
}
