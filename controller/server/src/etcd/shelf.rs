//! One cluster's snapshots on the controller's disk. Each is `NAME.db`, as etcd sent it, and `NAME.json`.
//!
//! A `.db` appears only whole and verified, after its `.json`. So whatever a crash leaves is never listed.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use towline_common::{
    cache::children,
    durable::{self, Document},
};
use towline_plan::snapshot::Snapshot;
use towline_proto::{ClusterName, Digest};

#[derive(Serialize, Deserialize)]
struct Label(Snapshot);

impl Document for Label {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn of(data_dir: &Path, cluster: &ClusterName) -> Self {
        Self(data_dir.join("snapshots").join(&**cluster))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// The data, and then its description.
    pub fn files(&self, snapshot: &Snapshot) -> [PathBuf; 2] {
        ["db", "json"].map(|extension| self.0.join(snapshot.name()).with_extension(extension))
    }

    /// Newest first. One that is damaged must not hide the others.
    pub fn list(&self) -> Result<Vec<Snapshot>> {
        let mut all = Vec::new();
        for path in self.entries()?.into_iter().filter(|path| path.extension().is_some_and(|it| it == "json")) {
            let Ok(Some(Label(snapshot))) = Label::load(&path) else { continue };
            let [data, label] = self.files(&snapshot);
            if label == path && data.metadata().is_ok_and(|it| it.len() == snapshot.bytes) {
                all.push(snapshot);
            }
        }
        all.sort_by_key(|it| std::cmp::Reverse(it.number));
        Ok(all)
    }

    pub fn open(&self, snapshot: &Snapshot) -> Result<File> {
        let [data, _] = self.files(snapshot);
        File::open(&data).with_context(|| format!("cannot read {}", data.display()))
    }

    pub fn verify(&self, snapshot: &Snapshot) -> Result<()> {
        let intact = Summed::of(self.open(snapshot)?)?.finish().is_ok_and(|(sha256, _)| sha256 == snapshot.sha256);
        ensure!(intact, "snapshot {} has been damaged on the controller's disk", snapshot.name());
        Ok(())
    }

    pub fn free_bytes(&self) -> Result<u64> {
        durable::create_dirs(&self.0, 0o700)?;
        let found = nix::sys::statvfs::statvfs(&self.0)?;
        Ok(found.blocks_available().saturating_mul(found.fragment_size()))
    }

    /// Clears up after a crash, so it is for one writer at a time.
    pub fn spool(&self) -> Result<Spool> {
        durable::create_dirs(&self.0, 0o700)?;
        for path in self.entries()? {
            let is_orphan = path.extension().is_some_and(|it| it == "json") && !path.with_extension("db").exists();
            let is_temporary = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if is_orphan || is_temporary && path.is_file() {
                durable::remove(&path)?;
            }
        }
        Ok(Summed::new(NamedTempFile::new_in(&self.0)?))
    }

    pub fn put(&self, snapshot: &Snapshot, spool: Spool) -> Result<()> {
        let [data, label] = self.files(snapshot);
        spool.out.as_file().sync_all()?;
        durable::remove(&data)?;
        Label(snapshot.clone()).save(&label)?;
        spool.out.persist(data)?;
        Ok(durable::sync(&self.0)?)
    }

    pub fn remove(&self, snapshot: &Snapshot) -> Result<()> {
        self.files(snapshot).iter().try_for_each(|path| durable::remove(path))
    }

    fn entries(&self) -> Result<Vec<PathBuf>> {
        children(&self.0).with_context(|| format!("cannot list {}", self.0.display()))
    }
}

/// A snapshot on its way to the shelf. Dropping it leaves nothing.
pub type Spool = Summed<NamedTempFile>;

/// Passes a snapshot on, and checks it: etcd ends one with the SHA-256 of all that comes before.
pub struct Summed<W> {
    pub out: W,
    /// Of all but `tail`.
    hasher: Sha256,
    tail: Vec<u8>,
    bytes: u64,
}

impl Summed<io::Sink> {
    pub fn of(mut file: File) -> io::Result<Self> {
        let mut summed = Self::new(io::sink());
        io::copy(&mut file, &mut summed).map(|_| summed)
    }
}

impl<W> Summed<W> {
    pub fn new(out: W) -> Self {
        Self { out, hasher: Sha256::new(), tail: Vec::new(), bytes: 0 }
    }

    /// The digest and the length of the whole.
    pub fn finish(&self) -> Result<(Digest, u64)> {
        // The database before the digest is made of whole pages.
        let is_sound = self.bytes > 512 && self.bytes % 512 == 32 && self.hasher.clone().finalize()[..] == self.tail;
        ensure!(is_sound, "it is no whole snapshot of etcd: it does not end with its own SHA-256");
        Ok((Digest(self.hasher.clone().chain_update(&self.tail).finalize().into()), self.bytes))
    }
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.out.write_all(data)?;
        self.bytes += data.len() as u64;
        self.tail.extend_from_slice(data);
        self.hasher.update(self.tail.drain(..self.tail.len().saturating_sub(32)).as_slice());
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use towline_plan::snapshot::Cause;

    use super::*;

    fn data() -> Vec<u8> {
        [&[7; 4096][..], &Digest::of([7; 4096]).0].concat()
    }

    fn put(shelf: &Shelf, number: u64) -> Snapshot {
        let mut spool = shelf.spool().unwrap();
        data().chunks(13).for_each(|chunk| spool.write_all(chunk).unwrap());
        let (sha256, bytes) = spool.finish().unwrap();
        let snapshot = Snapshot { number, cause: Cause::Manual, taken: 0, bytes, sha256, contents: None };
        shelf.put(&snapshot, spool).unwrap();
        snapshot
    }

    #[test]
    fn what_a_crash_leaves_is_not_listed_and_goes_with_the_next_snapshot() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::of(dir.path(), &"prod".parse().unwrap());
        assert_eq!(shelf.list().unwrap(), []);
        let (whole, unfinished) = (put(&shelf, 9), put(&shelf, 10));
        assert_eq!(shelf.list().unwrap(), [unfinished.clone(), whole.clone()]);
        shelf.spool().unwrap().out.keep().unwrap();
        fs::remove_file(&shelf.files(&unfinished)[0]).unwrap();
        assert_eq!(shelf.list().unwrap(), [whole]);
        put(&shelf, 11);
        assert_eq!(shelf.entries().unwrap().len(), 4);
    }

    #[test]
    fn a_snapshot_that_is_cut_short_or_has_a_flipped_bit_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::of(dir.path(), &"prod".parse().unwrap());
        let snapshot = put(&shelf, 1);
        assert_eq!(snapshot.sha256, Digest::of(data()));
        shelf.verify(&snapshot).unwrap();
        for damaged in [Vec::new(), data()[..4096].into(), [&[6], &data()[1..]].concat()] {
            fs::write(&shelf.files(&snapshot)[0], damaged).unwrap();
            assert!(shelf.verify(&snapshot).unwrap_err().to_string().contains("damaged"));
        }
    }
}
