//! Ansible's YAML parser takes text that the standard does not: brackets and quotes that go on over lines which are not
//! indented, and a comment right after one.

use crate::limits::{MAX_DEPTH, MAX_FILE_BYTES};

/// The same document as the standard has it, with every key on the line that it was on.
pub fn standard(text: &str) -> String {
    let mut scanner = Scanner::default();
    for line in text.lines() {
        // Past the limit, it will be refused whatever follows.
        if scanner.text.len() <= MAX_FILE_BYTES {
            scanner.line(line);
        }
    }
    scanner.text
}

#[derive(Default)]
struct Scanner {
    text: String,
    brackets: usize,
    quote: Option<char>,
    /// What the lines of the open value are indented by. It is bounded, since every line gets it.
    margin: usize,
    /// The indentation of the line that began a `|` or `>`.
    block: Option<usize>,
}

impl Scanner {
    fn is_open(&self) -> bool {
        self.brackets > 0 || self.quote.is_some()
    }

    fn line(&mut self, line: &str) {
        let indent = line.len() - line.trim_start().len();
        self.block = self.block.filter(|&block| indent > block || indent == line.len());
        if self.is_open() && indent < line.len() {
            self.text.extend(std::iter::repeat_n(' ', self.margin));
        }
        let comment = if self.block.is_some() { None } else { self.scan(line, indent) };
        let (content, comment) = line.split_at(comment.unwrap_or(line.len()));
        self.text.extend([content, if comment.is_empty() { "" } else { " " }, comment, "\n"]);
    }

    /// Returns where a comment starts that needs a blank before it.
    fn scan(&mut self, line: &str, indent: usize) -> Option<usize> {
        // `last` is NUL right after a closing quote or bracket.
        let (mut chars, mut last, mut at_value) = (line.char_indices().peekable(), ' ', true);
        while let Some((at, c)) = chars.next() {
            let ends_word = chars.peek().is_none_or(|(_, next)| next.is_whitespace());
            if !self.is_open() {
                self.margin = (at + 1).min(2 * MAX_DEPTH);
            }
            let was_closed = last == '\0';
            last = match (self.quote, c) {
                (Some('"'), '\\') => chars.next().map_or(c, |_| c),
                (Some('\''), '\'') if chars.next_if(|(_, next)| *next == '\'').is_some() => c,
                (Some(quote), _) if c == quote => {
                    (self.quote, at_value) = (None, false);
                    '\0'
                }
                (Some(_), _) => c,
                (None, '#') if was_closed || last.is_whitespace() => return was_closed.then_some(at),
                (None, _) if c.is_whitespace() => c,
                (None, ']' | '}') if self.brackets > 0 => {
                    (self.brackets, at_value) = (self.brackets - 1, false);
                    '\0'
                }
                (None, _) => {
                    match c {
                        '"' | '\'' if at_value => self.quote = Some(c),
                        '[' | '{' if at_value => self.brackets += 1,
                        '|' | '>' if at_value && self.brackets == 0 => self.block = Some(indent),
                        '!' | '&' if at_value => while chars.next_if(|(_, next)| !next.is_whitespace()).is_some() {},
                        '-' if at_value && ends_word => {}
                        _ => at_value = c == ':' && (ends_word || was_closed) || c == ',' && self.brackets > 0,
                    }
                    c
                }
            };
        }
        None
    }
}
