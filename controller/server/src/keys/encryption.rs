//! Generations of the encryption key. Each is a whole EncryptionConfiguration whose first rule is for Secrets alone,
//! and that rule is all that differs between them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_plan::manifest;

use super::pem;
use crate::pki;

const SECRETS: &str = "secrets";

#[derive(Default, Deserialize)]
struct Configuration {
    resources: Vec<Rule>,
}

#[derive(Serialize, Deserialize)]
struct Rule {
    resources: Vec<String>,
    /// The first writes, and all read.
    providers: Vec<Value>,
}

impl Configuration {
    /// As its rule for Secrets, and the others.
    fn stored(json: &[u8]) -> Result<(Rule, Vec<Rule>)> {
        let mut rules = serde_json::from_slice(json).map(|it: Self| it.resources).unwrap_or_default().into_iter();
        Ok((rules.next().context("a stored encryption key is damaged")?, rules.collect()))
    }

    fn write(providers: Vec<Value>, others: Vec<Rule>) -> String {
        let rules: Vec<_> = [Rule { resources: vec![SECRETS.into()], providers }].into_iter().chain(others).collect();
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": rules})
            .to_string()
    }
}

/// A new key for Secrets. Whatever else the generation `before` encrypts keeps its keys.
pub fn generate(before: Option<&[u8]>, name: &str) -> Result<String> {
    let others = before.map(Configuration::stored).transpose()?.map(|(_, others)| others).unwrap_or_default();
    let provider = json!({"secretbox": {"keys": [{"name": name, "secret": STANDARD.encode(pki::random::<32>()?)}]}});
    Ok(Configuration::write(vec![provider], others))
}

/// What the API server puts before each value that it writes with a generation that was made here.
pub fn prefix(generation: &[u8]) -> Result<String> {
    let providers = Configuration::stored(generation)?.0.providers;
    let name = providers.first().and_then(|it| it["secretbox"]["keys"][0]["name"].as_str());
    Ok(format!("k8s:enc:secretbox:v1:{}:", name.context("the encryption key is not one of Towline's")?))
}

/// One file that writes as the first generation does, and reads what any of them wrote.
pub fn merge(generations: &[&[u8]]) -> Result<String> {
    let (first, rest) = generations.split_first().context("no encryption key")?;
    let (Rule { mut providers, .. }, others) = Configuration::stored(first)?;
    for generation in rest {
        let mut more = Configuration::stored(generation)?.0.providers;
        more.retain(|provider| !providers.contains(provider));
        providers.extend(more);
    }
    Ok(Configuration::write(providers, others))
}

/// A generation that reads and writes just as this file does, or as an API server does with none.
pub fn take(file: Option<&[u8]>) -> Result<String> {
    let Configuration { resources: mut rules } = file.map(read).transpose()?.unwrap_or_default();
    let has = |rule: &Rule, names: &[&str]| rule.resources.iter().any(|it| names.contains(&it.as_str()));
    let named = rules.iter().filter(|rule| has(rule, &[SECRETS, "secrets."]));
    let mut providers: Vec<_> = named.flat_map(|rule| rule.providers.clone()).collect();
    if providers.is_empty() {
        let wildcard = rules.iter().find(|rule| has(rule, &["*.", "*.*"]));
        providers = wildcard.map_or_else(|| vec![json!({"identity": {}})], |rule| rule.providers.clone());
    }
    rules.iter_mut().for_each(|rule| rule.resources.retain(|it| it.trim_end_matches('.') != SECRETS));
    rules.retain(|rule| !rule.resources.is_empty());
    Ok(Configuration::write(providers, rules))
}

fn read(file: &[u8]) -> Result<Configuration> {
    let document = manifest::document(pem::text(file)?)
        .map_err(|it| anyhow!("line {}: {}; {}", it.line, it.fault.problem, it.fault.fix))?;
    let is_one = document["kind"] == "EncryptionConfiguration";
    let configuration: Option<Configuration> = serde_json::from_value(document).ok().filter(|_| is_one);
    let configuration =
        configuration.context("this is not an EncryptionConfiguration; give its kind, resources and providers")?;
    for rule in &configuration.resources {
        ensure!(!rule.providers.is_empty(), "a rule of the EncryptionConfiguration has no provider; give it one");
        rule.providers.iter().try_for_each(check)?;
    }
    Ok(configuration)
}

fn check(provider: &Value) -> Result<()> {
    let kinds: Vec<_> = provider.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null()).collect();
    let [(kind, settings)] = kinds[..] else {
        bail!("an encryption provider must be of one kind, as `identity: {{}}`")
    };
    let lengths: &[usize] = match kind.as_str() {
        "identity" => return Ok(()),
        "aescbc" | "aesgcm" => &[16, 24, 32],
        "secretbox" => &[32],
        "kms" => bail!("a kms provider cannot be taken over; move the cluster to secretbox first"),
        _ => bail!("an encryption provider is unknown; use aescbc, aesgcm, secretbox or identity"),
    };
    let is_key = |key: &Value| {
        // Go's decoder passes over line endings, as a block scalar leaves one.
        let secret = key["secret"].as_str().and_then(|it| STANDARD.decode(it.replace(['\r', '\n'], "")).ok());
        key["name"].is_string() && secret.is_some_and(|secret| lengths.contains(&secret.len()))
    };
    let keys = settings["keys"].as_array().filter(|keys| !keys.is_empty() && keys.iter().all(is_key));
    ensure!(keys.is_some(), "a key of the {kind} provider is not valid; give a name, and 32 bytes in base64");
    Ok(())
}
