//! What templates expect of Python's values.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    formatting::{FormatStyle, format},
    value::{Enumerator, Object, ObjectRepr, ValueKind, from_args},
};

use super::{filters::Result, pairs};

pub fn add(jinja: &mut Environment) {
    jinja.set_unknown_method_callback(method);
    jinja.add_function("towline_list", || Value::from_object(List::default()));
}

/// The switch that a value spells, if it does.
pub fn truth(value: &Value) -> Option<bool> {
    match value.kind() {
        ValueKind::Bool => Some(value.is_true()),
        ValueKind::String | ValueKind::Number => match value.to_string().trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        },
        _ => None,
    }
}

fn method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result {
    let mut filter = |name| state.apply_filter(name, &[std::slice::from_ref(value), arguments].concat());
    let (is_map, is_list) = (value.kind() == ValueKind::Map, value.kind() == ValueKind::Seq);
    match (value.as_str(), name) {
        (Some(_), "split" | "replace" | "lower" | "upper" | "title" | "capitalize") => filter(name),
        (Some(text), "format") => format(FormatStyle::StrFormat, text, arguments).map(Value::from),
        (Some(_), "strip") => filter("trim"),
        (Some(_), "splitlines") => filter("lines"),
        (Some(text), "lstrip" | "rstrip") => {
            let (chars,): (Option<&str>,) = from_args(arguments)?;
            let is_cut = |c: char| chars.map_or(c.is_whitespace(), |it| it.contains(c));
            Ok(if name == "lstrip" { text.trim_start_matches(is_cut) } else { text.trim_end_matches(is_cut) }.into())
        }
        (Some(text), "startswith") => from_args(arguments).map(|(start,): (&str,)| text.starts_with(start).into()),
        (Some(text), "endswith") => from_args(arguments).map(|(end,): (&str,)| text.ends_with(end).into()),
        (Some(_), "join") => state.apply_filter("join", &[arguments, std::slice::from_ref(value)].concat()),
        (_, "items") if is_map => filter("items"),
        (_, "keys") if is_map => filter("list"),
        (_, "values") if is_map => Ok(pairs(value).map(|(_, value)| value).collect()),
        (_, "get") if is_map => {
            let (key, default): (&Value, Option<Value>) = from_args(arguments)?;
            Ok(Some(value.get_item(key)?).filter(|it| !it.is_undefined()).or(default).into())
        }
        (_, "append" | "extend") if let Some(list) = value.downcast_object_ref::<List>() => {
            // A copy, so that no list comes to hold itself.
            let json = state.apply_filter("tojson", arguments)?;
            let copy = state.apply_filter("from_json", &[json])?;
            let items = if name == "append" { vec![copy] } else { copy.try_iter()?.collect() };
            list.items().extend(items);
            Ok(().into())
        }
        (_, "index") if is_list => {
            let (item,): (&Value,) = from_args(arguments)?;
            let index = value.try_iter()?.position(|it| it == *item);
            state.consume_fuel(index.unwrap_or(0) as u64 / 16)?;
            index.map(Value::from).ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "the list has no such item"))
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

/// What `{% set names = [] %}` makes, which a loop then appends to.
#[derive(Debug, Default)]
struct List(Mutex<Vec<Value>>);

impl List {
    fn items(&self) -> MutexGuard<'_, Vec<Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, index: &Value) -> Option<Value> {
        self.items().get(index.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items().len())
    }
}
