//! From a value to a user's serde type.

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{
    DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::document::Document;
use super::fault::Fault;
use super::{Depth, mark};
use crate::{Columns, Notation, Record, Value};

type Read<T> = Result<T, Fault>;
type Names = &'static [&'static str];

pub(super) struct Reader<'de>(pub(super) &'de Value, pub(super) Depth);

/// Gives the visitor the integer that `digits` spell, as in `-12`, `12.00` or `1.2e3`.
fn visit_whole<'de, V: Visitor<'de>>(digits: &str, visitor: V) -> Read<V::Value> {
    let unsigned = digits.strip_prefix(['-', '+']).unwrap_or(digits);
    let signed = |size| 0_i128.checked_sub_unsigned(size);
    // serde's own narrow integers take 64-bit numbers only.
    match (digits.starts_with('-'), magnitude(unsigned)) {
        (false, Some(size)) | (true, Some(size @ 0)) => match u64::try_from(size) {
            Ok(small) => visitor.visit_u64(small),
            Err(_) => visitor.visit_u128(size),
        },
        (true, Some(size)) if let Some(number) = signed(size) => match i64::try_from(number) {
            Ok(small) => visitor.visit_i64(small),
            Err(_) => visitor.visit_i128(number),
        },
        _ => Err(Fault::new("the decimal is not a whole number in range")),
    }
}

fn magnitude(digits: &str) -> Option<u128> {
    let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (all, exponent) = (format!("{whole}{fraction}"), exponent.parse::<i64>().ok()?);
    if !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = all.trim_end_matches('0');
    if significant.is_empty() && !all.is_empty() {
        return Some(0);
    }
    let zeros = whole.len() as i64 - significant.len() as i64;
    let zeros = u32::try_from(zeros.checked_add(exponent)?).ok()?;
    let significant: u128 = significant.parse().ok()?;
    significant.checked_mul(10_u128.checked_pow(zeros)?)
}

macro_rules! integers {
    ($($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            match self.digits() {
                Some(digits) => visit_whole(digits, visitor),
                None => self.deserialize_any(visitor),
            }
        }
    )+};
}

/// serde's own floats would round a large integer, and overflow to infinity, without a word.
macro_rules! floats {
    ($($method:ident($float:ty) => $visit:ident;)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            let (float, fits) = match self.0 {
                Value::Int(whole) => (*whole as $float, *whole as $float as i128 == *whole as i128),
                Value::Float(wide) if wide.is_finite() => {
                    (*wide as $float, (*wide as $float).is_finite())
                }
                Value::Decimal(digits) => {
                    let float: $float = digits.parse().map_err(Fault::new)?;
                    let is_word = !digits.contains(|digit: char| digit.is_ascii_digit());
                    (float, float.is_finite() || is_word)
                }
                _ => return self.deserialize_any(visitor),
            };
            match fits {
                true => visitor.$visit(float),
                false => Err(Fault::new(concat!("the number does not fit an ", stringify!($float)))),
            }
        }
    )+};
}

/// The requests that a sequence answers.
macro_rules! sequences {
    () => {
        fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
            self.deserialize_seq(visitor)
        }

        fn deserialize_tuple_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            _: usize,
            visitor: V,
        ) -> Read<V::Value> {
            self.deserialize_seq(visitor)
        }
    };
}

impl<'de> Reader<'de> {
    fn digits(&self) -> Option<&'de str> {
        match self.0 {
            Value::Decimal(digits) => Some(digits),
            _ => None,
        }
    }
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(truth) => visitor.visit_bool(*truth),
            Value::Int(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Decimal(text) | Value::Text(text) | Value::Time(text) => {
                visitor.visit_borrowed_str(text)
            }
            Value::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Value::List(values) => Walk::new(None, values, self.1)?.visit_all(visitor),
            Value::Record(record) => Fields(record, self.1).deserialize_any(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0 {
            Value::Int(number @ (0 | 1)) => visitor.visit_bool(*number == 1),
            _ => self.deserialize_any(visitor),
        }
    }

    integers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    floats! {
        deserialize_f32(f32) => visit_f32;
        deserialize_f64(f64) => visit_f64;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Read<V::Value> {
        let marked = match (name, self.0) {
            (mark::VALUE, Value::Decimal(digits)) => (mark::DECIMAL, digits.as_str()),
            (mark::VALUE, Value::Time(time)) => (mark::TIME, time.as_str()),
            _ => return visitor.visit_newtype_struct(self),
        };
        let variant = MapDeserializer::new(std::iter::once(marked));
        visitor.visit_enum(MapAccessDeserializer::new(variant))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0 {
            Value::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            Value::Record(record) => Fields(record, self.1).deserialize_seq(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    sequences!();

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Read<V::Value> {
        match self.0 {
            Value::Text(variant) => visitor.visit_enum(variant.as_str().into_deserializer()),
            Value::Record(record) => {
                Fields(record, self.1).deserialize_enum(name, variants, visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct map struct identifier
    }
}

pub(super) struct Fields<'de>(pub(super) &'de Record, pub(super) Depth);

impl<'de> Fields<'de> {
    fn walk(&self) -> Read<Walk<'de>> {
        Walk::new(Some(self.0.columns()), self.0.values(), self.1)
    }
}

impl<'de> Deserializer<'de> for Fields<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_map(self.walk()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.walk()?.visit_all(visitor)
    }

    sequences!();

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> Read<V::Value> {
        match self.0.values().len() {
            1 => visitor.visit_enum(MapAccessDeserializer::new(self.walk()?)),
            count => Err(Fault::invalid_length(count, &"one field, for a variant")),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct map struct identifier ignored_any
    }
}

/// A field's name, which a map with integer keys reads as a number.
struct Key<'de>(&'de str);

impl<'de> Key<'de> {
    fn digits(&self) -> Option<&'de str> {
        Some(self.0)
    }
}

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_borrowed_str(self.0)
    }

    integers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: Names, visitor: V) -> Read<V::Value> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    forward_to_deserialize_any! {
        bool f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

/// Goes through the values of a list or a record, and says in an error which one failed.
struct Walk<'de> {
    /// `None` for a list.
    columns: Option<&'de Columns>,
    values: &'de [Value],
    next: usize,
    depth: Depth,
}

impl<'de> Walk<'de> {
    fn new(columns: Option<&'de Columns>, values: &'de [Value], depth: Depth) -> Read<Self> {
        Ok(Self {
            columns,
            values,
            next: 0,
            depth: depth.deeper()?,
        })
    }

    fn name(&self, index: usize) -> Option<&'de String> {
        self.columns?.names().get(index)
    }

    /// Values that a tuple has no room for are an error rather than lost.
    fn visit_all<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let read = visitor.visit_seq(&mut self)?;
        match (self.next, self.values.len()) {
            (taken, all) if taken == all => Ok(read),
            (taken, all) => Err(Fault::new(format_args!(
                "found {all} values, but there is room for {taken}"
            ))),
        }
    }
}

impl<'de> SeqAccess<'de> for Walk<'de> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<Option<T::Value>> {
        let index = self.next;
        let Some(value) = self.values.get(index) else {
            return Ok(None);
        };
        self.next += 1;
        let read = match (value, self.columns.map(|all| all.notation(index))) {
            (Value::Text(json), Some(Notation::Document)) => seed.deserialize(Document(json)),
            _ => seed.deserialize(Reader(value, self.depth)),
        };
        read.map(Some).map_err(|fault| match self.name(index) {
            Some(name) => fault.in_field(name),
            None => fault.at_index(index),
        })
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.values.len() - self.next)
    }
}

impl<'de> MapAccess<'de> for Walk<'de> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        let key = self.name(self.next).map(|name| {
            let read = seed.deserialize(Key(name));
            read.map_err(|fault| fault.in_field(name))
        });
        key.transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<T::Value> {
        let value = self.next_element_seed(seed)?;
        value.ok_or_else(|| Fault::new("no field is left"))
    }
}
