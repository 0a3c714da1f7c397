//! The calls that staging makes on the controller.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Response, Status, transport::Channel};
use towline_common::{
    cache::{self, Body, Source},
    dial::explain,
    identity::{Credentials, Key},
};
use towline_proto::{
    Credential, Digest, Digests, DownloadRequest, Empty, PeersChange, PeersRequest, Progress, Retention, Route,
    SealedStep, SecretRef, SecretRequest, SignRequest, agent_client::AgentClient, progress,
};

#[derive(Clone)]
pub struct Controller {
    credentials: Arc<Credentials>,
    channel: Channel,
}

/// Marks a failure that lies with the controller or the way to it, and not with this host.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Unanswered(pub anyhow::Error);

impl Controller {
    pub async fn dial(credentials: Credentials) -> Result<Self> {
        let channel = crate::proxy::dial(&credentials.controllers, credentials.tls()?).await?.channel;
        Ok(Self { credentials: credentials.into(), channel })
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn client(&self) -> AgentClient<Channel> {
        AgentClient::new(self.channel.clone()).max_decoding_message_size(64 << 20)
    }

    pub async fn steps(&self, digests: &[Digest]) -> Result<Vec<SealedStep>> {
        let request = Digests { digests: digests.iter().map(Digest::to_string).collect() };
        let bytes = answer(self.client().get_steps(request)).await?.steps;
        let steps = bytes.into_iter().map(SealedStep::open).collect::<Result<Vec<_>, _>>()?;
        ensure!(steps.iter().map(SealedStep::digest).eq(digests.iter().copied()), "the controller sent other steps");
        Ok(steps)
    }

    pub async fn peers(&self, held: Option<Digest>) -> Result<PeersChange> {
        Ok(answer(self.client().get_peers(PeersRequest { held: held.map(String::from).unwrap_or_default() })).await?)
    }

    pub async fn secret(&self, step: Digest, secret: &SecretRef) -> Result<Vec<u8>> {
        let request = SecretRequest { step: step.to_string(), secret: Some(secret.clone()) };
        Ok(answer(self.client().get_secret(request)).await?.value)
    }

    pub async fn sign(&self, step: Digest, credential: &Credential, key: &Key) -> Result<String> {
        let certificate_path = credential.certificate_path.clone();
        let request = SignRequest { step: step.to_string(), certificate_path, request: key.request()? };
        Ok(answer(self.client().sign(request)).await?.pem)
    }

    pub async fn retention(&self) -> Result<Retention> {
        Ok(answer(self.client().get_retention(Empty {})).await?)
    }

    /// Waits for a source. The call lasts as long as the future that comes with the route, which ends once the
    /// controller has heard all that it wants to.
    pub async fn locate(
        &self,
        told: mpsc::UnboundedReceiver<progress::Kind>,
    ) -> Result<(Route, impl Future<Output = ()> + use<>), cache::Error> {
        let progress = UnboundedReceiverStream::new(told).map(|kind| Progress { kind: Some(kind) });
        let mut routes = match self.client().locate(progress).await {
            Ok(response) => response.into_inner().boxed(),
            // An older controller serves everything itself.
            Err(status) if status.code() == Code::Unimplemented => futures_util::stream::empty().boxed(),
            Err(status) => return Err(failure(status)),
        };
        let route = routes.try_next().await.map_err(failure)?.unwrap_or_default();
        Ok((route, async move { drop(routes.next().await) }))
    }

    pub fn artifact(&self, digest: Digest) -> impl Source {
        Download { credentials: self.credentials.clone(), digest }
    }
}

async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Unanswered> {
    let late = |_| Err(Status::deadline_exceeded("the controller did not answer in 30 s"));
    let result = tokio::time::timeout(Duration::from_secs(30), call).await.unwrap_or_else(late);
    result.map(Response::into_inner).map_err(|status| Unanswered(explain(status)))
}

struct Download {
    credentials: Arc<Credentials>,
    digest: Digest,
}

impl Source for Download {
    async fn open(&self, offset: u64) -> Result<Body, cache::Error> {
        // A connection of its own: heartbeats do not queue behind it, and its buffers go when it ends.
        let controller = Controller::dial((*self.credentials).clone()).await;
        let controller = controller.map_err(|error| cache::Error::Interrupted(error.to_string()))?;
        let response = controller.client().download(DownloadRequest { sha256: self.digest.to_string(), offset }).await;
        let chunks = response.map_err(failure)?.into_inner().map_ok(|chunk| chunk.data).map_err(failure);
        Ok(Body { offset, chunks: chunks.boxed() })
    }
}

fn failure(status: Status) -> cache::Error {
    let refused = matches!(status.code(), Code::PermissionDenied | Code::FailedPrecondition);
    let message = explain(status).to_string();
    if refused { cache::Error::Refused(message) } else { cache::Error::Interrupted(message) }
}
