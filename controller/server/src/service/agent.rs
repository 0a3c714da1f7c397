//! What a node may ask for: its own steps, and only the secrets, certificates and artifacts that those name.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Extensions, Request, Status, Streaming};
use towline_common::{identity::Principal, pipe};
use towline_plan::blob::Blob;
use towline_proto::{
    Certificate, Chunk, Digest, Digests, DownloadRequest, Empty, FromAgent, NodeName, PeersChange, PeersRequest,
    Progress, Retention, Route, SecretRequest, SecretValue, SignRequest, StepBytes, ToAgent, agent_server::Agent,
    from_agent, progress,
};

use super::{Answer, Messages};
use crate::{
    cluster::Cluster,
    controller::Controller,
    listener::Caller,
    pki,
    refusal::{answer, denied, invalid, refuse},
};

/// An enrolled node, calling with the key that it enrolled with.
struct Node {
    cluster: Arc<Cluster>,
    name: NodeName,
    key: Digest,
}

impl Controller {
    async fn node(&self, extensions: &Extensions) -> Result<Node> {
        let Some(Caller { principal: Principal::Node { cluster, node }, key }) = extensions.get() else {
            return Err(denied("this call needs a node's certificate"));
        };
        self.shared.pace.admit(*key).await?;
        match self.get(cluster) {
            Some(cluster) if cluster.is_enrolled(node, *key).await => {
                Ok(Node { cluster, name: node.clone(), key: *key })
            }
            _ => Err(denied(format!("the controller has no node {node} with this key in cluster {cluster}"))),
        }
    }

    async fn as_node<R, T, F: Future<Output = Result<T>>>(
        &self,
        request: Request<R>,
        call: impl FnOnce(Node, R) -> F,
    ) -> Answer<T> {
        let (_, extensions, request) = request.into_parts();
        answer(async { call(self.node(&extensions).await?, request).await }.await)
    }
}

#[tonic::async_trait]
impl Agent for Controller {
    type SessionStream = Messages<ToAgent>;
    type LocateStream = Messages<Route>;
    type DownloadStream = Messages<Chunk>;
    type TunnelStream = Messages<Chunk>;

    async fn session(&self, request: Request<Streaming<FromAgent>>) -> Answer<Messages<ToAgent>> {
        if let Some(Caller { principal: Principal::Node { cluster, .. }, key }) = request.extensions().get()
            && let Some(cluster) = self.get(cluster)
            && cluster.is_revoked(*key).await
        {
            let key = *key;
            return answer(cluster.farewell(key, request.into_inner()).await);
        }
        self.as_node(request, Node::session).await
    }

    async fn get_steps(&self, request: Request<Digests>) -> Answer<StepBytes> {
        self.as_node(request, Node::steps).await
    }

    async fn get_peers(&self, request: Request<PeersRequest>) -> Answer<PeersChange> {
        self.as_node(request, |node, request| async move {
            let change = node.cluster.peers.change_from(request.held.parse().ok());
            change.ok_or_else(|| refuse(Code::FailedPrecondition, "the controller has no current table of peers"))
        })
        .await
    }

    async fn get_secret(&self, request: Request<SecretRequest>) -> Answer<SecretValue> {
        self.as_node(request, Node::secret).await
    }

    async fn sign(&self, request: Request<SignRequest>) -> Answer<Certificate> {
        self.as_node(request, Node::sign).await
    }

    async fn locate(&self, request: Request<Streaming<Progress>>) -> Answer<Messages<Route>> {
        self.as_node(request, Node::locate).await
    }

    async fn get_retention(&self, request: Request<Empty>) -> Answer<Retention> {
        self.as_node(request, |node, _| async move { node.cluster.retention(&node.name).await }).await
    }

    async fn download(&self, request: Request<DownloadRequest>) -> Answer<Messages<Chunk>> {
        self.as_node(request, Node::download).await
    }

    async fn tunnel(&self, request: Request<Streaming<Chunk>>) -> Answer<Messages<Chunk>> {
        let id = request.metadata().get("tunnel").and_then(|id| id.to_str().ok()?.parse().ok());
        self.as_node(request, |node, chunks| std::future::ready(node.tunnel(id, chunks))).await
    }
}

impl Node {
    async fn session(self, mut inbox: Streaming<FromAgent>) -> Result<Messages<ToAgent>> {
        let Ok(Some(FromAgent { kind: Some(from_agent::Kind::Hello(hello)) })) = inbox.message().await else {
            return Err(invalid("a session starts with a hello"));
        };
        let messages = self.cluster.open_session((self.name, self.key), hello, inbox).await?;
        Ok(messages.map(|kind| Ok(ToAgent { kind: Some(kind) })).boxed())
    }

    async fn steps(self, Digests { mut digests }: Digests) -> Result<StepBytes> {
        let state = self.cluster.state.lock().await;
        digests.truncate(state.steps_of(&self.name).count().max(1));
        let steps = digests.iter().map(|digest| Ok(state.step_of(&self.name, digest)?.bytes().to_vec()));
        Ok(StepBytes { steps: steps.collect::<Result<_>>()? })
    }

    async fn secret(self, request: SecretRequest) -> Result<SecretValue> {
        let state = self.cluster.state.lock().await;
        let secret =
            state.step_of(&self.name, &request.step)?.secrets().find(|it| Some(*it) == request.secret.as_ref());
        Ok(SecretValue {
            value: state.vault.file(secret.ok_or_else(|| denied("that step does not refer to that secret"))?)?,
        })
    }

    async fn sign(self, request: SignRequest) -> Result<Certificate> {
        let (key, state) = (pki::requested_key(&request.request)?, self.cluster.state.lock().await);
        let credential = state
            .step_of(&self.name, &request.step)?
            .credentials()
            .find(|it| it.certificate_path == request.certificate_path);
        let credential = credential.ok_or_else(|| denied("that step does not call for that certificate"))?;
        let authority =
            state.vault.authority(&state.observed.ledger.keys, credential.authority(), credential.signer)?;
        Ok(Certificate { pem: authority.sign(&key, credential, state.lifetime().0)?, trust: String::new() })
    }

    async fn locate(self, mut progress: Streaming<Progress>) -> Result<Messages<Route>> {
        let Ok(Some(Progress { kind: Some(progress::Kind::Wanted(sha256)) })) = progress.message().await else {
            return Err(invalid("a download starts with the digest that is wanted"));
        };
        let (digest, blob) = self.wanted(&sha256).await?;
        if let Some(route) = self.cluster.route_upstream(blob.as_ref()).await? {
            return Ok(stream::iter([Ok(route)]).boxed());
        }
        self.obtain(digest, blob.as_ref()).await?;
        let (route, transfer) = self.cluster.route(self.name, digest).await?;
        let ending = stream::iter(transfer.map(|it| it.follow(progress))).filter_map(|following| async move {
            following.await;
            None
        });
        Ok(stream::iter([Ok(route)]).chain(ending).boxed())
    }

    async fn download(self, DownloadRequest { sha256, offset }: DownloadRequest) -> Result<Messages<Chunk>> {
        if let Some(snapshot) = self.cluster.permitted_snapshot(&self.name, &sha256).await? {
            return Ok(super::etcd::send(snapshot));
        }
        let (digest, blob) = self.wanted(&sha256).await?;
        self.obtain(digest, blob.as_ref()).await?;
        let chunks = self.cluster.shared.artifacts.read(digest, offset)?;
        Ok(chunks.map_err(|error| Status::internal(error.to_string())).boxed())
    }

    /// A blob that this node may have, with its origin if a current plan gives one.
    async fn wanted(&self, sha256: &str) -> Result<(Digest, Option<Blob>)> {
        let state = self.cluster.state.lock().await;
        if !state.steps_of(&self.name).any(|step| step.blobs().any(|it| it == sha256)) {
            return Err(denied(format!("none of {}'s steps uses that artifact", self.name)));
        }
        let digest = sha256.parse()?;
        Ok((digest, state.blob(digest)))
    }

    /// Waits until the controller holds it.
    async fn obtain(&self, digest: Digest, blob: Option<&Blob>) -> Result<()> {
        if let Some(blob) = blob {
            self.cluster.fetch(blob).await.map_err(|error| refuse(Code::FailedPrecondition, error.to_string()))?;
        }
        if !self.cluster.shared.artifacts.holds(digest) {
            return Err(refuse(Code::FailedPrecondition, "the controller has not downloaded it"));
        }
        Ok(())
    }

    fn tunnel(self, id: Option<u64>, chunks: Streaming<Chunk>) -> Result<Messages<Chunk>> {
        let stream = id.and_then(|id| self.cluster.sessions.get(&self.name).ok()?.accept_tunnel(id));
        let (reader, writer) =
            tokio::io::split(stream.ok_or_else(|| denied("the controller is not waiting for that tunnel"))?);
        tokio::spawn(pipe::incoming(chunks, writer));
        // The controller's certificate is made for the connection, and the API server checks its expiry on each request.
        Ok(pipe::outgoing(reader).take_until(tokio::time::sleep(pki::YEAR / 2)).map(Ok).boxed())
    }
}
