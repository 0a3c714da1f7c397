//! What is wrong with a spec, where, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The keys, and list indexes, that lead to a value.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyPath(pub Vec<String>);

impl KeyPath {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self(keys.into_iter().map(String::from).collect())
    }

    pub fn join(&self, key: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([key.to_string()]).collect())
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub path: KeyPath,
    pub problem: String,
    pub fix: String,
}

impl Fault {
    pub fn new(path: KeyPath, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { path, problem: problem.into(), fix: fix.into() }
    }
}
