//! A row's values in the cursor's columns, as a checkpoint has them.

use serde::{Deserialize, Serialize};

use crate::flow::source::table::ordered::Range;
use crate::flow::wrong;
use crate::{Result, Value};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Position(Vec<Stored>);

/// A value with its type, which plain JSON would lose.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stored {
    Int(i64),
    /// As text, which also has the infinities.
    Float(String),
    Decimal(String),
    Text(String),
    Time(String),
    Bytes(Vec<u8>),
}

impl Position {
    pub(super) fn of(values: &[Value]) -> Result<Self> {
        let stored = |value: &Value| {
            Ok(match value.clone() {
                Value::Int(number) => Stored::Int(number),
                Value::Float(number) => Stored::Float(number.to_string()),
                Value::Decimal(text) => Stored::Decimal(text),
                Value::Text(text) => Stored::Text(text),
                Value::Time(text) => Stored::Time(text),
                Value::Bytes(bytes) => Stored::Bytes(bytes),
                _ => return Err(wrong("a `cursor` must hold numbers, times, text or bytes")),
            })
        };
        values.iter().map(stored).collect::<Result<_>>().map(Self)
    }

    pub(super) fn values(&self) -> Vec<Value> {
        let value = |stored: &Stored| match stored.clone() {
            Stored::Int(number) => Value::Int(number),
            Stored::Float(text) => text.parse().map_or(Value::Text(text), Value::Float),
            Stored::Decimal(text) => Value::Decimal(text),
            Stored::Text(text) => Value::Text(text),
            Stored::Time(text) => Value::Time(text),
            Stored::Bytes(bytes) => Value::Bytes(bytes),
        };
        self.0.iter().map(value).collect()
    }

    pub(super) fn id(&self) -> Option<i64> {
        id_of(&self.values())
    }
}

/// A position that is one whole number.
pub(super) fn id_of(position: &[Value]) -> Option<i64> {
    match position {
        [Value::Int(id)] => Some(*id),
        _ => None,
    }
}

/// The rows after one position, up to and with another.
pub(super) fn between(after: Option<&Position>, last: Option<&Position>) -> Range {
    let bounds = [(">", after), ("<=", last)].into_iter();
    (bounds.filter_map(|(sign, position)| Some((sign, position?.values())))).collect()
}

/// Whether it is a number or a time, which may be text. Other values, such as UUIDs, have an order
/// that says nothing of when a row was written.
pub(super) fn tells_age(value: &Value) -> bool {
    match value {
        Value::Text(text) => is_date(text),
        other => !matches!(other, Value::Bytes(_)),
    }
}

/// Whether a clock gives this value for a second or more, so that a row can change and keep it.
pub(super) fn is_coarse(value: &Value) -> bool {
    match value {
        Value::Text(text) | Value::Time(text) => is_date(text) && !text.contains('.'),
        other => matches!(other, Value::Int(_)),
    }
}

fn is_date(text: &str) -> bool {
    let fits = |(byte, like): (u8, u8)| byte == like || like == b'0' && byte.is_ascii_digit();
    text.len() >= 10 && text.bytes().zip(*b"0000-00-00").all(fits)
}
