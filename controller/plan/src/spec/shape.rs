//! What each place in a spec takes. It comes from the types' schema, so it is declared only there.

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Spec;

pub static SPEC: LazyLock<Shape> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    Shape::of(settings.into_generator().into_root_schema_for::<Spec>().as_value())
});

pub enum Shape {
    Any,
    Null,
    Bool,
    Integer {
        max: u64,
    },
    Text {
        format: String,
    },
    Choice(Vec<String>),
    List(Box<Shape>),
    Map {
        key_format: String,
        values: Box<Shape>,
    },
    Record(Record),
    /// Alternatives that differ in kind: null, scalar, list or map.
    Either(Vec<Shape>),
}

#[derive(Default)]
pub struct Record {
    pub fields: BTreeMap<String, Shape>,
    pub required: Vec<String>,
    /// The fields are an enum's variants.
    pub exactly_one: bool,
}

impl Shape {
    fn of(schema: &Value) -> Self {
        if let Some(alternatives) = schema["anyOf"].as_array() {
            let flat = alternatives.iter().flat_map(|it| match Self::of(it) {
                Self::Either(inner) => inner,
                other => vec![other],
            });
            return Self::Either(flat.collect());
        }
        if let Some(variants) = schema["oneOf"].as_array() {
            let fields: BTreeMap<_, _> = variants.iter().flat_map(fields).collect();
            if fields.is_empty() {
                return Self::Choice(variants.iter().flat_map(choices).collect());
            }
            return Self::Record(Record { fields, exactly_one: true, ..Record::default() });
        }
        match strings(&schema["type"]).as_slice() {
            [] => Self::Any,
            [only] => Self::typed(only, schema),
            several => Self::Either(several.iter().map(|it| Self::typed(it, schema)).collect()),
        }
    }

    fn typed(name: &str, schema: &Value) -> Self {
        let format = |schema: &Value| strings(&schema["format"]).concat();
        match name {
            "null" => Self::Null,
            "boolean" => Self::Bool,
            "integer" => Self::Integer { max: schema["maximum"].as_u64().unwrap_or(u64::MAX) },
            "string" if choices(schema).is_empty() => Self::Text { format: format(schema) },
            "string" => Self::Choice(choices(schema)),
            "array" => Self::List(Box::new(Self::of(&schema["items"]))),
            "object" if schema["properties"].is_object() => Self::Record(Record {
                fields: fields(schema).collect(),
                required: strings(&schema["required"]),
                exactly_one: false,
            }),
            "object" => Self::Map {
                key_format: format(&schema["propertyNames"]),
                values: Box::new(Self::of(&schema["additionalProperties"])),
            },
            _ => Self::Any,
        }
    }

    /// What to write here, for a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Any => "any value".into(),
            Self::Null => "null".into(),
            Self::Bool => "true or false".into(),
            Self::Integer { .. } => "a whole number".into(),
            Self::Text { .. } => "text".into(),
            Self::Choice(choices) if choices.len() == 1 => choices.concat(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::List(_) => "a list, as in [a, b]".into(),
            Self::Map { .. } => "a map, as in {key: value}".into(),
            Self::Record(record) if record.exactly_one => {
                let forms = record.fields.keys().map(|key| format!("{{{key}: ...}}"));
                forms.collect::<Vec<_>>().join(" or ")
            }
            Self::Record(record) => format!("a map with keys from {}", record.keys()),
            Self::Either(shapes) => shapes.iter().map(Self::describe).collect::<Vec<_>>().join(" or "),
        }
    }

    /// Fills a required place that could not be read, so that the rest can still be checked.
    pub fn filler(&self) -> Value {
        match self {
            Self::Text { format } if format == "version" => json!("0.0.0"),
            Self::Choice(choices) => json!(choices.first()),
            Self::List(_) => json!([]),
            Self::Map { .. } => json!({}),
            _ => json!("unread"),
        }
    }
}

impl Record {
    pub fn keys(&self) -> String {
        self.fields.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
    }
}

fn fields(schema: &Value) -> impl Iterator<Item = (String, Shape)> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.map(|(key, schema)| (key.clone(), Shape::of(schema)))
}

fn choices(schema: &Value) -> Vec<String> {
    [strings(&schema["enum"]), strings(&schema["const"])].concat()
}

/// Schemas give one string or a list of them in the same place.
fn strings(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).map(String::from).collect()
}
