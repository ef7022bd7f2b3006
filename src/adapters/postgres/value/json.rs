//! JSON with every digit kept, for lists and records that come as text.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};

use super::{Fault, base, deeper};
use crate::{RecordSize, Value};

/// Takes apart as much of `json` as `ty` has parts. The rest stays text, as it was written.
pub(super) fn read(json: &str, ty: &Type, depth: usize, size: &RecordSize) -> Result<Value, Fault> {
    let (json, ty, depth) = (json.trim(), base(ty), deeper(depth)?);
    let invalid = |error| format!("the JSON is not valid: {error}");
    Ok(match (json.as_bytes(), ty.kind()) {
        ([b'[', ..], Kind::Array(element)) => {
            // This vector only counts: its elements take no memory.
            let count = serde_json::from_str::<Vec<IgnoredAny>>(json).map_err(invalid)?;
            size.add_values(count.len())?;
            let parts: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
            let holds_lists = matches!(base(element).kind(), Kind::Array(_));
            let part = |part: &RawValue| match part.get().starts_with('[') && !holds_lists {
                true => read(part.get(), ty, depth, size),
                false => read(part.get(), element, depth, size),
            };
            Value::List(parts.into_iter().map(part).collect::<Result<_, _>>()?)
        }
        ([b'{', ..], Kind::Composite(fields)) => {
            size.add_record()?;
            let mut parser = serde_json::Deserializer::from_str(json);
            let parts = parser.deserialize_map(Fields(size));
            size.check(0)?;
            let parts = (parts.and_then(|parts| parser.end().map(|()| parts))).map_err(invalid)?;
            let part = |(name, part): (String, &RawValue)| {
                let field = fields.iter().find(|field| field.name() == name);
                let ty = field.map_or(&Type::TEXT, |field| field.type_());
                Ok((name, read(part.get(), ty, depth, size)?))
            };
            Value::Record(parts.into_iter().map(part).collect::<Result<_, Fault>>()?)
        }
        ([b'"', ..], _) => Value::Text(serde_json::from_str(json).map_err(invalid)?),
        (b"null", _) => Value::Null,
        _ => json.into(),
    })
}

/// Splits an object into its fields, and counts them as it goes.
struct Fields<'a>(&'a RecordSize);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = BTreeMap<String, &'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = BTreeMap::new();
        while let Some((name, part)) = map.next_entry::<String, _>()? {
            self.0.add_field(&name).map_err(de::Error::custom)?;
            fields.insert(name, part);
        }
        Ok(fields)
    }
}
