//! Writes JSON values as the YAML that a person would write.

use serde_json::Value;

/// `key: value`, with maps as blocks down to `depth` levels, and on one line below that.
pub fn entry(key: &str, value: &Value, depth: usize) -> String {
    let body: String = match value {
        Value::Object(map) if depth > 0 && !map.is_empty() => {
            map.iter().map(|(key, value)| entry(key, value, depth - 1)).collect()
        }
        Value::Array(items) if depth > 0 && items.iter().any(Value::is_object) => {
            items.iter().map(|item| format!("- {}\n", inline(item))).collect()
        }
        _ => return format!("{}: {}\n", text(key), inline(value)),
    };
    body.lines().fold(format!("{}:\n", text(key)), |block, line| block + "  " + line + "\n")
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(string) => text(string),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(map) => {
            let pairs = map.iter().map(|(key, value)| format!("{}: {}", text(key), inline(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// Quoted unless no reader could take it for anything but a string.
fn text(string: &str) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let simple = string.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it));
    let word = string.starts_with(|it: char| it.is_ascii_alphabetic() || "_/".contains(it))
        && !KEYWORDS.contains(&string.to_ascii_lowercase().as_str());
    let dotted = string.starts_with(|it: char| it.is_ascii_digit()) && string.matches('.').count() > 1;
    if simple && (word || dotted) { string.into() } else { Value::from(string).to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_could_be_misread_is_quoted() {
        let value = json!({"a": {"b": ["1.33.4", "1.10", "no", "x: y", "kube_node", 7, null]}});
        let expected = "top:\n  a: {b: [1.33.4, \"1.10\", \"no\", \"x: y\", kube_node, 7, null]}\n";
        assert_eq!(entry("top", &value, 1), expected);
    }
}
