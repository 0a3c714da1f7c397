//! Certificate authorities. What a certificate says always comes from the controller, never from a request.

use std::time::Duration;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use time::OffsetDateTime;
use towline_common::identity::Key;
use towline_proto::{Credential, Digest};

use crate::refusal::invalid;

pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// So that a host whose clock is a little behind accepts a new certificate.
const BACKDATE: Duration = Duration::from_secs(300);

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}

/// The key of a signing request whose signature holds. All else in the request is dropped.
pub fn requested_key(request: &[u8]) -> Result<rcgen::PublicKey> {
    let parsed = CertificateSigningRequestParams::from_der(&request.into());
    parsed.map(|request| request.public_key).map_err(|error| invalid(format!("bad signing request: {error}")))
}

pub fn fingerprint(key: &impl PublicKeyData) -> Digest {
    Digest::of(key.der_bytes())
}

pub fn client(organization: &str, common_name: &str) -> Credential {
    Credential {
        organization: organization.into(),
        common_name: common_name.into(),
        client: true,
        ..Credential::default()
    }
}

pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// Returns the certificate and the key of a new one.
    pub fn create(name: &str) -> Result<(String, Key)> {
        let (key, mut params) = (Key::generate()?, params(&client("", name), 10 * YEAR)?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages =
            vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok((params.self_signed(&key.pair()?)?.pem(), key))
    }

    pub fn open(certificate: &str, key: &Key) -> Result<Self> {
        Ok(Self(Issuer::from_ca_cert_pem(certificate, key.pair()?)?))
    }

    pub fn sign(&self, key: &impl PublicKeyData, subject: &Credential, life: Duration) -> Result<String> {
        let mut params = params(subject, life)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let usages = [
            (!subject.names.is_empty(), ExtendedKeyUsagePurpose::ServerAuth),
            (subject.client, ExtendedKeyUsagePurpose::ClientAuth),
        ];
        params.extended_key_usages = usages.into_iter().filter_map(|(wanted, usage)| wanted.then_some(usage)).collect();
        Ok(params.signed_by(key, &self.0)?.pem())
    }

    /// A certificate and key for the controller's own use.
    pub fn issue(&self, subject: &Credential) -> Result<(String, Key)> {
        let key = Key::generate()?;
        Ok((self.sign(&key.pair()?, subject, YEAR)?, key))
    }
}

fn params(subject: &Credential, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(subject.names.clone())?;
    params.distinguished_name = DistinguishedName::new();
    if !subject.organization.is_empty() {
        params.distinguished_name.push(DnType::OrganizationName, &*subject.organization);
    }
    params.distinguished_name.push(DnType::CommonName, &*subject.common_name);
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATE, now + life);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_for_other_names_or_to_be_a_ca_gets_only_its_key_signed() {
        let (certificate, key) = Authority::create("test").unwrap();
        let mut greedy =
            params(&Credential { names: vec!["kubernetes".into()], ..client("system:masters", "admin") }, YEAR)
                .unwrap();
        (greedy.is_ca, greedy.serial_number) = (IsCa::Ca(BasicConstraints::Unconstrained), None);
        let request = greedy.serialize_request(&KeyPair::generate().unwrap()).unwrap();

        let authority = Authority::open(&certificate, &key).unwrap();
        let signed =
            authority.sign(&requested_key(request.der()).unwrap(), &client("system:nodes", "w1"), YEAR).unwrap();
        let (_, pem) = x509_parser::pem::parse_x509_pem(signed.as_bytes()).unwrap();
        let signed = pem.parse_x509().unwrap();
        assert_eq!(signed.subject().to_string(), "O=system:nodes, CN=w1");
        assert!(!signed.is_ca() && signed.subject_alternative_name().unwrap().is_none());
    }
}
