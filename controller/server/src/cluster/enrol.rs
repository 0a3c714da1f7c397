//! Who may become a node, and under which name and address.

use std::net::Ipv4Addr;

use anyhow::Result;
use towline_plan::ledger::Enrolled;
use towline_proto::{Digest, JoinRequest, NodeName};

use super::{Cluster, TokenScope, tokens::Token};
use crate::{refusal::denied, store::Batch};

impl Cluster {
    /// `None` if the token is not this cluster's.
    pub async fn enrol(&self, request: &JoinRequest, key: Digest) -> Result<Option<NodeName>> {
        let mut state = self.state.lock().await;
        let token =
            state.tokens.get(&request.token_id).filter(|token| token.secret == Digest::of(&request.token_secret));
        let Some(token) = token.cloned() else { return Ok(None) };
        if state.observed.ledger.is_reset {
            return Err(denied(format!("cluster {} is being reset; make a new token once it has been", self.name)));
        }
        let (name, pool) = match &token.scope {
            TokenScope::Node(name) => (name.clone(), None),
            TokenScope::Group(group) => {
                let name = request.name.parse().map_err(|error| denied(format!("{error}, and pass it as --name")))?;
                (name, Some(group.clone()))
            }
        };
        let (ledger, spec) = (&state.observed.ledger, state.plans.as_ref().map(|plans| plans.last().spec()));
        let enrolled = ledger.nodes.get(&name);
        // The answer to an earlier try was lost.
        if enrolled.is_some_and(|node| node.key == key) {
            return Ok(Some(name));
        }
        if state.formers.has_key(key) {
            return Err(denied("this host was removed from the cluster; run `towline-agent reset` here, then join"));
        }
        if let Some(reason) = token.spent() {
            let verb = if reason == "expired" { "has" } else { "has already been" };
            return Err(denied(format!(
                "this token for {} {verb} {reason}; make another with `towline token create`",
                token.scope
            )));
        }
        if enrolled.is_some() {
            return Err(denied(format!(
                "another host has already joined cluster {} as {name}; if that one is gone or was reset, run `towline node {} {name}`",
                self.name,
                if pool.is_some() { "remove --force" } else { "replace" }
            )));
        }
        let listed = spec.and_then(|spec| spec.nodes.get(&name));
        let promised =
            |other: &Token| other.spent().is_none() && matches!(&other.scope, TokenScope::Node(it) if *it == name);
        if pool.is_some() && (listed.is_some() || state.tokens.values().any(promised)) {
            return Err(denied(format!(
                "the name {name} is kept for a node with a token of its own; choose another with --name"
            )));
        }
        let reported: Ipv4Addr = request.address.parse().map_err(|_| denied("the node's address must be IPv4"))?;
        let address = listed.and_then(|node| node.address).unwrap_or(reported);
        if let Some(fault) = ledger.claim_fault(spec, &name, address) {
            return Err(denied(format!("{name} cannot join: {fault}")));
        }
        if spec.is_some_and(|spec| pool.is_some() && !ledger.has_spare_range(spec)) {
            return Err(denied(format!("{name} cannot join: network.podSubnet has no range left for another node")));
        }
        let facts = request.facts.clone().unwrap_or_default();
        let host = ledger
            .host_of(&name, &facts)
            .ok_or_else(|| denied(format!("Towline runs on amd64 and arm64, not on {:?}", facts.architecture)))?;

        let token = Token { used: pool.is_none(), ..token };
        let batch = Batch::default().with(format!("token/{}", request.token_id), &token)?;
        state.commit_node(batch, &name, Enrolled { key, address, pool, pod_range: None, host, originals: None })?;
        state.tokens.insert(request.token_id.clone(), token);
        tracing::info!("{}: {name} joined from {address}", self.name);
        self.wake.notify_one();
        Ok(Some(name))
    }

    pub async fn is_enrolled(&self, name: &str, key: Digest) -> bool {
        self.state.lock().await.observed.ledger.nodes.get(name).is_some_and(|node| node.key == key)
    }
}
