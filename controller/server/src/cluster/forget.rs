//! Hosts that were nodes once. Their keys stay revoked, and nothing that was made for one serves the next of its name.

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::{Context, Result};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};
use tonic::{Status, Streaming};
use towline_plan::{
    Target,
    ledger::{Amendment, Move},
};
use towline_proto::{Assignment, Digest, FromAgent, Leave, NodeName, Order, ToAgent, from_agent, to_agent};

use super::{Cluster, State, TokenScope, session::MAX_ORDER, tokens::Token};
use crate::{
    refusal::{denied, invalid},
    store::{Batch, Records},
};

/// Outranks whatever a host holds.
const LAST_ORDER: Order = Order { epoch: MAX_ORDER, sequence: MAX_ORDER };

#[derive(Clone, Serialize, Deserialize)]
pub struct Former {
    name: NodeName,
    /// Of its member of etcd.
    member: Option<Ipv4Addr>,
    is_clean: bool,
    /// The steps for its name in the plans up to this one, and in the annexes before this one, were its own.
    plan: u64,
    annex: u64,
}

#[derive(Default)]
pub struct Formers {
    by_key: BTreeMap<Digest, Former>,
    /// The plan and annex of the latest under each name.
    marks: BTreeMap<NodeName, (u64, u64)>,
}

impl Formers {
    pub fn load(records: &mut Records) -> Result<Self> {
        let mut formers = Self::default();
        records.list::<Digest, Former>("former")?.into_iter().for_each(|(key, former)| formers.add(key, former));
        Ok(formers)
    }

    fn add(&mut self, key: Digest, former: Former) {
        let mark = self.marks.entry(former.name.clone()).or_default();
        *mark = (former.plan, former.annex).max(*mark);
        self.by_key.insert(key, former);
    }

    pub fn has_key(&self, key: Digest) -> bool {
        self.by_key.contains_key(&key)
    }

    pub fn has_name(&self, name: &NodeName) -> bool {
        self.marks.contains_key(name)
    }

    /// Whether a step of a plan, as published or from an annex, was rendered for a host that has been forgotten.
    pub fn owned(&self, target: &Target, step: &str, plan: u64, annex: Option<u64>) -> bool {
        let mark = target.node_of(step).and_then(|name| self.marks.get(name));
        mark.is_some_and(|mark| annex.map_or(plan <= mark.0, |annex| annex < mark.1))
    }
}

impl State {
    /// Adds to `batch` what else goes with the nodes that these amendments forget.
    pub(super) fn write_formers(&self, batch: &mut Batch, amendments: &[&Amendment]) -> Result<Vec<(Digest, Former)>> {
        let (ledger, mut formers) = (&self.observed.ledger, Vec::new());
        for change in amendments.iter().filter_map(|it| it.as_move()) {
            let Move::Forget(name, key) = change else { continue };
            if ledger.nodes.get(name).is_none_or(|it| it.key != *key) {
                continue;
            }
            let departure = self.observed.reports.get(name).and_then(|it| it.departure.as_ref());
            let former = Former {
                name: name.clone(),
                member: ledger.etcd.as_ref().and_then(|it| it.members.get(name).copied()),
                is_clean: departure.is_some_and(|it| it.done),
                plan: self.history.latest(),
                annex: self.history.next_annex(),
            };
            batch.put(format!("former/{key}"), &former)?;
            batch.delete(format!("assigned/{name}"));
            for (id, token) in self.tokens.iter().filter(|(_, token)| is_live_for(token, name)) {
                batch.put(format!("token/{id}"), &Token { revoked: true, ..token.clone() })?;
            }
            formers.push((*key, former));
        }
        Ok(formers)
    }

    /// Once that batch is stored.
    pub(super) fn take_formers(&mut self, formers: Vec<(Digest, Former)>) {
        for (key, former) in formers {
            let name = &former.name;
            self.tokens.values_mut().filter(|token| is_live_for(token, name)).for_each(|token| token.revoked = true);
            let plans = self.plans.iter_mut().flat_map(|it| [&mut it.active].into_iter().chain(&mut it.queued));
            plans.for_each(|plan| plan.forget(name));
            self.formers.add(key, former);
        }
    }
}

fn is_live_for(token: &Token, name: &NodeName) -> bool {
    !token.used && matches!(&token.scope, TokenScope::Node(it) if it == name)
}

impl Cluster {
    pub async fn is_revoked(&self, key: Digest) -> bool {
        self.state.lock().await.formers.has_key(key)
    }

    /// All that a revoked host is ever told: to clean itself, if it left without. Its certificates for Kubernetes and
    /// etcd would otherwise go on working. One that etcd still has as a member is left running, for the quorum's sake.
    pub async fn farewell(
        &self,
        key: Digest,
        mut inbox: Streaming<FromAgent>,
    ) -> Result<BoxStream<'static, Result<ToAgent, Status>>> {
        let Ok(Some(FromAgent { kind: Some(from_agent::Kind::Hello(hello)) })) = inbox.message().await else {
            return Err(invalid("a session starts with a hello"));
        };
        let state = self.state.lock().await;
        let former = state.formers.by_key.get(&key).context("no such host")?;
        let is_needed = former.member.is_some_and(|it| state.observed.ledger.turnover.retired.contains(&it));
        if former.is_clean || hello.held >= Some(LAST_ORDER) || is_needed || state.observed.rollout.is_frozen() {
            return Err(denied(format!(
                "this host was {} in cluster {}, and has been removed",
                former.name, self.name
            )));
        }
        tracing::info!("{}: the host that was {} is back, and is told to clean itself", self.name, former.name);
        let assignment = Assignment { order: Some(LAST_ORDER), leave: Some(Leave {}), ..Assignment::default() };
        Ok(stream::iter([Ok(ToAgent { kind: Some(to_agent::Kind::Assignment(assignment)) })]).boxed())
    }
}
