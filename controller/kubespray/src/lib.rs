//! Reads a Kubespray inventory as Ansible does, and writes a Towline spec.
//!
//! ```text
//! files --inventory--> hosts, groups, raw variables --jinja--> values --translate--> spec + remarks
//! ```

mod inventory;
mod jinja;
pub mod limits;
mod remarks;
mod secret;
mod translate;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
pub use remarks::{Remarks, Untranslated};
use towline_plan::spec::Spec;
use towline_proto::ClusterName;

#[derive(Default)]
pub struct Options {
    /// Files and directories, weakest first.
    pub sources: Vec<PathBuf>,
    /// As Ansible's `--extra-vars` takes them.
    pub extra_vars: Vec<String>,
    pub name: Option<ClusterName>,
    /// For `lookup('env', ...)`.
    pub environment: BTreeMap<String, String>,
}

pub struct Import {
    /// The spec as YAML, and what that reads back as.
    pub text: String,
    pub spec: Spec,
    pub remarks: Remarks,
    /// The variables that the translation asked for, whether or not they are set.
    pub consulted: BTreeSet<&'static str>,
}

pub fn import(options: Options) -> Result<Import> {
    let inventory = inventory::read(&options.sources, &options.extra_vars)?;
    translate::run(&jinja::Engine::new(inventory, options.environment)?, options.name)
}
