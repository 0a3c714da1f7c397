//! What the operator must know of a cluster, said once however many nodes it holds for.

use std::collections::BTreeMap;

use towline_proto::{Digest, NodeName};

use super::problem;
use crate::{preflight::Problem, spec::Reference, view::abridge};

#[derive(Default)]
pub struct Remarks {
    /// By the problem and its fix.
    obstacles: BTreeMap<(String, String), Vec<NodeName>>,
    notes: BTreeMap<String, Vec<NodeName>>,
    /// By what each is and holds, so that nodes with the same secret share one reference.
    secrets: BTreeMap<(String, Digest), Reference>,
}

impl Remarks {
    pub fn refuse(&mut self, problem: impl Into<String>, fix: impl Into<String>) {
        self.obstacles.entry((problem.into(), fix.into())).or_default();
    }

    pub fn refuse_on(&mut self, node: &NodeName, problem: impl Into<String>, fix: impl Into<String>) {
        self.obstacles.entry((problem.into(), fix.into())).or_default().push(node.clone());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.entry(note.into()).or_default();
    }

    pub fn note_on(&mut self, node: &NodeName, note: impl Into<String>) {
        self.notes.entry(note.into()).or_default().push(node.clone());
    }

    /// A reference to a file that the operator is asked to fill with `what`. The value goes no further.
    pub fn secret(&mut self, node: &NodeName, what: &str, name: &str, value: &[u8]) -> Reference {
        let key = (name.to_owned(), Digest::of(value));
        if let Some(known) = self.secrets.get(&key) {
            return known.clone();
        }
        let file = format!("adopted/{node}/{}", name.trim_start_matches('/').replace("..", "_"));
        self.note_on(node, format!("{what} may be secret, and is not shown; copy it to {file}, beside the spec"));
        self.secrets.entry(key).or_insert(Reference::File(file)).clone()
    }

    pub fn finish(&self) -> (Vec<Problem>, Vec<String>) {
        let said = |text: &str, nodes: &[NodeName]| {
            let mut nodes = nodes.to_vec();
            nodes.sort();
            nodes.dedup();
            if nodes.is_empty() { text.to_owned() } else { format!("{}: {text}", abridge(&nodes)) }
        };
        let obstacles = self.obstacles.iter().map(|((text, fix), nodes)| problem(said(text, nodes), fix));
        (obstacles.collect(), self.notes.iter().map(|(text, nodes)| said(text, nodes)).collect())
    }
}
