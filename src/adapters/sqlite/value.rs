//! Values to and from SQLite's five storage classes. No fault quotes its value, which may be a
//! secret.

use std::borrow::Cow;
use std::str::Utf8Error;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rusqlite::types::{Null, ToSql, ToSqlOutput, ValueRef};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::column::{Affinity, Column, Meaning};
use super::number::{self, Number};
use crate::Value;
use crate::adapters::sql::NOT_A_NUMBER;

/// About how much crosses between a connection's thread and its holder at a time.
pub(super) const BATCH_BYTES: usize = 64 * 1024;

/// SQLite would store the float as null.
const NAN: &str = "NaN";

/// As deep as values convert to and from serde.
const DEEPEST: u8 = 64;

const ROUNDED: &str = "SQLite would round this number, since it keeps only 64-bit integers and \
    floats; declare the column as TEXT or DECIMAL TEXT to keep every digit";

/// A value in the class that SQLite is to keep it in.
pub(super) enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl ToSql for Cell<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Null => Null.to_sql(),
            Self::Integer(whole) => whole.to_sql(),
            Self::Real(float) if float.is_nan() => NAN.to_sql(),
            Self::Real(float) => float.to_sql(),
            Self::Text(text) => text.to_sql(),
            Self::Blob(bytes) => bytes.to_sql(),
        }
    }
}

type Stored<'a> = Result<Cell<'a>, &'static str>;

/// About how many bytes a record with these values holds.
pub(super) fn weight(values: &[Value]) -> usize {
    let held = values.iter().map(|value| match value {
        Value::Bytes(bytes) => bytes.len(),
        Value::List(values) => weight(values),
        Value::Record(record) => weight(record.values()),
        other => other.as_str().map_or(0, str::len),
    });
    size_of::<Value>() + size_of_val(values) + held.sum::<usize>()
}

/// Any column may hold any class of value. One that does not suit the meaning comes as it is.
pub(super) fn read(stored: ValueRef<'_>, meaning: Meaning) -> Result<Value, Utf8Error> {
    Ok(match (stored, meaning) {
        (ValueRef::Null, _) => Value::Null,
        (ValueRef::Integer(truth @ (0 | 1)), Meaning::Bool) => Value::Bool(truth == 1),
        (ValueRef::Integer(whole), Meaning::Decimal) => Value::Decimal(whole.to_string()),
        (ValueRef::Integer(whole), _) => Value::Int(whole),
        (ValueRef::Real(float), Meaning::Decimal) => Value::Decimal(number::spell(float)),
        (ValueRef::Real(float), _) => Value::Float(float),
        // As text it would be taken for base64 on its way back.
        (ValueRef::Blob(bytes), _) | (ValueRef::Text(bytes), Meaning::Binary) => bytes.into(),
        (ValueRef::Text(bytes), _) => match (str::from_utf8(bytes)?, meaning) {
            (NAN, Meaning::Float) => Value::Float(f64::NAN),
            (text, Meaning::Decimal) if is_decimal(text) => Value::Decimal(text.into()),
            (text, Meaning::Time) if is_time(text) => Value::Time(text.into()),
            (text, _) => text.into(),
        },
    })
}

/// A value for an argument, or for a column that converts nothing.
pub(super) fn untyped(value: &Value) -> Stored<'_> {
    Ok(match value {
        Value::Null => Cell::Null,
        Value::Bool(truth) => Cell::Integer((*truth).into()),
        Value::Int(whole) => Cell::Integer(*whole),
        Value::Float(float) => Cell::Real(*float),
        Value::Decimal(digits) => match digits.parse() {
            Ok(whole) => Cell::Integer(whole),
            Err(_) => (Number::parse(digits).and_then(|number| number.float()))
                .or_else(|| number::special(digits))
                .map_or(Cell::Text(digits.into()), Cell::Real),
        },
        Value::Text(text) | Value::Time(text) => Cell::Text(text.into()),
        Value::Bytes(bytes) => Cell::Blob(bytes.into()),
        nested => match serde_json::to_string(&Json(nested, 0)) {
            Ok(json) => Cell::Text(json.into()),
            Err(_) => return Err("lists and records are nested more than 64 deep"),
        },
    })
}

/// A value for a column, in a form that loses nothing to the column's affinity.
pub(super) fn typed<'a>(value: &'a Value, column: &Column) -> Stored<'a> {
    match (value, column.affinity) {
        (Value::Text(text), _) if column.meaning == Meaning::Binary => (STANDARD.decode(text))
            .map(|bytes| Cell::Blob(bytes.into()))
            .map_err(|_| "text for a binary column must be base64"),
        (Value::Bool(truth), Affinity::Text) => Ok(Cell::Text(truth.to_string().into())),
        (Value::Float(float), Affinity::Text) => Ok(Cell::Text(number::spell(*float).into())),
        (Value::Decimal(digits), Affinity::Text) => Ok(Cell::Text(digits.into())),
        (_, Affinity::Text | Affinity::None) => untyped(value),
        (Value::Int(whole), Affinity::Real) if whole.unsigned_abs() > 1 << 53 => {
            numeric(&whole.to_string(), column).unwrap_or(Err(ROUNDED))
        }
        (Value::Time(time), _) if column.meaning == Meaning::Time => Ok(Cell::Text(time.into())),
        (Value::Text(text) | Value::Decimal(text) | Value::Time(text), _) => parsed(text, column),
        _ => untyped(value),
    }
}

/// About 1954 to 2119. As Julian days these are in antiquity, and as Unix times all on one day.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 20_000.0..80_000.0;

/// Text for a column that turns whatever reads as a number into one.
fn parsed<'a>(text: &'a str, column: &Column) -> Stored<'a> {
    let bare = text.trim();
    let number = numeric(bare, column);
    match column.meaning {
        Meaning::Other | Meaning::Binary => match (number, bare.as_bytes()) {
            (Some(_), [b'+', ..] | [b'0', b'0'..=b'9', ..]) => Err(
                "SQLite would take this text for a number and drop its leading `0` or `+`; \
                 declare the column as TEXT",
            ),
            (number, _) => number.unwrap_or(Ok(Cell::Text(text.into()))),
        },
        _ if bare.is_empty() => Ok(Cell::Null),
        Meaning::Integer | Meaning::Float | Meaning::Decimal => number
            .or_else(|| number::special(bare).map(Cell::Real).map(Ok))
            .unwrap_or(Err(NOT_A_NUMBER)),
        Meaning::Bool => match bare.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" => Ok(Cell::Integer(1)),
            "false" | "f" | "no" | "n" | "off" => Ok(Cell::Integer(0)),
            _ => number.unwrap_or(Err("expected true or false")),
        },
        Meaning::Time if is_time(bare) => Ok(Cell::Text(bare.into())),
        Meaning::Time
            if bare
                .parse()
                .is_ok_and(|days| SPREADSHEET_DAYS.contains(&days)) =>
        {
            Err(
                "this looks like a spreadsheet's count of days, which SQLite would take for another \
             date; format the column as dates and save it again",
            )
        }
        Meaning::Time => number.unwrap_or(Err(
            "expected a date or time that SQLite can read, written like 2024-12-31, 23:59:00 or \
             2024-12-31T23:59:00Z; for a CSV file with other dates, set --date-format \
             (`date_format` in a flow)",
        )),
    }
}

/// `None` if the text is no number. SQLite's own conversion would round without a word.
fn numeric(text: &str, column: &Column) -> Option<Stored<'static>> {
    if let (Ok(whole), Affinity::Numeric) = (text.parse(), column.affinity) {
        return Some(Ok(Cell::Integer(whole)));
    }
    let number = Number::parse(text)?;
    let exact = match column.affinity {
        Affinity::Real => number.float_at_any_length().map(Cell::Real),
        _ => (number.integer().map(Cell::Integer)).or_else(|| number.float().map(Cell::Real)),
    };
    Some(exact.ok_or(ROUNDED))
}

fn is_decimal(text: &str) -> bool {
    matches!(text, NAN | "Infinity" | "-Infinity") || Number::parse(text).is_some()
}

/// Whether the text begins as the dates and times do that SQLite's functions read, or is one of
/// PostgreSQL's two endless times.
fn is_time(text: &str) -> bool {
    let fits = |pattern: &str| {
        let fits = |(wanted, byte): (u8, u8)| match wanted {
            b'9' => byte.is_ascii_digit(),
            _ => byte == wanted,
        };
        text.len() >= pattern.len() && pattern.bytes().zip(text.bytes()).all(fits)
    };
    // What follows a time of day could be a date in any order.
    let is_clock = fits("99:99")
        && !text
            .split(' ')
            .skip(1)
            .any(|word| word.starts_with(char::is_numeric));
    fits("9999-99-99") || is_clock || matches!(text, "infinity" | "-infinity")
}

/// A list or record as JSON, at this depth. Its decimals are numbers, as they were in the
/// document that it came from.
struct Json<'a>(&'a Value, u8);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inner = |value| Json(value, self.1 + 1);
        match self.0 {
            Value::List(_) | Value::Record(_) if self.1 == DEEPEST => {
                Err(serde::ser::Error::custom("too deep"))
            }
            Value::List(values) => serializer.collect_seq(values.iter().map(inner)),
            Value::Record(record) => {
                serializer.collect_map(record.iter().map(|(name, value)| (name, inner(value))))
            }
            Value::Decimal(digits)
                if Number::parse(digits).is_some()
                    && let Ok(number) = serde_json::from_str::<&RawValue>(digits) =>
            {
                number.serialize(serializer)
            }
            other => other.serialize(serializer),
        }
    }
}
