//! JSON with every digit kept, for lists and records that come as text.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};

use super::{Fault, base, deeper};
use crate::Value;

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
