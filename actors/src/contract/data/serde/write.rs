//! `Serialize` for values and records.

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::Error;
use serde::{Serialize, Serializer};

use super::{Depth, mark};
use crate::{Record, Value};

/// Integers are numbers, and decimals and times are strings. In a format meant for people, such
/// as JSON, binary is standard base64 and the floats that are not finite are `"NaN"`,
/// `"Infinity"` and `"-Infinity"`.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Nested(self, Depth::default()).serialize(serializer)
    }
}

/// A map with the fields in order.
impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fields(self, Depth::default(), serializer)
    }
}

fn fields<S: Serializer>(record: &Record, depth: Depth, serializer: S) -> Result<S::Ok, S::Error> {
    let depth = depth.deeper().map_err(S::Error::custom)?;
    let fields = record.iter();
    serializer.collect_map(fields.map(|(name, value)| (name, Nested(value, depth))))
}

struct Nested<'a>(&'a Value, Depth);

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
                serializer.collect_seq(values.iter().map(|value| Nested(value, depth)))
            }
            Value::Record(record) => fields(record, self.1, serializer),
        }
    }
}
