//! The store. Every write is a compare-and-swap, and is durable before it returns.

mod etcd;
mod local;
mod place;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use etcd::{Etcd, EtcdSettings};
pub use place::Place;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;
use towline_common::lock;
use towline_proto::ClusterName;

pub const FORMAT: u32 = 1;

/// The record of the controller's own CA, which standbys follow.
pub const TRUST: &str = "trust";

/// `None` deletes.
type Writes = BTreeMap<String, Option<Vec<u8>>>;

/// Where records are kept. One controller at a time has it to itself.
trait Backend: Send + Sync {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;
    fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;
    /// All of them or none, durably. After an error nobody knows which.
    fn write(&self, writes: Writes) -> Result<()>;
    /// Lets the next controller have it at once.
    fn release(&self) {}
}

/// Why the controller must stop and read the store again: a write has failed, or another controller leads.
type Broken = watch::Sender<Option<String>>;

pub struct Store {
    backend: Box<dyn Backend>,
    committing: Mutex<()>,
    broken: Broken,
}

impl Store {
    fn new(backend: impl Backend + 'static, broken: Broken) -> Result<Arc<Self>> {
        let store = Arc::new(Self { backend: Box::new(backend), committing: Mutex::default(), broken });
        let mut records = Records::new(&store, "");
        match records.get::<u32>("format")? {
            None => records.commit(Batch::default().with("format", &FORMAT)?)?,
            Some(FORMAT) => {}
            Some(other) => bail!("the store has format {other}, from a newer release of Towline; run that release"),
        }
        Ok(store)
    }

    /// Every record, as of one moment.
    pub fn export(&self) -> Result<BTreeMap<String, Vec<u8>>> {
        let _still = lock(&self.committing);
        Ok(self.backend.scan("")?.into_iter().map(|(key, stored)| (key, split(&stored).1.into())).collect())
    }

    pub fn clusters(self: &Arc<Self>) -> Result<Vec<ClusterName>> {
        Ok(Records::new(self, "").list::<ClusterName, ()>("clusters")?.into_keys().collect())
    }

    pub async fn broken(&self) -> anyhow::Error {
        let reason = self.broken.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        anyhow!("{}", reason.unwrap_or_default())
    }

    /// Nothing can be written afterwards.
    pub fn close(&self) {
        tokio::task::block_in_place(|| {
            let _still = lock(&self.committing);
            self.broken.send_replace(Some("the controller is stopping".into()));
            self.backend.release();
        });
    }

    fn revision(&self, key: &str) -> Result<u64> {
        Ok(self.backend.get(key)?.map_or(0, |stored| split(&stored).0))
    }
}

/// Writes that happen together or not at all.
#[derive(Default)]
pub struct Batch(Writes);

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
        let Some(stored) = self.store.backend.get(&format!("{}{key}", self.prefix))? else { return Ok(None) };
        let (revision, value) = split(&stored);
        self.revisions.insert(key.into(), revision);
        self.decode(key, value).map(Some)
    }

    /// The values under `folder`, by the rest of their keys.
    pub fn list_bytes(&mut self, folder: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (prefix, mut found) = (format!("{}{folder}/", self.prefix), Vec::new());
        for (key, stored) in self.store.backend.scan(&prefix)? {
            let (name, (revision, value)) = (&key[prefix.len()..], split(&stored));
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
            self.revisions.insert(key.clone(), self.store.revision(&format!("{}{key}", self.prefix))?);
        }
        self.commit(batch)
    }

    /// Blocks rather than awaits, so that no cancelled caller leaves the store ahead of memory.
    pub fn commit(&mut self, Batch(writes): Batch) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let (store, mut stored, mut revisions) = (&self.store, Writes::new(), Vec::new());
        tokio::task::block_in_place(|| {
            let _sole = lock(&store.committing);
            if let Some(reason) = &*store.broken.borrow() {
                bail!("{reason}");
            }
            for (key, value) in writes {
                let (path, seen) = (format!("{}{key}", self.prefix), self.revisions.get(&key).copied().unwrap_or(0));
                ensure!(store.revision(&path)? == seen, "the stored record {path} has changed since it was read");
                revisions.push((key, value.is_some().then_some(seen + 1)));
                stored.insert(path, value.map(|value| [&(seen + 1).to_be_bytes(), &value[..]].concat()));
            }
            store.backend.write(stored).inspect_err(|error| drop(store.broken.send_replace(Some(format!("{error:#}")))))
        })?;
        for (key, revision) in revisions {
            match revision {
                Some(revision) => self.revisions.insert(key, revision),
                None => self.revisions.remove(&key),
            };
        }
        Ok(())
    }
}
