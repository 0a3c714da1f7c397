//! Writes a spec as short, commented YAML that reads back as the same spec, whatever its texts hold.

use std::{collections::BTreeMap, fmt::Write};

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use super::{KeyPath, Spec};

/// Each goes above its key, and the one for the empty path goes first. One whose key is not written is left out.
pub type Comments = BTreeMap<KeyPath, String>;

const WIDTH: usize = 120;
/// Sections that are not listed go where the empty name is.
const ORDER: [&str; 10] =
    ["apiVersion", "kind", "name", "kubernetes", "network", "api", "", "components", "groups", "nodes"];

/// The spec with every key left out that has its default.
pub fn short(spec: &Spec) -> Value {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let mut value = serde_json::to_value(spec).unwrap_or_default();
    drop_defaults(&mut value, settings.into_generator().into_root_schema_for::<Spec>().as_value());
    value
}

fn drop_defaults(value: &mut Value, schema: &Value) {
    for alternative in schema["anyOf"].as_array().into_iter().flatten() {
        drop_defaults(value, alternative);
    }
    match value {
        Value::Array(items) if schema.is_object() => {
            items.iter_mut().for_each(|item| drop_defaults(item, &schema["items"]));
        }
        Value::Object(entries) if schema.is_object() => entries.retain(|key, value| {
            let field = schema["properties"].get(key);
            let is_default = field.is_some_and(|field| field["default"] == *value);
            drop_defaults(value, field.unwrap_or(&schema["additionalProperties"]));
            !is_default
        }),
        _ => {}
    }
}

/// `spec` is what [`short`] gives, or any other JSON of a spec's shape.
pub fn yaml(spec: &Value, comments: &Comments) -> String {
    let mut writer = Writer { comments, text: String::new(), path: KeyPath::default() };
    writer.comment(0);
    let mut sections: Vec<_> = spec.as_object().into_iter().flatten().collect();
    let place = |key: &str| ORDER.iter().position(|it| *it == key);
    sections.sort_by_key(|(key, _)| place(key).or(place("")));
    for (key, value) in sections {
        if value.is_object() {
            writer.text.push('\n');
        }
        writer.entry(key, value, 0);
    }
    writer.text
}

struct Writer<'a> {
    comments: &'a Comments,
    text: String,
    path: KeyPath,
}

impl Writer<'_> {
    fn comment(&mut self, indent: usize) {
        for line in self.comments.get(&self.path).into_iter().flat_map(|it| it.lines()) {
            let line: String = line.chars().map(|c| if is_printable(c) { c } else { '?' }).collect();
            let _ = writeln!(self.text, "{}", format!("{:indent$}# {line}", "").trim_end());
        }
    }

    fn entry(&mut self, key: &str, value: &Value, indent: usize) {
        self.child(key.into(), &format!("{}:", scalar(key)), value, indent);
    }

    /// `lead` is a key with its colon, or a list's dash.
    fn child(&mut self, key: String, lead: &str, value: &Value, indent: usize) {
        self.path.0.push(key);
        self.comment(indent);
        let _ = write!(self.text, "{:indent$}{lead}", "");
        let (line, inner) = (flow(value), indent + 2);
        let mut later = self.comments.range(&self.path..).map(|(path, _)| path).filter(|path| **path != self.path);
        let holds_comments = later.next().is_some_and(|path| path.0.starts_with(&self.path.0));
        let is_short = indent > 0 && !holds_comments && indent + lead.len() + line.len() < WIDTH;
        match value {
            Value::Object(entries) if !(entries.is_empty() || is_short && is_flat(entries)) => {
                let end = self.text.len();
                self.text.push('\n');
                entries.iter().for_each(|(key, value)| self.entry(key, value, inner));
                // An item's first key goes beside its dash.
                if lead == "-" && !holds_comments {
                    self.text.replace_range(end..=end + inner, " ");
                }
            }
            Value::Array(items) if !items.is_empty() && !is_short => {
                self.text.push('\n');
                items.iter().enumerate().for_each(|(index, item)| self.child(index.to_string(), "-", item, inner));
            }
            Value::String(text) if suits_block(text) => {
                self.text.push_str(" |\n");
                for line in text.lines() {
                    let _ = writeln!(self.text, "{:1$}{line}", "", if line.is_empty() { 0 } else { inner });
                }
            }
            _ => self.text.extend([" ", &line, "\n"]),
        }
        self.path.0.pop();
    }
}

/// Whether a map is easy to read on one line.
fn is_flat(entries: &Map<String, Value>) -> bool {
    entries.values().all(|value| match value {
        Value::Object(inner) => !inner.values().any(Value::is_object),
        Value::String(text) => !suits_block(text),
        _ => true,
    })
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries: Vec<_> = entries.iter().map(|(key, it)| format!("{}: {}", scalar(key), flow(it))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string(),
    }
}

/// Bare only where no YAML reader, of version 1.1 or 1.2, takes it for anything but this text.
fn scalar(text: &str) -> String {
    const WORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_bare = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./=".contains(&byte))
        && match text.bytes().next() {
            Some(b'0'..=b'9') => text.matches('.').count() > 1,
            Some(b'a'..=b'z' | b'A'..=b'Z' | b'/' | b'_') => !WORDS.iter().any(|it| it.eq_ignore_ascii_case(text)),
            _ => false,
        };
    if is_bare {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            _ if is_printable(c) => quoted.push(c),
            _ => quoted.push_str(&format!("\\u{:04x}", u32::from(c))),
        }
    }
    quoted + "\""
}

fn suits_block(text: &str) -> bool {
    text.strip_suffix('\n').is_some_and(|body| {
        let is_plain = |line: &str| line.chars().all(is_printable) && !line.ends_with(' ');
        !body.starts_with([' ', '\n']) && !body.is_empty() && !body.ends_with('\n') && body.split('\n').all(is_plain)
    })
}

/// Leaves out what ends a line for some readers, and what changes the order in which text is shown.
fn is_printable(c: char) -> bool {
    !c.is_control()
        && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::spec::Source;

    const SHORT: &str = r#"# First.
apiVersion: towline/v1
kind: Cluster
name: prod

network:
  ipv6: {}
  # Why.
  podSubnet: 10.233.64.0/18

components:
  kubelet:
    args: {v: "2", x: null}
    config: {a: {b: null}}

nodes:
  cp1: {address: 10.0.0.1, groups: [etcd, kube_control_plane]}
"#;

    #[test]
    fn only_what_differs_from_the_defaults_is_written() {
        let (spec, _) = Source::parse("spec", SHORT).unwrap();
        let comments = [(KeyPath::default(), "First.".into()), (KeyPath::new(["network", "podSubnet"]), "Why.".into())];
        assert_eq!(yaml(&short(&spec), &comments.into()), SHORT);
    }

    proptest! {
        #[test]
        fn any_text_reads_back_as_it_was(text in "([ \n\t\r#:,'\"\\\\{\\[&*!|>%<~.+_-]|[0-9exo]|null|true|\\PC|\u{85}|\u{2028}){0,12}\n?") {
            let (mut spec, _) = Source::parse("spec", SHORT).unwrap();
            let config = &mut spec.components.kubelet.config;
            config.insert("one".into(), json!(text));
            config.insert("many".into(), json!([text, {&text: [text]}, {"long": text.repeat(20)}]));
            let comments = [(KeyPath::default(), text.clone()), (KeyPath::new(["nodes", "cp1", "groups"]), text)];
            let written = yaml(&short(&spec), &comments.into());
            prop_assert_eq!(Source::parse("spec", &written).map(|it| it.0), Ok(spec), "{}", written);
        }
    }
}
