//! CAs and keys on their way into a vault: made here, brought by the operator, or found on an adopted cluster.
//!
//! No error quotes a file, which may hold a key. Each says what is wrong and how to mend it, and the caller says where.

mod authority;
pub(crate) mod encryption;
pub(crate) mod pem;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use rcgen::{KeyPair, PublicKeyData};
use towline_plan::ledger::KeyName;

use crate::pki;

/// One generation of a CA or key. It has no `Debug`.
#[derive(Clone, Default)]
pub struct Material {
    /// The certificate or the public key, in PEM.
    pub(crate) public: String,
    /// The certificates above an intermediate CA.
    pub(crate) chain: String,
    /// Certificates or public keys that are trusted as well, and have no private half here.
    pub(crate) others: Vec<String>,
    pub(crate) private: String,
}

impl Material {
    /// A new one. `label` tells a CA from those of other clusters and generations.
    pub fn generate(name: KeyName, label: &str) -> Result<Self> {
        let (public, private) = match name {
            KeyName::ServiceAccount => {
                // RSA, which every verifier of OIDC tokens accepts.
                let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)?;
                (key.public_key_pem(), key.serialize_pem())
            }
            KeyName::Encryption => (String::new(), encryption::generate(None, "key1")?),
            _ => {
                let (certificate, key) = pki::Authority::create(&format!("{name}@{label}"))?;
                (certificate, key.reveal().into())
            }
        };
        Ok(Self { public, private, ..Self::default() })
    }

    /// From the file that signs tokens, and the files that verify them. As for the API server, those may hold any
    /// number of public keys, certificates and private keys.
    pub fn service_account<'a>(key: &[u8], verifying: impl IntoIterator<Item = &'a [u8]>) -> Result<Self> {
        let (key, pair) = pem::private_key(key)?;
        ensure!(pair.algorithm() != &rcgen::PKCS_ED25519, "Kubernetes signs no token with Ed25519; use RSA or ECDSA");
        let mut known = vec![pair.subject_public_key_info()];
        for file in verifying {
            let before = known.len();
            known.extend(pem::blocks(file)?.iter().filter_map(pem::public_key));
            ensure!(known.len() > before, "a file of service-account keys holds no public key; give it in PEM");
        }
        let new = known.iter().enumerate().skip(1).filter(|(at, key)| !known[..*at].contains(key));
        let others = new.map(|(_, key)| pem::encode("PUBLIC KEY", key)).collect();
        let public = pem::encode("PUBLIC KEY", &known[0]);
        Ok(Self { public, others, private: key.reveal().into(), ..Self::default() })
    }

    /// From an EncryptionConfiguration. With none, Secrets stay in plain text until the key is first rotated.
    pub fn encryption(configuration: Option<&[u8]>) -> Result<Self> {
        Ok(Self { private: encryption::take(configuration)?, ..Self::default() })
    }
}
