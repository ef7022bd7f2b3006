//! Values to and from SQLite's five storage classes. No fault quotes its value, which may be a
//! secret.

use std::borrow::Cow;
use std::str::Utf8Error;

use rusqlite::types::{Null, ToSql, ToSqlOutput, ValueRef};

use super::column::{Affinity, Column, Meaning};
use crate::Value;
use crate::adapters::sql::convert::number::{self, Number};
use crate::adapters::sql::convert::time::Time;
use crate::adapters::sql::convert::{self, Fault, Kind, Reading, Short, Stored};

/// About how much crosses between a connection's thread and its holder at a time.
pub(super) const BATCH_BYTES: usize = 64 * 1024;

/// SQLite would store the float as null.
const NAN: &str = "NaN";

const ROUNDED: &str = "SQLite would round this number, since it keeps only 64-bit integers and \
    floats; declare the column as TEXT or DECIMAL TEXT to keep every digit";

/// A value in the class that SQLite is to keep it in.
#[derive(Clone)]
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
        (ValueRef::Real(float), Meaning::Decimal) => Value::Decimal(spell(float)),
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
pub(super) fn untyped(value: &Value) -> Result<Cell<'_>, Fault> {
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
        nested => Cell::Text(convert::to_text(nested)?),
    })
}

/// A value for a column, in a form that loses nothing to the column's affinity.
pub(super) fn typed<'a>(
    value: &'a Value,
    column: &Column,
    reading: Reading,
) -> Result<Cell<'a>, Fault> {
    let kind = match (column.kind, value) {
        (Some(kind), _) if kind.is_null(value, reading) => return Ok(Cell::Null),
        // SQLite's own binary form of JSON.
        (Some(Kind::Json), Value::Bytes(_)) => return untyped(value),
        (Some(Kind::Date | Kind::Time { .. } | Kind::DateTime { .. }), _)
            if is_count_of_time(value) =>
        {
            Kind::Decimal(None)
        }
        (Some(kind), _) => kind,
        (None, _) if column.affinity == Affinity::None => return untyped(value),
        (None, _) => return unknown(value, column.affinity, reading),
    };
    Ok(match convert::convert(value, kind, reading)? {
        Stored::Null => Cell::Null,
        Stored::Bool(truth) => Cell::Integer(truth.into()),
        Stored::Integer(whole) => Cell::Integer(whole.try_into().map_err(|_| ROUNDED)?),
        Stored::Float(float) => Cell::Real(float),
        Stored::Digits(digits) if column.meaning == Meaning::Float => {
            Cell::Real(digits.parse().map_err(|_| ROUNDED)?)
        }
        Stored::Text(text) if column.affinity == Affinity::Text => Cell::Text(text),
        Stored::Digits(text) | Stored::Text(text) => {
            numeric(text.trim(), column.affinity, reading).unwrap_or(Ok(Cell::Text(text)))?
        }
        Stored::Bytes(bytes) => Cell::Blob(bytes),
        Stored::Endless(word) => Cell::Text(word.into()),
        // Times are compared as text, so one that SQLite can read keeps the spelling of its table.
        Stored::Time(time) => Cell::Text(match value.as_str().map(str::trim) {
            Some(text)
                if kind != Kind::Date
                    && is_readable(text)
                    && !(reading.rounds && differs(text, time)) =>
            {
                text.into()
            }
            _ => time.spelled().as_str().to_owned().into(),
        }),
    })
}

fn differs(text: &str, time: Time) -> bool {
    Time::parse(text).is_ok_and(|given| given.at_offset(0) != time.at_offset(0))
}

/// A Julian day or a Unix time, which is how SQLite keeps a time as a number. A whole number of up
/// to eight digits is more likely a date without its hyphens, and so is text such as `202603041015`.
fn is_count_of_time(value: &Value) -> bool {
    let is_stamp = |text: &str| {
        matches!((text.len(), text.get(..2)), (12 | 14, Some("19" | "20"))) && !text.contains('.')
    };
    if value.as_str().is_some_and(|text| is_stamp(text.trim())) {
        return false;
    }
    let count = match value {
        Value::Int(whole) => Some(*whole as f64),
        Value::Float(float) => Some(*float),
        other => other.as_str().and_then(|text| text.trim().parse().ok()),
    };
    let is_julian = |days: f64| (1.7e6..5.4e6).contains(&days) && days.fract() != 0.0;
    let is_unix = |seconds: f64| seconds.is_finite() && (seconds == 0.0 || seconds.abs() >= 1e8);
    count.is_some_and(|count| is_julian(count) || is_unix(count))
        && convert::to_text(value).is_ok_and(|text| Time::parse(text.trim()).is_err())
}

/// A value for a type of no known meaning, in which whatever reads as a number becomes one.
fn unknown(value: &Value, affinity: Affinity, reading: Reading) -> Result<Cell<'_>, Fault> {
    let Some(text) = value.as_str() else {
        return untyped(value);
    };
    let Some(cell) = numeric(text.trim(), affinity, reading).transpose()? else {
        return Ok(Cell::Text(text.into()));
    };
    let is_kept = match cell {
        _ if matches!(value, Value::Decimal(_)) => true,
        Cell::Integer(whole) => Short::of_integer(whole.into()).as_str() == text,
        Cell::Real(float) => Short::of_float(float).as_str() == text,
        _ => false,
    };
    is_kept.then_some(cell).ok_or(Fault::from(
        "SQLite would take this text for a number and spell it otherwise, as without a leading `0` \
         or `+`; declare the column as TEXT",
    ))
}

/// `None` if the text is no number. SQLite's own conversion would round without a word.
fn numeric(
    text: &str,
    affinity: Affinity,
    reading: Reading,
) -> Option<Result<Cell<'static>, Fault>> {
    let number = Number::parse(text)?;
    let whole = number.integer().filter(|_| affinity != Affinity::Real);
    let whole = whole
        .and_then(|whole| whole.try_into().ok())
        .map(Cell::Integer);
    let rounded = || (text.parse().ok()).filter(|float: &f64| reading.rounds && float.is_finite());
    let cell = whole.or_else(|| number.float().or_else(rounded).map(Cell::Real));
    Some(cell.ok_or(ROUNDED.into()))
}

/// The shortest text that reads back as this float.
fn spell(float: f64) -> String {
    match float.is_finite() {
        true => format!("{float:?}"),
        false => Short::of_float(float).as_str().to_owned(),
    }
}

fn is_decimal(text: &str) -> bool {
    matches!(text, NAN | "Infinity" | "-Infinity") || Number::parse(text).is_some()
}

fn is_time(text: &str) -> bool {
    has_shape(text, "9999-99-99").is_some()
        || is_readable(text)
        || matches!(text, "infinity" | "-infinity")
        || Time::parse(text).is_ok_and(|time| time.spelled().as_str() == text)
}

/// What follows the beginning of `text`, if that has a digit for each 9 of `pattern`.
fn has_shape<'a>(text: &'a str, pattern: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(pattern.len())?;
    let fits = |(wanted, byte): (u8, u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        _ => byte == wanted,
    };
    pattern.bytes().zip(head.bytes()).all(fits).then_some(rest)
}

/// Whether it is in one of the forms that SQLite's functions read.
fn is_readable(text: &str) -> bool {
    let clock = match has_shape(text, "9999-99-99") {
        Some("") => return true,
        Some(rest) => rest.strip_prefix([' ', 'T']).unwrap_or("-"),
        None => text,
    };
    has_shape(clock, "99:99").is_some_and(|rest| {
        let zone = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ":.".contains(c));
        let offset = zone
            .strip_prefix(['+', '-'])
            .and_then(|rest| has_shape(rest, "99:99"));
        matches!(zone, "" | "Z") || offset == Some("")
    })
}
