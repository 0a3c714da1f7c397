//! A cluster's secrets, by name and generation: the keys that the controller makes, and the operator's own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use anyhow::{Context, Result};
use rustls::ClientConfig;
use towline_common::{identity::Key, lock, tls, unix_seconds};
use towline_plan::{
    ledger::{KeyName, KeySet, Keys},
    render::systemd,
};
use towline_proto::{Authority, ClusterName, Report, SecretPiece, SecretRef};

use crate::{
    keys::{Material, encryption},
    pki,
    store::{Batch, Records},
};

/// It has no `Debug`, `Display` or `Serialize`.
#[derive(Clone, PartialEq)]
pub struct Secret(pub Vec<u8>);

impl Secret {
    /// As a shell's `$(cat file)` would: the line ending that an editor adds is no part of the value.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()
    }
}

#[derive(Default)]
pub struct Vault(BTreeMap<(String, u64), Secret>, Drafts);

/// The keys that previews have shown, for `apply` to find again. They are never stored.
type Drafts = Mutex<BTreeMap<(KeyName, u64), Material>>;

impl Vault {
    pub fn generate(cluster: &ClusterName) -> Result<(Keys, Self)> {
        let (mut keys, mut vault) = (Keys::default(), Self::default());
        for name in KeyName::ALL {
            let Material { public, private, .. } = Material::generate(name, &format!("{cluster:.40}"))?;
            *keys.get_mut(name) = KeySet::first(public);
            vault.0.insert((name.as_str().into(), keys.get(name).signer), Secret(private.into()));
        }
        Ok((keys, vault))
    }

    /// The set in which `material` signs, and nothing but what came with it is trusted. Its private half goes into
    /// `new` under a generation that was never used, unless `keys` has it as the signer already.
    pub fn take(&self, keys: &Keys, name: KeyName, material: Material, new: &mut Self) -> KeySet {
        let (Material { public, chain, others, private }, now) = (material, keys.get(name));
        let is_signer = self.get(name.as_str(), now.signer).is_ok_and(|it| it == private.as_bytes());
        let signer = if is_signer && now.signer_pem() == public { now.signer } else { self.unused(name, now) };
        if signer != now.signer {
            new.0.insert((name.as_str().into(), signer), Secret(private.into()));
        }
        let chains = (!chain.is_empty()).then_some((signer, chain)).into_iter().collect();
        KeySet {
            signer,
            trusted: (signer..).zip([public].into_iter().chain(others)).collect(),
            chains,
            ..KeySet::default()
        }
    }

    /// A new key to follow `set`'s signer. It is the same one until it has been stored.
    pub fn successor(&self, name: KeyName, set: &KeySet, cluster: &str) -> Result<Material> {
        let (mut drafts, slot) = (lock(&self.1), (name, self.unused(name, set)));
        if let Some(drafted) = drafts.get(&slot) {
            return Ok(drafted.clone());
        }
        let material = if name == KeyName::Encryption {
            // Stored values name their key, so its name must be unlike any that an adopted cluster has.
            let label = format!("towline-{}", hex::encode(pki::random::<4>()?));
            let private = encryption::generate(Some(self.get(name.as_str(), set.signer)?), &label)?;
            Material { private, ..Material::default() }
        } else {
            Material::generate(name, &format!("{cluster:.30}-{}", unix_seconds()))?
        };
        Ok(drafts.entry(slot).or_insert(material).clone())
    }

    /// How a Secret starts in etcd, once the signer has encrypted it.
    pub fn encrypted_prefix(&self, keys: &Keys) -> Result<String> {
        encryption::prefix(self.get(Keys::ENCRYPTION, keys.encryption.signer)?)
    }

    /// Never the first, so that a preview is the same whether or not the cluster has been created yet.
    fn unused(&self, name: KeyName, set: &KeySet) -> u64 {
        let stored = self.0.keys().filter(|(it, _)| it == name.as_str()).map(|(_, generation)| generation);
        stored.chain(set.trusted.keys()).max().unwrap_or(&1) + 1
    }

    pub fn load(records: &mut Records) -> Result<Self> {
        let entry = |(key, value): (String, _)| {
            let (generation, name) = key.split_once('/').context("a stored secret has no generation")?;
            Ok(((name.to_owned(), generation.parse()?), Secret(value)))
        };
        records
            .list_bytes("secret")?
            .into_iter()
            .map(entry)
            .collect::<Result<_>>()
            .map(|secrets| Self(secrets, Drafts::default()))
    }

    pub fn write(&self, prefix: &str, batch: &mut Batch) {
        for ((name, generation), Secret(value)) in &self.0 {
            batch.put_bytes(format!("{prefix}secret/{generation}/{name}"), value.clone());
        }
    }

    /// The generation that has this value. One that is new goes into `new`.
    pub fn generation(&self, name: &str, value: &Secret, new: &mut Self) -> u64 {
        let mut known = self.0.range((name.to_owned(), 0)..=(name.to_owned(), u64::MAX));
        let next = known.clone().next_back().map_or(1, |((_, latest), _)| latest + 1);
        known.rfind(|(_, it)| *it == value).map(|((_, generation), _)| *generation).unwrap_or_else(|| {
            new.0.insert((name.into(), next), value.clone());
            next
        })
    }

    pub fn generations(&self, name: &str) -> impl Iterator<Item = u64> {
        self.0.keys().filter(move |(it, _)| it == name).map(|(_, generation)| *generation)
    }

    pub fn absorb(&mut self, new: Self) {
        self.0.extend(new.0);
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.0.values().map(|secret| &*secret.0)
    }

    pub(super) fn get(&self, name: &str, generation: u64) -> Result<&[u8]> {
        Ok(&self
            .0
            .get(&(name.into(), generation))
            .with_context(|| format!("secret {name} has no generation {generation}"))?
            .0)
    }

    fn text(&self, name: &str, generation: u64) -> Result<String> {
        Ok(Secret(self.get(name, generation)?.into()).text())
    }

    /// With `trim`, each value is taken as [`Self::text`] gives it, and otherwise byte for byte.
    pub fn join(&self, pieces: &[SecretPiece], trim: bool) -> Result<Vec<u8>> {
        let mut joined = Vec::new();
        for piece in pieces {
            let value: Vec<u8> = match &*piece.secret {
                "" => piece.text.clone().into(),
                name if trim => self.text(name, piece.generation)?.into(),
                name => self.get(name, piece.generation)?.into(),
            };
            // TOML reads a quoted value as gcfg does.
            let quoted = piece.quoted.then(|| towline_plan::manifest::quoted(&String::from_utf8_lossy(&value)));
            joined.extend(quoted.map_or(value, String::into_bytes));
        }
        Ok(joined)
    }

    /// The content of the file that a step refers to.
    pub fn file(&self, SecretRef { name, generation, variable, pieces }: &SecretRef) -> Result<Vec<u8>> {
        Ok(if name == Keys::ENCRYPTION && !pieces.is_empty() {
            let generations = pieces.iter().map(|piece| self.get(name, piece.generation));
            encryption::merge(&generations.collect::<Result<Vec<_>>>()?)?.into()
        } else if !pieces.is_empty() {
            self.join(pieces, true)?
        } else if variable.is_empty() {
            self.get(name, *generation)?.into()
        } else {
            systemd::assignment(variable, &self.text(name, *generation)?).into()
        })
    }

    pub fn authority(&self, keys: &Keys, authority: Authority, generation: u64) -> Result<pki::Authority> {
        let (name, set) = keys.authority(authority);
        let certificate = set
            .trusted
            .get(&generation)
            .with_context(|| format!("generation {generation} of {name} is not trusted"))?;
        pki::Authority::open(certificate, &Key::from_pem(self.get(name, generation)?.into())?)
    }

    /// The controller's own identity towards etcd or the API. Its key exists only in memory.
    pub fn client(&self, keys: &Keys, authority: Authority) -> Result<ClientConfig> {
        let set = keys.authority(authority).1;
        let (certificate, key) =
            self.authority(keys, authority, set.signer)?.issue(&pki::client("system:masters", "towline:controller"))?;
        tls::mutual(set.bundle().as_bytes(), certificate.as_bytes(), &key)
    }

    /// A program that fails may quote its configuration, so what nodes report is cleaned before anyone sees it.
    pub fn redact(&self, report: &mut Report) {
        let troubles = report.steps.values_mut().filter_map(|step| step.trouble.as_mut()).chain(&mut report.staging);
        let troubles = troubles.chain(report.task.iter_mut().flat_map(|task| &mut task.trouble));
        let mut texts = troubles.flat_map(|trouble| [&mut trouble.error, &mut trouble.log]).peekable();
        if texts.peek().is_none() {
            return;
        }
        let values: Vec<_> = self.values().map(String::from_utf8_lossy).collect();
        let pieces: BTreeSet<_> =
            values.iter().flat_map(|value| pieces(value)).map(|it| (std::cmp::Reverse(it.len()), it)).collect();
        for text in texts {
            for (_, piece) in &pieces {
                if text.contains(piece) {
                    *text = text.replace(piece, "[secret]");
                }
            }
        }
    }
}

/// The parts of a secret that would give it away: all of it, its longer lines, and words that look like credentials.
fn pieces(value: &str) -> impl Iterator<Item = &str> {
    let words = value.split(|c: char| c.is_whitespace() || "\"',:".contains(c));
    let credentials =
        words.filter(|word| word.len() >= 8 && word.contains(|c: char| c.is_ascii_digit()) && !word.contains("k8s.io"));
    let whole = Some(value.trim()).filter(|it| it.len() >= 4);
    value.lines().map(str::trim).filter(|line| line.len() >= 8).chain(credentials).chain(whole)
}

#[cfg(test)]
mod tests {
    use towline_proto::Trouble;

    use super::*;

    #[test]
    fn a_value_keeps_its_generation_and_comes_back_to_it() {
        let (mut vault, secret) = (Vault::default(), |text: &str| Secret(text.into()));
        let mut generations = Vec::new();
        for value in ["a", "a", "b", "a"] {
            let mut new = Vault::default();
            generations.push(vault.generation("env:X", &secret(value), &mut new));
            vault.absorb(new);
        }
        assert_eq!(generations, [1, 1, 2, 1]);
    }

    #[test]
    fn a_log_that_quotes_a_secret_is_cleaned() {
        let mut vault = Vault::default();
        Vault::default().generation(
            "file:x",
            &Secret("user: admin\npassword: \"hunter2hunter2\"\n".into()),
            &mut vault,
        );
        let log = "cannot parse `user: admin`, near hunter2hunter2".into();
        let mut report = Report { staging: Some(Trouble { log, ..Trouble::default() }), ..Report::default() };
        vault.redact(&mut report);
        assert_eq!(report.staging.unwrap().log, "cannot parse `[secret]`, near [secret]");
    }
}
