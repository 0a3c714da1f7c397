//! The HTTPS server in `lab.test/extension:1`: `lab-extension CERTIFICATE KEY FRONT_PROXY_CA`.

mod api;

use std::{
    env,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [certificate, key, front_proxy_ca] = &arguments[..] else {
        bail!("usage: lab-extension CERTIFICATE KEY FRONT_PROXY_CA");
    };
    let mut roots = RootCertStore::empty();
    for root in CertificateDer::pem_file_iter(front_proxy_ca)? {
        roots.add(root?)?;
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    // API servers show the aggregated API a certificate, and the webhook none.
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).allow_unauthenticated().build()?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![CertificateDer::from_pem_file(certificate)?], PrivateKeyDer::from_pem_file(key)?)?;
    let config = Arc::new(config);

    for stream in TcpListener::bind("0.0.0.0:8443")?.incoming() {
        let (stream, config) = (stream?, config.clone());
        thread::spawn(move || serve(stream, config).inspect_err(|error| eprintln!("{error:#}")));
    }
    Ok(())
}

fn serve(stream: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut reader = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
    let lines = reader.by_ref().take(64 << 10).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<Result<Vec<_>, _>>()?;
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).context("no path")?;
    let mut body = Vec::new();
    reader.by_ref().take(header("Content-Length").map_or(Ok(0), str::parse)?).read_to_end(&mut body)?;

    let mut tls = reader.into_inner();
    // Only the front proxy may say who the user is.
    let user = tls.conn.peer_certificates().map(|_| header("X-Remote-User").unwrap_or_default());
    let (status, reply) = api::answer(path, user, &body);
    println!("{status} {path} {user:?}");
    let reply = reply.to_string();
    let response = format!(
        "HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{reply}",
        reply.len()
    );
    tls.write_all(response.as_bytes())?;
    tls.conn.send_close_notify();
    Ok(tls.flush()?)
}
