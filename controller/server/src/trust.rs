//! Towline's own CA, which names the controller, agents and operators, and nothing in any cluster.
//!
//! When it is rotated, the old CA's last act is to endorse the new. The controller sends that along, so an agent that
//! was away, or a join token from before, still recognises it. That works one way: it makes no old certificate valid.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use rcgen::PublicKeyData;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use towline_common::{
    identity::{Credentials, Key, Principal},
    lock, tls,
};
use towline_plan::ledger::KeySet;
use towline_proto::{Certificate, Credential, Digest};

use crate::{
    pki::{self, Authority, YEAR},
    store::{Batch, Records, Store, TRUST},
};

/// Rotations that an agent can sleep through. A path has at most six certificates between its ends.
const MAX_LINEAGE: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    /// Callers are accepted from all that it trusts. Nobody is told to trust any but the signer.
    set: KeySet,
    keys: BTreeMap<u64, Key>,
    salt: [u8; 32],
    /// Each earlier CA with its endorsement of the next, the latest first.
    #[serde(default)]
    lineage: Vec<String>,
}

struct Current {
    stored: Stored,
    signer: Authority,
    verifiers: BTreeMap<u64, Arc<dyn ClientCertVerifier>>,
}

pub struct Trust {
    records: Mutex<Records>,
    current: watch::Sender<Arc<Current>>,
    /// During a rotation, the keys that have called with a certificate of the new CA.
    renewed: Mutex<HashSet<Digest>>,
    /// Keys the digests of previews, which cover secrets and so must not be guessable from them.
    pub salt: [u8; 32],
}

/// Which of the CAs signed a caller's certificate.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(u64);

fn verifier(trust: &str) -> Result<Arc<dyn ClientCertVerifier>> {
    let roots = tls::roots(trust.as_bytes())?.into();
    Ok(WebPkiClientVerifier::builder_with_provider(roots, tls::provider()).allow_unauthenticated().build()?)
}

impl Current {
    fn new(stored: Stored) -> Result<Arc<Self>> {
        let key = stored.keys.get(&stored.set.signer).context("the controller's CA has no key")?;
        let signer = Authority::open(stored.set.signer_pem(), key)?.ageless();
        let verifiers = stored.set.trusted.iter().map(|(&generation, pem)| Ok((generation, verifier(pem)?)));
        Ok(Arc::new(Self { verifiers: verifiers.collect::<Result<_>>()?, signer, stored }))
    }
}

impl Trust {
    /// Makes the CA on first start.
    pub fn open(store: &Arc<Store>) -> Result<Self> {
        let mut records = Records::new(store, "");
        let stored = match records.get(TRUST)? {
            Some(stored) => stored,
            None => {
                let (certificate, key) = Authority::create("towline")?;
                let set = KeySet::first(certificate);
                let stored =
                    Stored { keys: [(set.signer, key)].into(), set, salt: pki::random()?, lineage: Vec::new() };
                records.commit(Batch::default().with(TRUST, &stored)?)?;
                stored
            }
        };
        let (salt, current) = (stored.salt, watch::Sender::new(Current::new(stored)?));
        Ok(Self { records: records.into(), current, renewed: Mutex::default(), salt })
    }

    fn current(&self) -> Arc<Current> {
        self.current.borrow().clone()
    }

    pub fn set(&self) -> KeySet {
        self.current().stored.set.clone()
    }

    /// What a join token recognises this controller by.
    pub fn pin(&self) -> Result<Digest> {
        Ok(Digest::of(tls::certificates(self.set().signer_pem().as_bytes())?.first().context("no CA certificate")?))
    }

    pub fn sign(&self, key: &impl PublicKeyData, principal: &Principal, life: Duration) -> Result<Certificate> {
        let ((organization, name), current) = (principal.subject(), self.current());
        Ok(Certificate {
            pem: current.signer.sign(key, &pki::client(organization, &name), life)?,
            trust: current.stored.set.signer_pem().into(),
        })
    }

    pub fn operator(&self, name: &str, controllers: Vec<String>) -> Result<Credentials> {
        let key = Key::generate()?;
        let Certificate { pem, trust } = self.sign(&key.pair()?, &Principal::Operator { name: name.into() }, YEAR)?;
        Ok(Credentials { controllers, trust, certificate: pem, key })
    }

    /// A client may present no certificate, which lets it enrol and nothing more.
    pub fn server(&self) -> Result<ServerConfig> {
        let (name, current) = (tls::CONTROLLER_NAME.to_owned(), self.current());
        let Current { stored: Stored { set, lineage, .. }, signer, .. } = &*current;
        let (leaf, key) =
            signer.issue(&Credential { names: vec![name.clone()], common_name: name, ..Credential::default() })?;
        // The CAs go along, for a joining agent to check against its pin.
        let mut config = tls::server(&(leaf + set.signer_pem() + &lineage.concat()), &key, verifier(&set.bundle())?)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    /// The CA that signed a caller's certificate, with none between them.
    pub fn admit(&self, certificate: &CertificateDer, key: Digest) -> Option<Generation> {
        let current = self.current();
        let signed =
            |by: &Arc<dyn ClientCertVerifier>| by.verify_client_cert(certificate, &[], UnixTime::now()).is_ok();
        let (&generation, _) = current.verifiers.iter().rfind(|(_, verifier)| signed(verifier))?;
        if current.verifiers.len() > 1 && generation == current.stored.set.signer {
            lock(&self.renewed).insert(key);
        }
        Some(Generation(generation))
    }

    pub fn is_rotating(&self) -> bool {
        self.current().verifiers.len() > 1
    }

    pub fn is_signer(&self, generation: Generation) -> bool {
        self.current().stored.set.signer == generation.0
    }

    pub fn has_renewed(&self, key: Digest) -> bool {
        lock(&self.renewed).contains(&key)
    }

    /// Resolves at the first change after this call.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut current = self.current.subscribe();
        async move { drop(current.changed().await) }
    }

    /// Resolves once this CA's certificates are no longer accepted.
    pub async fn dropped(&self, generation: Generation) {
        let _ = self.current.subscribe().wait_for(|it| !it.verifiers.contains_key(&generation.0)).await;
    }

    /// Makes a new CA the signer, unless a rotation is under way. The old one's key is gone from then on.
    pub fn rotate(&self) -> Result<()> {
        self.change(|stored, old| {
            if stored.set.trusted.len() == 1 {
                let (generation, name) = (stored.set.signer + 1, format!("towline-{}", stored.set.signer + 1));
                let (certificate, key) = Authority::create(&name)?;
                stored.lineage.insert(0, old.endorse(&name, &key)? + stored.set.signer_pem());
                stored.lineage.truncate(MAX_LINEAGE);
                stored.set.trusted.insert(generation, certificate);
                (stored.set.signer, stored.keys) = (generation, [(generation, key)].into());
                lock(&self.renewed).clear();
            }
            Ok(())
        })
    }

    pub fn drop_old(&self) -> Result<()> {
        self.change(|Stored { set, .. }, _| {
            set.trusted.retain(|generation, _| *generation == set.signer);
            Ok(())
        })
    }

    fn change(&self, change: impl FnOnce(&mut Stored, &Authority) -> Result<()>) -> Result<()> {
        let mut records = lock(&self.records);
        let before = self.current();
        let mut stored = before.stored.clone();
        change(&mut stored, &before.signer)?;
        let after = Current::new(stored)?;
        records.commit(Batch::default().with(TRUST, &after.stored)?)?;
        self.current.send_replace(after);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rustls::ClientConfig;
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    /// Whether each side accepts the other.
    async fn meet(trust: &Trust, client: ClientConfig) -> bool {
        let (near, far) = tokio::io::duplex(64 << 10);
        let connecting = TlsConnector::from(Arc::new(client)).connect(tls::CONTROLLER_NAME.try_into().unwrap(), near);
        let (client, server) =
            tokio::join!(connecting, TlsAcceptor::from(Arc::new(trust.server().unwrap())).accept(far));
        client.is_ok() && server.is_ok()
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn old_certificates_are_refused_and_old_trust_still_finds_the_controller() {
        let directory = tempfile::tempdir().unwrap();
        let store = crate::store::Place { data_dir: directory.path().into(), etcd: None }.open_alone().await.unwrap();
        let first = Trust::open(&store).unwrap();
        let (oldest, pin) = (first.operator("a", Vec::new()).unwrap(), first.pin().unwrap());
        for _ in 0..MAX_LINEAGE {
            let trust = Trust::open(&store).unwrap();
            let old = trust.operator("a", Vec::new()).unwrap();
            trust.rotate().unwrap();
            assert!(meet(&trust, old.tls().unwrap()).await);
            trust.drop_old().unwrap();
            assert!(!meet(&trust, old.tls().unwrap()).await);
            assert!(meet(&trust, trust.operator("a", Vec::new()).unwrap().tls().unwrap()).await);
            assert!(meet(&trust, tls::anonymous(oldest.trust.as_bytes()).unwrap()).await);
            assert!(meet(&trust, tls::pinned(pin).unwrap()).await);
            assert!(meet(&trust, tls::pinned(trust.pin().unwrap()).unwrap()).await);
            assert!(!meet(&trust, tls::pinned(Digest::of("another")).unwrap()).await);
        }
    }
}
