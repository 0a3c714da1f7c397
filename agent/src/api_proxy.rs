//! A loopback balancer in front of the API servers. It passes bytes, so TLS runs end to end.
//!
//! Servers are checked when a connection needs one, not on a timer: clients hold their connections for hours, and
//! thousands of idle nodes should cost the API servers nothing.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    time::{self, Instant},
};
use towline_common::{backoff::Backoff, lock};
use towline_proto::{ClientTls, HttpProbe};

use crate::{peers, probe};

/// How long a check holds. Well under the time that an API server goes on serving after it stops being ready.
const FRESH: Duration = Duration::from_millis(250);

/// The head start that each server has over the next, so that a dead one costs little.
const STAGGER: Duration = Duration::from_millis(50);

/// How long a connection waits for a ready server before it takes any that answers.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    listen: SocketAddr,
    /// The path that answers 200 on a server that is ready
    #[arg(long)]
    health_path: String,
    #[arg(long)]
    ca: String,
    #[arg(long)]
    certificate: String,
    #[arg(long)]
    key: String,
}

/// When a server was last checked, and whether it was ready.
type Check = tokio::sync::Mutex<Option<(Instant, bool)>>;

struct Balancer {
    probe: HttpProbe,
    checks: Mutex<HashMap<String, Arc<Check>>>,
}

pub async fn serve(Args { listen, health_path, ca, certificate, key }: Args) -> Result<()> {
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let probe = HttpProbe { endpoint: String::new(), path: health_path, tls: Some(ClientTls { ca, certificate, key }) };
    let balancer = Arc::new(Balancer { probe, checks: Mutex::default() });
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(balancer.clone().relay(client))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                time::sleep(FRESH).await;
            }
        }
    }
}

impl Balancer {
    async fn relay(self: Arc<Self>, mut client: TcpStream) {
        // A client that closes without a word, as a port check does, needs no server.
        if !client.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
            return;
        }
        match self.choose().await {
            Ok(mut server) => {
                let _ = client.set_nodelay(true);
                let _ = copy_bidirectional(&mut client, &mut server).await;
            }
            Err(error) => tracing::warn!("{error:#}"),
        }
    }

    async fn choose(&self) -> Result<TcpStream> {
        let (deadline, mut backoff) = (Instant::now() + PATIENCE, Backoff::up_to(FRESH));
        while Instant::now() < deadline {
            if let Some(server) = self.race(true).await? {
                return Ok(server);
            }
            backoff.wait().await;
        }
        self.race(false).await?.context("no API server can be reached")
    }

    async fn race(&self, must_be_ready: bool) -> Result<Option<TcpStream>> {
        let mut servers = peers::read()?.api_servers;
        fastrand::shuffle(&mut servers);
        let attempt = |(server, turn): (String, u32)| async move {
            time::sleep(STAGGER * turn).await;
            if must_be_ready && !self.is_ready(&server).await { None } else { connect(&server).await.ok() }
        };
        let attempts: FuturesUnordered<_> = servers.into_iter().zip(0..).map(attempt).collect();
        Ok(attempts.filter_map(std::future::ready).next().await)
    }

    /// Connections that arrive together share one check.
    async fn is_ready(&self, server: &str) -> bool {
        let check = lock(&self.checks).entry(server.into()).or_default().clone();
        let mut check = check.lock().await;
        if let Some((_, ready)) = check.filter(|(at, _)| at.elapsed() < FRESH) {
            return ready;
        }
        let ready = probe::get(&HttpProbe { endpoint: server.into(), ..self.probe.clone() }).await.is_ok();
        *check = Some((Instant::now(), ready));
        ready
    }
}

async fn connect(server: &str) -> Result<TcpStream> {
    let stream = time::timeout(Duration::from_secs(2), TcpStream::connect(server)).await??;
    stream.set_nodelay(true)?;
    // A server that loses power says nothing. Its clients must move well before their nodes' leases run out.
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &5)?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &2)?;
    setsockopt(&stream, sockopt::TcpUserTimeout, &10_000)?;
    Ok(stream)
}
