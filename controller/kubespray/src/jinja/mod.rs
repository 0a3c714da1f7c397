//! Evaluates a host's variables when they are asked for, and remembers which definitions that took.

mod filters;
mod lookups;
mod network;
mod objects;
mod patterns;
mod python;
mod source;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
pub use filters::base64_decode;
use minijinja::{
    Environment, Error, ErrorKind, UndefinedBehavior, Value,
    syntax::SyntaxConfig,
    value::{ObjectRepr, ValueKind},
};
use objects::{Context, HostVars};
pub use python::truth;

use crate::{
    inventory::{self, Definition, HostId, Inventory},
    limits::{MAX_DEPTH, MAX_FUEL, MAX_TOTAL_FUEL},
    secret::{self, SEAL},
};

/// Why a variable has no value.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Undefined(String),
    #[error("`{0}` is a fact that Ansible has only as it runs")]
    Fact(String),
    #[error("{0}")]
    Invalid(String),
}

type Outcome<T> = Result<T, Failure>;
/// By host, whether it was for a secret, and name.
type Known = HashMap<(HostId, bool, String), Outcome<Value>>;

/// The variables that differ between hosts although the inventory does not set them.
pub const OF_HOST: [&str; 3] = ["inventory_hostname", "inventory_hostname_short", "ansible_host"];

pub struct Engine {
    pub inventory: Inventory,
    pub environment: BTreeMap<String, String>,
    /// Kubespray's.
    defaults: HashMap<String, Value>,
    jinja: Environment<'static>,
    groups: Value,
    known: Mutex<Known>,
    /// While tracing.
    asked: Mutex<Option<HashSet<String>>>,
    depth: AtomicUsize,
    fuel: AtomicU64,
}

impl Engine {
    pub fn new(inventory: Inventory, environment: BTreeMap<String, String>) -> Result<Arc<Self>> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
        jinja.set_undefined_behavior(UndefinedBehavior::Strict);
        jinja.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
        jinja.set_fuel(Some(MAX_FUEL));
        // It makes errors name what is undefined.
        jinja.set_debug(true);
        // A template is its own name, so each is compiled once.
        jinja.set_loader(|name| Ok(Some(source::adapted(name))));
        filters::add(&mut jinja);
        lookups::add(&mut jinja);
        network::add(&mut jinja);
        patterns::add(&mut jinja);
        python::add(&mut jinja);

        let defaults = pairs(&inventory::value_of(include_str!("defaults.yml"))?).map(|(k, v)| (k.to_string(), v));
        let names = |hosts: &[HostId]| hosts.iter().map(|&id| &inventory.hosts[id].name).collect::<Value>();
        let groups = Value::from_pairs(inventory.groups.iter().map(|it| (&it.name, names(&it.hosts))));
        let (known, asked, depth, fuel) = Default::default();
        Ok(Arc::new(Self {
            defaults: defaults.collect(),
            inventory,
            environment,
            jinja,
            groups,
            known,
            asked,
            depth,
            fuel,
        }))
    }

    pub fn scope(self: &Arc<Self>, host: HostId) -> Scope {
        Scope { engine: self.clone(), host, in_secret: false }
    }

    /// The names of all variables that `work` asks for, itself or through templates.
    pub fn trace(&self, work: impl FnOnce()) -> HashSet<String> {
        // A value that is known already would hide what it rests on.
        *self.known() = Known::new();
        *self.asked() = Some(HashSet::new());
        work();
        self.asked().take().unwrap_or_default()
    }

    fn asked(&self) -> MutexGuard<'_, Option<HashSet<String>>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn burn(&self, fuel: u64) -> Outcome<()> {
        let problem = || Failure::Invalid(format!("the inventory's values pass the limit of {MAX_TOTAL_FUEL} steps"));
        (self.fuel.fetch_add(fuel, Relaxed) + fuel <= MAX_TOTAL_FUEL).then_some(()).ok_or_else(problem)
    }
}

/// A map's entries. Anything else has none.
pub fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    map.as_object().filter(|it| it.repr() == ObjectRepr::Map).and_then(|it| it.try_iter_pairs()).into_iter().flatten()
}

/// False for `hostvars` and its entries, which are read only by key.
pub fn is_data(map: &Value) -> bool {
    map.downcast_object_ref::<HostVars>().is_none() && map.downcast_object_ref::<Scope>().is_none()
}

/// The variables of one host.
#[derive(Clone)]
pub struct Scope {
    engine: Arc<Engine>,
    host: HostId,
    /// Lookups then give a seal that names their source.
    in_secret: bool,
}

impl Scope {
    pub fn definition(&self, name: &str) -> Option<&Arc<Definition>> {
        if let Some(asked) = &mut *self.engine.asked() {
            asked.insert(name.into());
        }
        self.engine.inventory.definition(self.host, name)
    }

    pub fn get(&self, name: &str) -> Outcome<Option<Value>> {
        let engine = &self.engine;
        let definition = self.definition(name).inspect(|it| it.mark_used());
        let Some(raw) = definition.map(|it| &it.value).or(engine.defaults.get(name)) else { return self.magic(name) };
        if raw.as_object().is_none() && !is_template(raw) {
            return self.member(name, raw).map(Some);
        }
        let key = (self.host, self.in_secret, name.to_owned());
        if let Some(outcome) = engine.known().get(&key) {
            return outcome.clone().map(Some);
        }
        engine.known().insert(key.clone(), Err(Failure::Invalid(format!("`{name}` is defined by way of itself"))));
        let outcome = match engine.depth.fetch_add(1, Relaxed) {
            ..MAX_DEPTH => self.member(name, raw),
            _ => Err(Failure::Invalid(format!("variables refer to each other more than {MAX_DEPTH} deep"))),
        };
        engine.depth.fetch_sub(1, Relaxed);
        engine.known().insert(key, outcome.clone());
        outcome.map(Some)
    }

    /// A list or a map, less its items that rest on a fact. `None` for any other value, or if none is left.
    pub fn without_facts(&self, name: &str) -> Option<Value> {
        let raw = &self.definition(name)?.value;
        let is_known = |outcome: Outcome<Value>| !matches!(outcome, Err(Failure::Fact(_)));
        let rest: Value = match raw.kind() {
            ValueKind::Seq => raw.try_iter().ok()?.filter(|it| is_known(self.expand(it))).collect(),
            ValueKind::Map => Value::from_pairs(pairs(raw).filter(|(_, it)| is_known(self.expand(it)))),
            _ => return None,
        };
        self.member(name, &rest).ok().filter(|it| it.len() != Some(0))
    }

    fn magic(&self, name: &str) -> Outcome<Option<Value>> {
        const CONNECTION: [&str; 6] = ["user", "port", "ssh_", "become", "connection", "python_interpreter"];
        let inventory = &self.engine.inventory;
        let host = &inventory.hosts[self.host];
        Ok(Some(match name {
            "inventory_hostname" | "ansible_host" => (&host.name).into(),
            "inventory_hostname_short" => host.name.split('.').next().into(),
            "inventory_dir" => inventory.directory.to_string_lossy().into(),
            "groups" => self.engine.groups.clone(),
            "group_names" => {
                let mut names: Vec<_> = host.groups.iter().skip(1).map(|&id| &inventory.groups[id].name).collect();
                names.sort();
                names.into_iter().collect()
            }
            "hostvars" => Value::from_object(HostVars(self.clone())),
            "vars" | lookups::SCOPE => Value::from_object(self.clone()),
            // Every host that Towline runs on is one of these.
            "ansible_system" => "Linux".into(),
            "omit" => ().into(),
            "playbook_dir" | "role_path" | "main_ip" | "main_ips" | "main_access_ip" | "main_access_ips" => {
                return Err(Failure::Fact(name.into()));
            }
            _ => {
                let is_fact =
                    name.strip_prefix("ansible_").is_some_and(|it| !CONNECTION.iter().any(|c| it.starts_with(c)));
                return if is_fact { Err(Failure::Fact(name.into())) } else { Ok(None) };
            }
        }))
    }

    /// A variable, or an entry of a map. Of a secret, only its source comes out.
    fn member(&self, name: &str, raw: &Value) -> Outcome<Value> {
        let is_switch = matches!(raw.kind(), ValueKind::Bool | ValueKind::None);
        if is_switch || !secret::is_secret_name(name) {
            return self.expand(raw);
        }
        let value = Self { in_secret: true, ..self.clone() }.expand(raw).ok();
        let is_public = |text: &str| text.is_empty() || secret::reference(text).is_some();
        Ok(value.filter(|it| it.kind() == ValueKind::Bool || it.as_str().is_some_and(is_public)).unwrap_or(SEAL.into()))
    }

    fn expand(&self, raw: &Value) -> Outcome<Value> {
        self.engine.burn(1)?;
        match raw.kind() {
            ValueKind::String if is_template(raw) => self.render(raw.as_str().unwrap_or_default()),
            ValueKind::Seq => raw.try_iter().into_iter().flatten().map(|it| self.expand(&it)).collect(),
            ValueKind::Map => {
                let entry = |(key, raw): (Value, Value)| {
                    let value = self.member(key.as_str().unwrap_or_default(), &raw)?;
                    Ok((key, value))
                };
                pairs(raw).map(entry).collect::<Outcome<Vec<_>>>().map(Value::from_pairs)
            }
            _ => Ok(raw.clone()),
        }
    }

    fn render(&self, template: &str) -> Outcome<Value> {
        match self.try_render(template) {
            // In Ansible, `a.b | default(c)` holds even where there is no `a`.
            Err(failure @ Failure::Undefined(_)) => {
                source::forgiving(template).map_or(Err(failure), |it| self.try_render(&it))
            }
            outcome => outcome,
        }
    }

    fn try_render(&self, template: &str) -> Outcome<Value> {
        let run = |source: &str| {
            let context = Context::new(self.clone());
            let rendered = self
                .engine
                .jinja
                .get_template(source)
                .and_then(|it| it.render_captured(Value::from_dyn_object(context.clone())));
            let rendered = rendered.map_err(|error| context.explain(&error))?;
            self.engine.burn(rendered.state().fuel_levels().map_or(0, |(used, _)| used))?;
            Ok((rendered.state().lookup(source::RESULT), rendered.into_output()))
        };
        // One expression gives a value of any type, and anything else gives text.
        let only = source::as_assignment(template).map(|it| run(&it)).transpose()?.and_then(|(value, _)| value);
        let value = match only.filter(|it| !it.is_undefined()) {
            Some(value) => value,
            None => run(template)?.1.into(),
        };
        let is_literal = |text: &&str| {
            text.starts_with(['[', '{']) && !template.contains("json") || ["True", "False"].contains(text)
        };
        let value = value.as_str().filter(is_literal).and_then(inventory::literal).unwrap_or(value);
        self.settled(&value, 0, &mut 0)
    }

    /// A copy with nothing lazy in it, which is within the limits however its parts are shared.
    fn settled(&self, value: &Value, depth: usize, size: &mut u64) -> Outcome<Value> {
        let cost = 1 + value.as_str().map_or(0, |it| it.len() as u64 / 64);
        *size += cost;
        self.engine.burn(cost)?;
        if depth > MAX_DEPTH || *size > MAX_FUEL {
            return Err(Failure::Invalid(format!(
                "its value passes the limit of {MAX_FUEL} items or {MAX_DEPTH} levels"
            )));
        }
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter().into_iter().flat_map(|it| it.checked());
                items.map(|it| self.settled(&it.map_err(|error| failure(&error))?, depth + 1, size)).collect()
            }
            ValueKind::Map if is_data(value) => {
                let entries = pairs(value).map(|(key, it)| Ok((key, self.settled(&it, depth + 1, size)?)));
                entries.collect::<Outcome<Vec<_>>>().map(Value::from_pairs)
            }
            // Only an iterator gives up the error that such a value holds.
            ValueKind::Invalid => self.settled(&Value::from_iter([value.clone()]), depth, size),
            ValueKind::Undefined => Err(Failure::Undefined("an item of it is undefined".into())),
            _ => Ok(value.clone()),
        }
    }

    /// For templates, to which a variable that rests on an undefined one is undefined.
    fn lookup(&self, name: &str, on_undefined: impl FnOnce(String)) -> Option<Value> {
        match self.get(name) {
            Ok(None) if self.engine.inventory.has_vault && secret::is_secret_name(name) => Some(SEAL.into()),
            Ok(value) => value,
            Err(Failure::Undefined(cause)) => {
                on_undefined(cause);
                None
            }
            Err(failure) => Some(Error::from(ErrorKind::InvalidOperation).with_source(failure).into()),
        }
    }
}

fn is_template(raw: &Value) -> bool {
    !raw.is_safe() && raw.as_str().is_some_and(|text| ["{{", "{%", "{#"].iter().any(|it| text.contains(it)))
}

fn failure(error: &Error) -> Failure {
    let inner = std::error::Error::source(error).and_then(|it| it.downcast_ref::<Failure>());
    let text = error.detail().map_or_else(|| error.kind().to_string(), String::from);
    inner.cloned().unwrap_or(match error.kind() {
        ErrorKind::UndefinedError => Failure::Undefined(text),
        ErrorKind::OutOfFuel => Failure::Invalid(format!("its template passes the limit of {MAX_FUEL} steps")),
        ErrorKind::SyntaxError => Failure::Invalid(format!("its template is not valid: {text}")),
        _ => Failure::Invalid(text),
    })
}
