//! The least that the same connections can cost: a tonic server that only broadcasts, and clients that only reply.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use http::uri::PathAndQuery;
use hyper::body::Incoming;
use rustls::server::WebPkiClientVerifier;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    sync::{Semaphore, mpsc, watch},
};
use tokio_stream::wrappers::{UnboundedReceiverStream, WatchStream};
use tonic::{Request, Response, Status, Streaming, body::Body, client, server, transport::Channel};
use tonic_prost::ProstCodec;
use towline_common::{
    dial::dial,
    identity::{Credentials, Key},
    tls,
};
use towline_proto::Empty;

use crate::simulated::serve;

/// Below the listener's backlog.
const DIALLING_AT_ONCE: usize = 100;
const ROUNDS: usize = 5;

pub struct Bare {
    pub handshakes: Duration,
    pub broadcast: Duration,
}

struct Hub {
    rounds: watch::Sender<()>,
    /// One permit for each reply.
    replies: Semaphore,
}

/// Each agent's own certificate is presented and verified.
async fn connect(address: SocketAddr, trust: &str, agents: Vec<Credentials>) -> Result<(Duration, Vec<Channel>)> {
    let (addresses, began) = (Arc::new([address.to_string()]), Instant::now());
    let dialling = stream::iter(agents).map(|it| {
        let (addresses, trust) = (addresses.clone(), trust.to_owned());
        tokio::spawn(async move {
            dial(&*addresses, tls::mutual(trust.as_bytes(), it.certificate.as_bytes(), &it.key)?).await
        })
    });
    let channels = dialling.buffer_unordered(DIALLING_AT_ONCE).map(|it| anyhow::Ok(it??.channel)).try_collect().await?;
    Ok((began.elapsed(), channels))
}

async fn reply(channel: Channel) -> Result<()> {
    let (mut grpc, (replies, queued)) = (client::Grpc::new(channel), mpsc::unbounded_channel());
    grpc.ready().await?;
    let request = Request::new(UnboundedReceiverStream::new(queued));
    let called =
        grpc.streaming(request, PathAndQuery::from_static("/bare/Echo"), ProstCodec::<Empty, Empty>::default());
    let mut rounds = called.await?.into_inner();
    while let Some(round) = rounds.message().await? {
        replies.send(round)?;
    }
    Ok(())
}

/// The server runs in a process of its own, as the controller does.
pub async fn measure(agents: Vec<Credentials>) -> Result<Bare> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args([
        "--nodes",
        &agents.len().to_string(),
        &format!("--bare-server={}", agents.first().context("no agents")?.trust),
    ]);
    let mut server = command.stdout(std::process::Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut said = BufReader::new(server.stdout.take().context("no pipe")?).lines();
    let (address, trust): (SocketAddr, String) = serde_json::from_str(&said.next_line().await?.unwrap_or_default())?;
    let (handshakes, channels) = connect(address, &trust, agents).await?;
    channels.into_iter().for_each(|channel| drop(tokio::spawn(reply(channel))));
    Ok(Bare { handshakes, broadcast: serde_json::from_str(&said.next_line().await?.unwrap_or_default())? })
}

/// Prints its address and certificate, and then the median time from a broadcast to the last reply.
pub async fn serve_and_time(clients: u32, trust: &str) -> Result<()> {
    let key = Key::generate()?;
    let certificate = rcgen::CertificateParams::new([tls::CONTROLLER_NAME.into()])?.self_signed(&key.pair()?)?.pem();
    let verifier = WebPkiClientVerifier::builder_with_provider(tls::roots(trust.as_bytes())?.into(), tls::provider());
    let tls = Arc::new(tls::server(&certificate, &key, verifier.build()?)?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", serde_json::to_string(&(listener.local_addr()?, certificate))?);
    let hub = Arc::new(Hub { rounds: watch::Sender::default(), replies: Semaphore::new(0) });
    for _ in 0..clients {
        let (stream, hub) = (listener.accept().await?.0, hub.clone());
        stream.set_nodelay(true)?;
        tokio::spawn(serve(stream, tls.clone(), move |request| hub.clone().answer(request)));
    }
    // Each stream begins with a round of its own.
    hub.replies.acquire_many(clients).await?.forget();
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        hub.rounds.send_replace(());
        hub.replies.acquire_many(clients).await?.forget();
        times.push(began.elapsed());
    }
    times.sort();
    println!("{}", serde_json::to_string(&times[ROUNDS / 2])?);
    Ok(())
}

impl Hub {
    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> http::Response<Body> {
        let call = tower::service_fn(|request: Request<Streaming<Empty>>| {
            let hub = self.clone();
            tokio::spawn(request.into_inner().for_each(move |_| {
                hub.replies.add_permits(1);
                ready(())
            }));
            ready(Ok::<_, Status>(Response::new(WatchStream::new(self.rounds.subscribe()).map(|()| Ok(Empty {})))))
        });
        server::Grpc::new(ProstCodec::default()).streaming(call, request).await
    }
}
