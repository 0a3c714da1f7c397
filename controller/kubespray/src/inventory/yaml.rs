//! Inventories and variables in YAML or JSON, with scalars typed as Ansible's YAML 1.1 types them.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use minijinja::Value;
use towline_plan::spec::{
    LocatedFault,
    yaml::{self, Data, Entry, Yaml},
};

use super::{Definition, GroupId, Inventory, Place, relaxed};
use crate::{limits::MAX_VALUES, secret::SEAL};

/// `None` for a file that holds nothing.
pub fn load(file: &str, text: &str) -> Result<Option<Yaml>> {
    let located = |LocatedFault { line, fault }| anyhow!("{file}:{line}: {}; {}", fault.problem, fault.fix);
    let load = |text: &str| yaml::load_all(text, &yaml::INVENTORY);
    let mut documents = load(text).or_else(|_| load(&relaxed::standard(text))).map_err(located)?.into_iter();
    let first = documents.next().map(|(_, document)| document);
    documents
        .next()
        .map_or(Ok(first), |(line, _)| bail!("{file}:{line}: a second YAML document starts here; remove its `---`"))
}

/// For `from_yaml`, and for text that Kubespray pastes into YAML.
pub fn value_of(text: &str) -> Result<Value> {
    load("its text", text)?.map_or(Ok(().into()), |yaml| value(&yaml, false, &mut 0))
}

pub struct Reader<'a> {
    pub inventory: &'a mut Inventory,
    pub file: Arc<str>,
    /// In all files so far.
    pub values: &'a mut usize,
}

impl Reader<'_> {
    fn place(&self, line: usize) -> Place {
        Place { file: self.file.clone(), line }
    }

    pub fn variables(&mut self, yaml: &Yaml, group: Option<GroupId>) -> Result<Vec<Arc<Definition>>> {
        let mut definitions = Vec::new();
        for Entry { line, key, value: yaml } in self.map(yaml, "variables")? {
            let value = value(yaml, false, self.values).with_context(|| self.place(*line))?;
            definitions.push(self.inventory.define(key, value, self.place(*line), group));
        }
        Ok(definitions)
    }

    pub fn groups(&mut self, yaml: &Yaml) -> Result<Vec<GroupId>> {
        let entries = self.names(yaml, "groups")?;
        entries.iter().map(|entry| self.group(entry)).collect()
    }

    fn group(&mut self, Entry { line, key: name, value: yaml }: &Entry) -> Result<GroupId> {
        let place = self.place(*line);
        let group = self.inventory.group(name).and_then(|id| self.inventory.count(1).map(|()| id)).context(place)?;
        for Entry { line, key, value: yaml } in &self.names(yaml, &format!("the group {name:?}"))? {
            match &**key {
                "vars" => {
                    for Entry { line, key, value: yaml } in self.map(yaml, "variables")? {
                        let place = self.place(*line);
                        let set = |value| self.inventory.set_on_group(group, key, value, place.clone());
                        value(yaml, false, self.values).and_then(set).with_context(|| place.clone())?;
                    }
                }
                "children" => {
                    let children = self.groups(yaml)?;
                    self.inventory.groups[group].children.extend(children);
                }
                "hosts" => {
                    for Entry { line, key, value: yaml } in &self.names(yaml, "hosts")? {
                        let (variables, place) = (self.variables(yaml, None)?, self.place(*line));
                        self.inventory.add_hosts(group, key, &place, &variables).with_context(|| place.clone())?;
                    }
                }
                _ => self.inventory.notes.push(format!(
                    "{}: {key:?} is passed over, as in Ansible: the group {name:?} can have hosts, vars and children",
                    self.place(*line)
                )),
            }
        }
        Ok(group)
    }

    fn map<'y>(&self, yaml: &'y Yaml, what: &str) -> Result<Vec<&'y Entry>> {
        match &yaml.data {
            Data::Map(entries) => Ok(in_order(entries)),
            Data::List(items) if items.is_empty() => Ok(Vec::new()),
            Data::Scalar { text, .. } if text.is_empty() || yaml.is_null() => Ok(Vec::new()),
            _ => bail!("{}: write {what} as a map, with `name:` at the start of each line", self.place(yaml.line)),
        }
    }

    /// A repeated key replaces all that the earlier one held. One name may stand for a map of itself.
    fn names(&mut self, yaml: &Yaml, what: &str) -> Result<Vec<Entry>> {
        if let (Data::Scalar { text, .. }, false) = (&yaml.data, yaml.is_null()) {
            let nothing = Yaml { data: Data::Map([].into()), ..yaml.clone() };
            ensure!(
                !text.contains(' '),
                "{}: write {what} as a map, with a `:` after each name",
                self.place(yaml.line)
            );
            return Ok(vec![Entry { line: yaml.line, key: text.clone(), value: nothing }]);
        }
        let (mut entries, mut indexes) = (Vec::<Entry>::new(), HashMap::new());
        for entry in self.map(yaml, what)? {
            let index = *indexes.entry(&entry.key).or_insert(entries.len());
            let Some(earlier) = entries.get_mut(index) else {
                entries.push(entry.clone());
                continue;
            };
            if !earlier.value.is_null() {
                let (place, key, line) = (self.place(earlier.line), &entry.key, entry.line);
                self.inventory
                    .notes
                    .push(format!("{place}: {key:?} is passed over, as in Ansible: line {line} repeats it"));
            }
            *earlier = entry.clone();
        }
        Ok(entries)
    }
}

/// What `<<` merges comes first, as it does for Ansible.
fn in_order(entries: &[Entry]) -> Vec<&Entry> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|entry| entry.line);
    entries
}

fn value(yaml: &Yaml, is_unsafe: bool, values: &mut usize) -> Result<Value> {
    *values += 1 + if let Data::Scalar { text, .. } = &yaml.data { text.len() / 64 } else { 0 };
    ensure!(*values <= MAX_VALUES, "with aliases expanded, the inventory passes the limit of {MAX_VALUES} values");
    let is_unsafe = is_unsafe || yaml.tag.as_deref() == Some("unsafe");
    Ok(match &yaml.data {
        _ if yaml.tag.as_deref().is_some_and(|tag| tag.starts_with("vault")) => SEAL.into(),
        _ if yaml.is_null() => ().into(),
        Data::Scalar { text, plain } => match plain.then(|| typed(text)).flatten() {
            Some(value) => value,
            None if is_unsafe => Value::from_safe_string(text.to_string()),
            None => (&**text).into(),
        },
        Data::List(items) => items.iter().map(|it| value(it, is_unsafe, values)).collect::<Result<_>>()?,
        Data::Map(entries) => match &**entries {
            // As `ansible-inventory` writes them in JSON.
            [only] if &*only.key == "__ansible_vault" => SEAL.into(),
            [only] if &*only.key == "__ansible_unsafe" => value(&only.value, true, values)?,
            _ => {
                let pair = |it: &Entry| Ok((Value::from(&*it.key), value(&it.value, is_unsafe, values)?));
                Value::from_pairs(in_order(entries).into_iter().map(pair).collect::<Result<Vec<_>>>()?)
            }
        },
    })
}

/// `None` for text. Dates and numbers in base 60 stay as they were written.
fn typed(text: &str) -> Option<Value> {
    match text {
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => return Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => return Some(false.into()),
        _ => {}
    }
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |it| (-1, it));
    let digits = digits.starts_with(|c: char| c.is_ascii_digit() || c == '.').then(|| digits.replace('_', ""))?;
    if digits.contains('.') {
        // An exponent needs its sign.
        let is_float = !digits.contains(['e', 'E']) || digits.contains(['+', '-']);
        return text.replace('_', "").parse::<f64>().ok().filter(|_| is_float).map(Value::from);
    }
    let prefixed = [("0x", 16), ("0b", 2), ("0", 8)].into_iter().find_map(|(prefix, radix)| {
        digits.strip_prefix(prefix).filter(|rest| !rest.is_empty()).map(|rest| (rest, radix))
    });
    let (digits, radix) = prefixed.unwrap_or((&digits, 10));
    i64::from_str_radix(digits, radix).ok().filter(|_| !digits.contains(['+', '-'])).map(|it| (sign * it).into())
}
