//! `Serialize` for values and records.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Depth, mark};
use crate::{Record, Value};

/// Integers are numbers, and decimals and times are strings. In a format meant for people, such
/// as JSON, binary is standard base64 and the floats that are not finite are `"NaN"`,
/// `"Infinity"` and `"-Infinity"`.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Nested(self, Depth::default(), Documents::AsText).serialize(serializer)
    }
}

/// A map with the fields in order. The document of a JSON column is a string, since only JSON could
/// hold it as it is: see [`Record::as_json`].
impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Fields(self, Depth::default(), Documents::AsText).serialize(serializer)
    }
}

impl Record {
    /// What [`to_json`](Self::to_json) writes, for a serializer of `serde_json`.
    pub fn as_json(&self) -> impl Serialize {
        Fields(self, Depth::default(), Documents::AsValues)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Documents {
    AsText,
    AsValues,
}

struct Fields<'a>(&'a Record, Depth, Documents);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(record, depth, documents) = *self;
        let depth = depth.deeper().map_err(S::Error::custom)?;
        let mut map = serializer.serialize_map(Some(record.values().len()))?;
        for (index, (name, value)) in record.iter().enumerate() {
            if documents == Documents::AsValues
                && let Some(json) = record.printed_document(index)
            {
                let json: &RawValue = serde_json::from_str(&json).map_err(S::Error::custom)?;
                map.serialize_entry(name, json)?;
            } else {
                map.serialize_entry(name, &Nested(value, depth, documents))?;
            }
        }
        map.end()
    }
}

struct Nested<'a>(&'a Value, Depth, Documents);

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let for_people = serializer.is_human_readable();
        match self.0 {
            Value::Null => serializer.serialize_none(),
            Value::Bool(truth) => serializer.serialize_bool(*truth),
            Value::Int(number) => serializer.serialize_i64(*number),
            Value::Float(number) if for_people && !number.is_finite() => {
                let name = match *number {
                    f64::INFINITY => "Infinity",
                    f64::NEG_INFINITY => "-Infinity",
                    _ => "NaN",
                };
                serializer.serialize_newtype_struct(mark::FLOAT, name)
            }
            Value::Float(number) => serializer.serialize_f64(*number),
            Value::Decimal(digits) => serializer.serialize_newtype_struct(mark::DECIMAL, digits),
            Value::Text(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) if for_people => {
                let text = Base64Display::new(bytes, &STANDARD);
                serializer.serialize_newtype_struct(mark::BYTES, &format_args!("{text}"))
            }
            Value::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Value::Time(time) => serializer.serialize_newtype_struct(mark::TIME, time),
            Value::List(values) => {
                let depth = self.1.deeper().map_err(S::Error::custom)?;
                serializer.collect_seq(values.iter().map(|value| Nested(value, depth, self.2)))
            }
            Value::Record(record) => Fields(record, self.1, self.2).serialize(serializer),
        }
    }
}
