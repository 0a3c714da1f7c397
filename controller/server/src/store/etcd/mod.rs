//! Records in an etcd that several controllers share. The one that leads holds them all in memory, and appends each
//! batch to a log there. So a batch may be of any size, and etcd sees neither names nor values.

mod client;
mod log;
mod term;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail};
use tokio::runtime::Handle;
use towline_common::{identity::Key, lock, setting, tls};
use towline_proto::Digest;

use self::{
    client::{Client, Operation, Put, Range},
    log::{Log, Seal},
    term::Term,
};
use super::{Backend, Broken, Store, TRUST, Writes};

type Contents = BTreeMap<String, Vec<u8>>;

pub struct EtcdSettings {
    /// `etcd://HOST:PORT,HOST:PORT/FOLDER`
    pub url: String,
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub seal_key: PathBuf,
}

#[derive(Clone)]
pub struct Etcd {
    client: Arc<Client>,
    folder: String,
    seal: Seal,
}

fn read(path: &Path) -> Result<String> {
    setting::read(path)?.with_context(|| format!("there is no file {}", path.display()))
}

impl Etcd {
    pub fn new(settings: &EtcdSettings) -> Result<Self> {
        let rest = settings.url.strip_prefix("etcd://").context("--store takes etcd://HOST:PORT,HOST:PORT/FOLDER")?;
        let (members, folder) = rest.split_once('/').unwrap_or((rest, ""));
        let folder = Some(folder.trim_matches('/')).filter(|it| !it.is_empty()).unwrap_or("towline");
        let key = Key::from_pem(read(&settings.key)?.into())?;
        let tls = tls::mutual(read(&settings.ca)?.as_bytes(), read(&settings.certificate)?.as_bytes(), &key);
        let tls = tls.context("cannot use --store-ca, --store-cert and --store-key")?;
        let Ok(Digest(seal)) = read(&settings.seal_key)?.parse() else {
            bail!("{} is not 64 hexadecimal digits\n  fix: openssl rand -hex 32", settings.seal_key.display());
        };
        Ok(Self { client: Client::new(members, tls)?.into(), folder: format!("/{folder}"), seal: Seal::new(&seal)? })
    }

    /// `None` while another controller leads.
    pub(super) async fn lead(&self) -> Result<Option<Arc<Store>>> {
        let broken = Broken::default();
        let Some(term) = Term::win(self, broken.clone()).await? else { return Ok(None) };
        let (log, contents) = match Log::read(self).await {
            Ok(read) => read,
            Err(error) => {
                term.resign().await;
                return Err(error);
            }
        };
        let writer = Some((Mutex::new(log), term, self.trust_key()));
        Store::new(Replica { contents: contents.into(), writer, runtime: Handle::current() }, broken).map(Some)
    }

    fn trust_key(&self) -> String {
        format!("{}/{TRUST}", self.folder)
    }

    /// Changes whenever the controllers' CA does, and costs far less than a peek.
    pub async fn trust_mark(&self) -> Result<Vec<u8>> {
        let mut page = self.client.range(Range { from: self.trust_key(), ..Range::default() }).await?;
        Ok(page.pairs.pop().map(|it| it.value).unwrap_or_default())
    }

    /// The records as they are now, for a controller that does not lead. It cannot write.
    pub async fn peek(&self) -> Result<Arc<Store>> {
        let (_, contents) = Log::read(self).await?;
        Store::new(Replica { contents: contents.into(), writer: None, runtime: Handle::current() }, Broken::default())
    }
}

struct Replica {
    contents: Mutex<Contents>,
    /// With the key that tells standbys of a new CA.
    writer: Option<(Mutex<Log>, Term, String)>,
    runtime: Handle,
}

fn apply(contents: &mut Contents, writes: Writes) {
    for (key, value) in writes {
        match value {
            Some(value) => contents.insert(key, value),
            None => contents.remove(&key),
        };
    }
}

impl Backend for Replica {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(lock(&self.contents).get(key).cloned())
    }

    fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let contents = lock(&self.contents);
        let under = contents.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        Ok(under.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, writes: Writes) -> Result<()> {
        let (log, term, trust_key) = self.writer.as_ref().context("this controller does not lead")?;
        let mut log = lock(log);
        if log.wants_checkpoint() {
            let whole = lock(&self.contents).iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
            self.runtime.block_on(log.append(term, &whole, true))?;
        }
        self.runtime.block_on(log.append(term, &writes, false))?;
        if let Some(Some(trust)) = writes.get(TRUST) {
            let put = Put { key: trust_key.clone(), value: Digest::of(trust).0.into(), lease: 0 };
            self.runtime.block_on(term.write(vec![Operation { put: Some(put), delete: None }]))?;
        }
        apply(&mut lock(&self.contents), writes);
        Ok(())
    }

    fn release(&self) {
        if let Some((_, term, _)) = &self.writer {
            self.runtime.block_on(term.resign());
        }
    }
}
