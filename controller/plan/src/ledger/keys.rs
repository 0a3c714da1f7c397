//! The public halves of a cluster's CAs and keys. Each is a trusted set with one signer, so that rotation is a rollout.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use towline_proto::Authority;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    pub kubernetes: KeySet,
    pub etcd: KeySet,
    pub front_proxy: KeySet,
    pub service_account: KeySet,
    /// It has no public halves. The signer encrypts, and every trusted generation decrypts.
    pub encryption: KeySet,
    /// How often rotations have called for the pods of cluster steps to be replaced.
    #[serde(default)]
    pub pod_restarts: u64,
}

/// Every generation that is trusted, with its public half in PEM, and the one that signs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    pub signer: u64,
    pub trusted: BTreeMap<u64, String>,
    /// What stands above an intermediate CA. No component trusts it, or all that it ever signed could log in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub chains: BTreeMap<u64, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotating: Option<super::Rotating>,
}

/// One of a cluster's CAs and keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyName {
    KubernetesCa,
    EtcdCa,
    FrontProxyCa,
    ServiceAccount,
    Encryption,
}

impl KeyName {
    pub const ALL: [Self; 5] =
        [Self::KubernetesCa, Self::EtcdCa, Self::FrontProxyCa, Self::ServiceAccount, Self::Encryption];

    /// Also the name of the secret that holds its private half.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::KubernetesCa => "kubernetes-ca",
            Self::EtcdCa => "etcd-ca",
            Self::FrontProxyCa => "front-proxy-ca",
            Self::ServiceAccount => "service-account",
            Self::Encryption => "encryption",
        }
    }

    pub fn is_authority(self) -> bool {
        !matches!(self, Self::ServiceAccount | Self::Encryption)
    }
}

impl From<Authority> for KeyName {
    fn from(authority: Authority) -> Self {
        match authority {
            Authority::Etcd => Self::EtcdCa,
            Authority::FrontProxy => Self::FrontProxyCa,
            Authority::Kubernetes | Authority::Unspecified => Self::KubernetesCa,
        }
    }
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl KeySet {
    pub fn first(public: String) -> Self {
        Self { signer: 1, trusted: [(1, public)].into(), ..Self::default() }
    }

    pub fn bundle(&self) -> String {
        self.trusted.values().map(String::as_str).collect()
    }

    /// For those who only verify servers. OpenSSL wants a path that ends at a root.
    pub fn bundle_with_chains(&self) -> String {
        self.trusted.values().chain(self.chains.values()).map(String::as_str).collect()
    }

    pub fn signer_pem(&self) -> &str {
        self.trusted.get(&self.signer).map_or("", String::as_str)
    }
}

impl Keys {
    /// Names of the secrets that hold the private halves.
    pub const SERVICE_ACCOUNT: &str = KeyName::ServiceAccount.as_str();
    pub const ENCRYPTION: &str = KeyName::Encryption.as_str();

    pub fn get(&self, name: KeyName) -> &KeySet {
        match name {
            KeyName::KubernetesCa => &self.kubernetes,
            KeyName::EtcdCa => &self.etcd,
            KeyName::FrontProxyCa => &self.front_proxy,
            KeyName::ServiceAccount => &self.service_account,
            KeyName::Encryption => &self.encryption,
        }
    }

    pub fn get_mut(&mut self, name: KeyName) -> &mut KeySet {
        match name {
            KeyName::KubernetesCa => &mut self.kubernetes,
            KeyName::EtcdCa => &mut self.etcd,
            KeyName::FrontProxyCa => &mut self.front_proxy,
            KeyName::ServiceAccount => &mut self.service_account,
            KeyName::Encryption => &mut self.encryption,
        }
    }

    pub fn authority(&self, authority: Authority) -> (&'static str, &KeySet) {
        let name = KeyName::from(authority);
        (name.as_str(), self.get(name))
    }

    /// Also decrypting with these generations, as the data of an older snapshot needs. The next rotation drops them.
    pub fn decrypting(&self, generations: impl IntoIterator<Item = u64>) -> Self {
        let mut keys = self.clone();
        keys.encryption.trusted.extend(generations.into_iter().map(|generation| (generation, String::new())));
        keys
    }
}
