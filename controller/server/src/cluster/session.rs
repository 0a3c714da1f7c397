//! Agents' sessions. A node has at most one, and a slow agent delays only itself.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt, future::ready, stream};
use tokio::{
    io::DuplexStream,
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Streaming};
use towline_common::{lock, unix_millis};
use towline_plan::{
    Ledger,
    advance::{Action, Agent},
    ledger::Enrolled,
    preflight::Surveyed,
};
use towline_proto::{
    Assignment, Controllers, Digest, Empty, Facts, FromAgent, Hello, Inspect, Inspection, NodeName, OpenTunnel, Report,
    Share, Sharing, Survey, from_agent, to_agent::Kind,
};

use super::Cluster;
use crate::{
    refusal::{denied, invalid, refuse},
    store::Batch,
};

/// Three heartbeats.
const SILENCE: Duration = Duration::from_secs(45);

/// How long a session has to show that it is alive, when another claims its node.
const PING: Duration = Duration::from_secs(3);

/// Far beyond any real count, and far below where counting on would overflow.
pub(super) const MAX_ORDER: u64 = 1 << 48;

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<NodeName, Arc<Session>>>);

pub struct Session {
    instance_id: String,
    pub(super) assignment: watch::Sender<Option<Assignment>>,
    pub(super) outbox: mpsc::Sender<Kind>,
    heard: watch::Sender<()>,
    ended: CancellationToken,
    next_id: AtomicU64,
    surveys: Mutex<HashMap<u64, oneshot::Sender<Facts>>>,
    inspections: Mutex<HashMap<u64, oneshot::Sender<Inspection>>>,
    shares: Mutex<HashMap<u64, oneshot::Sender<Sharing>>>,
    tunnels: Mutex<HashMap<u64, oneshot::Sender<DuplexStream>>>,
}

impl Sessions {
    pub fn get(&self, node: &NodeName) -> Result<Arc<Session>> {
        lock(&self.0).get(node).cloned().with_context(|| format!("{node}'s agent is not connected"))
    }

    pub(super) fn end_revoked(&self, ledger: &Ledger) {
        let mut sessions = lock(&self.0);
        sessions.extract_if(|node, _| !ledger.nodes.contains_key(node)).for_each(|(_, it)| it.ended.cancel());
    }
}

impl Session {
    /// Sends a numbered request, and waits for whatever is then handed in under its number.
    async fn ask<T>(
        &self,
        pending: &Mutex<HashMap<u64, oneshot::Sender<T>>>,
        request: impl FnOnce(u64) -> Kind,
    ) -> Result<T> {
        let (id, (sender, receiver)) = (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(pending).retain(|_, sender| !sender.is_closed());
        lock(pending).insert(id, sender);
        let exchange = async { self.outbox.send(request(id)).await.ok().and(receiver.await.ok()) };
        timeout(Duration::from_secs(10), exchange).await.ok().flatten().context("the agent did not answer")
    }

    pub async fn survey(&self, survey: Survey) -> Result<Surveyed> {
        let asked = unix_millis();
        let facts = self.ask(&self.surveys, |id| Kind::Survey(Survey { id, ..survey })).await?;
        // Any time between the question and the answer is right.
        let nearest = facts.unix_millis.clamp(asked, unix_millis().max(asked));
        Ok(Surveyed { skew_millis: facts.unix_millis.saturating_sub(nearest), facts })
    }

    pub async fn inspect(&self, question: Inspect) -> Result<Inspection> {
        self.ask(&self.inspections, |id| Kind::Inspect(Inspect { id, ..question })).await
    }

    pub async fn share(&self, share: Share) -> Result<Sharing> {
        self.ask(&self.shares, |id| Kind::Share(Share { id, ..share })).await
    }

    pub async fn tunnel(&self, port: u16) -> Result<DuplexStream> {
        self.ask(&self.tunnels, |id| Kind::OpenTunnel(OpenTunnel { id, port: port.into() })).await
    }

    /// The agent has called back. Returns its end of the pipe.
    pub fn accept_tunnel(&self, id: u64) -> Option<DuplexStream> {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        lock(&self.tunnels).remove(&id)?.send(ours).ok().map(|()| theirs)
    }

    async fn is_alive(&self) -> bool {
        let mut heard = self.heard.subscribe();
        let _ = self.outbox.try_send(Kind::Ping(Empty {}));
        timeout(PING, self.ended.run_until_cancelled(heard.changed())).await.is_ok_and(|heard| heard.is_some())
    }
}

impl Cluster {
    /// Returns what to send to the agent.
    pub async fn open_session(
        self: Arc<Self>,
        (node, key): (NodeName, Digest),
        hello: Hello,
        inbox: Streaming<FromAgent>,
    ) -> Result<impl Stream<Item = Kind>> {
        if let Ok(earlier) = self.sessions.get(&node)
            && earlier.instance_id != hello.instance_id
            && earlier.is_alive().await
        {
            let message = format!(
                "another host is connected as {node}; if this one is a clone, it must join under a name of its own"
            );
            tracing::warn!("{}: refused a second host with {node}'s key", self.name);
            return Err(refuse(Code::AlreadyExists, message));
        }
        if hello.held.is_some_and(|held| held.epoch.max(held.sequence) > MAX_ORDER) {
            return Err(invalid("no controller has ever sent that assignment"));
        }
        let mut state = self.state.lock().await;
        let stored = state.observed.assigned.get(&node).map(|assigned| assigned.assignment.clone());
        // It may have been revoked since its key was checked, and would then pass for being ahead.
        if state.observed.ledger.nodes.get(&node).is_none_or(|it| it.key != key) {
            return Err(denied(format!("{node} has been removed from cluster {}", self.name)));
        }
        let rollout = &state.observed.rollout;
        if hello.held.is_some() && stored.is_none() && state.formers.has_name(&node) && !rollout.is_frozen() {
            let fix = format!("run `towline-agent reset` here and `towline node replace {node}`, then join again");
            return Err(invalid(format!("this host still holds what an earlier {node} was given; {fix}")));
        }
        let is_known = rollout.ahead.contains(&node) || rollout.skipped.contains(&node);
        if hello.held > stored.as_ref().and_then(|it| it.order) && !is_known {
            // Its table of peers is as old as its assignments, and would take routes away.
            self.peers.withdraw();
            tracing::error!("{}: {node} is ahead of this controller, so the cluster is frozen", self.name);
            let mut rollout = state.observed.rollout.clone();
            rollout.ahead.insert(node.clone());
            state.commit(Batch::default(), vec![Action::Rollout(rollout)])?;
        }
        state.observed.agents.insert(node.clone(), Agent::new(&hello));
        let (outbox, queued) = mpsc::channel(16);
        let session = Arc::new(Session {
            instance_id: hello.instance_id,
            assignment: watch::Sender::new(stored),
            outbox,
            heard: watch::Sender::default(),
            ended: CancellationToken::new(),
            next_id: AtomicU64::new(1),
            surveys: Mutex::default(),
            inspections: Mutex::default(),
            shares: Mutex::default(),
            tunnels: Mutex::default(),
        });
        lock(&self.sessions.0).insert(node.clone(), session.clone()).inspect(|earlier| earlier.ended.cancel());
        state.observed.reports.remove(&node);
        self.send_on(&state, [&node]);
        if self.shared.is_one_of_several {
            let _ =
                session.outbox.try_send(Kind::Controllers(Controllers { addresses: self.shared.addresses.clone() }));
        }
        drop(state);

        // Only the latest assignment and table matter, so an agent that reads slowly has no queue to grow.
        let assignments = WatchStream::new(session.assignment.subscribe()).filter_map(ready).map(Kind::Assignment);
        let peers = self.peers.notices().map(Kind::Notice);
        let messages = stream::select(stream::select(peers, assignments), ReceiverStream::new(queued));
        let messages = messages.take_until(session.ended.clone().cancelled_owned());
        tokio::spawn(self.clone().refresh_host(node.clone(), session.clone()));
        tokio::spawn(self.listen((node, key), session, inbox));
        Ok(messages)
    }

    async fn listen(
        self: Arc<Self>,
        (node, key): (NodeName, Digest),
        session: Arc<Session>,
        mut inbox: Streaming<FromAgent>,
    ) {
        tracing::info!("{}: {node} connected", self.name);
        while let Some(Ok(Ok(Some(message)))) =
            session.ended.run_until_cancelled(timeout(SILENCE, inbox.message())).await
        {
            session.heard.send_replace(());
            if self.shared.pace.admit(key).await.is_err() {
                break;
            }
            match message.kind {
                Some(from_agent::Kind::Report(report)) => self.take_report(&node, &session, report).await,
                Some(from_agent::Kind::Facts(facts)) => {
                    _ = lock(&session.surveys).remove(&facts.survey).map(|it| it.send(facts).is_ok())
                }
                Some(from_agent::Kind::Inspection(found)) => {
                    _ = lock(&session.inspections).remove(&found.id).map(|it| it.send(found).is_ok())
                }
                Some(from_agent::Kind::Sharing(sharing)) => {
                    _ = lock(&session.shares).remove(&sharing.id).map(|it| it.send(sharing).is_ok())
                }
                _ => {}
            }
        }
        let mut state = self.state.lock().await;
        // Unless a newer session has taken its place.
        if !session.ended.is_cancelled() {
            tracing::info!("{}: {node} disconnected", self.name);
            session.ended.cancel();
            lock(&self.sessions.0).remove(&node);
            state.observed.reports.remove(&node);
            self.wake.notify_one();
        }
    }

    async fn take_report(&self, node: &NodeName, session: &Session, mut report: Report) {
        let mut state = self.state.lock().await;
        if !session.ended.is_cancelled() {
            // A node has a say only on its own steps, or a worker could pass for etcd or an API server.
            let own: Vec<_> = state.steps_of(node).map(|step| step.name.clone()).collect();
            let removing = state.observed.assigned.get(node).map(|it| &it.assignment.remove);
            let is_ahead = state.observed.rollout.ahead.contains(node);
            report
                .steps
                .retain(|name, _| is_ahead || own.contains(name) || removing.is_some_and(|it| it.contains(name)));
            state.vault.redact(&mut report);
            state.observed.reports.insert(node.clone(), report);
            self.wake.notify_one();
        }
    }

    /// A host can come back from a reboot with another cgroup version or resolver. Later plans are rendered for that.
    async fn refresh_host(self: Arc<Self>, name: NodeName, session: Arc<Session>) -> Result<()> {
        let facts = session.survey(Survey::default()).await?.facts;
        let mut state = self.state.lock().await;
        let host = state.observed.ledger.host_of(&name, &facts);
        match state.observed.ledger.nodes.get(&name).cloned().zip(host) {
            Some((node, host)) if node.host != host => {
                state.commit_node(Batch::default(), &name, Enrolled { host, ..node })
            }
            _ => Ok(()),
        }
    }
}
