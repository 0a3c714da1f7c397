//! Runs probes. They are data, so nothing here knows what it is probing.

use std::{fs, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use towline_common::{identity::Key, tls};
use towline_proto::{ClientTls, Dependency, HttpProbe, Probe, probe::Kind};

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn run(probe: &Probe) -> Result<()> {
    match probe.kind.as_ref().context("the probe is of an unknown kind")? {
        Kind::Http(http) => get(http).await,
        Kind::Tcp(endpoint) => in_time(async { Ok(TcpStream::connect(endpoint).await.map(drop)?) })
            .await
            .with_context(|| format!("connect to {endpoint}")),
        Kind::Deployment(_) => bail!("only the controller probes a Deployment"),
    }
}

/// Returns as soon as enough of the probes have passed.
pub async fn dependency(dependency: &Dependency) -> Result<()> {
    let mut probes: FuturesUnordered<_> = dependency.probes.iter().map(run).collect();
    let (mut passed, mut error) = (0, anyhow!("too few of its members are known"));
    while passed < dependency.at_least {
        match probes.next().await {
            Some(Ok(())) => passed += 1,
            Some(Err(latest)) => error = latest,
            None => return Err(error.context(format!("waiting for {}", dependency.name))),
        }
    }
    Ok(())
}

pub async fn get(probe: &HttpProbe) -> Result<()> {
    let request = async {
        let endpoint: SocketAddr = probe.endpoint.parse()?;
        let stream = TcpStream::connect(endpoint).await?;
        stream.set_nodelay(true)?;
        match &probe.tls {
            Some(files) => exchange(probe, connector(files)?.connect(endpoint.ip().into(), stream).await?).await,
            None => exchange(probe, stream).await,
        }
    };
    let scheme = if probe.tls.is_some() { "https" } else { "http" };
    in_time(request).await.with_context(|| format!("GET {scheme}://{}{}", probe.endpoint, probe.path))
}

async fn in_time(work: impl Future<Output = Result<()>>) -> Result<()> {
    timeout(TIMEOUT, work).await.map_err(|_| anyhow!("no answer in {} s", TIMEOUT.as_secs()))?
}

/// Read afresh each time, so that a renewed certificate is used at once.
fn connector(files: &ClientTls) -> Result<TlsConnector> {
    let read = |path| fs::read(path).with_context(|| format!("cannot read {path}"));
    let config = tls::mutual(&read(&files.ca)?, &read(&files.certificate)?, &Key::from_pem(read(&files.key)?)?)?;
    Ok(Arc::new(config).into())
}

async fn exchange(probe: &HttpProbe, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async move {
        let request = http::Request::get(&probe.path).header(http::header::HOST, &probe.endpoint).body(String::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, 16 << 10).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        // Health pages list every check, and mark those that pass with `[+]`.
        let text = String::from_utf8_lossy(&body);
        let failing: Vec<_> = text.lines().filter(|line| !line.starts_with("[+]")).take(3).collect();
        ensure!(head.status == http::StatusCode::OK, "{}: {:.300}", head.status, failing.join("; "));
        Ok(())
    };
    tokio::join!(answer, connection).0
}
