//! YAML as a tree that keeps lines, repeated keys and each scalar's spelling.
//! Aliases and merges are resolved, and the tree is within the limits.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{LocatedFault, MAX_BYTES, MAX_DEPTH, MAX_KEY_BYTES, MAX_VALUES, report::quote};

type Result<T> = std::result::Result<T, LocatedFault>;

#[derive(Clone)]
pub struct Yaml {
    pub line: usize,
    pub data: Data,
    /// Without its `!`. Only an inventory has any.
    pub tag: Option<Rc<str>>,
}

#[derive(Clone)]
pub enum Data {
    /// Only a plain scalar can be anything but text.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Yaml]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub line: usize,
    pub key: Rc<str>,
    pub value: Yaml,
}

impl Yaml {
    fn plain(&self) -> Option<&str> {
        match &self.data {
            Data::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }
}

/// What differs between the kinds of file.
pub struct Rules {
    max_depth: usize,
    /// What to do about a file that is too large, and about one that is too deep.
    shrink: &'static str,
    flatten: &'static str,
    /// Text that starts with `!` may be a password, and is then not shown.
    holds_secrets: bool,
    /// Those that are kept and not refused.
    tags: &'static [&'static str],
}

const SPEC: Rules = Rules {
    max_depth: MAX_DEPTH,
    shrink: "put shared settings under `groups`, and move long texts out with {file: PATH}",
    flatten: "flatten them, or move them out with {file: PATH}",
    holds_secrets: false,
    tags: &[],
};

/// The schemas in CRDs are deep.
pub const MANIFEST: Rules =
    Rules { max_depth: 100, shrink: "split it", flatten: "flatten them", holds_secrets: true, tags: &[] };

pub const INVENTORY: Rules = Rules { max_depth: MAX_DEPTH, tags: &["vault", "vault-encrypted", "unsafe"], ..MANIFEST };

/// The one document of a spec.
pub fn load(text: &str) -> Result<Yaml> {
    let mut documents = load_all(text, &SPEC)?.into_iter();
    match (documents.next(), documents.next()) {
        (Some((_, only)), None) => Ok(only),
        (_, Some((line, _))) => {
            Err(LocatedFault::bare(line, "a second YAML document starts here", "keep one cluster in each file"))
        }
        (None, _) => Err(LocatedFault::bare(1, "the file is empty", "start from `towline init`")),
    }
}

/// Each document, with the line that it starts on. Empty ones, as after a last `---`, do not count.
pub fn load_all(text: &str, rules: &Rules) -> Result<Vec<(usize, Yaml)>> {
    if text.len() > MAX_BYTES {
        return Err(LocatedFault::bare(1, format!("the file is larger than {} MiB", MAX_BYTES >> 20), rules.shrink));
    }
    let text = text.trim_start_matches('\u{feff}');
    let parser = Parser::new_from_str(text);
    let mut loader = Loader { text, rules, parser, anchors: HashMap::new(), size: Size::default() };
    let mut found = Vec::new();
    loop {
        match loader.next()? {
            (Event::StreamEnd, _) => return Ok(found),
            (Event::DocumentStart(_), line) => {
                let first = loader.next()?;
                found.extend(Some((line, loader.value(first, 0)?)).filter(|(_, document)| !document.is_null()));
            }
            _ => {}
        }
    }
}

struct Loader<'a> {
    text: &'a str,
    rules: &'a Rules,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Yaml, Size)>,
    /// Of all that has been read, as if every alias were written out.
    size: Size,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(syntax_fault(self.text, &error, self.rules)),
            None => Ok((Event::StreamEnd, 1)),
        }
    }

    fn value(&mut self, (event, line): (Event<'a>, usize), depth: usize) -> Result<Yaml> {
        let before = self.size;
        self.size.depth = depth;
        self.grow(Size { values: 1, ..Size::default() }, line)?;
        let mut tag = match &event {
            Event::Scalar(.., tag) | Event::SequenceStart(_, tag) | Event::MappingStart(_, tag) => tag.as_deref(),
            _ => None,
        }
        .filter(|tag| !tag.is_yaml_core_schema())
        .map(|tag| tag.suffix.as_str().into());
        let (data, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.grow(Size { bytes: text.len(), ..Size::default() }, line)?;
                let plain = is_typed(tag.as_deref(), line, self.rules)?.unwrap_or(style == ScalarStyle::Plain);
                (Data::Scalar { text: text.into(), plain }, anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                is_typed(tag.as_deref(), line, self.rules)?;
                (Data::List(self.items(depth)?.into()), anchor)
            }
            Event::MappingStart(anchor, tag) => {
                is_typed(tag.as_deref(), line, self.rules)?;
                (Data::Map(entries(&self.items(depth)?)?.into()), anchor)
            }
            Event::Alias(anchor) => {
                let (target, size) = self
                    .anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or_else(|| LocatedFault::bare(line, "this alias is inside its own anchor", "remove it"))?;
                self.grow(size, line)?;
                tag = target.tag;
                (target.data, 0)
            }
            _ => return Err(LocatedFault::bare(line, "a value is missing", "complete the line")),
        };
        let yaml = Yaml { line, data, tag };
        if anchor != 0 {
            let Size { values, bytes, depth: deepest } = self.size;
            let (values, bytes) = (values - before.values, bytes - before.bytes);
            let size = Size { values, bytes, depth: deepest - depth };
            self.anchors.insert(anchor, (yaml.clone(), size));
        }
        self.size.depth = self.size.depth.max(before.depth);
        Ok(yaml)
    }

    /// Up to the end of the open list or map. A map's keys and values alternate.
    fn items(&mut self, depth: usize) -> Result<Vec<Yaml>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(items),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn grow(&mut self, by: Size, line: usize) -> Result<()> {
        self.size.values += by.values;
        self.size.bytes += by.bytes;
        self.size.depth += by.depth;
        if self.size.depth > self.rules.max_depth {
            return Err(too_deep(line, self.rules));
        }
        if self.size.values > MAX_VALUES || self.size.bytes > MAX_BYTES {
            let problem =
                format!("with aliases expanded, the file passes {MAX_VALUES} values or {} MiB here", MAX_BYTES >> 20);
            return Err(LocatedFault::bare(line, problem, self.rules.shrink));
        }
        Ok(())
    }
}

/// A map's own entries, then those that `<<` brings in and it does not have yet.
fn entries(items: &[Yaml]) -> Result<Vec<Entry>> {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    for [key, value] in items.as_chunks().0 {
        let line = key.line;
        match (&key.data, &value.data) {
            (_, Data::List(maps)) if key.plain() == Some("<<") => merged.extend(maps.iter()),
            _ if key.plain() == Some("<<") => merged.push(value),
            (Data::Scalar { text, .. }, _) if text.len() <= MAX_KEY_BYTES => {
                entries.push(Entry { line, key: text.clone(), value: value.clone() });
            }
            _ => {
                let problem = format!("a key must be text of at most {MAX_KEY_BYTES} bytes");
                let fix = "shorten it, or put a value that starts with `{{` in quotes";
                return Err(LocatedFault::bare(line, problem, fix));
            }
        }
    }
    let mut taken: HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
    for source in merged {
        let Data::Map(map) = &source.data else {
            let fix = "write `<<: *anchor`, with the anchor on a map";
            return Err(LocatedFault::bare(source.line, "`<<` can merge only maps", fix));
        };
        entries.extend(map.iter().filter(|entry| !taken.contains(&entry.key)).cloned());
        taken.extend(map.iter().map(|entry| entry.key.clone()));
    }
    Ok(entries)
}

/// Whether a tag makes its value something other than text. To skip a tag like `!vault` would misread the value.
fn is_typed(tag: Option<&Tag>, line: usize, rules: &Rules) -> Result<Option<bool>> {
    let Some(tag) = tag else { return Ok(None) };
    match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
        (true, "str") => Ok(Some(false)),
        (true, "int" | "float" | "bool" | "null" | "map" | "seq") => Ok(Some(true)),
        (false, name) if rules.tags.contains(&name) => Ok(Some(false)),
        _ if rules.holds_secrets => {
            Err(LocatedFault::bare(line, "this YAML tag is not supported", "put text that starts with `!` in quotes"))
        }
        _ => Err(LocatedFault::bare(
            line,
            format!("the YAML tag {} is not supported", quote(&tag.suffix)),
            "put text that starts with `!` in quotes; for a secret, use {file: PATH} or {env: NAME}",
        )),
    }
}

fn too_deep(line: usize, rules: &Rules) -> LocatedFault {
    let problem = format!("maps and lists are nested more than {} deep", rules.max_depth);
    LocatedFault::bare(line, problem, rules.flatten)
}

fn syntax_fault(text: &str, error: &ScanError, rules: &Rules) -> LocatedFault {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    if error.info().contains("recursion limit") {
        return too_deep(line, rules);
    }
    // Text pasted from a web page has these. The parser often trips on the line after.
    let mut near = text.lines().zip(1..).take(line).skip(line.saturating_sub(2));
    if let Some((_, line)) = near.find(|(it, _)| it.contains('\u{a0}')) {
        return LocatedFault::bare(line, "this line has a no-break space", "type a plain space");
    }
    // The parser may blame the start of the scalar that the tab follows.
    let reach = if error.info().contains("found a tab") { usize::MAX } else { 1 };
    let mut suspects = text.lines().zip(1..).skip(line.saturating_sub(1)).take(reach);
    match suspects.find(|(it, _)| it.trim_start_matches(' ').starts_with('\t')) {
        Some((_, line)) => LocatedFault::bare(line, "this line is indented with a tab", "indent with spaces"),
        None => LocatedFault::bare(
            line,
            format!("not valid YAML at column {column}: {}", error.info()),
            "check the indentation, quotes and brackets here and just above",
        ),
    }
}
