//! JSON text to values and back, with every digit of each number.
//!
//! `serde_json` hands numbers over as floats, unless a feature is on that would change it for the
//! whole of an embedder's program. So each level is split into the raw text of its members.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Error, ErrorKind, Record, Result, Value};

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
    /// Reads one JSON value, nested at most 32 deep. A number is an [`Int`](Self::Int) where it
    /// fits, and otherwise a [`Decimal`](Self::Decimal) as written.
    pub fn from_json(text: &str) -> Result<Self, JsonError> {
        let document = Document(text);
        let raw: &RawValue = document.parse(text)?;
        document.value(raw.get(), 0)
    }
}

impl Record {
    /// One JSON object on one line. It fails only for a record that is nested too deep.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| Error::from_source(ErrorKind::Request, error))
    }
}

/// The whole text. Its methods take slices of it.
struct Document<'a>(&'a str);

impl<'a> Document<'a> {
    fn value(&self, raw: &'a str, depth: usize) -> Result<Value, JsonError> {
        let inner = |raw: &'a RawValue| self.value(raw.get(), depth + 1);
        Ok(match raw.as_bytes().first() {
            Some(b'[' | b'{') if depth == DEEPEST => {
                let cause = format!("arrays and objects are nested more than {DEEPEST} deep");
                return Err(self.error(raw, 1, cause));
            }
            Some(b'[') => {
                let members: Vec<&RawValue> = self.parse(raw)?;
                Value::List(members.into_iter().map(inner).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let Members(members) = self.parse(raw)?;
                let mut names = HashSet::with_capacity(members.len());
                if let Some((name, at)) = members.iter().find(|(name, _)| !names.insert(name)) {
                    let cause = format!("an object has the field `{name}` twice");
                    return Err(self.error(at.get(), 1, cause));
                }
                let fields = (members.into_iter()).map(|(name, raw)| Ok((name, inner(raw)?)));
                Value::Record(fields.collect::<Result<_, _>>()?)
            }
            Some(b'"') => Value::Text(self.parse(raw)?),
            Some(b't') => Value::Bool(true),
            Some(b'f') => Value::Bool(false),
            Some(b'n') => Value::Null,
            _ => (raw.parse()).map_or_else(|_| Value::Decimal(raw.to_owned()), Value::Int),
        })
    }

    fn parse<T: Deserialize<'a>>(&self, raw: &'a str) -> Result<T, JsonError> {
        serde_json::from_str(raw)
            .map_err(|error| self.error(raw, error.line(), JsonError::cause_of(&error)))
    }

    /// `line` counts from the one on which `raw` begins.
    fn error(&self, raw: &str, line: usize, cause: String) -> JsonError {
        let before = &self.0[..raw.as_ptr().addr() - self.0.as_ptr().addr()];
        let line = before.matches('\n').count() + line.max(1);
        JsonError { line, cause }
    }
}

/// An object's members in order, which `serde_json`'s own map does not keep.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
