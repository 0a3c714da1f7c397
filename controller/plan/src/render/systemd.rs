//! systemd's file formats. Every value goes through one escaping function, so that text stays text.

use std::fmt::Write;

pub const MARK: &str = "# Towline manages this file, and undoes edits to it.";

/// One word of a command line or an `Environment=` line.
fn word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_=/.,:+@".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '%' => quoted.push_str("%%"),
            c if c.is_ascii_control() => drop(write!(quoted, "\\x{:02x}", u32::from(c))),
            c => quoted.push(c),
        }
    }
    quoted + "\""
}

/// One argument a line, which keeps diffs short.
pub fn command(argv: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    argv.into_iter().map(|arg| word(&arg.as_ref().replace('$', "$$"))).collect::<Vec<_>>().join(" \\\n  ")
}

pub fn environment(name: &str, value: &str) -> String {
    word(&format!("{name}={value}"))
}

/// One line of an `EnvironmentFile=`.
pub fn assignment(name: &str, value: &str) -> String {
    let escaped: String =
        value.chars().flat_map(|c| "\"\\$`".contains(c).then_some('\\').into_iter().chain([c])).collect();
    format!("{name}=\"{escaped}\"\n")
}

/// A service that starts at boot. Settings are already escaped.
pub fn unit(description: &str, after: &[&str], service: &[(&str, String)]) -> String {
    let after: String = after.iter().map(|unit| format!(" {unit}.service")).collect();
    let service: String = service.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    format!(
        "{MARK}\n\
         [Unit]\nDescription={description}\nWants=network-online.target\nAfter=network-online.target{after}\n\
         StartLimitIntervalSec=0\n\n[Service]\n{service}\n[Install]\nWantedBy=multi-user.target\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_an_argument_is_expanded_or_starts_a_new_setting() {
        let line = command(["/bin/x", "--a=$HOME %h \"q\" \\", "\nExecStartPre=/bin/evil", ";", ""]);
        let words: Vec<_> = line.split(" \\\n  ").collect();
        assert_eq!(
            words,
            ["/bin/x", r#""--a=$$HOME %%h \"q\" \\""#, r#""\x0aExecStartPre=/bin/evil""#, "\";\"", "\"\""]
        );
    }

    #[test]
    fn a_value_cannot_end_its_quotes_in_an_environment_file() {
        assert_eq!(assignment("A", "x\"\nB=$y\\"), "A=\"x\\\"\nB=\\$y\\\\\"\n");
    }
}
