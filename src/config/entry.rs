//! One key with its value and line. The readers here say what a value must be, never what it is.

use std::path::Path;
use std::time::Duration;

use toml::de::{DeTable, DeValue};

use crate::names::is_name;
use crate::{Error, ErrorKind};

/// What is wrong, and on which line.
pub(crate) struct Fault {
    pub(crate) line: usize,
    pub(crate) message: String,
    /// The resource to name before the message.
    resource: Option<String>,
}

impl Fault {
    pub(crate) fn new(line: usize, message: String) -> Self {
        Self {
            line,
            message,
            resource: None,
        }
    }

    /// Only the message and the place are kept: the error's own text quotes the line.
    pub(crate) fn of_syntax(text: &str, error: &toml::de::Error) -> Self {
        let line = Lines::of(text).number(error.span().map_or(0, |span| span.start));
        // What a web page or a word processor leaves in a line looks right to the eye.
        let hint = match text.lines().nth(line - 1).unwrap_or("") {
            line if line.starts_with("```") => "; remove the code fence",
            line if line.contains(['\u{a0}', '\u{202f}']) => "; the line has a no-break space",
            line if line.contains(['“', '”', '‘', '’']) => "; the line has a curly quote",
            _ => "",
        };
        Self::new(line, format!("not valid TOML: {}{hint}", error.message()))
    }

    pub(super) fn of(self, resource: &str) -> Self {
        let resource = Some(resource.to_owned());
        Self { resource, ..self }
    }

    pub(crate) fn in_file(self, path: Option<&Path>) -> Error {
        let file = path.map_or(String::new(), |path| format!("{}, ", path.display()));
        let resource = self.resource.map_or(String::new(), |name| name + ": ");
        let message = format!("{file}line {}: {resource}{}", self.line, self.message);
        Error::new(ErrorKind::Settings, message)
    }
}

/// Where the lines of a text end.
pub(crate) struct Lines(Vec<usize>);

impl Lines {
    pub(crate) fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub(crate) fn number(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }

    /// A table's entries in the order of the file, so that the first fault is the one reported.
    pub(crate) fn entries<'a>(&'a self, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
        let mut pairs: Vec<_> = table.iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        let entries = pairs.into_iter().map(|(key, value)| Entry {
            key: key.get_ref(),
            line: self.number(key.span().start),
            value: value.get_ref(),
            lines: self,
        });
        entries.collect()
    }
}

pub(crate) struct Entry<'a> {
    pub(crate) key: &'a str,
    pub(crate) line: usize,
    value: &'a DeValue<'a>,
    lines: &'a Lines,
}

impl<'a> Entry<'a> {
    pub(crate) fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.line, message.into())
    }

    pub(crate) fn must_be(&self, wanted: &str) -> Fault {
        self.fault(format!("{} must be {wanted}", quoted(self.key)))
    }

    pub(crate) fn table(&self) -> Result<Vec<Self>, Fault> {
        let table = self.value.as_table().ok_or_else(|| match self.value {
            DeValue::Array(_) => self.must_be("a table, with single brackets around its heading"),
            _ => self.must_be("a table"),
        })?;
        Ok(self.lines.entries(table))
    }

    pub(crate) fn text(&self) -> Result<&'a str, Fault> {
        (self.value.as_str()).ok_or_else(|| self.must_be("text in quotes"))
    }

    pub(crate) fn texts(&self) -> Result<Vec<&'a str>, Fault> {
        let list = self.value.as_array();
        list.and_then(|list| list.iter().map(|one| one.get_ref().as_str()).collect())
            .ok_or_else(|| self.must_be(r#"a list of texts, such as ["first", "second"]"#))
    }

    pub(crate) fn flag(&self) -> Result<bool, Fault> {
        (self.value.as_bool()).ok_or_else(|| self.must_be("true or false, without quotes"))
    }

    pub(crate) fn count(&self) -> Result<usize, Fault> {
        (self.value.as_integer())
            .and_then(|number| usize::from_str_radix(number.as_str(), number.radix()).ok())
            .or_else(|| self.value.as_str()?.trim().parse().ok())
            .ok_or_else(|| self.must_be("a whole number that is not negative"))
    }

    /// Adapters take their options as text.
    pub(crate) fn option(&self) -> Result<String, Fault> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Integer(_) => Ok(self.count()?.to_string()),
            _ => Err(self.must_be("text, a whole number, true or false")),
        }
    }

    pub(crate) fn duration(&self) -> Result<Duration, Fault> {
        self.time("")?.ok_or_else(|| {
            let key = self.key;
            let cause = match key {
                "shed_interval" => "; `shed_after` turns shedding on and off",
                _ => ", because every wait has a deadline; give a long one",
            };
            self.fault(format!("`{key}` cannot be \"off\"{cause}"))
        })
    }

    pub(crate) fn duration_or_off(&self) -> Result<Option<Duration>, Fault> {
        self.time(r#", or "off""#)
    }

    fn time(&self, or_else: &str) -> Result<Option<Duration>, Fault> {
        // Lower case first: `humantime` would take "10M" for ten months.
        let text = self.value.as_str().unwrap_or("").trim().to_lowercase();
        if text == "off" {
            return Ok(None);
        }
        humantime::parse_duration(&text).map(Some).map_err(|_| {
            self.must_be(&format!(
                r#"a duration with its unit, such as "500ms", "5s" or "10m"{or_else}"#
            ))
        })
    }
}

/// The fault of a key that `place` does not have.
pub(crate) fn unknown_key(key: &str, line: usize, place: &str, known: &[&str]) -> Fault {
    let hint = match nearest(key, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the keys are {}", known.join(", ")),
    };
    let message = format!("unknown key {} {place}; {hint}", quoted(key));
    Fault::new(line, message)
}

pub(crate) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if !is_name(name) {
        return None;
    }
    let name = name.to_lowercase();
    known
        .map(|one| (strsim::jaro_winkler(&name, &one.to_lowercase()), one))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, nearest)| nearest)
}

/// A key for a message. What is not a plain name may be a URL in the wrong place.
pub(crate) fn quoted(key: &str) -> String {
    match is_name(key) {
        true => format!("`{key}`"),
        false => "(not shown)".to_owned(),
    }
}
