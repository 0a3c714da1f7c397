//! Filters and tests with regular expressions. These run in linear time, and so have no look-around.

use std::collections::HashMap;

use minijinja::{
    Environment, State, Value,
    value::{Kwargs, Rest},
};
use regex::{Regex, RegexBuilder};

use super::filters::{Result, filters, invalid};

pub fn add(jinja: &mut Environment) {
    filters!(jinja, "ansible.builtin.",
        "regex_replace" => replace,
        "regex_search" => search,
    );
    jinja.add_test("match", |state: &mut State, it: &str, pattern: &str| {
        is_found(state, it, &format!("^(?:{pattern})"))
    });
    jinja.add_test("search", is_found);
}

/// Compiled once for each template that uses it.
fn regex(state: &mut State, pattern: &str) -> Result<Regex> {
    if let Some(known) = state.get_or_insert_extension_with(HashMap::<String, Regex>::new).get(pattern) {
        return Ok(known.clone());
    }
    state.consume_fuel(500)?;
    let regex = RegexBuilder::new(pattern).size_limit(1 << 20).build();
    let regex = regex.map_err(|_| invalid(format!("{pattern:?} is not a regular expression that Towline can run")))?;
    state.get_or_insert_extension_with(HashMap::<String, Regex>::new).insert(pattern.into(), regex.clone());
    Ok(regex)
}

fn is_found(state: &mut State, text: &str, pattern: &str) -> Result<bool> {
    Ok(regex(state, pattern)?.is_match(text))
}

fn replace(
    state: &mut State,
    value: String,
    pattern: &str,
    replacement: Option<&str>,
    options: Kwargs,
) -> Result<String> {
    let is_on = |name| options.get::<Value>(name).is_ok_and(|it| it.is_true());
    let flags: String =
        [("ignorecase", "(?i)"), ("multiline", "(?m)")].into_iter().filter(|it| is_on(it.0)).map(|it| it.1).collect();
    let mut replacement = replacement.unwrap_or_default().replace('$', "$$");
    if replacement.contains('\\') {
        // From Python's `\1` and `\g<name>`.
        replacement =
            regex(state, r"\\(?:([0-9]+)|g<([0-9A-Za-z_]+)>)")?.replace_all(&replacement, "$${${1}${2}}").into();
    }
    let (mut replaced, mut end) = (String::new(), 0);
    for found in regex(state, &(flags + pattern))?.captures_iter(&value) {
        let whole = found.get_match();
        state.consume_fuel(1 + (replacement.len() * (1 + whole.len())) as u64 / 64)?;
        replaced.push_str(&value[end..whole.start()]);
        found.expand(&replacement, &mut replaced);
        end = whole.end();
    }
    Ok(replaced + &value[end..])
}

fn search(state: &mut State, value: &str, pattern: &str, groups: Rest<String>) -> Result {
    let Some(found) = regex(state, pattern)?.captures(value) else { return Ok(().into()) };
    let group =
        |name: &String| name.trim_start_matches('\\').parse().ok().and_then(|it| found.get(it)).map(|it| it.as_str());
    Ok(if groups.is_empty() { found[0].into() } else { groups.iter().map(group).collect() })
}
