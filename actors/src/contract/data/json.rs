//! JSON text to values and back, with every digit of each number.
//!
//! `serde_json` hands numbers over as floats, unless a feature is on that would change it for the
//! whole of an embedder's program. So each level is split into the raw text of its members.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Columns, Error, ErrorKind, Record, RecordSize, Result, Value};

/// How many arrays and objects may stand inside each other. It also bounds how often a byte is
/// scanned.
const DEEPEST: usize = 32;

/// Why a text is not JSON.
#[derive(Debug)]
pub struct JsonError {
    line: usize,
    cause: String,
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for JsonError {}

impl JsonError {
    /// The line of the text on which the fault is, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The error of `serde_json` in a user's words, less its place.
    fn cause_of(error: &impl fmt::Display) -> String {
        let text = error.to_string();
        let (cause, _place) = text.rsplit_once(" at line ").unwrap_or((&text, ""));
        let hint = match cause {
            "expected value" => "; text, NaN and Infinity need double quotes",
            "key must be a string" => {
                "; names need double quotes, and no comma follows the last field"
            }
            _ => "",
        };
        format!("not valid JSON: {}{hint}", cause.replace("EOF", "it ends"))
    }
}

impl Value {
    /// Reads one JSON value, nested at most 32 deep and no larger than a
    /// [record may be](RecordSize::LIMIT). A number is an [`Int`](Self::Int) where it fits, and
    /// otherwise a [`Decimal`](Self::Decimal) as written.
    pub fn from_json(text: &str) -> Result<Self, JsonError> {
        let document = Document::new(text);
        let raw: &RawValue = document.parse(text)?;
        document.value(raw.get(), 0)
    }

    /// Reads the members of a JSON array one at a time, so that the limit on size is for each.
    /// Any other JSON gives its one value.
    ///
    /// ```
    /// # use tollgate_actors::Value;
    /// let mut values = Value::each_from_json("[1, null]")?;
    /// assert_eq!(values.next().transpose()?, Some(Value::Int(1)));
    /// # Ok::<_, tollgate_actors::JsonError>(())
    /// ```
    pub fn each_from_json(
        text: &str,
    ) -> Result<impl Iterator<Item = Result<Self, JsonError>>, JsonError> {
        let whole = Document::new(text).parse::<&RawValue>(text)?.get();
        let (mut rest, depth) = (whole.strip_prefix('[')).map_or((whole, 0), |inner| (inner, 1));
        Ok(std::iter::from_fn(move || {
            // The text is valid, so only its end can fail to be a member.
            rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
            let raw =
                <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?;
            rest = &rest[raw.get().len()..];
            Some(Document::new(text).value(raw.get(), depth))
        }))
    }
}

impl Record {
    /// One JSON object on one line, with each [document](crate::Notation::Document) as its value.
    /// It fails only for a record that is nested too deep.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(&self.as_json())
            .map_err(|error| Error::from_source(ErrorKind::Request, error))
    }
}

/// The whole text, and the size of the value so far. Its methods take slices of the text.
struct Document<'a> {
    text: &'a str,
    size: RecordSize,
}

impl<'a> Document<'a> {
    fn new(text: &'a str) -> Self {
        let size = RecordSize::default();
        Self { text, size }
    }

    fn value(&self, raw: &'a str, depth: usize) -> Result<Value, JsonError> {
        let value = match raw.as_bytes().first() {
            Some(b'[' | b'{') if depth == DEEPEST => {
                let cause = format!("arrays and objects are nested more than {DEEPEST} deep");
                return Err(self.error(raw, 1, cause));
            }
            Some(b'[') => Value::List(self.values(self.split(raw)?.values, depth)?),
            Some(b'{') => {
                let Members { names, values, .. } = self.split(raw)?;
                let mut seen = HashSet::with_capacity(names.len());
                if let Some((name, at)) = names.iter().zip(&values).find(|one| !seen.insert(one.0))
                {
                    let cause = format!("an object has the field `{name}` twice");
                    return Err(self.error(at.get(), 1, cause));
                }
                let values = self.values(values, depth)?;
                Value::Record(Record::from_columns(Columns::of_json(names), values))
            }
            Some(b'"') => Value::Text(self.parse(raw)?),
            Some(b't') => Value::Bool(true),
            Some(b'f') => Value::Bool(false),
            Some(b'n') => Value::Null,
            _ => (raw.parse()).map_or_else(|_| Value::Decimal(raw.to_owned()), Value::Int),
        };
        let counted = self.size.add_bytes(value.as_str().map_or(0, str::len));
        counted.map_err(|large| self.error(raw, 1, large.to_string()))?;
        Ok(value)
    }

    fn values(&self, members: Vec<&'a RawValue>, depth: usize) -> Result<Vec<Value>, JsonError> {
        // A vector that grows by itself begins with room for four.
        let mut values = Vec::with_capacity(members.len());
        for member in members {
            values.push(self.value(member.get(), depth + 1)?);
        }
        Ok(values)
    }

    fn split(&self, raw: &'a str) -> Result<Members<'a, '_>, JsonError> {
        let members = Members {
            names: Vec::new(),
            values: Vec::new(),
            size: &self.size,
        };
        let members = serde_json::Deserializer::from_str(raw).deserialize_any(members);
        members.map_err(|error| match self.size.check(0) {
            Ok(()) => self.error(raw, error.line(), JsonError::cause_of(&error)),
            Err(large) => self.error(raw, 1, large.to_string()),
        })
    }

    fn parse<T: Deserialize<'a>>(&self, raw: &'a str) -> Result<T, JsonError> {
        serde_json::from_str(raw)
            .map_err(|error| self.error(raw, error.line(), JsonError::cause_of(&error)))
    }

    /// `line` counts from the one on which `raw` begins.
    fn error(&self, raw: &str, line: usize, cause: String) -> JsonError {
        let before = &self.text[..raw.as_ptr().addr() - self.text.as_ptr().addr()];
        let line = before.matches('\n').count() + line.max(1);
        JsonError { line, cause }
    }
}

/// The members of an array or an object, in order, which `serde_json`'s own map does not keep.
struct Members<'a, 's> {
    /// None for an array.
    names: Vec<String>,
    values: Vec<&'a RawValue>,
    size: &'s RecordSize,
}

impl<'de> Visitor<'de> for Members<'de, '_> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Self, A::Error> {
        while let Some(value) = array.next_element()? {
            self.size.add_values(1).map_err(de::Error::custom)?;
            self.values.push(value);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        self.size.add_record().map_err(de::Error::custom)?;
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            self.size.add_field(&name).map_err(de::Error::custom)?;
            self.names.push(name);
            self.values.push(value);
        }
        Ok(self)
    }
}
