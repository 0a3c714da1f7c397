//! A Go program's command line.

use std::collections::BTreeMap;

/// By name, without dashes. A flag that is repeated has several values.
#[derive(Debug, Clone, Default)]
pub struct Flags(pub BTreeMap<String, Vec<String>>);

impl Flags {
    /// `words` starts with the program.
    pub fn parse(words: &[String]) -> Self {
        let (mut flags, mut words) = (Self::default(), words.iter().skip(1).peekable());
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-').map(|it| it.trim_start_matches('-')) else { continue };
            match flag.split_once('=') {
                Some((name, value)) => flags.add(name, value),
                None => flags.add(flag, words.next_if(|it| !it.starts_with('-')).map_or("true", String::as_str)),
            }
        }
        flags
    }

    pub fn add(&mut self, name: &str, value: &str) {
        // Ansible spells booleans as Python does.
        let value = if matches!(value, "True" | "False") { value.to_lowercase() } else { value.into() };
        self.0.entry(name.replace('_', "-")).or_default().push(value);
    }

    /// The value that counts: the last, unless it is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.last().map(String::as_str).filter(|it| !it.is_empty())
    }

    /// The items of a flag that takes a list, with commas or by being repeated.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).into_iter().flatten().flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.is_empty())
    }

    /// Without the flags that `patterns` lists, each as `name`, `prefix*` or `name=value`.
    pub fn without(mut self, patterns: &str) -> Self {
        self.0.retain(|name, values| {
            !patterns.split_whitespace().any(|pattern| match pattern.split_once('=') {
                Some((listed, value)) => name == listed && *values == [value],
                None => is_named(name, pattern),
            })
        });
        self
    }
}

pub fn is_named(name: &str, pattern: &str) -> bool {
    pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
}
