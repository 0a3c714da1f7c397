//! One host's variables, each as the type that a translation needs. What goes wrong is logged, and reads as unset.

use std::{cell::RefCell, collections::BTreeSet, fmt::Display, sync::Arc};

use minijinja::value::ValueKind;
use serde_json::{Map, Value, json};
use towline_plan::spec::Reference;

use super::draft::Origin;
use crate::{
    inventory::{HostId, Inventory, literal},
    jinja::{self, Engine, Failure, Scope},
    secret,
};

pub type Name = &'static str;

#[derive(Default)]
pub struct Log {
    pub notes: BTreeSet<String>,
    pub faults: BTreeSet<String>,
    pub consulted: BTreeSet<Name>,
}

pub struct Variables<'a> {
    pub engine: &'a Arc<Engine>,
    pub host: HostId,
    pub log: &'a RefCell<Log>,
    scope: Scope,
}

impl<'a> Variables<'a> {
    pub fn new(engine: &'a Arc<Engine>, host: HostId, log: &'a RefCell<Log>) -> Self {
        Self { engine, host, log, scope: engine.scope(host) }
    }

    pub fn of(&self, host: HostId) -> Self {
        Self::new(self.engine, host, self.log)
    }

    pub fn inventory(&self) -> &'a Inventory {
        &self.engine.inventory
    }

    pub fn origin(&self, variable: Name) -> Origin {
        Origin { host: self.host, variable }
    }

    /// By the inventory, and not only by Kubespray.
    pub fn is_set(&self, name: Name) -> bool {
        self.log.borrow_mut().consulted.insert(name);
        self.scope.definition(name).is_some()
    }

    pub fn rests_on_fact(&self, name: Name) -> bool {
        self.is_set(name) && matches!(self.scope.get(name), Err(Failure::Fact(_)))
    }

    /// The variable, and where it is set.
    pub fn describe(&self, name: &str) -> String {
        self.inventory().definition(self.host, name).map_or_else(|| format!("{name} (not set)"), |it| it.to_string())
    }

    pub fn note(&self, name: &str, text: impl Display) {
        self.log.borrow_mut().notes.insert(format!("{}: {text}", self.describe(name)));
    }

    pub fn fault(&self, name: &str, problem: impl Display, fix: impl Display) {
        self.log.borrow_mut().faults.insert(format!("{}: {problem}\n  fix: {fix}", self.describe(name)));
    }

    /// It may hold seals. Null and blank text count as unset.
    pub fn raw(&self, name: Name) -> Option<Value> {
        self.log.borrow_mut().consulted.insert(name);
        let fix = || format!("correct it, or give its value with `--extra-vars {name}=VALUE`");
        match self.scope.get(name) {
            Ok(value) => return value.map(|it| to_json(&it)).filter(|it| !is_blank(it)),
            Err(fact @ Failure::Fact(_)) => {
                let rest = self.scope.without_facts(name);
                let what = if rest.is_some() { "translated only in part" } else { "not translated" };
                self.note(name, format_args!("{what}, since {fact}"));
                return rest.map(|it| to_json(&it));
            }
            // A default fails only because of a variable that it follows, which has its own fault.
            Err(_) if !self.is_set(name) && !self.log.borrow().faults.is_empty() => {}
            Err(failure @ Failure::Undefined(_)) => {
                self.fault(name, failure, "correct the name, or define it in the inventory or with --extra-vars")
            }
            Err(failure) => self.fault(name, failure, fix()),
        }
        None
    }

    pub fn value(&self, name: Name) -> Option<Value> {
        let value = self.raw(name)?;
        if holds_secret(&value) {
            let fix =
                format!("if it is no secret, give it with `--extra-vars {name}=VALUE`; or leave it out with `{name}=`");
            self.fault(name, "it is encrypted or holds a secret, and a spec can only show this setting as text", fix);
            return None;
        }
        Some(value)
    }

    fn typed<T>(
        &self,
        name: Name,
        value: Option<Value>,
        wanted: &str,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Option<T> {
        let typed = read(value?);
        if typed.is_none() {
            self.fault(name, "its value is of the wrong type", format_args!("write {wanted}"));
        }
        typed
    }

    pub fn text(&self, name: Name) -> Option<String> {
        self.typed(name, self.value(name), "text", |it| text(&it))
    }

    /// For a setting that Towline must not guess.
    pub fn needed(&self, name: Name) -> Option<String> {
        let faults = self.log.borrow().faults.len();
        let text = self.text(name);
        if text.is_none() && self.is_set(name) && self.log.borrow().faults.len() == faults {
            let fix = format!("give one in the inventory, or with `--extra-vars {name}=VALUE`");
            self.fault(name, "it is empty, or rests on a fact that only Ansible has", fix);
        }
        text
    }

    /// Only if the inventory sets it.
    pub fn given(&self, name: Name) -> Option<String> {
        self.is_set(name).then(|| self.text(name)).flatten()
    }

    pub fn number(&self, name: Name) -> Option<i64> {
        self.typed(name, self.value(name), "a whole number", |it| text(&it)?.parse().ok())
    }

    pub fn switch(&self, name: Name) -> Option<bool> {
        self.typed(name, self.value(name), "true or false", |it| truth(&it))
    }

    pub fn is_on(&self, name: Name) -> bool {
        self.switch(name) == Some(true)
    }

    /// It may hold seals.
    pub fn list(&self, name: Name) -> Vec<Value> {
        let read = |value| match structured(value) {
            Value::Array(items) => Some(items),
            _ => None,
        };
        self.typed(name, self.raw(name), "a list", read).unwrap_or_default()
    }

    /// From a list, or from text with commas.
    pub fn texts(&self, name: Name) -> Vec<String> {
        self.typed(name, self.value(name), "a list of texts", |it| texts(&structured(it))).unwrap_or_default()
    }

    /// It may hold seals.
    pub fn map(&self, name: Name) -> Map<String, Value> {
        let read = |value| match structured(value) {
            Value::Object(entries) => Some(entries),
            Value::Array(items) if items.is_empty() => Some(Map::new()),
            _ => None,
        };
        self.typed(name, self.raw(name), "a map", read).unwrap_or_default()
    }

    /// The entries of a map that hold no secret.
    pub fn public_entries(&self, name: Name) -> Map<String, Value> {
        let mut entries = self.map(name);
        entries.retain(|key, value| {
            let is_secret = holds_secret(value);
            if is_secret {
                self.note(name, format_args!("{key:?} is left out, since it holds a secret that the spec would show"));
            }
            !is_secret
        });
        entries
    }

    /// A reference to a secret: to where the inventory reads it from, or else to a variable that the operator must set.
    pub fn reference(&self, name: &str, secret: &Value, variable: &str) -> Value {
        json!(secret.as_str().and_then(secret::reference).unwrap_or_else(|| {
            let variable = variable.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            self.note(name, format_args!("its secret is not copied; put it in the environment variable {variable}"));
            Reference::Env(variable)
        }))
    }
}

fn to_json(value: &minijinja::Value) -> Value {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => Value::Null,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number => value.to_string().parse().map_or(Value::Null, Value::Number),
        ValueKind::Seq => value.try_iter().into_iter().flatten().map(|it| to_json(&it)).collect(),
        ValueKind::Map if jinja::is_data(value) => {
            jinja::pairs(value).map(|(key, it)| (key.to_string(), to_json(&it))).collect()
        }
        ValueKind::Map => Map::new().into(),
        _ => value.to_string().into(),
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|it| it.trim().is_empty())
}

/// Kubespray pastes some texts into YAML, where `[a, b]` is then a list.
fn structured(value: Value) -> Value {
    let text = value.as_str().map(str::trim).filter(|it| it.starts_with(['[', '{']));
    text.and_then(|it| literal(it).or(crate::inventory::value_of(it).ok())).map_or(value, |it| to_json(&it))
}

pub fn holds_secret(value: &Value) -> bool {
    match value {
        Value::String(text) => secret::is_secret_text(text),
        Value::Array(items) => items.iter().any(holds_secret),
        Value::Object(entries) => entries.iter().any(|(key, it)| secret::is_sealed(key) || holds_secret(it)),
        _ => false,
    }
}

pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn truth(value: &Value) -> Option<bool> {
    jinja::truth(&text(value)?.into())
}

pub fn texts(value: &Value) -> Option<Vec<String>> {
    let mut texts = match value {
        Value::Null => Vec::new(),
        Value::Array(items) if items.iter().any(Value::is_array) => {
            items.iter().map(texts).collect::<Option<Vec<_>>>()?.concat()
        }
        Value::Array(items) => items.iter().filter(|it| !it.is_null()).map(text).collect::<Option<_>>()?,
        _ => text(value)?.split(',').map(|it| it.trim().to_owned()).collect(),
    };
    texts.retain(|it: &String| !it.is_empty());
    Some(texts)
}
