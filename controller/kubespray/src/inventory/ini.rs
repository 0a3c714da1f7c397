//! Ansible's INI format. No error shows a line's text, since it may hold a password.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use minijinja::Value;

use super::{GroupId, Inventory, Place, literal};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
}

struct Reader<'a> {
    inventory: &'a mut Inventory,
    group: GroupId,
    section: Section,
    declared: HashSet<GroupId>,
    /// Groups that a section of their own must declare, before or after.
    named: Vec<(GroupId, Place)>,
}

pub fn read(inventory: &mut Inventory, file: &Arc<str>, text: &str) -> Result<()> {
    let group = inventory.group("ungrouped")?;
    let declared = (0..inventory.groups.len()).collect();
    let mut reader = Reader { inventory, group, section: Section::Hosts, declared, named: Vec::new() };
    for (text, line) in text.lines().map(str::trim).zip(1..) {
        if !text.is_empty() && !text.starts_with(['#', ';']) {
            let place = Place { file: file.clone(), line };
            reader.line(text, &place).with_context(|| place.clone())?;
        }
    }
    if let Some((group, place)) = reader.named.iter().find(|(group, _)| !reader.declared.contains(group)) {
        let name = &reader.inventory.groups[*group].name;
        bail!("{place}: the group {name:?} is not declared; add the section [{name}], or correct the name");
    }
    Ok(())
}

impl Reader<'_> {
    fn line(&mut self, text: &str, place: &Place) -> Result<()> {
        let bare = text.split('#').next().unwrap_or_default().trim_end();
        let is_name = |name: &str| !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || ":]".contains(c));
        if let Some(title) = bare.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            let (name, kind) = title.split_once(':').unwrap_or((title, "hosts"));
            ensure!(is_name(name), "write a section as [group], [group:vars] or [group:children], with no blanks");
            self.section = match kind {
                "hosts" => Section::Hosts,
                "children" => Section::Children,
                "vars" => Section::Vars,
                _ => bail!("a section of the group {name:?} is of no known kind; write `:vars` or `:children`"),
            };
            self.group = self.inventory.group(name)?;
            match self.section {
                Section::Vars => self.named.push((self.group, place.clone())),
                _ => drop(self.declared.insert(self.group)),
            }
            return Ok(());
        }
        match self.section {
            Section::Hosts => {
                let words = words(text)?;
                let Some((pattern, pairs)) = words.split_first() else { return Ok(()) };
                ensure!(!pattern.ends_with(':') && pattern != "---", "this looks like YAML; name the file *.yaml");
                ensure!(!pattern.contains('='), "a variable needs a host before it, or a [group:vars] section");
                let mut variables = Vec::new();
                for pair in pairs {
                    let (name, text) = pair.split_once('=').with_context(|| {
                        format!("after the host {pattern:?}, write key=value, and quote a value that has blanks")
                    })?;
                    variables.push(self.inventory.define(name, value(text), place.clone(), None));
                }
                self.inventory.add_hosts(self.group, pattern, place, &variables)
            }
            Section::Children => {
                ensure!(is_name(bare), "write the name of one group on each line");
                let child = self.inventory.group(bare)?;
                self.named.push((child, place.clone()));
                self.inventory.groups[self.group].children.push(child);
                Ok(())
            }
            Section::Vars => {
                let (name, text) = text.split_once('=').context("write key=value")?;
                self.inventory.set_on_group(self.group, name.trim(), value(text.trim()), place.clone())
            }
        }
    }
}

fn value(text: &str) -> Value {
    literal(text).unwrap_or_else(|| text.into())
}

/// As Python's `shlex` splits them. Unlike in a shell, a `#` inside a word starts a comment too.
pub fn words(line: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#') => break,
            (None, _) if c.is_whitespace() => words.extend(word.take()),
            (None, '"' | '\'') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            _ if quote == Some(c) => quote = None,
            (None, '\\') => word.get_or_insert_default().extend(chars.next()),
            (Some('"'), '\\') => {
                word.get_or_insert_default().push(chars.next_if(|it| "\"\\".contains(*it)).unwrap_or(c))
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    ensure!(quote.is_none(), "a quotation mark is not closed");
    words.extend(word);
    Ok(words)
}
