//! When each certificate expires, and why one is not being renewed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_proto::{NodeName, Report};

use crate::{
    advance::{Blocker, Observed, Urgency},
    spec::Lifetime,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiries {
    pub lifetime: Lifetime,
    /// Soonest first.
    pub entries: Vec<Expiry>,
    /// Nodes whose certificates are missing here.
    pub not_connected: Vec<NodeName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    pub kind: ExpiryKind,
    pub name: String,
    pub node: Option<NodeName>,
    pub generation: Option<u64>,
    /// Of what the process has loaded. `None` for a bare key.
    pub expires: Option<i64>,
    pub state: ExpiryState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExpiryKind {
    Ca,
    Key,
    Component,
    Identity,
    Kubeconfig,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExpiryState {
    Valid,
    /// A generation of a CA or key that is accepted, and signs nothing.
    Trusted,
    /// The file has been renewed, and the process may still use the old one.
    Renewing,
    Expired,
    Revoked,
}

impl Expiry {
    pub fn new(kind: ExpiryKind, name: impl Into<String>, expires: Option<i64>) -> Self {
        Self { kind, name: name.into(), node: None, generation: None, expires, state: ExpiryState::Valid }
    }

    fn on_node<'a>(node: &'a NodeName, report: &'a Report) -> impl Iterator<Item = Self> + 'a {
        let components = report.certificates.iter().map(|it| {
            let file = it.path.rsplit('/').next().and_then(|file| file.strip_suffix(".crt")).unwrap_or("loopback");
            let state = if it.superseded { ExpiryState::Renewing } else { ExpiryState::Valid };
            Self { state, ..Self::new(ExpiryKind::Component, format!("{}/{file}", it.step), Some(it.expires)) }
        });
        let identity = Some(report.identity_expires).filter(|&at| at > 0);
        let identity = identity.map(|at| Self::new(ExpiryKind::Identity, "agent", Some(at)));
        components.chain(identity).map(|it| Self { node: Some(node.clone()), ..it })
    }
}

impl Expiries {
    /// What the nodes report, with the entries that only the controller has.
    pub fn new(mut entries: Vec<Expiry>, observed: &Observed, lifetime: Lifetime, now: i64) -> Self {
        entries.extend(observed.reports.iter().flat_map(|(node, report)| Expiry::on_node(node, report)));
        entries.sort_by_key(|it| it.expires.unwrap_or(i64::MAX));
        let expired = entries.iter_mut().take_while(|it| it.expires.is_some_and(|at| at <= now));
        expired.for_each(|it| it.state = ExpiryState::Expired);
        let away = observed.ledger.nodes.keys().filter(|node| !observed.reports.contains_key(*node));
        Self { lifetime, entries, not_connected: away.cloned().collect() }
    }
}

/// The engine's waits, and an alarm for each node with a certificate in the last quarter of its life.
pub fn renewals(
    waits: &BTreeMap<NodeName, Blocker>,
    observed: &Observed,
    lifetime: Lifetime,
    now: i64,
) -> BTreeMap<NodeName, Blocker> {
    let (mut all, alarm) = (waits.clone(), now.saturating_add_unsigned(lifetime.0.as_secs() / 4));
    for (node, report) in &observed.reports {
        // A process's own certificate has a life of its own.
        let first = report.certificates.iter().filter(|it| !it.path.is_empty()).map(|it| it.expires).min();
        let Some(first) = first.filter(|&at| at < alarm) else { continue };
        let cause = (waits.get(node).map(|it| it.reason.clone()))
            .or_else(|| (!report.hold.is_empty()).then(|| "it is on hold".into()))
            .or_else(|| report.staging.as_ref().map(|it| it.error.clone()))
            .unwrap_or_else(|| "no certificate outlasts its CA".into());
        let state = if first <= now { "has expired" } else { "expires soon" };
        let blocker = Urgency::Stalled.because(format!("a certificate {state}: {cause}"));
        all.insert(node.clone(), blocker.next(format!("see `towline certs list --node {node}`")));
    }
    all
}
