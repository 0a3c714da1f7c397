//! Everything that the CLI prints. Text from specs, nodes and logs passes through here, and stays text.

pub mod etcd;
pub mod preview;
pub mod progress;
mod rotation;
pub mod status;

use std::{
    fmt::Display,
    io::{self, Write},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

/// Spells out what a terminal would obey, and keeps the lines.
fn safe(text: impl Display) -> String {
    let spelt =
        |c: char| c != '\n' && (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'));
    let mut shown = String::new();
    text.to_string()
        .trim_end()
        .chars()
        .for_each(|c| if spelt(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

pub fn text(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", safe(text))?)
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// To standard error. If that is closed, there is nobody to tell.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", safe(text));
}

pub fn ask(question: &str) -> Result<String> {
    write!(io::stderr(), "\n{question}")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().into())
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn time(unix_seconds: i64) -> String {
    // humantime writes years of four digits, and a node can report any number.
    let seconds = unix_seconds.clamp(0, 253_402_300_799).unsigned_abs();
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An enum's variant, as `-o json` spells it but with spaces.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|it| Some(it.as_str()?.replace('-', " "))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_cannot_steer_the_terminal() {
        assert_eq!(super::safe("a\x1b[2J\r\u{9b}b\u{202e}\né\n"), "a\\u{1b}[2J\\r\\u{9b}b\\u{202e}\né");
    }
}
