//! Python's literals, which Ansible reads in INI values and in what a template gives.

use minijinja::Value;

use crate::limits::MAX_DEPTH;

/// `None` where Python's `literal_eval` would fail, and Ansible would keep the text.
pub fn literal(text: &str) -> Option<Value> {
    let mut reader = Reader(text);
    let first = reader.value(0)?;
    // A tuple needs no brackets.
    let value = if reader.eat(",") { [first].into_iter().chain(reader.items("", 0)?).collect() } else { first };
    reader.eat("");
    reader.0.is_empty().then_some(value)
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    /// Skips blanks and comments, and then the token if it is next. The empty token is the end.
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        while self.0.starts_with('#') {
            self.0 = self.0.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
        }
        let rest = self.0.strip_prefix(token).filter(|rest| !token.is_empty() || rest.is_empty());
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat("[") {
            self.items("]", depth).map(Value::from_iter)
        } else if self.eat("(") {
            let start = self.0;
            let only = self.value(depth + 1);
            match only {
                Some(only) if self.eat(")") => Some(only),
                Some(first) if self.eat(",") => Some([first].into_iter().chain(self.items(")", depth)?).collect()),
                _ => {
                    self.0 = start;
                    self.eat(")").then(|| Value::from_iter([(); 0]))
                }
            }
        } else if self.eat("{") {
            let pair =
                |it: &mut Self| Some((it.value(depth + 1).filter(|_| it.eat(":"))?.to_string(), it.value(depth + 1)?));
            self.until("}", pair).map(Value::from_pairs)
        } else if self.0.starts_with(['"', '\'']) {
            self.text()
        } else {
            self.word()
        }
    }

    fn items(&mut self, end: &str, depth: usize) -> Option<Vec<Value>> {
        self.until(end, |it| it.value(depth + 1))
    }

    fn until<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
            if !self.eat(",") {
                return self.eat(end).then_some(items);
            }
        }
        Some(items)
    }

    fn text(&mut self) -> Option<Value> {
        let (mut text, mut chars) = (String::new(), self.0.chars());
        let quote = chars.next()?;
        loop {
            match chars.next()? {
                c if c == quote => break,
                '\\' => match chars.next()? {
                    'n' => text.push('\n'),
                    't' => text.push('\t'),
                    c @ ('\\' | '"' | '\'') => text.push(c),
                    c => text.extend(['\\', c]),
                },
                c => text.push(c),
            }
        }
        self.0 = chars.as_str();
        Some(text.into())
    }

    fn word(&mut self) -> Option<Value> {
        let end = self.0.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c)).unwrap_or(self.0.len());
        let word;
        (word, self.0) = self.0.split_at(end);
        let is_number = word.trim_start_matches(['+', '-', '.']).starts_with(|c: char| c.is_ascii_digit());
        match word {
            "True" | "False" => Some((word == "True").into()),
            "None" => Some(().into()),
            _ if !is_number => None,
            _ if word.contains(['.', 'e', 'E']) => word.parse::<f64>().ok().map(Value::from),
            // Python has no numbers with leading zeros.
            _ if word.starts_with('0') && word.contains(|c| c != '0') => None,
            _ => word.replace('_', "").parse::<i64>().ok().map(Value::from),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn literals_are_read_as_python_reads_them() {
        for (text, shown) in [
            ("'a b' # c", Some("a b")),
            ("12 # c", Some("12")),
            ("1, 2", Some("[1, 2]")),
            ("[(), (1), (True, None),]", Some("[[], 1, [True, None]]")),
            ("{'a': [1.5]}", Some("{'a': [1.5]}")),
            ("10.0.0.1", None),
            ("007", None),
            ("true", None),
            ("[a]", None),
            ("a # c", None),
            ("", None),
        ] {
            assert_eq!(super::literal(text).map(|it| it.to_string()).as_deref(), shown, "{text}");
        }
    }
}
