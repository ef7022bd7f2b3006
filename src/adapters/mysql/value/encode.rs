//! From values to what the server takes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mysql_async::consts::ColumnType::*;
use mysql_async::{Column, Value as Sent};

use super::{Kind, Zone, time};
use crate::Value;
use crate::adapters::sql::convert::{check_number, json, year_first};

/// At most how many bytes a value takes in a request, with its type and length.
pub(crate) fn size(value: &Sent) -> usize {
    16 + match value {
        Sent::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

/// An argument. The server converts it for the place where it stands.
pub(crate) fn argument(value: &Value, parameter: &Column, zone: Zone) -> Result<Sent, String> {
    // MySQL takes no text for a `LIMIT`. MariaDB does, and names no type for any parameter.
    let wants_integer = parameter.column_type() == MYSQL_TYPE_LONGLONG;
    Ok(match value {
        Value::Text(text) if wants_integer => integer(text).unwrap_or_else(|| text.into()),
        Value::Time(text) => time::in_session(text, zone)?.into(),
        Value::Text(text) => text.into(),
        other => plain(other.clone())?,
    })
}

/// The field of a record, for a column of this kind.
pub(crate) fn field(value: Value, kind: Kind, zone: Zone) -> Result<Sent, String> {
    use Kind::{Binary, Bit, Date, DateTime, Decimal, Double, Float, Geometry, Integer, Json};
    if let (Value::Text(text), Integer | Float | Double | Decimal) = (&value, kind) {
        check_number(text)?;
    }
    Ok(match (value, kind) {
        (Value::Null, _) => Sent::NULL,
        // As an empty cell gives it.
        (Value::Text(text), _) if text.is_empty() && !matches!(kind, Kind::Text | Binary) => {
            Sent::NULL
        }
        (Value::Text(text), Json) => text.into(),
        (value, Json) => json(&value).map_err(|e| e.to_string())?.into(),
        (Value::Text(text), Binary | Geometry) => (BASE64_STANDARD.decode(text))
            .map_err(|_| "text for a binary column must be base64")?
            .into(),
        (Value::Text(text) | Value::Decimal(text), Integer | Bit) => {
            match (integer(&text), &*text.trim().to_ascii_lowercase()) {
                (Some(number), _) => number,
                (_, "true") => Sent::Int(1),
                (_, "false") => Sent::Int(0),
                // The server would store the bits of its letters.
                _ if kind == Bit => return Err("a BIT column takes a whole number".to_owned()),
                _ => text.into(),
            }
        }
        // The shortest digits of the largest `FLOAT` are a double beyond it.
        (Value::Float(number), Float) if (number as f32).abs() == f32::MAX => {
            Sent::Float(number as f32)
        }
        (Value::Text(text) | Value::Decimal(text), Float) => match text.trim().parse::<f32>() {
            Ok(number) if number.abs() == f32::MAX => Sent::Float(number),
            _ => text.into(),
        },
        (Value::Text(text) | Value::Time(text), Date | DateTime) => {
            let text = year_first(&text).map_err(|e| e.to_string())?;
            match kind {
                Date => text.trim().into(),
                _ => time::in_session(text.trim(), zone)?.into(),
            }
        }
        // As a number, it would be an enum's position or a set's bits.
        (Value::Int(number), Kind::Text | Kind::Token) => number.to_string().into(),
        (Value::Float(number), Kind::Text | Kind::Token) if number.is_finite() => {
            number.to_string().into()
        }
        (Value::Decimal(text), Kind::Text | Kind::Token) => text.into(),
        (Value::Bool(truth), Kind::Text | Kind::Token) => truth.to_string().into(),
        (Value::List(_) | Value::Record(_), Integer | Bit | Float | Double | Decimal | Binary) => {
            return Err("a list or record fits only a JSON or text column".to_owned());
        }
        (value, _) => plain(value)?,
    })
}

fn integer(text: &str) -> Option<Sent> {
    let text = text.trim();
    (text.parse().map(Sent::Int).ok()).or_else(|| text.parse().map(Sent::UInt).ok())
}

fn plain(value: Value) -> Result<Sent, String> {
    Ok(match value {
        Value::Null => Sent::NULL,
        Value::Bool(truth) => truth.into(),
        Value::Int(number) => number.into(),
        Value::Float(number) if number.is_finite() => number.into(),
        Value::Float(_) => return Err("the server has no NaN or infinity".to_owned()),
        Value::Decimal(text) => integer(&text).unwrap_or_else(|| text.into()),
        Value::Text(text) | Value::Time(text) => text.into(),
        Value::Bytes(bytes) => bytes.into(),
        nested => json(&nested).map_err(|e| e.to_string())?.into(),
    })
}
