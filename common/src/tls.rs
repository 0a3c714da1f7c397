//! TLS client settings. Only the CAs that are passed in are ever trusted.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use towline_proto::Digest;

use crate::identity::{Credentials, Key};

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
}

/// Trusts the one CA, among those that the server sends, whose digest is `pin`.
pub fn pinned(pin: Digest) -> Result<ClientConfig> {
    let verifier = Arc::new(Pinned { pin, algorithms: provider().signature_verification_algorithms });
    Ok(client()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct Pinned {
    pin: Digest,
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
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(chain.iter().filter(|ca| Digest::of(ca) == self.pin).cloned());
        let stranger = |_| rustls::Error::General("this is not the controller that made the token".into());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().map_err(stranger)?;
        verifier.verify_server_cert(leaf, &[], name, ocsp, now)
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
