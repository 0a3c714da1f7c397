//! Turns YAML into JSON that a [`Spec`](super::Spec) can be made of, whatever faults it has. What cannot
//! be read is reported, left out and remembered, so that the rest is checked without follow-on faults.

mod scalar;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
};

use serde_json::{Map, Value};

use super::{
    Fault, KeyPath, LocatedFault,
    shape::{Record, Shape},
    suggest,
    yaml::{Data, Entry, Yaml},
};

/// Where a value stands in the file.
#[derive(Debug, Clone, Default)]
pub struct Place {
    pub line: usize,
    /// Its key or index in the file, which after a fault may not be the one that it has in the spec.
    pub written: String,
    pub children: BTreeMap<String, Place>,
}

#[derive(Default)]
pub struct Reader {
    pub faults: Vec<LocatedFault>,
    /// The places whose value is missing from the result.
    pub unread: BTreeSet<KeyPath>,
    /// The names given to nodes and groups whose own are invalid or repeated, and those that they had.
    pub stand_ins: HashMap<String, String>,
    /// The place being read, and its path in the spec and in the file.
    pub place: Place,
    path: KeyPath,
    written: KeyPath,
}

impl Reader {
    pub fn read(&mut self, yaml: &Yaml, shape: &Shape) -> Option<Value> {
        let fitting = match shape {
            Shape::Either(shapes) => pick(yaml, shapes).unwrap_or(shape),
            _ => shape,
        };
        let found = match (&yaml.data, fitting) {
            (_, Shape::Any | Shape::Null) if yaml.is_null() => return Some(Value::Null),
            (_, Shape::List(_)) if yaml.is_null() => return Some(Value::Array(Vec::new())),
            (_, Shape::Map { .. }) if yaml.is_null() => return Some(Map::new().into()),
            (_, Shape::Record(record)) if yaml.is_null() => return self.record(&[], record),
            (Data::List(items), Shape::Any) => return Some(self.list(items, fitting)),
            (Data::List(items), Shape::List(shape)) => return Some(self.list(items, shape)),
            (Data::Map(entries), Shape::Any) => return Some(self.map(entries, "", fitting)),
            (Data::Map(entries), Shape::Map { key_format, values }) => {
                return Some(self.map(entries, key_format, values));
            }
            (Data::Map(entries), Shape::Record(record)) => return self.record(entries, record),
            (Data::Scalar { text, .. }, Shape::Text { .. }) if yaml.is_null() && !text.is_empty() => {
                // Whoever writes this rarely wants a file or a name that reads `null`.
                let fix = "give a value or remove the key; if you mean this text, put it in quotes";
                self.fault(format!("`{text}` unsets nothing here"), fix);
                return None;
            }
            (Data::Scalar { text, plain }, _) => match scalar::read(text, *plain, fitting) {
                Ok(Some(value)) => return Some(value),
                Ok(None) if yaml.is_null() => "nothing",
                Ok(None) => "text",
                Err((problem, fix)) => {
                    self.fault(problem, fix);
                    return None;
                }
            },
            (Data::List(_), _) => "a list",
            (Data::Map(_), _) => "a map",
        };
        // The text is not shown, since it may be a secret.
        let problem = format!("found {found}, which is the wrong type");
        self.fault(problem, format!("write {}", shape.describe()));
        None
    }

    fn list(&mut self, items: &[Yaml], shape: &Shape) -> Value {
        let mut values = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let (key, written) = (values.len().to_string(), index.to_string());
            match self.within(&key, &written, item.line, |it| it.read(item, shape)) {
                Some(value) => values.push(value),
                // Its index goes to the next item, so the gap is recorded under no index.
                None => drop(self.unread.insert(self.path.join(""))),
            }
        }
        values.into()
    }

    fn map(&mut self, entries: &[Entry], key_format: &str, shape: &Shape) -> Value {
        let mut values = Map::new();
        for entry in entries {
            let checked = self.first_use(&entry.key).and(scalar::formatted(key_format, &entry.key));
            let mut key = entry.key.to_string();
            if let Err(complaint) = checked {
                self.key_fault(entry, complaint);
                if key_format.is_empty() {
                    continue;
                }
                if self.first_use(&key).is_err() {
                    // It may be a stray copy or one more node, so their number is unknown.
                    self.unread.insert(self.path.join(""));
                }
                // A misnamed node still counts towards etcd, and may have faults of its own.
                let stand_in = format!("towline-stand-in-{}", self.stand_ins.len());
                self.stand_ins.insert(stand_in.clone(), mem::replace(&mut key, stand_in));
            }
            values.extend(self.entry(key, entry, shape));
        }
        values.into()
    }

    fn record(&mut self, entries: &[Entry], record: &Record) -> Option<Value> {
        let mut values = Map::new();
        // Known keys go first, so that a misspelt one takes a place only if it is free.
        let (known, unknown): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| record.fields.contains_key(&*entry.key));
        for entry in known.into_iter().chain(unknown) {
            let Some(key) = self.field_for(entry, record) else { continue };
            values.extend(self.entry(key.into(), entry, &record.fields[key]));
        }
        for key in &record.required {
            let shape = &record.fields[key];
            if !self.place.children.contains_key(key) {
                let fix = format!("add `{key}`, with {}", shape.describe());
                self.fault(format!("the key `{key}` is missing"), fix);
                self.unread.insert(self.path.join(key));
            }
            values.entry(key).or_insert_with(|| shape.filler());
        }
        if record.exactly_one && entries.len() != 1 {
            self.fault("this takes exactly one key", format!("give one of {}", record.keys()));
        }
        (!record.exactly_one || values.len() == 1).then(|| values.into())
    }

    /// The field that an entry fills, if any. A misspelt key is reported, then read as what it meant.
    fn field_for<'a>(&mut self, entry: &Entry, record: &'a Record) -> Option<&'a str> {
        if let Some((key, _)) = record.fields.get_key_value(&*entry.key) {
            let Err(complaint) = self.first_use(key) else { return Some(key) };
            self.key_fault(entry, complaint);
            self.unread.insert(self.path.join(key).join(""));
            return None;
        }
        let meant = suggest::key(&entry.key, record.fields.keys().map(String::as_str));
        let fix = match meant {
            Some(key) => format!("did you mean `{key}`?"),
            None => format!("remove it; the keys here are {}", record.keys()),
        };
        self.key_fault(entry, ("unknown key".into(), fix));
        meant.filter(|key| self.first_use(key).is_ok())
    }

    fn entry(&mut self, key: String, entry: &Entry, shape: &Shape) -> Option<(String, Value)> {
        let value = self.within(&key, &entry.key, entry.line, |it| it.read(&entry.value, shape));
        if value.is_none() {
            self.unread.insert(self.path.join(&key));
        }
        Some((key, value?))
    }

    fn within<T>(&mut self, key: &str, written: &str, line: usize, read: impl FnOnce(&mut Self) -> T) -> T {
        let child = Place { line, written: written.into(), children: BTreeMap::new() };
        let parent = mem::replace(&mut self.place, child);
        self.path.0.push(key.into());
        self.written.0.push(written.into());
        let value = read(self);
        self.written.0.pop();
        self.path.0.pop();
        let child = mem::replace(&mut self.place, parent);
        self.place.children.insert(key.into(), child);
        value
    }

    fn first_use(&self, key: &str) -> Result<(), scalar::Complaint> {
        let Some(Place { line, .. }) = self.place.children.get(key) else { return Ok(()) };
        Err((format!("this key is already on line {line}"), "rename one, or join the two".into()))
    }

    fn fault(&mut self, problem: impl Into<String>, fix: impl Into<String>) {
        let fault = Fault::new(self.written.clone(), problem, fix);
        self.faults.push(LocatedFault { line: self.place.line, fault });
    }

    fn key_fault(&mut self, entry: &Entry, (problem, fix): scalar::Complaint) {
        let fault = Fault::new(self.written.join(&entry.key), problem, fix);
        self.faults.push(LocatedFault { line: entry.line, fault });
    }
}

/// The alternative that is of the value's kind.
fn pick<'a>(yaml: &Yaml, shapes: &'a [Shape]) -> Option<&'a Shape> {
    let null = shapes.iter().find(|shape| yaml.is_null() && matches!(shape, Shape::Null));
    null.or(shapes.iter().find(|shape| match shape {
        Shape::Null => false,
        Shape::List(_) => matches!(yaml.data, Data::List(_)),
        Shape::Map { .. } | Shape::Record(_) => matches!(yaml.data, Data::Map(_)),
        _ => matches!(yaml.data, Data::Scalar { .. }),
    }))
}
