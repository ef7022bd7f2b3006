//! JSON with every digit kept: for `json` columns, and for lists and records that come as text.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};

use super::{Fault, base, deeper};
use crate::Value;

pub(super) fn write(value: &Value) -> Result<String, Fault> {
    let mut json = String::new();
    push(&mut json, value, 0)?;
    Ok(json)
}

fn push(json: &mut String, value: &Value, depth: usize) -> Result<(), Fault> {
    let string = serde_json::to_string::<str>;
    match value {
        Value::Null => json.push_str("null"),
        Value::Bool(truth) => json.push_str(&truth.to_string()),
        Value::Int(number) => json.push_str(&number.to_string()),
        Value::Float(number) if number.is_finite() => *json += &serde_json::to_string(number)?,
        Value::Float(number) => *json += &string(&super::literal::float(*number))?,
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

/// Takes apart as much of `json` as `ty` has parts. The rest stays text, as it was written.
pub(super) fn read(json: &str, ty: &Type, depth: usize) -> Result<Value, Fault> {
    let (json, ty, depth) = (json.trim(), base(ty), deeper(depth)?);
    let invalid = |error| format!("the JSON is not valid: {error}");
    Ok(match (json.as_bytes(), ty.kind()) {
        ([b'[', ..], Kind::Array(element)) => {
            let parts: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
            let holds_lists = matches!(base(element).kind(), Kind::Array(_));
            let part = |part: &RawValue| match part.get().starts_with('[') && !holds_lists {
                true => read(part.get(), ty, depth),
                false => read(part.get(), element, depth),
            };
            Value::List(parts.into_iter().map(part).collect::<Result<_, _>>()?)
        }
        ([b'{', ..], Kind::Composite(fields)) => {
            let parts: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(invalid)?;
            let part = |(name, part): (String, &RawValue)| {
                let field = fields.iter().find(|field| field.name() == name);
                let ty = field.map_or(&Type::TEXT, |field| field.type_());
                Ok((name, read(part.get(), ty, depth)?))
            };
            Value::Record(parts.into_iter().map(part).collect::<Result<_, Fault>>()?)
        }
        ([b'"', ..], _) => Value::Text(serde_json::from_str(json).map_err(invalid)?),
        (b"null", _) => Value::Null,
        _ => json.into(),
    })
}
