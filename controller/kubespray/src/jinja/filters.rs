//! The filters and tests of Ansible's own that inventories use.

use std::{borrow::Cow, cmp::Ordering, collections::HashSet, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

use super::{pairs, python::truth};
use crate::{inventory, limits::MAX_DEPTH, secret::is_sealed};

pub type Result<T = Value> = std::result::Result<T, Error>;

pub fn invalid(problem: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem)
}

pub fn text(value: &Value) -> Result<&str> {
    let kind = if value.is_undefined() { ErrorKind::UndefinedError } else { ErrorKind::InvalidOperation };
    value.as_str().ok_or_else(|| Error::new(kind, format!("found {}, where text is needed", value.kind())))
}

/// Registers a filter under its short name and its collection's.
macro_rules! filters {
    ($jinja:ident, $collection:literal, $($name:literal => $filter:expr,)*) => {$(
        $jinja.add_filter($name, $filter);
        $jinja.add_filter(concat!($collection, $name), $filter);
    )*};
}
pub(super) use filters;

pub fn add(jinja: &mut Environment) {
    filters!(jinja, "ansible.builtin.",
        "bool" => boolean,
        "ternary" => ternary,
        "mandatory" => |it: &Value, _: Option<Value>| if it.is_undefined() { text(it).map(Value::from) } else { Ok(it.clone()) },
        "member" => member,
        "int" => integer,
        "extract" => extract,
        "combine" => combine,
        "dict2items" => |it: &Value| pairs(it).map(|(key, value)| Value::from_pairs([("key", key), ("value", value)])).collect::<Value>(),
        "items2dict" => items_to_map,
        "flatten" => |state: &State, it: &Value, levels: Option<usize>| flatten(state, it, levels.unwrap_or(MAX_DEPTH).min(MAX_DEPTH)).map(Value::from_iter),
        "union" => |a: &Value, b: &Value| distinct(a.try_iter()?.chain(b.try_iter()?), |_| true),
        "intersect" => |a: &Value, b: &Value| compared(a, b, true),
        "difference" => |a: &Value, b: &Value| compared(a, b, false),
        "basename" => |it: &str| it.rsplit('/').next().map(Value::from),
        "dirname" => |it: &str| Path::new(it).parent().map(|it| Value::from(it.to_string_lossy())),
        "b64encode" => |it: &str| if is_sealed(it) { it.into() } else { STANDARD.encode(it) },
        "b64decode" => base64_decode,
        "urlencode" => url_encode,
        "from_yaml" => from_yaml,
        "from_json" => from_yaml,
    );
    // JSON is YAML too.
    for name in ["to_json", "to_nice_json", "to_yaml", "to_nice_yaml"] {
        jinja.add_filter(name, |state: &mut State, it: Value, _: Rest<ValueOrKwargs>| {
            state.apply_filter("tojson", &[it])
        });
    }
    for name in ["version", "version_compare", "ansible.builtin.version"] {
        jinja.add_test(name, version);
    }
    jinja.add_test("contains", |state: &mut State, all: Value, one: Value| state.perform_test("in", &[one, all]));
    jinja.add_test("truthy", |it: &Value| it.is_true());
    jinja.add_test("falsy", |it: &Value| !it.is_true());
}

fn boolean(value: &Value) -> Result<bool> {
    if value.is_undefined() {
        text(value)?;
    }
    if value.as_str().is_some_and(is_sealed) {
        return Err(invalid("it rests on an encrypted value"));
    }
    Ok(truth(value) == Some(true))
}

/// Jinja's gives 0 for what is no number.
fn integer(state: &State, value: &Value, default: Option<Value>, base: Option<u32>, options: Kwargs) -> Result {
    let default = default.or(options.get("default")?).or((!value.as_str().is_some_and(is_sealed)).then(|| 0.into()));
    let trimmed = value.as_str().map_or(value.clone(), |it| it.trim().into());
    minijinja::filters::int(state, &trimmed, default, base, options)
}

/// What is undefined or in error stays so.
fn member(value: &Value, key: &Value) -> Result {
    if matches!(value.kind(), ValueKind::Undefined | ValueKind::Invalid) {
        Ok(value.clone())
    } else {
        value.get_item(key)
    }
}

fn ternary(state: &State, test: &Value, yes: Value, no: Value) -> Result {
    Ok(if minijinja::filters::bool(state, test)? { yes } else { no })
}

fn extract(key: &Value, container: &Value, more: Option<Value>, options: Kwargs) -> Result {
    let more = more.or(options.get("morekeys")?);
    let keys = match more {
        Some(keys) if keys.kind() == ValueKind::Seq => keys.try_iter()?.collect(),
        key => Vec::from_iter(key),
    };
    keys.iter().try_fold(container.get_item(key)?, |it, key| member(&it, key))
}

fn combine(state: &State, arguments: Rest<ValueOrKwargs>) -> Result {
    fn merge(state: &State, base: &Value, over: &Value, levels: usize) -> Result {
        let mut entries: Vec<_> = pairs(base).collect();
        for (key, value) in pairs(over) {
            let old = base.get_item(&key)?;
            let is_deep = levels > 0 && [&old, &value].iter().all(|it| it.kind() == ValueKind::Map);
            entries.push((key, if is_deep { merge(state, &old, &value, levels - 1)? } else { value }));
        }
        state.consume_fuel(entries.len() as u64)?;
        Ok(Value::from_pairs(entries))
    }
    let (options, maps): (Vec<_>, Vec<_>) = arguments.into_values().into_iter().partition(Value::is_kwargs);
    let option = |name| options.first().and_then(|it| it.get_attr(name).ok()).filter(|it| !it.is_undefined());
    if option("list_merge").is_some_and(|it| it.as_str() != Some("replace")) {
        return Err(invalid("Towline's `combine` has no list_merge"));
    }
    if let Some(undefined) = maps.iter().find(|it| it.is_undefined()) {
        text(undefined)?;
    }
    let levels = if option("recursive").is_some_and(|it| it.is_true()) { MAX_DEPTH } else { 0 };
    flatten(state, &maps.into_iter().collect(), 1)?.iter().try_fold(Value::from_pairs([("", ()); 0]), |base, over| {
        match over.kind() {
            ValueKind::Map => merge(state, &base, over, levels),
            kind => Err(invalid(format!("`combine` takes maps, and found {kind}"))),
        }
    })
}

fn items_to_map(items: &Value, options: Kwargs) -> Result {
    let key = options.get::<Option<&str>>("key_name")?.unwrap_or("key");
    let value = options.get::<Option<&str>>("value_name")?.unwrap_or("value");
    let entries = items.try_iter()?.map(|it| Ok((it.get_attr(key)?, it.get_attr(value)?)));
    entries.collect::<Result<Vec<_>>>().map(Value::from_pairs)
}

fn flatten(state: &State, list: &Value, levels: usize) -> Result<Vec<Value>> {
    let mut flat = Vec::new();
    for item in list.try_iter()? {
        state.consume_fuel(1)?;
        match item.kind() {
            ValueKind::None => {}
            ValueKind::Seq | ValueKind::Iterable if levels > 0 => flat.extend(flatten(state, &item, levels - 1)?),
            _ => flat.push(item),
        }
    }
    Ok(flat)
}

fn distinct(items: impl Iterator<Item = Value>, is_wanted: impl Fn(&str) -> bool) -> Result {
    let mut seen = HashSet::new();
    Ok(items.filter(|it| Some(it.to_string()).filter(|it| is_wanted(it)).is_some_and(|it| seen.insert(it))).collect())
}

fn compared(list: &Value, other: &Value, is_shared: bool) -> Result {
    let other: HashSet<_> = other.try_iter()?.map(|it| it.to_string()).collect();
    distinct(list.try_iter()?, |it| other.contains(it) == is_shared)
}

pub fn base64_decode(text: &str) -> Result<String> {
    if is_sealed(text) {
        return Ok(text.into());
    }
    let bytes = STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
    bytes.and_then(|it| String::from_utf8(it).ok()).ok_or_else(|| invalid("this is not text in base64"))
}

fn url_encode(text: &str) -> String {
    let is_plain = |byte: u8| is_sealed(text) || byte.is_ascii_alphanumeric() || b"_.-~/".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

fn from_yaml(value: &Value) -> Result {
    match value.as_str().filter(|it| !is_sealed(it)) {
        Some(text) => inventory::value_of(text).map_err(|error| invalid(error.to_string())),
        None => Ok(value.clone()),
    }
}

fn version(value: String, other: String, operator: Option<&str>, options: Kwargs) -> Result<bool> {
    let numbers =
        |text: &str| text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect::<Vec<u64>>();
    let holds = match operator.or(options.get("operator")?).unwrap_or("eq") {
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        other => return Err(invalid(format!("{other:?} does not compare versions"))),
    };
    Ok(holds(numbers(&value).cmp(&numbers(&other))))
}
