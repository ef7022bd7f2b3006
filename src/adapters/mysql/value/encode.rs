//! From values to what the server takes.

use mysql_async::consts::ColumnType::MYSQL_TYPE_LONGLONG;
use mysql_async::{Column, Value as Sent};

use super::{Special, Target};
use crate::Value;
use crate::adapters::mysql::zone::Zone;
use crate::adapters::sql::convert::number::Number;
use crate::adapters::sql::convert::time::Time;
use crate::adapters::sql::convert::{self, Fault, Kind, Reading, Stored};

const NOT_FINITE: &str = "the server has no NaN or infinity";

/// At most how many bytes a value takes in a request, with its type and length.
pub(crate) fn size(value: &Sent) -> usize {
    16 + match value {
        Sent::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

/// An argument. The server converts it for the place where it stands.
pub(crate) fn argument(value: &Value, parameter: &Column, zone: Zone) -> Result<Sent, Fault> {
    // MySQL takes no text for a `LIMIT`. MariaDB does, and names no type for any parameter.
    let wants_integer = parameter.column_type() == MYSQL_TYPE_LONGLONG;
    let integer = |text: &str| whole(text.trim().parse().ok()?);
    Ok(match value {
        Value::Null => Sent::NULL,
        Value::Bool(truth) => (*truth).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) if number.is_finite() => (*number).into(),
        Value::Float(_) => return Err(NOT_FINITE.into()),
        Value::Text(text) if wants_integer => integer(text).unwrap_or_else(|| text.into()),
        Value::Decimal(text) => integer(text).unwrap_or_else(|| text.into()),
        Value::Time(text) => match Time::parse(text) {
            Ok(time) if time.date.is_some() && time.offset.is_some() => spelled(zone.local(time)?)?,
            _ => text.into(),
        },
        Value::Bytes(bytes) => bytes.clone().into(),
        other => convert::to_text(other)?.into_owned().into(),
    })
}

/// The field of a record.
pub(crate) fn field(
    value: &Value,
    target: &Target,
    reading: Reading,
    zone: Zone,
) -> Result<Sent, Fault> {
    let Target { kind, special } = target;
    let text = value.as_str().unwrap_or("-");
    let stored = match special {
        _ if kind.is_null(value, reading) => return Ok(Sent::NULL),
        // As an empty cell gives it.
        _ if text.is_empty() && !special.can_be_empty() => return Ok(Sent::NULL),
        _ if matches!(kind, Kind::Date | Kind::DateTime { .. }) && is_zero_date(text, *kind) => {
            return Ok(text.into());
        }
        Special::Flag => convert::convert(value, *kind, reading)
            .or_else(|fault| convert::convert(value, Kind::Bool, reading).map_err(|_| fault))?,
        // As PostgreSQL writes bits. As a decimal number it would be out of range.
        Special::Bits(count)
            if text.len() == *count as usize
                && let Ok(bits) = u64::from_str_radix(text, 2) =>
        {
            Stored::Integer(bits.into())
        }
        Special::Bits(_) if text.len() > 1 && text.starts_with('0') => {
            return Err(
                "a BIT column takes a whole number, or exactly as many bits as it has".into(),
            );
        }
        Special::Scaled(limits) => {
            let digits = match convert::convert(value, Kind::Decimal(Some(*limits)), reading)? {
                Stored::Digits(digits) => Value::Decimal(digits.into_owned()),
                _ => return Err(NOT_FINITE.into()),
            };
            return sent(convert::convert(&digits, *kind, reading)?, target, zone);
        }
        _ => convert::convert(value, *kind, reading)?,
    };
    if let Stored::Text(text) = &stored {
        check_text(text, special, reading)?;
    }
    sent(stored, target, zone)
}

fn sent(stored: Stored<'_>, target: &Target, zone: Zone) -> Result<Sent, Fault> {
    Ok(match (stored, target.kind) {
        (Stored::Null, _) => Sent::NULL,
        (Stored::Bool(truth), _) => truth.into(),
        // The server would add a century.
        (Stored::Integer(1..=1900), _) if matches!(target.special, Special::Year) => {
            return Err("a YEAR column takes 1901 to 2155".into());
        }
        (Stored::Integer(number), _) => whole(number).ok_or("the number is out of range")?,
        (Stored::Float(float), _) if !float.is_finite() => return Err(NOT_FINITE.into()),
        (Stored::Endless(_), _) => return Err("the server has no endless dates".into()),
        (Stored::Float(float), _) => float.into(),
        (Stored::Digits(digits), Kind::Float { is_single }) => {
            // By way of a double, the shortest digits of the largest `FLOAT` are beyond it.
            let float = match is_single {
                true => digits.parse::<f32>().map(f64::from),
                false => digits.parse(),
            };
            float.map_err(|_| convert::NOT_A_NUMBER)?.into()
        }
        (Stored::Digits(text) | Stored::Text(text), _) => text.into_owned().into(),
        (Stored::Bytes(bytes), _) => bytes.into_owned().into(),
        (Stored::Time(time), _) if matches!(target.special, Special::Instant) => {
            spelled(zone.local(time)?)?
        }
        (Stored::Time(time), _) => spelled(time)?,
    })
}

fn whole(number: i128) -> Option<Sent> {
    (number.try_into().map(Sent::Int).ok()).or_else(|| number.try_into().map(Sent::UInt).ok())
}

/// Without its offset: MariaDB takes none, and MySQL no `Z`.
fn spelled(mut time: Time) -> Result<Sent, Fault> {
    time.offset = None;
    match time.date.is_none_or(|date| (1..=9999).contains(&date.year)) {
        true => Ok(time.spelled().as_bytes().into()),
        false => Err("the server's years are 1 to 9999".into()),
    }
}

/// Whether it is a date with a part that is zero, as a get gives it. `sql_mode` decides on those.
fn is_zero_date(text: &str, kind: Kind) -> bool {
    let Some((date, clock)) = text.split_at_checked(10) else {
        return false;
    };
    let is_date = |(at, byte): (usize, u8)| match at {
        4 | 7 => byte == b'-',
        _ => byte.is_ascii_digit(),
    };
    let is_clock = |clock: &str| {
        let Kind::DateTime { digits } = kind else {
            return false;
        };
        let kind = Kind::Time {
            digits,
            has_offset: false,
        };
        convert::convert(&clock.into(), kind, Reading::default()).is_ok()
    };
    (date.starts_with("0000") || date.contains("-00"))
        && date.bytes().enumerate().all(is_date)
        && (clock.is_empty() || clock.strip_prefix(' ').is_some_and(is_clock))
}

fn check_text(text: &str, special: &Special, reading: Reading) -> Result<(), Fault> {
    match special {
        // The server would take another letter case, or a number as a position. It lists a
        // character beyond its own three bytes as `?`.
        Special::Labels { labels, is_set } => {
            let listed = |c: char| if c.len_utf8() == 4 { '?' } else { c };
            let is_label = |given: &str| {
                (labels.iter())
                    .any(|label| label == given || label.chars().eq(given.chars().map(listed)))
            };
            let fits = match is_set {
                true => text.is_empty() || text.split(',').all(is_label),
                false => is_label(text),
            };
            fits.then_some(())
                .ok_or("this is none of the column's labels".into())
        }
        // The server refuses any other text that is too long.
        Special::Bounded(most) if text.len() > *most && text.ends_with(char::is_whitespace) => {
            Err(format!("the text is too long: the column takes {most} bytes").into())
        }
        Special::ParsedJson if !numbers_in(text).all(is_kept_in_json) => {
            reading.allow("the server keeps a number in JSON in 64 bits, and would round one")
        }
        _ => Ok(()),
    }
}

/// Those outside the strings of a valid document.
fn numbers_in(json: &str) -> impl Iterator<Item = &str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let parts = json.split(move |c: char| {
        let was_in_string = in_string;
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        was_in_string || !(c.is_ascii_digit() || "+-.eE".contains(c))
    });
    parts.filter(|part| part.contains(|c: char| c.is_ascii_digit()))
}

fn is_kept_in_json(number: &str) -> bool {
    number.parse().ok().and_then(whole).is_some()
        || Number::parse(number).is_some_and(|number| number.float().is_some())
}
