//! Accepts connections, and marks each request with whom its certificate names.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustls::{ServerConfig, ServerConnection};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time,
};
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tower::ServiceExt;
use towline_common::{dial, identity::Principal};
use towline_proto::Digest;

use crate::controller::Shared;

/// The holder of a certificate that Towline's CA signed.
#[derive(Clone)]
pub struct Caller {
    pub principal: Principal,
    pub key: Digest,
}

/// With room for as many agents as the host allows, all calling at once.
pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(u16::MAX.into())?)
}

/// Never returns.
pub async fn accept(listener: &TcpListener, tls: ServerConfig, routes: &Routes, shared: &Arc<Shared>) {
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    loop {
        match listener.accept().await {
            Ok((stream, from)) => {
                let connection = serve(stream, acceptor.clone(), routes.clone(), shared.clone());
                tokio::spawn(async move { connection.await.inspect_err(|error| tracing::debug!("{from}: {error:#}")) });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, acceptor: TlsAcceptor, routes: Routes, shared: Arc<Shared>) -> Result<()> {
    stream.set_nodelay(true)?;
    let whole_frames = |tls: &mut ServerConnection| tls.set_buffer_limit(Some(dial::FRAME as usize));
    let stream = time::timeout(Duration::from_secs(10), acceptor.accept_with(stream, whole_frames)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let caller = certificate.and_then(|der| {
        let (principal, key) = Principal::of(der)?;
        Some((Caller { principal, key }, shared.trust.admit(der, key)?))
    });
    let generation = caller.as_ref().map(|(_, generation)| *generation);
    // A stranger has time to enrol, and anyone else stays for as long as their CA does.
    let ended = async {
        match generation {
            Some(generation) => shared.trust.dropped(generation).await,
            None => time::sleep(Duration::from_secs(60)).await,
        }
    };
    let service = routes.map_request(move |mut request: http::Request<hyper::body::Incoming>| {
        if let Some((caller, generation)) = &caller {
            request.extensions_mut().insert(*generation);
            request.extensions_mut().insert(caller.clone());
        }
        request
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).max_concurrent_streams(64).max_frame_size(dial::FRAME);
    builder.keep_alive_interval(Duration::from_secs(20)).keep_alive_timeout(Duration::from_secs(15));
    tokio::select! {
        served = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)) => Ok(served?),
        () = ended => Ok(()),
    }
}
