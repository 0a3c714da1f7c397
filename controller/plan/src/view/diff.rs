//! How two versions of a step differ, for people. Steps hold no secret's value, so no diff can show one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};
use towline_proto::{Step, StoppedUnit, Unit, file::Source, resource::Kind};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diff {
    /// A path, or a kind and a name.
    pub resource: String,
    /// The resource is taken away.
    pub removed: bool,
    /// Only those that differ, each starting with `-` or `+`.
    pub lines: Vec<String>,
    /// What the lines do not say.
    #[serde(default)]
    pub note: Option<String>,
}

/// `mask` hides what is particular to a node, so that nodes which change alike look alike.
pub fn diffs(old: &Step, new: Option<&Step>, mask: &dyn Fn(&str) -> String) -> Vec<Diff> {
    let (old, new) = (texts(old), new.map(texts).unwrap_or_default());
    let names: std::collections::BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let diff = |name: &String| {
        let [before, after] = [&old, &new].map(|texts| texts.get(name).map_or("", String::as_str));
        Diff {
            resource: name.clone(),
            removed: !new.contains_key(name),
            lines: changed_lines(before, after, mask),
            note: None,
        }
    };
    names.into_iter().filter(|&name| old.get(name) != new.get(name)).map(diff).collect()
}

pub fn changed_lines(before: &str, after: &str, mask: &dyn Fn(&str) -> String) -> Vec<String> {
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(before, after);
    let changed = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    changed.map(|change| format!("{} {}", change.tag(), mask(change.value().trim_end()))).collect()
}

fn texts(step: &Step) -> BTreeMap<String, String> {
    step.kinds().filter_map(describe).collect()
}

/// `None` for what follows from the step's version alone.
fn describe(kind: &Kind) -> Option<(String, String)> {
    let (name, id) = kind.identity();
    let named = format!("{name} {id}");
    Some(match kind {
        Kind::Symlink(_) | Kind::Agent(_) => return None,
        Kind::Firewall(it) => (
            id.into(),
            it.ports.iter().chain(&it.protocols).chain(&it.trusted).map(|it| format!("allow {it}\n")).collect(),
        ),
        Kind::Artifact(it) => (name.into(), format!("{} sha256:{}\n", it.title, it.sha256)),
        Kind::File(file) => match file.source.as_ref()? {
            Source::Text(text) if id.contains("/pki/") => (id.into(), super::pem::abridged(text)),
            Source::Text(text) => (id.into(), text.clone()),
            Source::Secret(secret) if !secret.pieces.is_empty() => {
                let shown = secret.pieces.iter().map(|it| match &*it.secret {
                    "" => it.text.clone(),
                    name => format!("(secret {name}, generation {})", it.generation),
                });
                (id.into(), shown.collect())
            }
            Source::Secret(secret) => {
                (id.into(), format!("(secret {}, generation {})\n", secret.name, secret.generation))
            }
            Source::Download(it) => {
                let member = if it.member.is_empty() { String::new() } else { format!("{} of ", it.member) };
                let owner = if it.owner.is_empty() { "root" } else { &it.owner };
                (
                    id.into(),
                    format!("{member}{} sha256:{}\nowner {owner}, mode {:04o}\n", it.title, it.sha256, file.mode),
                )
            }
            Source::CopyOf(_) => return None,
        },
        // Without the line continuations, a new last flag does not make the one before it differ.
        Kind::Unit(Unit { text, .. }) | Kind::StoppedUnit(StoppedUnit { text, .. }) => {
            (named, text.replace(" \\\n", "\n"))
        }
        Kind::Credential(it) => {
            let names = it.names.iter().map(|name| format!("valid for {name}\n"));
            (id.into(), names.chain([format!("signed by generation {}\n", it.signer)]).collect())
        }
        Kind::Images(it) => (name.into(), it.images.iter().map(|image| image.names.join(" as ") + "\n").collect()),
        Kind::Sysctl(it) => (named, format!("{}\n", it.value)),
        Kind::Overlay(it) => (named, format!("mtu {}\n", it.mtu)),
        Kind::NodeRecord(record) => {
            let labels = record.labels.iter().map(|(key, value)| format!("label {key}={value}\n"));
            let taints = record.taints.iter().map(|it| format!("taint {}={}:{}\n", it.key, it.value, it.effect));
            let annotations = record.annotations.iter().map(|(key, value)| format!("annotation {key}={value}\n"));
            ("Node".into(), labels.chain(taints).chain(annotations).collect())
        }
        _ => (named, String::new()),
    })
}
