//! Keys and certificates as their holder sees them.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use rcgen::{CertificateParams, KeyPair};
use serde::{Deserialize, Serialize};

use crate::durable::Document;

/// A private key in PEM. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(String);

impl Key {
    /// ECDSA P-256. Go verifies it many times faster than rcgen's default, and does so on every request.
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem()))
    }

    pub fn from_pem(pem: Vec<u8>) -> Result<Self> {
        Ok(Self(String::from_utf8(pem).ok().context("a private key is not PEM")?))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn pair(&self) -> Result<KeyPair> {
        KeyPair::from_pem(&self.0).context("a private key is damaged")
    }

    /// A signing request that proves this key and asks for nothing: the controller decides the names.
    pub fn request(&self) -> Result<Vec<u8>> {
        Ok(CertificateParams::default().serialize_request(&self.pair()?)?.der().to_vec())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// All that an agent or an operator needs to call the controller.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// Each as `host:port`.
    pub controllers: Vec<String>,
    pub trust: String,
    pub certificate: String,
    pub key: Key,
}

impl Document for Credentials {
    const FORMAT: u32 = 1;
}

/// A certificate's life, in Unix seconds.
#[derive(Debug, Clone, Copy)]
pub struct Validity {
    pub from: i64,
    pub until: i64,
}

impl Validity {
    /// How long before its signing a certificate starts, so that a host whose clock is a little behind accepts it.
    pub const BACKDATE: Duration = Duration::from_secs(300);

    pub fn of(certificate_pem: &[u8]) -> Result<Self> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate_pem).context("a certificate is not PEM")?;
        let certificate = pem.parse_x509().context("a certificate is damaged")?;
        let validity = certificate.validity();
        Ok(Self { from: validity.not_before.timestamp(), until: validity.not_after.timestamp() })
    }

    pub fn issued(self) -> i64 {
        self.from + Self::BACKDATE.as_secs() as i64
    }

    pub fn life(self) -> i64 {
        self.until - self.issued()
    }

    /// When to renew: between 40% and 50% of its life, which leaves months in hand should the controller then go away.
    /// The times lie on a grid that `phase` shifts, so one host's certificates come due together, and a fleet's do not.
    pub fn due(self, phase: u32) -> i64 {
        let half = self.issued().midpoint(self.until);
        half - (half + i64::from(phase)).rem_euclid((self.life() / 10).max(1))
    }
}

/// Whom one of Towline's own certificates names.
#[derive(Debug, Clone, PartialEq)]
pub enum Principal {
    Node { cluster: towline_proto::ClusterName, node: towline_proto::NodeName },
    Operator { name: String },
}

impl Principal {
    const NODES: &str = "towline:nodes";
    const OPERATORS: &str = "towline:operators";

    /// The subject's organisation and common name.
    pub fn subject(&self) -> (&'static str, String) {
        match self {
            Self::Node { cluster, node } => (Self::NODES, format!("{cluster}/{node}")),
            Self::Operator { name } => (Self::OPERATORS, name.clone()),
        }
    }

    /// Reads a DER certificate, giving also the digest of its public key. Verifying it is the caller's job.
    pub fn of(der: &[u8]) -> Option<(Self, towline_proto::Digest)> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().next()?.as_str().ok()?;
        let principal = match subject.iter_organization().next()?.as_str().ok()? {
            Self::NODES => {
                let (cluster, node) = name.split_once('/')?;
                Self::Node { cluster: cluster.parse().ok()?, node: node.parse().ok()? }
            }
            Self::OPERATORS => Self::Operator { name: name.into() },
            _ => return None,
        };
        Some((principal, towline_proto::Digest::of(&certificate.public_key().subject_public_key.data)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn signed(at: i64, life: i64) -> Validity {
        Validity { from: at - 300, until: at + life }
    }

    #[test]
    fn hosts_spread_their_renewals_over_the_last_tenth_before_half_life() {
        let ages: BTreeSet<_> = (0..100).map(|phase| signed(5000, 120).due(phase) - 5000).collect();
        assert_eq!(ages, (49..=60).collect());
    }

    #[test]
    fn certificates_that_were_renewed_together_stay_together() {
        let renewed = signed(5000, 120).due(7);
        assert!((0..12).all(|late| signed(renewed + late, 120).due(7) == renewed + 60));
    }
}
