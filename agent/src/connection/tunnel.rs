//! Carries the controller's bytes to a local port, inside the connection that the agent dialled.

use std::sync::Arc;

use anyhow::{Result, ensure};
use towline_common::{dial::explain, pipe};
use towline_proto::OpenTunnel;

use super::Controller;
use crate::{converge::Node, host::Stream};

pub async fn open(OpenTunnel { id, port }: OpenTunnel, is_inspected: bool, node: Arc<Node>, controller: Controller) {
    let result = match connect(port, is_inspected, &node).await {
        Ok(stream) => relay(id, controller, stream).await,
        // A tunnel that closes at once tells the controller sooner than its time-out would.
        Err(error) => relay(id, controller, Stream::Right(tokio::io::duplex(1).0)).await.and(Err(error)),
    };
    if let Err(error) = result {
        tracing::debug!("tunnel to port {port}: {error:#}");
    }
}

async fn connect(port: u32, is_inspected: bool, node: &Node) -> Result<Stream> {
    let is_listed = node.assigned_steps().iter().any(|step| step.tunnel_ports.contains(&port));
    ensure!(is_listed || is_inspected, "no step lists that port");
    node.host.connect(u16::try_from(port)?).await
}

async fn relay(id: u64, controller: Controller, stream: Stream) -> Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    let mut request = tonic::Request::new(pipe::outgoing(reader));
    request.metadata_mut().insert("tunnel", id.into());
    pipe::incoming(controller.client().tunnel(request).await.map_err(explain)?.into_inner(), writer).await;
    Ok(())
}
