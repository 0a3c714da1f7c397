//! Certificate authorities. What a certificate says always comes from the controller, never from a request.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
    SigningKey,
};
use time::OffsetDateTime;
use towline_common::identity::Key;
use towline_proto::{Credential, Digest};
use x509_parser::{
    asn1_rs::{Any, BitString, FromDer, Sequence, ToDer},
    extensions::ParsedExtension,
};

use crate::{keys::pem, refusal::invalid};

pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

const BACKDATE: Duration = towline_common::identity::Validity::BACKDATE;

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

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// In DER, as its certificate has it.
    name: Vec<u8>,
    has_key_id: bool,
    expires: OffsetDateTime,
}

impl Authority {
    /// Returns the certificate and the key of a new one.
    pub fn create(name: &str) -> Result<(String, Key)> {
        let key = Key::generate()?;
        Ok((authority(name, 10 * YEAR)?.self_signed(&key.pair()?)?.pem(), key))
    }

    pub fn open(certificate: &str, key: &Key) -> Result<Self> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes())?;
        let (certificate, mut params) = (pem.parse_x509()?, CertificateParams::default());
        let key_id = certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        });
        let (name, has_key_id) = (certificate.subject().as_raw().into(), key_id.is_some());
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or_default());
        Ok(Self {
            issuer: Issuer::new(params, key.pair()?),
            name,
            has_key_id,
            expires: certificate.validity().not_after.to_datetime(),
        })
    }

    pub fn sign(&self, key: &impl PublicKeyData, subject: &Credential, life: Duration) -> Result<String> {
        let mut params = params(subject, life)?;
        if self.expires <= OffsetDateTime::now_utc() {
            return Err(invalid(format!(
                "the CA expired on {}; replace it with `towline certs rotate`",
                self.expires.date()
            )));
        }
        params.not_after = params.not_after.min(self.expires);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = self.has_key_id;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let usages = [
            (!subject.names.is_empty(), ExtendedKeyUsagePurpose::ServerAuth),
            (subject.client, ExtendedKeyUsagePurpose::ClientAuth),
        ];
        params.extended_key_usages = usages.into_iter().filter_map(|(wanted, usage)| wanted.then_some(usage)).collect();
        Ok(pem::encode("CERTIFICATE", &self.under_own_name(params.signed_by(key, &self.issuer)?.der())?))
    }

    /// Verifiers find a CA by the very bytes of its name, and rcgen cannot write every name: it keeps one `DC` of two.
    fn under_own_name(&self, draft: &[u8]) -> Result<Vec<u8>> {
        let parts = |sequence: &[u8]| -> Result<Vec<Vec<u8>>> {
            let (mut rest, mut parts) = (Any::from_der(sequence)?.1.data, Vec::new());
            while !rest.is_empty() {
                let after = Any::from_der(rest)?.0;
                parts.push(rest[..rest.len() - after.len()].to_vec());
                rest = after;
            }
            Ok(parts)
        };
        let sequence = |parts: &[Vec<u8>]| Sequence::new(parts.concat().into()).to_der_vec();
        let [body, algorithm, _] = &parts(draft)?[..] else { bail!("a certificate has three parts") };
        let mut fields = parts(body)?;
        // After the version, the serial number and the algorithm.
        fields.get_mut(3).context("a certificate has an issuer")?.clone_from(&self.name);
        let body = sequence(&fields)?;
        let signature = BitString::new(0, &self.issuer.key().sign(&body)?).to_der_vec()?;
        Ok(sequence(&[body, algorithm.clone(), signature])?)
    }

    /// For a CA that only rustls verifies against, which never looks at the dates of what it trusts.
    pub fn ageless(self) -> Self {
        Self { expires: OffsetDateTime::now_utc() + 100 * YEAR, ..self }
    }

    /// Certifies the CA that [`Self::create`] made under this name, for those who trust only this one.
    pub fn endorse(&self, name: &str, key: &Key) -> Result<String> {
        let draft = authority(name, 100 * YEAR)?.signed_by(&key.pair()?, &self.issuer)?;
        Ok(pem::encode("CERTIFICATE", &self.under_own_name(draft.der())?))
    }

    /// A certificate and key for the controller's own use.
    pub fn issue(&self, subject: &Credential) -> Result<(String, Key)> {
        let key = Key::generate()?;
        Ok((self.sign(&key.pair()?, subject, YEAR)?, key))
    }
}

fn authority(name: &str, life: Duration) -> Result<CertificateParams> {
    let mut params = params(&client("", name), life)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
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
