//! Every rule that the types alone do not keep. It assumes nothing about where the spec came from.

mod addons;
mod api;
mod backup;
mod cloud;
mod components;
mod dns;
mod downloads;
mod files;
mod host;
mod ipv6;
mod labels;
mod network;
mod nodes;
mod own_files;
mod plugin;
mod registries;
mod rollout;
mod syntax;
mod versions;

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::{Components, Fault, KeyPath, MAX_NODES, Node, Spec};

pub fn validate(spec: &Spec) -> Vec<Fault> {
    all_but(spec, BTreeSet::new())
}

/// Leaves out the rules that rest on a value which could not be read.
pub(super) fn all_but(spec: &Spec, unread: BTreeSet<KeyPath>) -> Vec<Fault> {
    if spec.nodes.len() > MAX_NODES {
        let problem = format!("{} nodes is more than the limit of {MAX_NODES}", spec.nodes.len());
        return vec![Fault::new(KeyPath::new(["nodes"]), problem, "split the cluster")];
    }
    let mut faults = Faults { unread, ..Faults::default() };
    refuse_nul(&serde_json::to_value(spec).unwrap_or_default(), &mut Vec::new(), &mut faults);
    let checks = [
        nodes::check,
        network::check,
        ipv6::check,
        dns::check,
        api::check,
        labels::check,
        versions::check,
        downloads::check,
        registries::check,
        components::check,
        host::check,
        files::check,
        own_files::check,
        rollout::check,
        backup::check,
        cloud::check,
        addons::check,
        plugin::check,
    ];
    for check in checks {
        check(spec, &mut faults);
    }
    faults.found
}

#[derive(Default)]
struct Faults {
    found: Vec<Fault>,
    /// Many nodes can meet the same fault of a group.
    seen: HashSet<(KeyPath, String)>,
    unread: BTreeSet<KeyPath>,
}

impl Faults {
    fn add(&mut self, path: KeyPath, problem: impl Into<String>, fix: impl Into<String>) {
        let problem = problem.into();
        if !self.is_unread(&path) && self.seen.insert((path.clone(), problem.clone())) {
            self.found.push(Fault::new(path, problem, fix));
        }
    }

    /// Adds a fault after which no other rule should use the value.
    fn reject(&mut self, path: KeyPath, problem: impl Into<String>, fix: impl Into<String>) {
        self.add(path.clone(), problem, fix);
        self.unread.insert(path);
    }

    /// Whether the spec holds all that the operator meant to put at `path`.
    fn is_whole(&self, path: &KeyPath) -> bool {
        let next = self.unread.range(path..).next();
        !self.is_unread(path) && !next.is_some_and(|it| it.0.starts_with(&path.0))
    }

    fn is_unread(&self, path: &KeyPath) -> bool {
        !self.unread.is_empty() && (1..=path.0.len()).any(|end| self.unread.contains(&KeyPath(path.0[..end].to_vec())))
    }
}

/// No path, argument or environment can hold a NUL.
fn refuse_nul(value: &Value, path: &mut Vec<String>, faults: &mut Faults) {
    let holds_nul = |text: &str| text.contains('\0');
    if path.last().is_some_and(|key| holds_nul(key)) || value.as_str().is_some_and(holds_nul) {
        return faults.reject(KeyPath(path.clone()), "this holds a NUL character", "remove it");
    }
    let entries = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (key, child) in entries.chain(items.map(|(index, it)| (index.to_string(), it))) {
        path.push(key);
        refuse_nul(child, path, faults);
        path.pop();
    }
}

/// The settings that reach a node, weakest first, each with the path of its owner. Unlike
/// [`Spec::components_of`], it copies none of them.
fn layers<'a>(
    spec: &'a Spec,
    name: &'a str,
    node: &'a Node,
) -> impl DoubleEndedIterator<Item = (KeyPath, &'a Components)> {
    let groups = node
        .groups
        .iter()
        .filter_map(|name| Some((KeyPath::new(["groups", name, "components"]), &spec.groups.get(name)?.components)));
    [(KeyPath::new(["components"]), &spec.components)]
        .into_iter()
        .chain(groups)
        .chain([(KeyPath::new(["nodes", name, "components"]), &node.components)])
}
