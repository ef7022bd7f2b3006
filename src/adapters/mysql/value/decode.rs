//! From what the server sends to values.

use mysql_async::consts::ColumnType::*;
use mysql_async::{Column, Value as Cell};

use super::{Zone, time};
use crate::Value;

/// The character set of everything that is not text.
const BINARY: u16 = 63;

pub(crate) fn decode(cell: Cell, column: &Column, zone: Zone) -> Value {
    let ty = column.column_type();
    match cell {
        Cell::NULL => Value::Null,
        Cell::Int(number) => number.into(),
        Cell::UInt(number) => number.into(),
        // By its shortest digits, so that 0.1 is 0.1.
        Cell::Float(number) => Value::Float(number.to_string().parse().unwrap_or(number.into())),
        Cell::Double(number) => number.into(),
        Cell::Date(year, month, day, hour, minute, second, micros) => {
            let date = format!("{year:04}-{month:02}-{day:02}");
            let clock = || time::clock(hour.into(), minute, second, micros);
            let is_date = matches!(ty, MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE);
            let is_instant = matches!(ty, MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2);
            match (time::exists(year, month, day), is_date) {
                (true, true) => Value::Time(date),
                (true, false) if is_instant && zone == Zone::Utc => {
                    Value::Time(format!("{date}T{}Z", clock()))
                }
                (true, false) => Value::Time(format!("{date}T{}", clock())),
                (false, true) => Value::Text(date),
                (false, false) => Value::Text(format!("{date} {}", clock())),
            }
        }
        Cell::Time(negative, days, hours, minute, second, micros) => {
            let hours = u64::from(days) * 24 + u64::from(hours);
            let sign = if negative { "-" } else { "" };
            Value::Time(sign.to_owned() + &time::clock(hours, minute, second, micros))
        }
        Cell::Bytes(bytes) if ty == MYSQL_TYPE_BIT && bytes.len() <= 8 => {
            let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
            bytes.iter().fold(0, push).into()
        }
        Cell::Bytes(bytes) if column.character_set() == BINARY && holds_bytes(column) => {
            Value::Bytes(bytes)
        }
        Cell::Bytes(bytes) => match String::from_utf8(bytes) {
            Ok(text) => from_text(text, column),
            // A binary argument that is selected as it is comes back as text.
            Err(error) => Value::Bytes(error.into_bytes()),
        },
    }
}

fn holds_bytes(column: &Column) -> bool {
    matches!(
        column.column_type(),
        MYSQL_TYPE_STRING
            | MYSQL_TYPE_VAR_STRING
            | MYSQL_TYPE_VARCHAR
            | MYSQL_TYPE_TINY_BLOB
            | MYSQL_TYPE_BLOB
            | MYSQL_TYPE_MEDIUM_BLOB
            | MYSQL_TYPE_LONG_BLOB
            | MYSQL_TYPE_GEOMETRY
            | MYSQL_TYPE_VECTOR
    )
}

fn from_text(text: String, column: &Column) -> Value {
    match column.column_type() {
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // `ZEROFILL` pads it, and a number in JSON cannot begin so.
            let padding = (text.as_bytes().windows(2))
                .take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit());
            Value::Decimal(match padding.count() {
                0 => text,
                zeros => text[zeros..].to_owned(),
            })
        }
        // A statement that cannot be prepared answers in text.
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
        | MYSQL_TYPE_LONGLONG => text.parse().map_or(Value::Decimal(text), Value::Int),
        _ => Value::Text(text),
    }
}
