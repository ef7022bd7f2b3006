//! Values as JSON whose decimals are numbers, for JSON columns and for what flows write.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use crate::{BoxError, Record, Value};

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
        Value::Record(record) => push_record(json, record, depth)?,
        _ => return Err("this value has no form in JSON".into()),
    }
    Ok(())
}

pub(crate) fn push_record(
    json: &mut String,
    record: &Record,
    depth: usize,
) -> Result<(), BoxError> {
    json.push('{');
    for (index, (name, value)) in record.iter().enumerate() {
        json.push_str(if index > 0 { "," } else { "" });
        *json += &(serde_json::to_string(name)? + ":");
        match record.printed_document(index) {
            Some(document) => json.push_str(&document),
            None => push(json, value, deeper(depth)?)?,
        }
    }
    json.push('}');
    Ok(())
}

fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok()
}
