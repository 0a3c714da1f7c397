//! A CA that was made elsewhere.

use anyhow::{Context, Result, ensure};
use rcgen::PublicKeyData;
use towline_common::unix_seconds;
use x509_parser::certificate::X509Certificate;

use super::{Material, pem};

impl Material {
    /// A CA that the operator brings. Its file may also hold the chain above it, in any order, and nothing else.
    pub fn own_authority(certificates: &[u8], key: &[u8]) -> Result<Self> {
        let found = Self::found_authority(certificates, key)?;
        let blocks = pem::blocks([found.public.clone(), found.others.concat()].concat().as_bytes())?;
        let mut rest = blocks.iter().map(|block| block.parse_x509()).collect::<Result<Vec<_>, _>>()?;
        let (mut below, mut chain) = (rest.remove(0), String::new());
        signs_everything(&below)?;
        while let Some(at) = rest.iter().position(|above| above.subject().as_raw() == below.issuer().as_raw()) {
            below = rest.remove(at);
            chain += &pem::encode("CERTIFICATE", below.as_raw());
        }
        let stranger = rest.first().map(|it| it.subject().to_string()).unwrap_or_default();
        ensure!(rest.is_empty(), "the certificate of {stranger:?} is no part of the CA's chain; take it out");
        Ok(Self { chain, others: Vec::new(), ..found })
    }

    /// The CA of a running cluster, which goes on trusting every certificate in the file as it did.
    pub fn found_authority(certificates: &[u8], key: &[u8]) -> Result<Self> {
        let ((key, pair), mut blocks) = (pem::private_key(key)?, pem::blocks(certificates)?);
        blocks.retain(|block| block.label == "CERTIFICATE");
        ensure!(!blocks.is_empty(), "the certificate's file holds no certificate; give it in PEM");
        let all = blocks.iter().map(|block| block.parse_x509().ok()).collect::<Option<Vec<_>>>();
        let all = all.context("a certificate is damaged; copy the file again")?;
        let matching = all.iter().filter(|it| *it.public_key().subject_public_key.data == *pair.der_bytes());
        let own = matching.max_by_key(|it| it.validity().not_after.timestamp());
        let own = own.context("the key does not belong to the certificate; give the two of one CA")?;
        is_usable(own)?;
        let encode = |it: &X509Certificate| pem::encode("CERTIFICATE", it.as_raw());
        let (public, mut others) = (encode(own), Vec::new());
        for other in all.iter().map(encode) {
            if other != public && !others.contains(&other) {
                others.push(other);
            }
        }
        Ok(Self { public, chain: String::new(), others, private: key.reveal().into() })
    }
}

fn is_usable(certificate: &X509Certificate) -> Result<()> {
    let (name, validity) = (certificate.subject().to_string(), certificate.validity());
    let may_sign = certificate.key_usage()?.is_none_or(|usage| usage.value.key_cert_sign());
    ensure!(
        certificate.is_ca() && may_sign,
        "{name:?} is not a CA; issue it with basicConstraints CA:TRUE and keyUsage keyCertSign"
    );
    let (from, until) = (validity.not_before, validity.not_after);
    ensure!(until.timestamp() > unix_seconds(), "the CA {name:?} expired on {until}; renew it");
    ensure!(from.timestamp() <= unix_seconds(), "the CA {name:?} is not valid before {from}; wait, or set the clock");
    Ok(())
}

/// A narrower CA would pass the first pass of a rotation, and fail in the second.
fn signs_everything(certificate: &X509Certificate) -> Result<()> {
    let name = certificate.subject().to_string();
    ensure!(
        certificate.name_constraints()?.is_none(),
        "the CA {name:?} has name constraints, and must sign any node's name and address; issue it without them"
    );
    let usages = certificate.extended_key_usage()?;
    ensure!(
        usages.is_none_or(|it| it.value.any || (it.value.server_auth && it.value.client_auth)),
        "the CA {name:?} may not sign for both servers and clients; issue it with serverAuth and clientAuth"
    );
    Ok(())
}
