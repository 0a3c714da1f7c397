//! Kubernetes manifests as objects: where they come from, reading them, and changing them.
//!
//! No object here holds a Secret's value. Those are taken out as a manifest is read, and the controller puts them
//! back only in the request that applies the object.

mod edit;
mod fate;
mod images;
mod kinds;
mod origin;
mod read;
mod secret;
mod upstream;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use edit::{Container, Missing, find};
pub use fate::{Fate, Wanted, objects_of};
pub use images::{change_images, containers, images};
pub use kinds::{Rank, Scope};
pub use origin::{Origin, origins};
pub use read::{MAX_OBJECTS, Parsed, document, parse};
pub use secret::{Piece, SecretValues, quoted};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use upstream::{plugin_origins, plugin_release, plugin_releases};

use crate::spec::Report;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub body: Value,
    /// For a Secret: each key of its `data`, as pieces that are joined when it is applied.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_data: BTreeMap<String, Vec<Piece>>,
}

impl From<Value> for Object {
    fn from(body: Value) -> Self {
        Self { body, secret_data: BTreeMap::new() }
    }
}

/// What tells an object from all others, whichever version of its API names it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// Empty for the core group.
    pub group: String,
    pub kind: String,
    /// Empty where the object names none.
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub fn of(body: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let group = body["apiVersion"].as_str().and_then(|it| it.split_once('/')).map_or("", |(group, _)| group);
        let (namespace, name) = (text(&body["metadata"]["namespace"]), text(&body["metadata"]["name"]));
        Self { group: group.into(), kind: text(&body["kind"]), namespace, name }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// The manifests that a plan is rendered from. They are stored with it, so a rollback needs no file and no download.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifests(BTreeMap<String, Arc<Vec<Object>>>);

impl Manifests {
    /// Returns the values of its Secrets, which belong in the vault.
    pub fn read(&mut self, origin: &Origin, bytes: &[u8]) -> Result<SecretValues, Report> {
        // The label names its Secrets' values in the vault, and two addresses may differ only in their queries.
        let label = match origin {
            Origin::Address { url, sha256 } if url.contains('?') => format!("{}@{}", origin.label(), sha256.short()),
            _ => origin.label().to_owned(),
        };
        let Parsed { objects, secrets } = parse(&label, bytes)?;
        self.0.insert(origin.key(), objects.into());
        Ok(secrets)
    }

    /// Empty for a manifest that was not read.
    pub fn objects(&self, origin: &Origin) -> Vec<Object> {
        self.0.get(&origin.key()).map(|objects| objects.to_vec()).unwrap_or_default()
    }
}
