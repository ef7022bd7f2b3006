//! From what the server sends to values.

use mysql_async::consts::ColumnFlags;
use mysql_async::consts::ColumnType::*;
use mysql_async::{Column, Value as Cell};

use crate::Value;
use crate::adapters::mysql::zone::Zone;
use crate::adapters::sql::convert::time::{Clock, Date, Time};

/// The character set of everything that is not text.
const BINARY: u16 = 63;

/// The decimals of a float whose type fixes none.
const ANY_DECIMALS: u8 = 31;

pub(crate) fn decode(cell: Cell, column: &Column, zone: Zone) -> Value {
    let ty = column.column_type();
    match cell {
        Cell::NULL => Value::Null,
        Cell::Int(number) => number.into(),
        Cell::UInt(number) => number.into(),
        // By its shortest digits, so that 0.1 is 0.1.
        Cell::Float(number) => Value::Float(number.to_string().parse().unwrap_or(number.into())),
        // The server's own rounding leaves -0.01 as -0.010000000000000009, and prints it as -0.01.
        Cell::Double(number) if column.decimals() < ANY_DECIMALS => {
            let printed = format!("{number:.*}", column.decimals().into());
            Value::Float(printed.parse().unwrap_or(number))
        }
        Cell::Double(number) => number.into(),
        Cell::Date(year, month, day, hour, minute, second, micros) => {
            let has_clock = !matches!(ty, MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE);
            let clock = clock(false, hour.into(), minute, second, micros).filter(|_| has_clock);
            let is_instant = matches!(ty, MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2);
            // A server may hold `0000-00-00`, `2024-05-00` or `2024-02-31`.
            match Date::new(year.into(), month.into(), day.into()).filter(|_| year > 0) {
                None => {
                    let clock = spelled(None, clock, None);
                    let text = format!("{year:04}-{month:02}-{day:02} {clock}");
                    Value::Text(text.trim_end().to_owned())
                }
                date => Value::Time(spelled(date, clock, zone.offset().filter(|_| is_instant))),
            }
        }
        Cell::Time(is_negative, days, hours, minute, second, micros) => {
            let hours = days.saturating_mul(24).saturating_add(hours.into());
            Value::Time(spelled(
                None,
                clock(is_negative, hours, minute, second, micros),
                None,
            ))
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

fn clock(is_negative: bool, hours: u32, minute: u8, second: u8, micros: u32) -> Option<Clock> {
    Some(Clock {
        is_negative,
        seconds: i64::from(hours) * 3600 + i64::from(minute) * 60 + i64::from(second),
        nanos: micros.saturating_mul(1000),
    })
}

fn spelled(date: Option<Date>, clock: Option<Clock>, offset: Option<i32>) -> String {
    let time = Time {
        date,
        clock,
        offset,
    };
    time.at_offset(0).spelled().as_str().to_owned()
}

/// MariaDB describes a `JSON` column as long text with a binary collation.
pub(crate) fn may_be_json(column: &Column) -> bool {
    matches!(column.column_type(), MYSQL_TYPE_BLOB | MYSQL_TYPE_LONG_BLOB)
        && column.character_set() != BINARY
        && column.flags().contains(ColumnFlags::BINARY_FLAG)
        && column.column_length() >= 1 << 30
        && !column.org_table_ref().is_empty()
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
