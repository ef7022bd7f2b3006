//! `Deserialize` for values and records.

use std::fmt;

use serde::de::{DeserializeSeed, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::build::integer;
use super::{Depth, mark};
use crate::{Record, Value};

/// Takes each value as its format presents it: a string is [`Text`](Value::Text), and a number
/// with a fraction is a [`Float`](Value::Float).
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        AnyValue(Depth::default()).deserialize(deserializer)
    }
}

/// Takes a map, and keeps its fields in order.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AnyRecord(Depth::default()))
    }
}

#[derive(Clone, Copy)]
struct AnyValue(Depth);

impl<'de> DeserializeSeed<'de> for AnyValue {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_newtype_struct(mark::VALUE, self)
    }
}

macro_rules! visit {
    ($($method:ident($type:ty) => $convert:expr;)+) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok($convert(value))
        }
    )+};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit! {
        visit_bool(bool) => Value::Bool;
        visit_i64(i64) => Value::Int;
        visit_u64(u64) => integer;
        visit_i128(i128) => integer;
        visit_u128(u128) => integer;
        visit_f64(f64) => Value::Float;
        visit_str(&str) => Value::from;
        visit_string(String) => Value::Text;
        visit_bytes(&[u8]) => Value::from;
        visit_byte_buf(Vec<u8>) => Value::Bytes;
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = Self(self.0.deeper().map_err(A::Error::custom)?);
        std::iter::from_fn(|| items.next_element_seed(inner).transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Value, A::Error> {
        AnyRecord(self.0).visit_map(fields).map(Value::Record)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, marked: A) -> Result<Value, A::Error> {
        let (name, content) = marked.variant::<String>()?;
        match name.as_str() {
            mark::DECIMAL => content.newtype_variant().map(Value::Decimal),
            mark::TIME => content.newtype_variant().map(Value::Time),
            _ => Err(A::Error::custom("a tagged value has no `Value` to match")),
        }
    }
}

struct AnyRecord(Depth);

impl<'de> Visitor<'de> for AnyRecord {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of names to values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Record, A::Error> {
        let inner = AnyValue(self.0.deeper().map_err(A::Error::custom)?);
        let mut record = Record::new();
        while let Some(name) = fields.next_key::<String>()? {
            record = record.with(name, fields.next_value_seed(inner)?);
        }
        Ok(record)
    }
}
