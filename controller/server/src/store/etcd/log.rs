//! Numbered entries, each one batch: compressed, sealed, and cut into parts that fit etcd's limit on a request.
//!
//! An entry counts once `log/NUMBER/end` exists. A checkpoint is an entry with every record, and ends those before it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use prost::Message;
use towline_proto::Empty;

use super::{
    Contents, Etcd, apply,
    client::{Number, Operation, Put, Range},
    term::Term,
};
use crate::{pki, store::Writes};

const PART: usize = 512 << 10;

/// A new leader reads no more entries than this.
const MAX_ENTRIES: u64 = 2000;

#[derive(Message)]
struct End {
    #[prost(uint32, tag = "1")]
    earlier_parts: u32,
    #[prost(bytes, tag = "2")]
    last_part: Vec<u8>,
    #[prost(bool, tag = "3")]
    checkpoint: bool,
}

#[derive(Message)]
struct Entry {
    #[prost(btree_map = "string, bytes", tag = "1")]
    put: Contents,
    #[prost(string, repeated, tag = "2")]
    deleted: Vec<String>,
}

#[derive(Clone)]
pub struct Seal(Arc<LessSafeKey>);

impl Seal {
    pub fn new(key: &[u8; 32]) -> Result<Self> {
        Ok(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, key)?).into()))
    }

    /// Binds the format and the entry's place, so that no entry can stand in for another.
    fn context(number: u64, checkpoint: bool) -> Aad<String> {
        Aad::from(format!("towline log 1 {number} {checkpoint}"))
    }

    fn close(&self, number: u64, checkpoint: bool, writes: &Writes) -> Result<Vec<u8>> {
        let put = writes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect();
        let deleted = writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()).collect();
        let (mut sealed, nonce) = (zstd::encode_all(&*Entry { put, deleted }.encode_to_vec(), 1)?, pki::random()?);
        let context = Self::context(number, checkpoint);
        self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), context, &mut sealed)?;
        sealed.extend(nonce);
        Ok(sealed)
    }

    fn open(&self, number: u64, checkpoint: bool, mut sealed: Vec<u8>) -> Result<Writes> {
        let opened = sealed.split_last_chunk_mut::<NONCE_LEN>().and_then(|(text, nonce)| {
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Self::context(number, checkpoint), text).ok()
        });
        let plain =
            opened.context("the store does not open with this --seal-key; every controller needs the same one")?;
        let Entry { put, deleted } = Entry::decode(&*zstd::decode_all(&*plain)?)?;
        Ok(put
            .into_iter()
            .map(|(key, value)| (key, Some(value)))
            .chain(deleted.into_iter().map(|key| (key, None)))
            .collect())
    }
}

pub struct Log {
    etcd: Etcd,
    next: u64,
    /// Of the last checkpoint: its number and its size.
    base: (u64, usize),
    bytes_since: usize,
}

impl Log {
    pub async fn read(etcd: &Etcd) -> Result<(Self, Contents)> {
        let mut log = Self { etcd: etcd.clone(), next: 0, base: (0, 0), bytes_since: 0 };
        let (mut stored, mut ends) = (log.download().await?, BTreeMap::new());
        for (key, value) in stored.extract_if(.., |key, _| key.ends_with("/end")) {
            let number: u64 = key.rsplit('/').nth(1).unwrap_or_default().parse().map_err(|_| damaged(&key))?;
            ends.insert(number, End::decode(&*value).map_err(|_| damaged(&key))?);
        }
        // A request that was sent twice may have put back an entry from before the checkpoint.
        log.next = ends.iter().rfind(|(_, end)| end.checkpoint).map_or(0, |(number, _)| *number);
        let mut contents = Contents::new();
        for (number, end) in ends.split_off(&log.next) {
            ensure!(number == log.next, damaged(&log.key(log.next, "end")));
            let mut sealed = Vec::new();
            for key in (0..end.earlier_parts).map(|part| log.key(number, part)) {
                sealed.extend(stored.remove(&key).ok_or_else(|| damaged(&key))?);
            }
            sealed.extend(end.last_part);
            log.count(sealed.len(), end.checkpoint);
            apply(&mut contents, etcd.seal.open(number, end.checkpoint, sealed)?);
        }
        Ok((log, contents))
    }

    /// Page by page, all at one revision.
    async fn download(&self) -> Result<Contents> {
        let (folder, mut stored) = (&self.etcd.folder, Contents::new());
        let mut range =
            Range { from: format!("{folder}/log/"), until: format!("{folder}/log0"), limit: 32, revision: 0 };
        loop {
            let page = self.etcd.client.range(range.clone()).await?;
            stored.extend(page.pairs.into_iter().map(|pair| (pair.key, pair.value)));
            let Some((last, _)) = stored.last_key_value().filter(|_| page.more) else { return Ok(stored) };
            range.from = format!("{last}\0");
            if range.revision == 0 {
                range.revision = page.header.map_or(0, |header| header.revision);
            }
        }
    }

    /// So the log stays within about twice the size of the records.
    pub fn wants_checkpoint(&self) -> bool {
        self.next - self.base.0 >= MAX_ENTRIES || self.bytes_since > self.base.1.max(4 * PART)
    }

    pub async fn append(&mut self, term: &Term, writes: &Writes, checkpoint: bool) -> Result<()> {
        let (number, sealed) = (self.next, self.etcd.seal.close(self.next, checkpoint, writes)?);
        let put = |key, value| Operation { put: Some(Put { key, value, lease: 0 }), delete: None };
        let mut parts = sealed.chunks(PART);
        let last_part = parts.next_back().unwrap_or_default().into();
        let end = End { earlier_parts: parts.len().try_into()?, last_part, checkpoint };
        for (index, part) in parts.enumerate() {
            term.write(vec![put(self.key(number, index), part.into())]).await?;
        }
        let mut last = vec![put(self.key(number, "end"), end.encode_to_vec())];
        if checkpoint {
            let earlier = Range { from: self.key(0, ""), until: self.key(number, ""), ..Range::default() };
            last.push(Operation { put: None, delete: Some(earlier) });
        }
        let revision = term.write(last).await?;
        self.count(sealed.len(), checkpoint);
        if checkpoint {
            // Or etcd keeps what was deleted until it is full. The next checkpoint tries again.
            let _ = self.etcd.client.call::<Empty>("/etcdserverpb.KV/Compact", Number { value: revision }).await;
        }
        Ok(())
    }

    fn count(&mut self, bytes: usize, checkpoint: bool) {
        self.bytes_since += bytes;
        if checkpoint {
            (self.base, self.bytes_since) = ((self.next, bytes), 0);
        }
        self.next += 1;
    }

    fn key(&self, number: u64, part: impl std::fmt::Display) -> String {
        format!("{}/log/{number:020}/{part}", self.etcd.folder)
    }
}

fn damaged(key: &str) -> anyhow::Error {
    anyhow!(
        "{key} is missing or damaged in the store's etcd\n  fix: `towline restore` a backup into another folder there"
    )
}
