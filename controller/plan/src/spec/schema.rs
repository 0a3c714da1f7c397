//! The JSON Schema for editors: that of the types, widened to what the reader accepts.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use super::Spec;

pub fn schema() -> Value {
    // Draft 7 is the newest that every editor reads.
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(widen));
    settings.into_generator().into_root_schema_for::<Spec>().to_value()
}

fn widen(schema: &mut Schema) {
    // Strict validators refuse formats that they do not know, and the defaults of a whole section
    // are too long to be a useful completion.
    let format = schema.remove("format");
    if schema.get("default").is_some_and(Value::is_object) {
        schema.remove("default");
    }
    if format.as_ref().is_some_and(|format| format == "ipv4") {
        schema.insert("format".into(), json!("ipv4"));
        return;
    }
    if schema.get("enum").is_some() || schema.get("const").is_some() {
        return;
    }
    let may_be_empty = schema.get("required").is_none();
    let Some(types) = schema.get_mut("type") else { return };
    match types.as_str().or(types[0].as_str()) {
        Some("string") => *types = json!(["string", "number", "boolean", "null"]),
        Some(section @ ("object" | "array")) if may_be_empty => *types = json!([section, "null"]),
        _ => {}
    }
}
