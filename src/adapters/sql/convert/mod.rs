//! The one table of conversions: from a value and the kind of its column to what is stored.
//!
//! What comes out has a single reading and fits the column, so no server has anything left to
//! round, cut or guess. An adapter only says which kind each of its types is, and spells the result.
//! No fault quotes text, which may be a secret.

#[cfg(feature = "_fuzz")]
pub(crate) mod fuzz;
pub(crate) mod number;
mod short;
pub(crate) mod time;

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use self::number::Number;
pub(crate) use self::short::Short;
use self::time::{Clock, Time};
use super::is_among;
pub(crate) use crate::exact_json::{deeper, json};
pub(crate) use crate::names::did_you_mean;
use crate::{Notation, Value};

/// Why a value is refused. The caller says which value.
pub(crate) type Fault = Cow<'static, str>;

pub(crate) const NOT_A_NUMBER: &str = "expected a number, written like 1234 or -1234.5; for a CSV \
    file, set --decimal (`decimal` in a flow) if it has commas in numbers, or set --null (`null`) \
    if this text means no value";

const OUT_OF_RANGE: &str = "the number is out of the column's range";

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    Integer {
        min: i64,
        max: u64,
    },
    /// Of 32 bits, or else of 64.
    Float {
        is_single: bool,
    },
    /// With its precision and scale, if it has any.
    Decimal(Option<(u32, i32)>),
    Text {
        /// The most characters.
        length: Option<u32>,
        /// The server adds or drops spaces at the end.
        is_padded: bool,
    },
    Binary {
        /// If every value has the same.
        length: Option<u32>,
    },
    Json,
    Date,
    /// With that many digits of a second.
    Time {
        digits: u8,
        has_offset: bool,
    },
    /// A time with an offset is stored in UTC.
    DateTime {
        digits: u8,
    },
}

impl Kind {
    pub(crate) const TEXT: Self = Self::Text {
        length: None,
        is_padded: false,
    };

    pub(crate) const fn signed(bits: u32) -> Self {
        let min = i64::MIN >> (64 - bits);
        let max = min.unsigned_abs() - 1;
        Self::Integer { min, max }
    }

    pub(crate) const fn unsigned(bits: u32) -> Self {
        let max = u64::MAX >> (64 - bits);
        Self::Integer { min: 0, max }
    }

    /// Blank text, as an empty cell gives it, is null for a kind that has no such value.
    pub(crate) fn is_null(self, value: &Value, reading: Reading) -> bool {
        match (value, self) {
            (Value::Null, _) => true,
            (_, Self::Text { .. } | Self::Binary { .. }) => false,
            (_, Self::Json) if reading.has_json_strings() => false,
            (Value::Text(text), _) => text.trim_start().is_empty(),
            _ => false,
        }
    }
}

/// How to read one field.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub(crate) notation: Notation,
    /// The user has named its column in `round`.
    pub(crate) rounds: bool,
    /// It is a statement's argument, which has no column to name.
    pub(crate) is_argument: bool,
}

impl Reading {
    fn has_json_strings(self) -> bool {
        matches!(self.notation, Notation::JsonInput | Notation::JsonString)
    }

    /// Fails unless rounding was asked for.
    pub(crate) fn allow(self, loss: &str) -> Result<(), Fault> {
        match self.rounds {
            true => Ok(()),
            false if self.is_argument => Err(format!(
                "{loss}; to allow that, cast it in the statement, as in `$1::numeric::int` or `$1::text::date`"
            )
            .into()),
            false => Err(format!(
                "{loss}; to allow that, set --meta round=COLUMN (`meta.round` in a flow)"
            )
            .into()),
        }
    }
}

/// A value that its column holds exactly.
pub(crate) enum Stored<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    /// Also NaN or an infinity for a decimal column.
    Float(f64),
    /// A finite number for a float or decimal column.
    Digits(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Time(Time),
    /// `infinity` or `-infinity` for a date.
    Endless(&'static str),
}

pub(crate) fn convert(value: &Value, kind: Kind, reading: Reading) -> Result<Stored<'_>, Fault> {
    if value.is_null() {
        return Ok(Stored::Null);
    }
    match kind {
        Kind::Bool => to_bool(value).map(Stored::Bool),
        Kind::Integer { min, max } => match to_integer(value, reading)? {
            whole if (i128::from(min)..=i128::from(max)).contains(&whole) => {
                Ok(Stored::Integer(whole))
            }
            _ => Err(OUT_OF_RANGE.into()),
        },
        Kind::Float { is_single } => to_float(value, is_single, reading),
        Kind::Decimal(limits) => to_decimal(value, limits, reading),
        Kind::Text { length, is_padded } => {
            let text = to_text(value)?;
            check_length(&text, length, is_padded)?;
            Ok(Stored::Text(text))
        }
        Kind::Binary { length } => match (to_bytes(value, reading)?, length) {
            (bytes, Some(length)) if bytes.len() != length as usize => Err(format!(
                "the column takes exactly {length} bytes, not {}",
                bytes.len()
            )
            .into()),
            (bytes, _) => Ok(Stored::Bytes(bytes)),
        },
        Kind::Json => to_json(value, reading).map(Stored::Text),
        Kind::Date | Kind::Time { .. } | Kind::DateTime { .. } => to_time(value, kind, reading),
    }
}

/// The text of a value for a column of numbers, truths or times.
fn written(value: &Value) -> Result<Cow<'_, str>, Fault> {
    match value {
        Value::Text(text) | Value::Decimal(text) | Value::Time(text) => Ok(text.trim().into()),
        Value::Bool(truth) => Ok(if *truth { "1" } else { "0" }.into()),
        Value::Int(_) | Value::Float(_) => to_text(value),
        Value::Bytes(_) => Err("binary data fits only a binary or text column".into()),
        _ => Err("a list or record fits only a JSON or text column".into()),
    }
}

fn to_bool(value: &Value) -> Result<bool, Fault> {
    let text = written(value)?;
    if is_among(&text, &["1", "true", "t", "yes", "y", "on"]) {
        return Ok(true);
    }
    if is_among(&text, &["0", "false", "f", "no", "n", "off"]) {
        return Ok(false);
    }
    match Number::parse(&text).and_then(|number| number.integer()) {
        Some(whole @ (0 | 1)) => Ok(whole == 1),
        _ => Err("expected true or false, yes or no, or 1 or 0".into()),
    }
}

fn to_integer(value: &Value, reading: Reading) -> Result<i128, Fault> {
    match value {
        Value::Int(whole) => return Ok((*whole).into()),
        Value::Float(float) if float.fract() == 0.0 => return Ok(*float as i128),
        _ => {}
    }
    let text = written(value)?;
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(whole.into());
    }
    match Number::parse(&text) {
        Some(number) if !number.is_below(20) => Err(OUT_OF_RANGE.into()),
        Some(number) if let Some(whole) = number.integer() => Ok(whole),
        Some(number) => {
            reading.allow("the column takes whole numbers, and would round this one")?;
            number.to_scale(0).parse().map_err(|_| OUT_OF_RANGE.into())
        }
        // As a boolean is printed, where a database keeps those as integers.
        None if is_among(&text, &["true", "false"]) => to_bool(value).map(Into::into),
        None if number::special(&text).is_some() => Err(OUT_OF_RANGE.into()),
        None => Err(NOT_A_NUMBER.into()),
    }
}

fn not_finite(text: &str) -> Result<Stored<'static>, Fault> {
    (number::special(text).map(Stored::Float)).ok_or(NOT_A_NUMBER.into())
}

fn to_float(value: &Value, is_single: bool, reading: Reading) -> Result<Stored<'_>, Fault> {
    if let Value::Float(float) = value
        && (!is_single || f64::from(*float as f32) == *float)
    {
        return Ok(Stored::Float(*float));
    }
    let text = written(value)?;
    let Some(number) = Number::parse(&text) else {
        return not_finite(&text);
    };
    if number.fits_float(is_single) {
        return Ok(Stored::Digits(text));
    }
    let nearest = match is_single {
        true => text.parse::<f32>().map(f64::from),
        false => text.parse(),
    };
    let nearest = (nearest.ok().filter(|float| float.is_finite())).ok_or(OUT_OF_RANGE)?;
    reading.allow("the column's floats have fewer digits, and would round this number")?;
    Ok(Stored::Float(nearest))
}

fn to_decimal(
    value: &Value,
    limits: Option<(u32, i32)>,
    reading: Reading,
) -> Result<Stored<'_>, Fault> {
    let text = written(value)?;
    let Some(number) = Number::parse(&text) else {
        return not_finite(&text);
    };
    let Some((precision, scale)) = limits else {
        return Ok(Stored::Digits(text));
    };
    let power = i64::from(precision) - i64::from(scale);
    if !number.is_below(power) {
        return Err(OUT_OF_RANGE.into());
    }
    if !number.fits_scale(scale) {
        let loss = format!("the column has {scale} decimal places, and would round this number");
        reading.allow(&loss)?;
    } else if number.is_plain() {
        return Ok(Stored::Digits(text));
    }
    let digits = number.to_scale(scale);
    match Number::parse(&digits).is_some_and(|rounded| rounded.is_below(power)) {
        true => Ok(Stored::Digits(digits.into())),
        false => Err(OUT_OF_RANGE.into()),
    }
}

pub(crate) fn to_text(value: &Value) -> Result<Cow<'_, str>, Fault> {
    Ok(match value {
        Value::Text(text) | Value::Decimal(text) | Value::Time(text) => text.into(),
        Value::Bool(truth) => if *truth { "true" } else { "false" }.into(),
        Value::Int(whole) => whole.to_string().into(),
        Value::Float(float) => Short::of_float(*float).as_str().to_owned().into(),
        Value::Bytes(bytes) => (str::from_utf8(bytes).map(Cow::from))
            .map_err(|_| "binary data does not fit a column of text unless it is UTF-8")?,
        Value::Record(record) if let Some(document) = record.wrapped_document() => document.into(),
        nested => json(nested).map_err(|fault| fault.to_string())?.into(),
    })
}

/// Servers cut spaces at the end without a word.
fn check_length(text: &str, length: Option<u32>, is_padded: bool) -> Result<(), Fault> {
    let Some(length) = length.map(|length| length as usize) else {
        return Ok(());
    };
    let has_padding = is_padded && text.ends_with(' ');
    if text.len() <= length && !has_padding {
        return Ok(());
    }
    match text.chars().count() {
        count if count > length => Err(format!(
            "the text is too long: it has {count} characters, and the column takes {length}"
        )
        .into()),
        // At full length it is what such a column gives.
        count if count < length && has_padding => {
            Err("a column of fixed length would lose the spaces at the end of this text".into())
        }
        _ => Ok(()),
    }
}

fn to_bytes(value: &Value, reading: Reading) -> Result<Cow<'_, [u8]>, Fault> {
    let text = match (value, reading.notation) {
        (Value::Bytes(bytes), _) => return Ok(bytes.into()),
        (Value::Text(text), Notation::Verbatim | Notation::Document) => {
            return Ok(text.as_bytes().into());
        }
        (Value::Text(text), _) => text,
        _ => return Err("a binary column takes only binary data or text".into()),
    };
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let bytes = match text
        .strip_prefix("\\x")
        .map(|hex| hex.as_bytes().as_chunks::<2>())
    {
        Some((pairs, [])) => (pairs.iter())
            .map(|[high, low]| Some(digit(*high)? << 4 | digit(*low)?))
            .collect(),
        _ => BASE64_STANDARD.decode(text).ok(),
    };
    let bytes: Vec<u8> =
        bytes.ok_or("text for a binary column must be base64, or hex after `\\x`")?;
    Ok(bytes.into())
}

fn to_json(value: &Value, reading: Reading) -> Result<Cow<'_, str>, Fault> {
    let document = match value {
        Value::Text(text)
            if reading.notation == Notation::JsonInput && Notation::holds_container(text) =>
        {
            return Err(
                "this string holds JSON, so it could be meant as a string or as a \
                document; write the document without quotes, or set --meta json=COLUMN \
                (`meta.json` in a flow) if all the column's strings hold documents"
                    .into(),
            );
        }
        Value::Text(text) if !reading.has_json_strings() => text.as_str(),
        Value::Record(record) if let Some(document) = record.wrapped_document() => document,
        Value::Bytes(_) => return Err("binary data fits only a binary or text column".into()),
        Value::Float(float) if !float.is_finite() => {
            return Err("JSON has no NaN or infinity".into());
        }
        other => return Ok(json(other).map_err(|fault| fault.to_string())?.into()),
    };
    match serde_json::from_str::<&RawValue>(document) {
        Ok(_) => Ok(document.into()),
        Err(error) => Err(format!("text for a JSON column must be JSON: {error}").into()),
    }
}

fn to_time(value: &Value, kind: Kind, reading: Reading) -> Result<Stored<'static>, Fault> {
    let text = written(value)?;
    let mut time = match Time::parse(&text) {
        Ok(time) => time,
        Err(fault) => {
            let mut endless = ["infinity", "-infinity"].into_iter();
            let word = endless.find(|word| word.eq_ignore_ascii_case(&text));
            let word = word.filter(|_| !matches!(kind, Kind::Time { .. }));
            return word.map(Stored::Endless).ok_or(fault);
        }
    };
    let digits = match (kind, time.date) {
        (Kind::Time { .. }, Some(_)) => return Err("the column takes a time without a date".into()),
        (Kind::Time { has_offset, .. }, _) if !has_offset && time.offset.is_some() => {
            return Err("the column takes a time without an offset".into());
        }
        (Kind::Time { digits, .. }, _) => digits,
        (_, None) => return Err("the column takes a date, and this time has none".into()),
        (Kind::DateTime { digits }, _) => {
            time = time.at_offset(0);
            digits
        }
        _ => {
            let has_clock = time.clock.is_some_and(|clock| clock != Clock::default());
            if has_clock || time.offset.is_some_and(|offset| offset != 0) {
                reading.allow("the column takes a date, and would drop the time of day")?;
            }
            (time.clock, time.offset) = (None, None);
            0
        }
    };
    let rounded = time.rounded(digits);
    if rounded != time {
        let loss = format!("the column has {digits} digits of a second, and would round this time");
        reading.allow(&loss)?;
    }
    Ok(Stored::Time(rounded))
}
