//! What the ledger keeps of a cluster that another installer built: what each host ran, and how much of that
//! Towline has taken over.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_proto::NodeName;

use super::{Keys, Ledger};
use crate::Version;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Adoption {
    /// The minor releases that the originals belong to.
    pub kubernetes_minor: u32,
    pub etcd_minor: u32,
    /// The generations of the keys that the originals hold.
    pub signers: [u64; 5],
    /// Some kubelet may be an original, whose serving certificate no API server can verify.
    pub mixed: bool,
}

/// What one host ran when it was adopted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Originals {
    /// By the name of the step that replaces each.
    pub components: BTreeMap<String, Original>,
    pub etcd: Option<EtcdIdentity>,
    pub custody: Custody,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub version: Version,
    pub form: Form,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// With the path of its manifest.
    StaticPod(String),
    /// A service with the same name as Towline's, by the paths of its file and its drop-ins.
    Unit { file: String, drop_ins: Vec<String> },
    /// A pod of the DaemonSet kube-system/kube-proxy.
    DaemonSet,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EtcdIdentity {
    pub name: String,
    pub data_directory: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Custody {
    /// Towline only watches the host: it has not been converted yet, or was handed back.
    #[default]
    Watched,
    /// A conversion stopped, with these components still the originals.
    Partial(BTreeSet<String>),
    Taken,
}

/// The adoption's share of the amendments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Adopting {
    Cluster(Adoption),
    Found(BTreeMap<NodeName, Originals>),
    Custody(BTreeMap<NodeName, Custody>),
}

impl Originals {
    /// Whether the original is to run, in place of Towline's step.
    pub fn keeps(&self, component: &str) -> bool {
        match &self.custody {
            Custody::Watched => self.components.contains_key(component),
            Custody::Partial(left) => left.contains(component),
            Custody::Taken => false,
        }
    }
}

impl Keys {
    pub fn signers(&self) -> [u64; 5] {
        [&self.kubernetes, &self.etcd, &self.front_proxy, &self.service_account, &self.encryption].map(|it| it.signer)
    }
}

impl Ledger {
    pub(super) fn record_adoption(&mut self, adopting: &Adopting) {
        match adopting {
            Adopting::Cluster(adoption) => self.adoption = Some(adoption.clone()),
            Adopting::Found(found) => {
                self.nodes.iter_mut().for_each(|(name, node)| node.originals = found.get(name).cloned());
            }
            Adopting::Custody(changes) => {
                for (name, custody) in changes {
                    let originals = self.nodes.get_mut(name).and_then(|it| it.originals.as_mut());
                    originals.into_iter().for_each(|it| it.custody = custody.clone());
                }
            }
        }
    }

    /// A host that leaves etcd has no member to go back to, and would join again under its own name.
    pub(super) fn forget_former_members(&mut self) {
        let Some(etcd) = self.etcd.as_ref().filter(|_| self.adoption.is_some()) else { return };
        let outside = self.nodes.iter_mut().filter(|(name, _)| !etcd.members.contains_key(*name));
        for originals in outside.filter_map(|(_, node)| node.originals.as_mut()) {
            originals.components.remove(crate::render::ETCD);
            originals.etcd = None;
        }
    }

    pub fn is_mixed(&self) -> bool {
        self.adoption.as_ref().is_some_and(|it| it.mixed)
    }

    pub fn originals(&self, node: &NodeName) -> Option<&Originals> {
        self.nodes.get(node)?.originals.as_ref()
    }
}
