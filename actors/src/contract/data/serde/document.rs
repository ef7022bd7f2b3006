//! From the document of a JSON column to a user's serde type.

use serde::de::{Deserializer, Visitor};
use serde_json::de::StrRead;

use super::fault::Fault;
use super::mark;

type Read<T> = Result<T, Fault>;
type Names = &'static [&'static str];

/// A type that asks for a string gets the document's text, and any other its value.
pub(super) struct Document<'de>(pub(super) &'de str);

impl<'de> Document<'de> {
    fn parse<T>(
        self,
        read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'de>>) -> serde_json::Result<T>,
    ) -> Read<T> {
        let mut parser = serde_json::Deserializer::from_str(self.0);
        let value = read(&mut parser).and_then(|value| parser.end().map(|()| value));
        // The parser's own words would quote the document.
        value.map_err(|error| {
            Fault::new(format_args!(
                "the JSON does not fit this type, at line {}, column {}",
                error.line(),
                error.column()
            ))
        })
    }
}

impl<'de> Deserializer<'de> for Document<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.parse(|parser| parser.deserialize_any(visitor))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Read<V::Value> {
        match name {
            mark::VALUE => self.deserialize_str(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Names,
        visitor: V,
    ) -> Read<V::Value> {
        self.parse(|parser| parser.deserialize_enum(name, variants, visitor))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct identifier
    }
}
