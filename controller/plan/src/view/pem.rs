//! Certificates and public keys in a diff, where their base64 would say nothing.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_proto::Digest;

/// Each PEM block becomes a line, with the start of the fingerprint that `openssl x509 -sha256` gives.
pub fn abridged(text: &str) -> String {
    let mut pieces = text.split("-----BEGIN ");
    let before = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(before, |shown, piece| {
        let block = || {
            let (label, rest) = piece.split_once("-----")?;
            let (body, after) = rest.split_once(&format!("-----END {label}-----"))?;
            let der = STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
            Some(format!("({} sha256:{}){after}", label.to_lowercase(), Digest::of(der).short()))
        };
        shown + &block().unwrap_or_else(|| format!("-----BEGIN {piece}"))
    })
}
