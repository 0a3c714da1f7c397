//! A client of the API, with a new connection for each request. It retries only when told to.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;
use towline_lab::paths;

/// As in client-go.
const RETRIES: usize = 10;

pub struct Api {
    server: SocketAddr,
    tls: Arc<ClientConfig>,
}

struct Response {
    status: u16,
    retry_after: Option<u64>,
    text: String,
}

impl Api {
    pub fn from_kubeconfig(server: SocketAddr) -> Result<Self> {
        let config: Value = serde_json::from_str(&fs::read_to_string(paths::kubeconfig())?)?;
        let pem = |pointer: &str| -> Result<Vec<u8>> {
            let field = config.pointer(pointer).and_then(Value::as_str);
            Ok(BASE64_STANDARD.decode(field.with_context(|| format!("the kubeconfig lacks {pointer}"))?)?)
        };
        let mut roots = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(&pem("/clusters/0/cluster/certificate-authority-data")?) {
            roots.add(root?)?;
        }
        let certificate = CertificateDer::from_pem_slice(&pem("/users/0/user/client-certificate-data")?)?;
        let key = PrivateKeyDer::from_pem_slice(&pem("/users/0/user/client-key-data")?)?;
        let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)?;
        Ok(Self { server, tls: tls.into() })
    }

    /// The calling thread must be on a node's network.
    pub fn create(&self, path: &str, object: &Value) -> Result<()> {
        for _ in 0..=RETRIES {
            match self.post(path, &object.to_string())? {
                Response { status: 201, .. } => return Ok(()),
                Response { status: 429 | 500.., retry_after: Some(seconds), .. } => {
                    thread::sleep(Duration::from_secs(seconds));
                }
                Response { text, .. } => bail!("{text}"),
            }
        }
        bail!("still told to retry after {RETRIES} retries")
    }

    fn post(&self, path: &str, body: &str) -> Result<Response> {
        let socket = TcpStream::connect(self.server).context("connecting")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut stream = StreamOwned::new(ClientConnection::new(self.tls.clone(), self.server.ip().into())?, socket);
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            self.server,
            body.len()
        );
        stream.write_all(request.as_bytes()).and_then(|()| stream.flush()).context("sending")?;

        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(reader.read_line(&mut head).context("reading the answer")? > 0, "the answer ended at {head:?}");
        }
        // The head decides. The body only explains, however its connection ends.
        let mut rest = Vec::new();
        reader.read_to_end(&mut rest).ok();
        Ok(Response {
            status: head.split(' ').nth(1).context("the answer has no status")?.parse()?,
            retry_after: head.lines().find_map(|line| line.strip_prefix("Retry-After: ")?.parse().ok()),
            text: format!("{}: {}", head.lines().next().unwrap_or_default(), String::from_utf8_lossy(&rest).trim()),
        })
    }
}
