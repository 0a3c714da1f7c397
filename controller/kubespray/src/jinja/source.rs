//! Rewrites templates where Ansible's Jinja and minijinja differ.

use std::sync::LazyLock;

use regex::{Captures, Regex};

pub const RESULT: &str = "towline_result";

/// Ansible takes backslashes between `{{` and `}}` as they stand, so that `'\1'` and `'\d'` work.
pub fn adapted(template: &str) -> String {
    let escaped = |part: &str| match part.split_once("}}") {
        Some((expression, rest)) => format!("{}}}}}{rest}", expression.replace('\\', "\\\\")),
        None => part.to_owned(),
    };
    // An empty list is set only to be appended to.
    let template = ["= [] %}", "= [] -%}", "=[] %}", "=[] -%}"]
        .iter()
        .fold(template.to_owned(), |text, it| text.replace(it, &it.replace("[]", "towline_list()")));
    let mut parts = template.split("{{");
    parts.next().map(String::from).into_iter().chain(parts.map(escaped)).collect::<Vec<_>>().join("{{")
}

/// For a template that is one expression, one that leaves its value in [`RESULT`].
pub fn as_assignment(template: &str) -> Option<String> {
    let inner = template.trim_end_matches('\n').strip_prefix("{{")?.strip_suffix("}}")?;
    let inner = inner.strip_prefix('-').unwrap_or(inner);
    let inner = inner.strip_suffix('-').unwrap_or(inner).replace('\\', "\\\\");
    (!inner.contains("{{") && !inner.contains("{%")).then(|| format!("{{% set {RESULT} = ({inner}) %}}"))
}

/// With `a.b[c]` as `a|member('b')|member(c)` wherever `default` or `is defined` follows. `None` if none does.
pub fn forgiving(template: &str) -> Option<String> {
    const STEP: &str = r"\.([A-Za-z_]\w*)|\[((?:[^\[\]:]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])+)\]";
    static PATTERNS: LazyLock<Option<(Regex, Regex)>> = LazyLock::new(|| {
        let guard = r"\s*\|\s*(?:default|d)\b|\s+is\s+(?:not\s+)?(?:un)?defined\b";
        let chain = format!(r"(?<base>(?:\|\s*)?[A-Za-z_]\w*|\))(?<steps>(?:{STEP})+)(?<guard>{guard})");
        Regex::new(&chain).ok().zip(Regex::new(STEP).ok())
    });
    let (chain, step) = PATTERNS.as_ref()?;
    let member = |it: &Captures| {
        it.get(1).map_or_else(|| format!("|member({})", &it[2]), |name| format!("|member('{}')", name.as_str()))
    };
    let rewritten = chain.replace_all(template, |it: &Captures| match it["base"].starts_with('|') {
        // These dots are in a filter's name.
        true => it[0].to_owned(),
        false => format!("{}{}{}", &it["base"], step.replace_all(&it["steps"], member), &it["guard"]),
    });
    (rewritten != template).then(|| rewritten.into())
}
