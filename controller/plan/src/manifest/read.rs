//! YAML or JSON to objects, read as kubectl reads it.

use serde_json::{Map, Number, Value};

use super::{Object, SecretValues, secret};
use crate::spec::{
    LocatedFault, Report,
    yaml::{self, Data, Yaml},
};

/// In one manifest.
pub const MAX_OBJECTS: usize = 2000;

/// What the API server writes, and `kubectl get` therefore shows.
const SERVER_FIELDS: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

#[derive(Default)]
pub struct Parsed {
    pub objects: Vec<Object>,
    pub secrets: SecretValues,
}

/// Reads any number of documents, each an object or a list of them. No fault quotes a value, which may be a secret.
pub fn parse(label: &str, bytes: &[u8]) -> Result<Parsed, Report> {
    let report = |faults| Report::new(label, faults);
    let whole = |problem, fix| report(vec![LocatedFault::bare(1, problem, fix)]);
    let text = str::from_utf8(bytes).map_err(|_| whole("the file is not UTF-8 text", "save it as UTF-8"))?;
    let documents = yaml::load_all(text, &yaml::MANIFEST).map_err(|fault| report(vec![fault]))?;
    let mut found = Vec::new();
    documents.iter().for_each(|(_, document)| flatten(document, &mut found));
    // A chart that failed to render leaves an empty file, which would otherwise prune all that it had.
    if found.is_empty() {
        return Err(whole("the file holds no object", "check what wrote it, or take it out of the spec"));
    }
    if let Some(extra) = found.get(MAX_OBJECTS) {
        let problem = format!("the file holds more than {MAX_OBJECTS} objects");
        return Err(report(vec![LocatedFault::bare(extra.line, problem, "split it")]));
    }
    let (mut parsed, mut faults) = (Parsed::default(), Vec::new());
    for yaml in found {
        let read = object(yaml).and_then(|mut object| {
            let fix = "write base64 under `data`, or quoted text under `stringData`";
            secret::take_out(&mut object, label, &mut parsed.secrets).map_err(|problem| (problem, fix))?;
            Ok(object)
        });
        match read {
            Ok(object) => parsed.objects.push(object),
            Err((problem, fix)) => faults.push(LocatedFault::bare(yaml.line, problem, fix)),
        }
    }
    faults.truncate(20);
    if faults.is_empty() { Ok(parsed) } else { Err(report(faults)) }
}

/// The one document of a component's configuration file.
pub fn document(text: &str) -> Result<Value, LocatedFault> {
    Ok(yaml::load_all(text, &yaml::MANIFEST)?.first().map_or(Value::Null, |(_, document)| json(document)))
}

fn field<'a>(yaml: &'a Yaml, key: &str) -> Option<&'a Yaml> {
    let Data::Map(entries) = &yaml.data else { return None };
    entries.iter().rfind(|entry| &*entry.key == key).map(|entry| &entry.value)
}

fn flatten<'a>(yaml: &'a Yaml, found: &mut Vec<&'a Yaml>) {
    let kind = field(yaml, "kind").map(|it| &it.data);
    let is_list = matches!(kind, Some(Data::Scalar { text, .. }) if text.ends_with("List"));
    match field(yaml, "items").filter(|_| is_list).unwrap_or(yaml) {
        Yaml { data: Data::List(items), .. } => items.iter().for_each(|item| flatten(item, found)),
        nothing if nothing.is_null() => {}
        _ => found.push(yaml),
    }
}

fn object(yaml: &Yaml) -> Result<Object, (String, &'static str)> {
    let Value::Object(mut body) = json(yaml) else {
        return Err(("this is not a Kubernetes object".into(), "give a map with apiVersion, kind and metadata"));
    };
    body.remove("status");
    if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
        metadata.retain(|key, value| !SERVER_FIELDS.contains(&key.as_str()) && !value.is_null() && value != "");
        // A copy of the whole object, with a Secret's values.
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
    }
    let body = Value::Object(body);
    // Each goes into the path of a request.
    for path in ["apiVersion", "kind", "metadata.name", "metadata.namespace"] {
        let slashes = usize::from(path == "apiVersion");
        let is_part = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.chars().all(|c| c.is_ascii_graphic() && !"%?#\"<>\\`{}".contains(c))
        };
        match path.split('.').fold(&body, |value, key| &value[key]) {
            Value::Null if path == "metadata.namespace" => {}
            Value::Null => {
                return Err((format!("this object has no {path}"), "add it; Towline tracks objects by name"));
            }
            Value::String(text) if text.matches('/').count() <= slashes && text.split('/').all(is_part) => {}
            _ => {
                return Err((format!("this object's {path} is not valid"), "write it as text, with no blank or slash"));
            }
        }
    }
    Ok(body.into())
}

fn json(yaml: &Yaml) -> Value {
    match &yaml.data {
        _ if yaml.is_null() => Value::Null,
        Data::Scalar { text, plain: true } => scalar(text),
        Data::Scalar { text, .. } => (**text).into(),
        Data::List(items) => items.iter().map(json).collect(),
        // The last of a repeated key wins. Charts repeat labels often enough.
        Data::Map(entries) => {
            entries.iter().map(|it| (it.key.to_string(), json(&it.value))).collect::<Map<_, _>>().into()
        }
    }
}

/// YAML 1.1, unlike the spec: `defaultMode: 0644` is octal, and `yes` is true.
fn scalar(text: &str) -> Value {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    let is_numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let text = is_numeric.then(|| text.replace('_', ""))?;
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let prefixes = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) =
        prefixes.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let whole =
        digits.chars().all(|c| c.is_digit(radix)).then(|| i64::from_str_radix(&format!("{sign}{digits}"), radix));
    if let Some(Ok(whole)) = whole {
        return Some(whole.into());
    }
    // Go writes 1.0 as 1, so a field that takes integers takes it.
    let float: f64 = text.parse().ok()?;
    if float.fract() == 0.0 && float.abs() < 1e15 { Some((float as i64).into()) } else { Number::from_f64(float) }
}
