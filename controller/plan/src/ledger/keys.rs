//! The public halves of a cluster's CAs and keys. Each is a trusted set with one signer, so that rotation is a rollout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_proto::Authority;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    pub kubernetes: KeySet,
    pub etcd: KeySet,
    pub front_proxy: KeySet,
    pub service_account: KeySet,
    pub encryption: KeySet,
}

/// Every generation that is trusted, with its public half in PEM, and the one that signs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    pub signer: u64,
    pub trusted: BTreeMap<u64, String>,
}

impl KeySet {
    pub fn first(public: String) -> Self {
        Self { signer: 1, trusted: [(1, public)].into() }
    }

    pub fn bundle(&self) -> String {
        self.trusted.values().map(String::as_str).collect()
    }

    pub fn signer_pem(&self) -> &str {
        self.trusted.get(&self.signer).map_or("", String::as_str)
    }
}

impl Keys {
    /// Names of the secrets that hold the private halves.
    pub const SERVICE_ACCOUNT: &str = "service-account";
    pub const ENCRYPTION: &str = "encryption";

    pub fn authority(&self, authority: Authority) -> (&'static str, &KeySet) {
        match authority {
            Authority::Etcd => ("etcd-ca", &self.etcd),
            Authority::FrontProxy => ("front-proxy-ca", &self.front_proxy),
            Authority::Kubernetes | Authority::Unspecified => ("kubernetes-ca", &self.kubernetes),
        }
    }
}
