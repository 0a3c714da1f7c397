//! The spec as it is put together. Each value keeps its variable, so that a fault can name that.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use towline_plan::spec::{
    Fault, KeyPath, Source, Spec,
    write::{self, Comments},
};

use super::variables::{Name, Variables};
use crate::inventory::HostId;

const HEADER: &str =
    "Imported from a Kubespray inventory. Read the import's remarks, then check this file with `towline validate`.";
const MAX_FAULTS: usize = 30;
/// The keys that validation speaks of, each with its variable.
const WORDS: [(&str, &str); 6] = [
    ("network.podSubnet", "kube_pods_subnet"),
    ("network.serviceSubnet", "kube_service_addresses"),
    ("network.nodePrefix", "kube_network_node_prefix"),
    ("kubelet's config.maxPods", "kubelet_max_pods"),
    ("podSubnet", "the pod subnet"),
    ("serviceSubnet", "the Service subnet"),
];

#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub host: HostId,
    pub variable: Name,
}

/// Values by their place in the spec. A later one replaces an earlier one.
#[derive(Default)]
pub struct Settings(pub BTreeMap<KeyPath, (Value, Origin)>);

impl Settings {
    pub fn put<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, value: impl Into<Value>, origin: Origin) {
        self.0.insert(KeyPath::new(path), (value.into(), origin));
    }

    /// For a path in which no key has a dot.
    pub fn set(&mut self, path: &str, value: impl Into<Value>, origin: Origin) {
        self.put(path.split('.'), value, origin);
    }

    pub fn get(&self, path: &str) -> Option<&Value> {
        self.0.get(&KeyPath::new(path.split('.'))).map(|(value, _)| value)
    }
}

pub struct Draft {
    name: String,
    pub settings: Settings,
    comments: Comments,
}

impl Draft {
    pub fn new(name: String) -> Self {
        Self { name, settings: Settings::default(), comments: [(KeyPath::default(), HEADER.into())].into() }
    }

    pub fn comment(&mut self, path: KeyPath, text: impl Into<String>) {
        self.comments.insert(path, text.into());
    }

    /// A note that is also written above the key that it is about.
    pub fn explain(&mut self, variables: &Variables, name: Name, path: &str, text: &str) {
        variables.note(name, text);
        self.comment(KeyPath::new(path.split('.')), format!("{name}: {text}"));
    }

    /// The text is read back, so it is known to be valid as it is printed.
    pub fn finish(mut self, first: &Variables) -> Result<(String, Spec)> {
        while first.log.borrow().faults.is_empty() {
            let mut spec = json!({"apiVersion": "towline/v1", "kind": "Cluster", "name": self.name});
            self.settings.0.iter().for_each(|(path, (value, _))| insert(&mut spec, &path.0, value.clone()));
            let text = write::yaml(&spec, &self.comments);
            match Source::parse("the spec", &text) {
                Ok((spec, _)) => return Ok((text, spec)),
                Err(report) => {
                    let dropped: Vec<_> =
                        report.faults.into_iter().filter_map(|it| self.blame(it.fault, first)).collect();
                    dropped.iter().for_each(|path| drop(self.settings.0.remove(path)));
                }
            }
        }
        let log = first.log.borrow();
        let mut lines: Vec<_> = log.faults.iter().take(MAX_FAULTS).cloned().collect();
        lines.extend(log.faults.len().checked_sub(MAX_FAULTS + 1).map(|more| format!("and {} more", more + 1)));
        // What is undefined may be in one of these.
        lines.extend(first.inventory().notes.iter().take(MAX_FAULTS).map(|it| format!("note: {it}")));
        bail!("{}", lines.join("\n"))
    }

    /// Logs a fault, or else returns a setting that the spec can do without.
    fn blame(&self, Fault { path, problem, fix }: Fault, first: &Variables) -> Option<KeyPath> {
        let settings = &self.settings.0;
        let taint = path.0.split_last().filter(|(_, list)| list.last().is_some_and(|it| it == "taints"));
        let taint = taint.and_then(|(index, list)| settings.range(KeyPath(list.to_vec())..).nth(index.parse().ok()?));
        let above = (1..=path.0.len()).rev().find_map(|end| settings.get_key_value(&KeyPath(path.0[..end].to_vec())));
        let below = || settings.range(&path..).next().filter(|(it, _)| path.0.len() > 1 && it.0.starts_with(&path.0));
        let reworded = |text: String| WORDS.iter().fold(text, |text, (key, variable)| text.replace(key, variable));
        let Some((at, origin)) = taint.or(above).or_else(below).map(|(at, (_, origin))| (at.clone(), *origin)) else {
            first.log.borrow_mut().faults.insert(format!("{}\n  fix: {}", reworded(problem), reworded(fix)));
            return None;
        };
        let variables = first.of(origin.host);
        if problem.starts_with("Towline must own") {
            let key = at.0.last().map_or("", String::as_str);
            variables.note(origin.variable, format_args!("{key:?} is left out. {problem}; {fix}"));
            return Some(at);
        }
        variables.fault(origin.variable, format_args!("{} (as {path})", reworded(problem)), reworded(fix));
        None
    }
}

fn insert(spec: &mut Value, path: &[String], value: Value) {
    fn descend<'a>(within: &'a mut Value, key: &String) -> &'a mut Value {
        if !within.is_object() {
            *within = json!({});
        }
        &mut within[key]
    }
    match path {
        // Each taint has a path of its own, so that it can be shared like a label.
        [section, _, key, taint] if key == "taints" && ["nodes", "groups"].contains(&&**section) => {
            match path[..3].iter().fold(spec, descend) {
                Value::Array(taints) => taints.push(json!(taint)),
                none => *none = json!([taint]),
            }
        }
        _ => *path.iter().fold(spec, descend) = value,
    }
}
