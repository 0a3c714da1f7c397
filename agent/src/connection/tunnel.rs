//! Carries the controller's bytes to a local port, inside the connection that the agent dialled.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Result, ensure};
use tokio::net::TcpStream;
use towline_common::{dial::explain, pipe};
use towline_proto::OpenTunnel;

use super::Controller;
use crate::converge::Node;

pub async fn open(OpenTunnel { id, port }: OpenTunnel, is_inspected: bool, node: Arc<Node>, controller: Controller) {
    let result = match connect(port, is_inspected, &node).await {
        Ok(stream) => {
            let (reader, writer) = stream.into_split();
            relay(id, &controller, reader, writer).await
        }
        // A tunnel that closes at once tells the controller sooner than its time-out would.
        Err(error) => relay(id, &controller, tokio::io::empty(), tokio::io::sink()).await.and(Err(error)),
    };
    if let Err(error) = result {
        tracing::debug!("tunnel to port {port}: {error:#}");
    }
}

async fn connect(port: u32, is_inspected: bool, node: &Node) -> Result<TcpStream> {
    let is_listed = node.assigned_steps().iter().any(|step| step.tunnel_ports.contains(&port));
    ensure!(is_listed || is_inspected, "no step lists that port");
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, u16::try_from(port)?)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn relay(
    id: u64,
    controller: &Controller,
    reader: impl tokio::io::AsyncRead + Send + 'static,
    writer: impl tokio::io::AsyncWrite + Unpin,
) -> Result<()> {
    let mut request = tonic::Request::new(pipe::outgoing(reader));
    request.metadata_mut().insert("tunnel", id.into());
    pipe::incoming(controller.client().tunnel(request).await.map_err(explain)?.into_inner(), writer).await;
    Ok(())
}
