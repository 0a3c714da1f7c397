//! TLS settings. Only the CAs that are passed in are ever trusted.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme, WantsVerifier,
    client::{
        WantsClientCert, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use towline_proto::Digest;

use crate::identity::{Credentials, Key, Principal};

/// The name in every controller's certificate. Its CA signs no other server, so addresses are free to change.
pub const CONTROLLER_NAME: &str = "controller.towline";

pub fn provider() -> Arc<CryptoProvider> {
    crypto::aws_lc_rs::default_provider().into()
}

fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?)
}

pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    ensure!(!certificates.is_empty(), "no PEM certificate found");
    Ok(certificates)
}

pub fn private_key(key: &Key) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(key.reveal().as_bytes()).ok().context("a private key is damaged")
}

pub fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate)?;
    }
    Ok(roots)
}

pub fn mutual(trust: &[u8], certificate: &[u8], key: &Key) -> Result<ClientConfig> {
    let builder = client()?.with_root_certificates(roots(trust)?);
    Ok(builder.with_client_auth_cert(certificates(certificate)?, private_key(key)?)?)
}

pub fn anonymous(trust: &[u8]) -> Result<ClientConfig> {
    Ok(client()?.with_root_certificates(roots(trust)?).with_no_client_auth())
}

impl Credentials {
    pub fn tls(&self) -> Result<ClientConfig> {
        mutual(self.trust.as_bytes(), self.certificate.as_bytes(), &self.key)
    }

    /// For calling the node whose public key has the digest `key`, as the controller said.
    pub fn tls_to_peer(&self, key: Digest) -> Result<ClientConfig> {
        let chain = certificates(self.certificate.as_bytes())?;
        Ok(pinned_to(Pin::Key(key))?.with_client_auth_cert(chain, private_key(&self.key)?)?)
    }

    /// For being called by holders of a certificate from Towline's CA.
    pub fn tls_for_peers(&self) -> Result<ServerConfig> {
        let roots = roots(self.trust.as_bytes())?.into();
        server(&self.certificate, &self.key, WebPkiClientVerifier::builder_with_provider(roots, provider()).build()?)
    }
}

pub fn server(chain: &str, key: &Key, clients: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut config = builder
        .with_client_cert_verifier(clients)
        .with_single_cert(certificates(chain.as_bytes())?, private_key(key)?)?;
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Trusts the one CA, among those that the server sends, whose digest is `pin`.
pub fn pinned(pin: Digest) -> Result<ClientConfig> {
    Ok(pinned_to(Pin::Authority(pin))?.with_no_client_auth())
}

fn pinned_to(pin: Pin) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let verifier = Arc::new(Pinned { pin, algorithms: provider().signature_verification_algorithms });
    Ok(client()?.dangerous().with_custom_certificate_verifier(verifier))
}

#[derive(Debug, Clone, Copy)]
enum Pin {
    Authority(Digest),
    /// The handshake proves the key, so nothing else in the certificate matters.
    Key(Digest),
}

#[derive(Debug)]
struct Pinned {
    pin: Pin,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let pin = match self.pin {
            Pin::Authority(pin) => pin,
            Pin::Key(pin) if Principal::of(leaf).is_some_and(|(_, key)| key == pin) => {
                return Ok(ServerCertVerified::assertion());
            }
            Pin::Key(_) => return Err(rustls::Error::General("this is not the node that the controller named".into())),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(chain.iter().filter(|ca| Digest::of(ca) == pin).cloned());
        let stranger = |_| rustls::Error::General("this is not the controller that made the token".into());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().map_err(stranger)?;
        // A CA that has been replaced leads to the present one through its endorsement.
        verifier.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
