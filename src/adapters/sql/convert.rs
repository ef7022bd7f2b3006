//! What the adapters for database servers do alike to values and names on their way in.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use crate::{BoxError, Value};

/// How deep lists and records may nest in one value.
const DEEPEST: usize = 64;

pub(crate) fn deeper(depth: usize) -> Result<usize, BoxError> {
    match depth < DEEPEST {
        true => Ok(depth + 1),
        false => Err(format!("the value is nested more than {DEEPEST} deep").into()),
    }
}

/// JSON with every digit kept, and decimals as numbers.
pub(crate) fn json(value: &Value) -> Result<String, BoxError> {
    let mut json = String::new();
    push(&mut json, value, 0)?;
    Ok(json)
}

fn push(json: &mut String, value: &Value, depth: usize) -> Result<(), BoxError> {
    let string = serde_json::to_string::<str>;
    match value {
        Value::Null => json.push_str("null"),
        Value::Bool(truth) => json.push_str(&truth.to_string()),
        Value::Int(number) => json.push_str(&number.to_string()),
        Value::Float(number) if number.is_finite() => *json += &serde_json::to_string(number)?,
        Value::Float(_) => *json += &serde_json::to_string(value)?,
        Value::Decimal(digits) if is_number(digits) => json.push_str(digits),
        Value::Decimal(text) | Value::Text(text) | Value::Time(text) => *json += &string(text)?,
        Value::Bytes(bytes) => *json += &string(&BASE64_STANDARD.encode(bytes))?,
        Value::List(values) => {
            json.push('[');
            for (index, value) in values.iter().enumerate() {
                json.push_str(if index > 0 { "," } else { "" });
                push(json, value, deeper(depth)?)?;
            }
            json.push(']');
        }
        Value::Record(record) => {
            json.push('{');
            for (index, (name, value)) in record.iter().enumerate() {
                json.push_str(if index > 0 { "," } else { "" });
                *json += &(string(name)? + ":");
                push(json, value, deeper(depth)?)?;
            }
            json.push('}');
        }
        _ => return Err("this value has no form in JSON".into()),
    }
    Ok(())
}

fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok()
}

/// Rewrites a date such as `31/12/2024` or `12/31/2024` to begin with its year. A server would
/// read `03/04/2024` without a word as one of two days.
pub(crate) fn year_first(text: &str) -> Result<Cow<'_, str>, BoxError> {
    let trimmed = text.trim_start();
    let (date, rest) = trimmed.split_at(trimmed.find([' ', 'T']).unwrap_or(trimmed.len()));
    let mut parts = date.split(['/', '.', '-']);
    let mut small = || {
        parts
            .next()
            .filter(|part| part.len() <= 2)?
            .parse::<u8>()
            .ok()
    };
    let (Some(first), Some(second), Some(year), None) =
        (small(), small(), parts.next(), parts.next())
    else {
        return Ok(text.into());
    };
    let (month, day) = (first.min(second), first.max(second));
    if year.len() < 4 || (day <= 12 && month != day) {
        let message = format!(
            "the date `{}` can be read in more than one way; write it as YYYY-MM-DD",
            date.escape_debug()
        );
        return Err(message.into());
    }
    Ok(format!("{year}-{month:02}-{day:02}{rest}").into())
}

/// A hint to follow the error about an unknown name; empty when none of `known` is close.
pub(crate) fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let alike = known.map(|one| (strsim::jaro_winkler(name, one), one));
    let nearest = alike
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map_or_else(String::new, |(_, one)| format!("; did you mean `{one}`?"))
}
