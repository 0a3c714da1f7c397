//! The file: a tar of `index.json`, `records` and `snapshots/CLUSTER/NAME`, compressed with zstd and encrypted with age.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;
use serde::{Deserialize, Serialize};
use towline_common::unix_seconds;
use towline_plan::advance::Rollout;
use towline_proto::ClusterName;

use super::{Key, Recipients};
use crate::store;

const FORMAT: u32 = 1;
const INDEX: &str = "index.json";
const RECORDS: &str = "records";
const MAX_INDEX_BYTES: u64 = 1 << 20;
const MAX_RECORDS_BYTES: u64 = 2 << 30;
/// etcd's own limit is a quarter of this.
const MAX_SNAPSHOT_BYTES: u64 = 32 << 30;

pub type Records = BTreeMap<String, Vec<u8>>;

#[derive(Message)]
struct Encoded {
    #[prost(btree_map = "string, bytes", tag = "1")]
    records: Records,
}

#[derive(Serialize, Deserialize)]
struct Formats {
    format: u32,
    store: u32,
}

#[derive(Serialize, Deserialize)]
struct Index {
    #[serde(flatten)]
    formats: Formats,
    release: String,
    taken: i64,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    /// Of the controller that wrote it.
    pub release: String,
    pub taken: i64,
    pub clusters: BTreeMap<ClusterName, ClusterSummary>,
}

#[derive(Debug, Serialize)]
pub struct ClusterSummary {
    pub plan: u64,
    pub nodes: usize,
    /// The files of its latest snapshot.
    pub snapshot: Vec<String>,
}

/// By its first bytes alone.
pub fn is_backup(path: &Path) -> bool {
    const MAGIC: &[u8] = b"age-encryption.org/";
    let mut start = [0; MAGIC.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

pub fn write(
    records: Records,
    snapshots: Vec<(ClusterName, String, File)>,
    recipients: &Recipients,
    out: impl Write,
) -> Result<()> {
    let mut archive = tar::Builder::new(zstd::Encoder::new(recipients.encrypt(out)?, 1)?);
    let mut add = |path: &str, bytes: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes);
        header.set_mode(0o600);
        archive.append_data(&mut header, path, content)
    };
    let formats = Formats { format: FORMAT, store: store::FORMAT };
    let index = Index { formats, release: env!("CARGO_PKG_VERSION").into(), taken: unix_seconds() };
    for (path, content) in [(INDEX, serde_json::to_vec(&index)?), (RECORDS, Encoded { records }.encode_to_vec())] {
        ensure!(content.len() as u64 <= MAX_RECORDS_BYTES, "the store is past the limit of a backup, 2 GiB");
        add(path, content.len() as u64, &mut &*content)?;
    }
    for (cluster, name, mut file) in snapshots {
        add(&format!("snapshots/{cluster}/{name}"), file.metadata()?.len(), &mut file)?;
    }
    Ok(archive.into_inner()?.finish()?.finish()?.flush()?)
}

pub fn verify(backup: impl Read, key: &Key) -> Result<Summary> {
    read(backup, key, |_, _, file| io::copy(file, &mut io::sink()).map(drop)).map(|(summary, _)| summary)
}

/// Hands each file of a snapshot to `keep`. Nothing that it was given may be used unless the whole succeeds.
pub fn read(
    backup: impl Read,
    key: &Key,
    mut keep: impl FnMut(&ClusterName, &str, &mut dyn Read) -> io::Result<()>,
) -> Result<(Summary, Records)> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(key.decrypt(backup)?)?);
    // Raw, since tar's extensions would be read into memory at whatever size they claim.
    let mut entries = archive.entries()?.raw(true);
    let mut next = |path: &str, limit: u64| {
        let mut entry = entries.next().ok_or_else(|| damaged(format!("it has no {path}")))?.map_err(damaged)?;
        ensure!(*entry.path_bytes() == *path.as_bytes() && entry.size() <= limit, "this is not a backup of Towline's");
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map(|_| content).map_err(damaged)
    };
    let index = next(INDEX, MAX_INDEX_BYTES)?;
    let Formats { format, store } = serde_json::from_slice(&index).map_err(damaged)?;
    ensure!(
        (format, store) == (FORMAT, store::FORMAT),
        "the backup is from a newer release of Towline; install that one"
    );
    let Index { release, taken, .. } = serde_json::from_slice(&index).map_err(damaged)?;
    let Encoded { records } = Encoded::decode(&*next(RECORDS, MAX_RECORDS_BYTES)?).map_err(damaged)?;

    let mut clusters = clusters_in(&records).map_err(damaged)?;
    for entry in entries {
        let mut entry = entry.map_err(damaged)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let place = snapshot_at(&path).filter(|_| entry.size() <= MAX_SNAPSHOT_BYTES);
        let (cluster, name) = place.ok_or_else(|| damaged(format!("it holds {path:?}")))?;
        keep(&cluster, name, &mut entry).map_err(|error| match error.raw_os_error() {
            Some(_) => anyhow!("cannot copy {path}: {error}"),
            None => damaged(error),
        })?;
        clusters.entry(cluster).and_modify(|it| it.snapshot.push(name.into()));
    }
    // age vouches for the file's length only at its end.
    let padding = io::copy(&mut archive.into_inner().take(MAX_INDEX_BYTES), &mut io::sink()).map_err(damaged)?;
    ensure!(padding < MAX_INDEX_BYTES, damaged("it goes on past its end"));
    Ok((Summary { release, taken, clusters }, records))
}

fn snapshot_at(path: &str) -> Option<(ClusterName, &str)> {
    let (cluster, name) = path.strip_prefix("snapshots/")?.split_once('/')?;
    let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains('/');
    Some((cluster.parse().ok()?, name)).filter(|_| is_plain)
}

pub fn rollout_of(cluster: &ClusterName, records: &Records) -> Result<Rollout> {
    let stored = records.get(&format!("cluster/{cluster}/rollout")).map(|json| serde_json::from_slice(json));
    Ok(stored.transpose().with_context(|| format!("cannot read the rollout of {cluster}"))?.unwrap_or_default())
}

fn clusters_in(records: &Records) -> Result<BTreeMap<ClusterName, ClusterSummary>> {
    let under = |folder: String| records.range(folder.clone()..).map_while(move |(key, _)| key.strip_prefix(&folder));
    let cluster = |name: &str| {
        let (name, nodes) = (name.parse()?, under(format!("cluster/{name}/node/")).count());
        let plan = rollout_of(&name, records)?.plan;
        Ok((name, ClusterSummary { plan, nodes, snapshot: Vec::new() }))
    };
    under("clusters/".into()).map(cluster).collect()
}

fn damaged(cause: impl ToString) -> anyhow::Error {
    anyhow!("the backup is truncated or damaged: {}\n  fix: copy it again, or use an earlier one", cause.to_string())
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use super::*;

    fn backup(snapshot_name: &str) -> (Vec<u8>, Key) {
        let ((private, public), mut out) = (Key::generate(), Vec::new());
        let mut snapshot = tempfile::tempfile().unwrap();
        // More than one of age's blocks, even compressed.
        let mut random = fastrand::Rng::with_seed(1);
        snapshot.write_all(&Vec::from_iter((0..200_000).map(|_| random.u8(..)))).unwrap();
        snapshot.rewind().unwrap();
        let records = [("clusters/prod".into(), "null".into()), ("cluster/prod/node/w1".into(), "hunter2".into())];
        let snapshots = vec![("prod".parse().unwrap(), snapshot_name.into(), snapshot)];
        write(records.into(), snapshots, &public.parse().unwrap(), &mut out).unwrap();
        (out, private.parse().unwrap())
    }

    #[test]
    fn a_backup_that_is_cut_or_changed_anywhere_is_refused() {
        let (whole, key) = backup("a.db");
        let prod = &verify(&*whole, &key).unwrap().clusters["prod"];
        assert_eq!((prod.nodes, &prod.snapshot[..]), (1, &["a.db".to_owned()][..]));
        for at in (0..whole.len()).step_by(whole.len() / 7).chain([whole.len() - 1]) {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            assert!(verify(&*changed, &key).is_err() && verify(&whole[..at], &key).is_err(), "at {at}");
        }
    }

    #[test]
    fn a_snapshot_cannot_leave_its_folder() {
        let (whole, key) = backup("deeper/a.db");
        assert!(verify(&*whole, &key).unwrap_err().to_string().contains("deeper/a.db"));
    }
}
