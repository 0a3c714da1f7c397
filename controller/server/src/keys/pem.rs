//! PEM files, as people save them.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{KeyPair, PublicKeyData};
use towline_common::identity::Key;
use x509_parser::pem::Pem;

/// Of any file of keys or certificates.
pub const MAX_BYTES: usize = 256 << 10;

pub fn text(file: &[u8]) -> Result<&str> {
    ensure!(file.len() <= MAX_BYTES, "the file is larger than {} KiB; name the right one", MAX_BYTES >> 10);
    let text =
        str::from_utf8(file).ok().context("the file is not UTF-8 text; convert it from DER, PKCS#12 or UTF-16")?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Whatever stands around the blocks is passed over.
pub fn blocks(file: &[u8]) -> Result<Vec<Pem>> {
    // Files joined with `cat` bring their marks along, and may lack a last line ending.
    let text = text(file)?.replace('\u{feff}', "").replace("-----BEGIN ", "\n-----BEGIN ");
    if text.contains("ENCRYPTED PRIVATE KEY") || text.contains("4,ENCRYPTED") {
        bail!("the key has a passphrase; take that off with `openssl pkey -in FILE`");
    }
    let lines: Vec<_> = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let blocks = Pem::iter_from_buffer((lines.join("\n") + "\n").as_bytes()).collect::<Result<_, _>>();
    blocks.ok().context("a PEM block is damaged or cut short; copy the file again")
}

pub fn encode(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

/// PKCS#8, PKCS#1 or SEC1. What is returned holds that one block, which is all that some readers look at.
pub fn private_key(file: &[u8]) -> Result<(Key, KeyPair)> {
    let blocks = blocks(file)?;
    let mut keys = blocks.iter().filter(|block| block.label.ends_with("PRIVATE KEY"));
    let block = keys.next().context("the key's file holds no private key; give it in PEM")?;
    ensure!(keys.next().is_none(), "the key's file holds several private keys; leave one");
    let key = Key::from_pem(encode(&block.label, &block.contents).into())?;
    let pair = key.pair().ok().context("the key is damaged or weak; use RSA of 2048 bits or more, or ECDSA")?;
    Ok((key, pair))
}

/// The SubjectPublicKeyInfo in a public key, a certificate or a private key.
pub fn public_key(block: &Pem) -> Option<Vec<u8>> {
    match &*block.label {
        "PUBLIC KEY" => Some(block.contents.clone()),
        "CERTIFICATE" => Some(block.parse_x509().ok()?.public_key().raw.into()),
        _ => Some(KeyPair::try_from(&*block.contents).ok()?.subject_public_key_info()),
    }
}
