//! Join tokens. The controller keeps only the digest of each one's secret.

use std::{fmt, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towline_common::unix_seconds;
use towline_plan::{spec, view::TokenInfo};
use towline_proto::{Digest, GroupName, JoinToken, NewToken, NodeName};

use super::Cluster;
use crate::{pki, refusal::invalid, store::Batch};

/// How long an expired token is still listed, and named as expired to whoever presents it.
const KEPT_SECONDS: i64 = 30 * 24 * 3600;

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub secret: Digest,
    pub scope: TokenScope,
    pub expires: i64,
    pub used: bool,
    pub revoked: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenScope {
    /// Single use.
    Node(NodeName),
    /// Any number of workers, each under a name of its own choosing.
    Group(GroupName),
}

impl fmt::Display for TokenScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node {name}"),
            Self::Group(name) => write!(f, "group {name}"),
        }
    }
}

impl Token {
    /// Why it no longer works.
    pub fn spent(&self) -> Option<&'static str> {
        let reasons = [(self.revoked, "revoked"), (self.used, "used"), (unix_seconds() >= self.expires, "expired")];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }
}

impl TokenScope {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Group(group) if [spec::ETCD, spec::CONTROL_PLANE, spec::CALICO_RR].contains(&&**group) => {
                Err(invalid(format!(
                    "a group token is only for workers; make a token for each node of {group} with --node"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Cluster {
    pub async fn create_token(&self, scope: TokenScope, life: Duration) -> Result<NewToken> {
        let mut state = self.state.lock().await;
        let spec = state.plans.as_ref().map(|plans| plans.last().spec());
        match &scope {
            TokenScope::Node(name) if state.observed.ledger.nodes.contains_key(name) => {
                return Err(invalid(format!(
                    "{name} has already joined cluster {}; to let another host take its place, run `towline node replace {name}`",
                    self.name
                )));
            }
            // Only a spec says which names such a token must not claim.
            TokenScope::Group(_) if spec.is_none() => {
                return Err(invalid("a group token needs a spec; run `towline apply` first"));
            }
            TokenScope::Group(group)
                if **group != *spec::WORKER && spec.is_some_and(|it| !it.groups.contains_key(group)) =>
            {
                return Err(invalid(format!(
                    "the spec has no group {group}; use {}, or declare it under `groups` and apply",
                    spec::WORKER
                )));
            }
            _ => {}
        }
        let (id, secret) = (hex::encode(pki::random::<5>()?), hex::encode(pki::random::<16>()?));
        let expires = unix_seconds().saturating_add_unsigned(life.as_secs());
        let token = Token { secret: Digest::of(&secret), scope, expires, used: false, revoked: false };
        let mut batch = Batch::default().with(format!("token/{id}"), &token)?;
        let forgotten = unix_seconds() - KEPT_SECONDS;
        state
            .tokens
            .iter()
            .filter(|(_, it)| it.expires < forgotten)
            .for_each(|(id, _)| batch.delete(format!("token/{id}")));
        state.records.commit(batch)?;
        state.tokens.retain(|_, it| it.expires >= forgotten);
        state.tokens.insert(id.clone(), token);
        let (controllers, pin) = (self.shared.addresses.clone(), self.shared.trust.pin()?.0.into());
        Ok(NewToken { token: JoinToken { controllers, pin, id: id.clone(), secret }.reveal(), id, expires })
    }

    pub async fn tokens(&self) -> Vec<TokenInfo> {
        let info = |(id, token): (&String, &Token)| TokenInfo {
            id: id.clone(),
            cluster: self.name.clone(),
            scope: token.scope.to_string(),
            expires: token.expires,
            state: token.spent().unwrap_or("valid").into(),
        };
        self.state.lock().await.tokens.iter().map(info).collect()
    }

    /// Returns whether the token is this cluster's.
    pub async fn revoke_token(&self, id: &str) -> Result<bool> {
        let mut state = self.state.lock().await;
        let Some(token) = state.tokens.get(id).map(|token| Token { revoked: true, ..token.clone() }) else {
            return Ok(false);
        };
        state.records.commit(Batch::default().with(format!("token/{id}"), &token)?)?;
        state.tokens.insert(id.into(), token);
        Ok(true)
    }
}
