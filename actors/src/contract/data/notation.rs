//! What the text in a field stands for, and how a JSON document is printed inside JSON.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::{Record, Value};

/// What [`Value::Text`] stands for in one field of a record. The same letters can be base64 or a
/// word, and a JSON document or a string in one. A table reads them as the record's source meant.
///
/// ```
/// # use tollgate_actors::{Columns, Notation};
/// let columns = Columns::from_iter(["name", "settings"]);
/// let columns = columns.with_notations([Notation::Verbatim, Notation::Document]);
/// assert_eq!(columns.notation(1), Notation::Document);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Notation {
    /// A value spelled for the column that takes it, as in a CSV cell: base64 for a binary column,
    /// and a document for a JSON column.
    #[default]
    Literal,
    /// What a database holds as text. A binary column takes its own bytes.
    Verbatim,
    /// The document of a JSON column.
    Document,
    /// A string in JSON input. If it holds an object or an array, it may be meant as a document.
    JsonInput,
    /// A JSON string, whatever it holds.
    JsonString,
}

/// The one field of an object that stands for the document in its text.
const WRAPPER: &str = "$json";

impl Notation {
    /// Whether `text` is a JSON object or array.
    #[doc(hidden)]
    pub fn holds_container(text: &str) -> bool {
        text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok()
    }
}

impl Record {
    /// The JSON for a field that holds a document, on one line. A document that would be read back
    /// as something else, as `null` would, is wrapped.
    #[doc(hidden)]
    pub fn printed_document(&self, index: usize) -> Option<Cow<'_, str>> {
        let (Notation::Document, Value::Text(text)) =
            (self.columns().notation(index), self.values().get(index)?)
        else {
            return None;
        };
        let json = serde_json::from_str::<&RawValue>(text).ok()?.get();
        let is_misread = match json.as_bytes().first()? {
            b'n' => true,
            b'"' => serde_json::from_str::<String>(json)
                .map_or(true, |string| Notation::holds_container(&string)),
            b'{' => json.contains(WRAPPER),
            _ => false,
        };
        Some(if is_misread {
            format!("{{\"{WRAPPER}\":{}}}", serde_json::to_string(json).ok()?).into()
        } else if json.contains(['\n', '\r']) {
            json.replace(['\n', '\r'], " ").into()
        } else {
            json.into()
        })
    }

    /// The document that [`printed_document`](Self::printed_document) has wrapped in this record.
    #[doc(hidden)]
    pub fn wrapped_document(&self) -> Option<&str> {
        match (self.columns().names(), self.values()) {
            ([name], [Value::Text(json)]) if name == WRAPPER => Some(json),
            _ => None,
        }
    }
}
