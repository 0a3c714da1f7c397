//! Foreign keys are made, and Towline's certificates checked, by OpenSSL.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use towline_common::identity::Key;

use super::*;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn openssl(&self, line: &str) -> &Self {
        let output = Command::new("openssl").args(line.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {line}: {output:?}");
        self
    }

    /// `NAME.crt`, for a new `NAME.key`.
    fn authority(&self, name: &str, more: &str) -> &Self {
        self.openssl(&format!("ecparam -genkey -name prime256v1 -out {name}.key"))
            .openssl(format!("req -x509 -key {name}.key -subj /CN={name} -out {name}.crt {more}").trim())
    }

    fn read(&self, names: &str) -> Vec<u8> {
        names.split(' ').flat_map(|name| fs::read(self.0.path().join(name)).unwrap()).collect()
    }

    fn own(&self, certificates: &str, key: &str) -> Result<Material> {
        Material::own_authority(&self.read(certificates), &self.read(key))
    }

    /// Signs a leaf, whose issuer must be the CA's subject byte for byte, as Go compares them.
    fn signs(&self, material: &Material) {
        let key = Key::from_pem(material.private.clone().into()).unwrap();
        let (leaf, _) = pki::Authority::open(&material.public, &key).unwrap().issue(&pki::client("", "w1")).unwrap();
        let blocks = pem::blocks([&*leaf, &*material.public].concat().as_bytes()).unwrap();
        let (signed, signer) = (blocks[0].parse_x509().unwrap(), blocks[1].parse_x509().unwrap());
        assert_eq!(signed.issuer().as_raw(), signer.subject().as_raw());
        fs::write(self.0.path().join("leaf.crt"), leaf).unwrap();
        fs::write(self.0.path().join("trust.crt"), [&*material.public, &*material.chain].concat()).unwrap();
        self.openssl("verify -CAfile trust.crt leaf.crt");
    }
}

#[test]
fn leaves_verify_against_a_ca_of_any_key_format_and_name() {
    let folder = Folder::new();
    folder.openssl("genrsa -traditional -out pkcs1.key 2048").openssl("pkey -in pkcs1.key -out pkcs8.key");
    folder.openssl("ecparam -genkey -name secp384r1 -out sec1.key");
    for (key, more) in [
        ("pkcs1.key", "-subj /CN=kubernetes"),
        ("pkcs8.key", "-subj /DC=com/DC=example/OU=a+OU=b/CN=corporate"),
        ("sec1.key", "-subj /CN=etcd-ca -addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none"),
    ] {
        folder.openssl(&format!("req -x509 -key {key} -out ca.crt {more}"));
        folder.signs(&folder.own("ca.crt", key).unwrap());
    }
}

#[test]
fn only_an_adopted_cluster_trusts_what_is_above_its_intermediate() {
    let folder = Folder::new();
    folder.authority("root", "").authority("middle", "-CA root.crt -CAkey root.key");
    let (own, root) = (folder.own("root.crt middle.crt", "middle.key").unwrap(), folder.read("root.crt"));
    assert_eq!((own.public.as_bytes(), own.chain.as_bytes()), (&*folder.read("middle.crt"), &*root));
    assert!(own.others.is_empty());
    folder.signs(&own);
    let found = Material::found_authority(&folder.read("middle.crt root.crt"), &folder.read("middle.key")).unwrap();
    assert_eq!(found.others.concat().as_bytes(), root);
}

#[test]
fn files_as_people_save_them_give_the_same_ca() {
    let folder = Folder::new();
    let clean = folder.authority("ca", "").own("ca.crt", "ca.key").unwrap();
    let both = String::from_utf8(folder.read("ca.crt ca.key")).unwrap();
    for file in [
        format!("\u{feff}{}", both.replace('\n', "\r\n")),
        format!("Bag Attributes\n\n  {}", both.replace('\n', " \n\n\t")),
        both.replace("-\n-", "--").trim_end().into(),
    ] {
        let read = Material::own_authority(file.as_bytes(), file.as_bytes()).unwrap();
        assert_eq!((&read.public, &read.private), (&clean.public, &clean.private));
    }
}

#[test]
fn what_cannot_serve_as_a_ca_is_refused_with_the_cause() {
    let folder = Folder::new();
    folder.authority("a", "").authority("b", "").authority("leaf", "-addext basicConstraints=CA:FALSE");
    folder.authority("narrow", "-addext nameConstraints=permitted;DNS:example.com");
    folder.openssl("pkey -in a.key -aes256 -passout pass:x -out locked.key");
    folder.openssl("x509 -in a.crt -outform der -out a.der");
    let (key, mut params) = (KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    fs::write(folder.0.path().join("old.pem"), params.self_signed(&key).unwrap().pem() + &key.serialize_pem()).unwrap();
    for (certificates, key, cause) in [
        ("a.crt", "b.key", "does not belong"),
        ("a.crt", "a.crt", "no private key"),
        ("a.key", "a.key", "no certificate"),
        ("a.crt b.crt", "a.key", "no part of the CA's chain"),
        ("leaf.crt", "leaf.key", "is not a CA"),
        ("narrow.crt", "narrow.key", "name constraints"),
        ("a.crt", "locked.key", "passphrase"),
        ("a.der", "a.key", "DER"),
        ("old.pem", "old.pem", "expired"),
    ] {
        let error = folder.own(certificates, key).err().unwrap().to_string();
        assert!(error.contains(cause), "{certificates} and {key}: {error}");
    }
}

#[test]
fn every_key_that_verified_tokens_goes_on_doing_so_by_its_public_half() {
    let folder = Folder::new();
    folder.authority("now", "").authority("old", "").authority("older", "");
    folder.openssl("pkey -in now.key -pubout -out now.pub").openssl("pkey -in old.key -pubout -out old.pub");
    let files = [folder.read("now.pub old.key"), folder.read("old.pub older.crt")];
    let taken = Material::service_account(&folder.read("now.key"), files.iter().map(Vec::as_slice)).unwrap();
    assert_eq!(taken.public.as_bytes(), folder.read("now.pub"));
    assert_eq!((taken.others.len(), taken.others[0].as_bytes()), (2, &*folder.read("old.pub")));
}

#[test]
fn a_new_encryption_key_reads_what_a_foreign_one_or_none_wrote() {
    let rules = |json: &str| serde_json::from_str::<Value>(json).unwrap()["resources"].take();
    let aescbc = json!({"aescbc": {"keys": [{"name": "key", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}});
    let file = |resources| {
        format!(
            "\u{feff}kind: EncryptionConfiguration\r\nresources:\r\n- resources: {resources}\r\n  providers: [{aescbc}]"
        )
    };
    let (identity, others) = (json!({"identity": {}}), |name| json!([{"resources": [name], "providers": [aescbc]}]));
    for (file, before, others) in [
        (None, &identity, json!([])),
        (Some(file("[secrets, configmaps]")), &aescbc, others("configmaps")),
        (Some(file("['*.*']")), &aescbc, others("*.*")),
        (Some(file("[configmaps]")), &identity, others("configmaps")),
    ] {
        let old = Material::encryption(file.as_deref().map(str::as_bytes)).unwrap().private;
        let new = encryption::generate(Some(old.as_bytes()), "key2").unwrap();
        let merged = rules(&encryption::merge(&[new.as_bytes(), old.as_bytes()]).unwrap());
        let providers = [&rules(&new)[0]["providers"][0], before];
        assert_eq!(merged[0], json!({"resources": ["secrets"], "providers": providers}));
        assert_eq!(json!(merged.as_array().unwrap()[1..]), others);
    }
    let short = file("[secrets]").replace("MDEyMzQ1Njc4OWFiY2RlZg==", "aHVudGVyMg==");
    let error = Material::encryption(Some(short.as_bytes())).err().unwrap().to_string();
    assert!(error.contains("aescbc") && !error.contains("aHVudGVyMg"), "{error}");
}
