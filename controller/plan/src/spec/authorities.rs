//! The operator's own CAs, for a new cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KeyPath, Reference};
use crate::ledger::KeyName;

/// The CAs that a new cluster starts on. Towline makes those that are left out. Only `towline certs rotate` changes a
/// running cluster's, so this section can be taken out once the cluster is installed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Authorities {
    pub kubernetes: Option<OwnAuthority>,
    pub etcd: Option<OwnAuthority>,
    pub front_proxy: Option<OwnAuthority>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnAuthority {
    /// In PEM, with its chain if it is an intermediate.
    pub certificate: Reference,
    /// In PEM, with no passphrase.
    pub key: Reference,
}

impl Authorities {
    /// Those that are given, each with its place in the spec.
    pub fn given(&self) -> impl Iterator<Item = (KeyName, KeyPath, &OwnAuthority)> {
        let all = [
            (KeyName::KubernetesCa, "kubernetes", &self.kubernetes),
            (KeyName::EtcdCa, "etcd", &self.etcd),
            (KeyName::FrontProxyCa, "frontProxy", &self.front_proxy),
        ];
        all.into_iter().filter_map(|(name, key, own)| Some((name, KeyPath::new(["authorities", key]), own.as_ref()?)))
    }

    pub(super) fn references(&self) -> impl Iterator<Item = (KeyPath, &Reference)> {
        self.given().flat_map(|(_, at, own)| [(at.join("certificate"), &own.certificate), (at.join("key"), &own.key)])
    }
}
