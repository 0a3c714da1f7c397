//! What stands in for a cluster's machines: hosts in memory, and the etcd and API server that they seem to run.

mod api;
mod etcd;
mod host;

use std::{convert::Infallible, sync::Arc};

pub use api::Api;
pub use host::Memory;
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

/// Answers the HTTP/2 requests of one connection.
pub async fn serve<F: Future<Output = http::Response<Body>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    tls: Arc<ServerConfig>,
    answer: impl Fn(http::Request<Incoming>) -> F + Clone + Send + 'static,
) -> anyhow::Result<()> {
    let stream = TokioIo::new(TlsAcceptor::from(tls).accept(stream).await?);
    let service = tower::service_fn(move |request| {
        let answering = answer(request);
        async move { Ok::<_, Infallible>(answering.await) }
    });
    Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, TowerToHyperService::new(service)).await?)
}
