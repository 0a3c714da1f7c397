//! Reaches an API server or etcd inside an agent's own connection. TLS runs end to end, so the agent sees only bytes.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::{io::DuplexStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;
use towline_plan::render;
use towline_proto::{Authority, NodeName};

use crate::cluster::Cluster;

#[derive(Clone, Copy)]
pub enum Service {
    Etcd,
    Api,
    ControllerManager,
}

/// An HTTP/2 client that connects on first use, and again whenever it has to: to `node`, or else to any API server
/// that is healthy.
pub fn channel(cluster: &Arc<Cluster>, service: Service, node: Option<NodeName>) -> Channel {
    open(cluster, service, node, None)
}

/// The same with `tls`, if given, in place of the ledger's keys: a cluster that is not adopted yet has others.
pub fn open(cluster: &Arc<Cluster>, service: Service, node: Option<NodeName>, tls: Option<ClientConfig>) -> Channel {
    let cluster = cluster.clone();
    let connector = tower::service_fn(move |_| {
        let connecting = timeout(Duration::from_secs(3), connect(cluster.clone(), service, node.clone(), tls.clone()));
        async move { connecting.await.context("no answer through the tunnel")?.map(TokioIo::new) }
    });
    let endpoint = Endpoint::from_static("https://127.0.0.1");
    let endpoint =
        endpoint.http2_keep_alive_interval(Duration::from_secs(5)).keep_alive_timeout(Duration::from_secs(5));
    endpoint.connect_with_connector_lazy(connector)
}

pub fn client(cluster: &Arc<Cluster>, service: Service, node: Option<NodeName>) -> kube::Client {
    speak(channel(cluster, service, node))
}

pub fn speak(service: Channel) -> kube::Client {
    kube::Client::new(
        service.map_request(|request: http::Request<kube::client::Body>| request.map(tonic::body::Body::new)),
        "default",
    )
}

async fn connect(
    cluster: Arc<Cluster>,
    service: Service,
    node: Option<NodeName>,
    tls: Option<ClientConfig>,
) -> Result<TlsStream<DuplexStream>> {
    let (authority, port) = match service {
        Service::Etcd => (Authority::Etcd, render::ETCD_PORT),
        Service::ControllerManager => (Authority::Kubernetes, render::CONTROLLER_MANAGER_PORT),
        Service::Api => (Authority::Kubernetes, render::API_PORT),
    };
    let (node, mut tls) = {
        let state = cluster.state.lock().await;
        let node =
            node.or_else(|| fastrand::choice(state.serving(render::APISERVER))).context("no API server is healthy")?;
        (node, tls.map_or_else(|| state.vault.client(&state.observed.ledger.keys, authority), Ok)?)
    };
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let stream = cluster.sessions.get(&node)?.tunnel(port).await?;
    // The API servers that kubeadm sets up do not answer to loopback's address.
    let name = if matches!(service, Service::Api) { "kubernetes".try_into()? } else { Ipv4Addr::LOCALHOST.into() };
    let handshake = TlsConnector::from(Arc::new(tls)).connect(name, stream);
    handshake.await.with_context(|| format!("port {port} on {node} does not answer"))
}
