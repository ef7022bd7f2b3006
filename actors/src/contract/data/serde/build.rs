//! From a user's serde type to a value.

use std::any::type_name;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{self, Serialize, Serializer};

use super::fault::Fault;
use super::{Depth, mark};
use crate::{Columns, Notation, Record, Value};

type Built<T = Value> = Result<T, Fault>;

pub(super) fn integer<N: TryInto<i64> + ToString + Copy>(number: N) -> Value {
    let fitted = number.try_into();
    fitted.map_or_else(|_| Value::Decimal(number.to_string()), Value::Int)
}

#[derive(Clone, Copy)]
pub(super) struct Builder(pub(super) Depth);

impl Builder {
    /// A variant with content is a record of one field, so its content lies a level deeper.
    fn open(self, variant: Option<&'static str>) -> Built<Parts> {
        let depth = match variant {
            Some(_) => self.0.deeper()?,
            None => self.0,
        };
        Ok(Parts {
            inner: Self(depth.deeper()?),
            variant,
            names: Vec::new(),
            values: Vec::new(),
            notations: Vec::new(),
        })
    }
}

macro_rules! scalars {
    ($($convert:expr => $($method:ident($type:ty)),+;)+) => {$($(
        fn $method(self, value: $type) -> Built {
            Ok($convert(value))
        }
    )+)+};
}

impl Serializer for Builder {
    type Ok = Value;
    type Error = Fault;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars! {
        Value::from => serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64);
        Value::from => serialize_u8(u8), serialize_u16(u16), serialize_u32(u32);
        integer => serialize_u64(u64), serialize_i128(i128), serialize_u128(u128);
        Value::from => serialize_bool(bool), serialize_f32(f32), serialize_f64(f64);
        Value::from => serialize_str(&str), serialize_bytes(&[u8]);
    }

    fn serialize_char(self, letter: char) -> Built {
        Ok(Value::Text(letter.into()))
    }

    fn serialize_none(self) -> Built {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Built {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Built {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Built {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Built {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Built {
        match (name, value.serialize(self)?) {
            (mark::DECIMAL, Value::Text(digits)) => Ok(Value::Decimal(digits)),
            (mark::TIME, Value::Text(time)) => Ok(Value::Time(time)),
            (mark::FLOAT, Value::Text(name)) => name.parse().map(Value::Float).map_err(Fault::new),
            (mark::BYTES, Value::Text(text)) => {
                STANDARD.decode(text).map(Value::Bytes).map_err(Fault::new)
            }
            (_, value) => Ok(value),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Built {
        let mut parts = self.open(None)?;
        parts.field(variant, value)?;
        parts.record()
    }

    /// serde presents a `Vec<u8>` as a list like any other. Only the type of its items tells an
    /// empty one from an empty list.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Built {
        let mut items = items.into_iter();
        if type_name::<I::Item>() == type_name::<&u8>() {
            let bytes = items.map(|item| {
                let number = item.serialize(self)?.as_i64();
                let byte = number.and_then(|number| u8::try_from(number).ok());
                byte.ok_or_else(|| Fault::new("expected a byte"))
            });
            return bytes.collect::<Built<_>>().map(Value::Bytes);
        }
        let mut parts = self.open(None)?;
        items.try_for_each(|item| parts.item(&item))?;
        parts.list()
    }

    fn serialize_seq(self, _: Option<usize>) -> Built<Parts> {
        self.open(None)
    }

    fn serialize_tuple(self, _: usize) -> Built<Parts> {
        self.open(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Built<Parts> {
        self.open(None)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, tag: &'static str, _: usize) -> Built<Parts> {
        self.open(Some(tag))
    }

    fn serialize_map(self, _: Option<usize>) -> Built<Parts> {
        self.open(None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Built<Parts> {
        self.open(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        tag: &'static str,
        _: usize,
    ) -> Built<Parts> {
        self.open(Some(tag))
    }
}

/// A list or a record in the making.
pub(super) struct Parts {
    inner: Builder,
    variant: Option<&'static str>,
    /// Empty for a list.
    names: Vec<String>,
    values: Vec<Value>,
    /// Up to the last field that is no literal.
    notations: Vec<Notation>,
}

impl Parts {
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
        let value = value.serialize(self.inner).map_err(|fault| {
            let fault = match self.names.last() {
                Some(name) => fault.in_field(name),
                None => fault.at_index(self.values.len()),
            };
            self.variant.into_iter().fold(fault, Fault::in_field)
        })?;
        if !self.names.is_empty() && matches!(value, Value::Text(_)) && is_json_value::<T>() {
            self.notations.resize(self.values.len(), Notation::Literal);
            self.notations.push(Notation::JsonString);
        }
        self.values.push(value);
        Ok(())
    }

    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Built<()> {
        self.names.push(name.into());
        self.item(value)
    }

    fn list(self) -> Built {
        Ok(tagged(self.variant, Value::List(self.values)))
    }

    fn record(self) -> Built {
        let columns = Columns::from_iter(self.names.into_iter().take(self.values.len()));
        let mut values = self.values;
        values.truncate(columns.names().len());
        let record = Record::from_columns(columns.with_notations(self.notations), values);
        Ok(tagged(self.variant, Value::Record(record)))
    }
}

/// serde presents the string in a `serde_json::Value` like any other, so only its type tells it
/// from a `String` that holds a document. The type may be behind a reference or in an `Option`.
fn is_json_value<T: ?Sized>() -> bool {
    (type_name::<T>().trim_end_matches('>')).ends_with(type_name::<serde_json::Value>())
}

fn tagged(variant: Option<&str>, content: Value) -> Value {
    match variant {
        Some(name) => Record::new().with(name, content).into(),
        None => content,
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?) => $add:ident, $end:ident;)+) => {$(
        impl ser::$trait for Parts {
            type Ok = Value;
            type Error = Fault;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Built<()> {
                self.$add($($name,)? value)
            }

            fn end(self) -> Built {
                self.$end()
            }
        }
    )+};
}

compounds! {
    SerializeSeq::serialize_element() => item, list;
    SerializeTuple::serialize_element() => item, list;
    SerializeTupleStruct::serialize_field() => item, list;
    SerializeTupleVariant::serialize_field() => item, list;
    SerializeStruct::serialize_field(name) => field, record;
    SerializeStructVariant::serialize_field(name) => field, record;
}

impl ser::SerializeMap for Parts {
    type Ok = Value;
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Built<()> {
        self.names.push(match key.serialize(self.inner)? {
            Value::Text(name) | Value::Decimal(name) | Value::Time(name) => name,
            Value::Int(number) => number.to_string(),
            _ => return Err(Fault::new("a map's keys must be text or integers")),
        });
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
        self.item(value)
    }

    fn end(self) -> Built {
        self.record()
    }
}
