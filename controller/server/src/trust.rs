//! Towline's own CA, which names the controller, agents and operators, and nothing in any cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use rcgen::PublicKeyData;
use rustls::{ServerConfig, server::WebPkiClientVerifier};
use serde::{Deserialize, Serialize};
use towline_common::{
    identity::{Credentials, Key, Principal},
    tls,
};
use towline_plan::ledger::KeySet;
use towline_proto::{Certificate, Credential, Digest};

use crate::{
    pki::{self, Authority, YEAR},
    store::{Batch, Records, Store},
};

#[derive(Serialize, Deserialize)]
struct Stored {
    set: KeySet,
    keys: BTreeMap<u64, Key>,
    salt: [u8; 32],
}

pub struct Trust {
    set: KeySet,
    signer: Authority,
    /// Keys the digests of previews, which cover secrets and so must not be guessable from them.
    pub salt: [u8; 32],
}

impl Trust {
    /// Makes the CA on first start.
    pub fn open(store: &Arc<Store>) -> Result<Self> {
        let mut records = Records::new(store, "");
        let Stored { set, keys, salt } = match records.get("trust")? {
            Some(stored) => stored,
            None => {
                let (certificate, key) = Authority::create("towline")?;
                let set = KeySet::first(certificate);
                let stored = Stored { keys: [(set.signer, key)].into(), set, salt: pki::random()? };
                records.commit(Batch::default().with("trust", &stored)?)?;
                stored
            }
        };
        let signer =
            Authority::open(set.signer_pem(), keys.get(&set.signer).context("the controller's CA has no key")?)?;
        Ok(Self { set, signer, salt })
    }

    #[allow(dead_code)]
    pub fn set(&self) -> KeySet {
        self.set.clone()
    }

    /// What a join token recognises this controller by.
    pub fn pin(&self) -> Result<Digest> {
        Ok(Digest::of(tls::certificates(self.set.signer_pem().as_bytes())?.first().context("no CA certificate")?))
    }

    pub fn sign(&self, key: &impl PublicKeyData, principal: &Principal, life: Duration) -> Result<Certificate> {
        let (organization, name) = principal.subject();
        Ok(Certificate {
            pem: self.signer.sign(key, &pki::client(organization, &name), life)?,
            trust: self.set.bundle(),
        })
    }

    pub fn operator(&self, name: &str, controllers: Vec<String>) -> Result<Credentials> {
        let key = Key::generate()?;
        let Certificate { pem, trust } = self.sign(&key.pair()?, &Principal::Operator { name: name.into() }, YEAR)?;
        Ok(Credentials { controllers, trust, certificate: pem, key })
    }

    /// A client may present no certificate, which lets it enrol and nothing more.
    pub fn server(&self) -> Result<ServerConfig> {
        let name = tls::CONTROLLER_NAME.to_owned();
        let (leaf, key) =
            self.signer.issue(&Credential { names: vec![name.clone()], common_name: name, ..Credential::default() })?;
        let roots = tls::roots(self.set.bundle().as_bytes())?.into();
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots, tls::provider()).allow_unauthenticated().build()?;
        // The CA goes along, for a joining agent to check against its pin.
        let mut config = tls::server(&(leaf + self.set.signer_pem()), &key, clients)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }
}
