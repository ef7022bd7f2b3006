//! Values and records as serde sees them, and conversion to and from users' serde types.

mod build;
mod document;
mod fault;
mod parse;
mod read;
mod write;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::build::Builder;
use self::fault::Fault;
use self::read::{Fields, Reader};
use super::reply::mismatch;
use crate::{Item, Record, Reply, Result, Value};

/// Newtype names for what serde's data model would flatten into a string. Formats look through
/// them, and our own conversions use them to keep a [`Value`] inside a user's type as it is.
mod mark {
    pub(super) const VALUE: &str = "TollgateValue";
    pub(super) const DECIMAL: &str = "TollgateDecimal";
    pub(super) const TIME: &str = "TollgateTime";
    pub(super) const BYTES: &str = "TollgateBytes";
    pub(super) const FLOAT: &str = "TollgateFloat";
}

/// How many lists and records enclose a value. Every conversion recurses, so each counts.
#[derive(Clone, Copy, Default)]
struct Depth(u8);

impl Depth {
    const MOST: u8 = 64;

    fn deeper(self) -> Result<Self, Fault> {
        match self.0 < Self::MOST {
            true => Ok(Self(self.0 + 1)),
            false => Err(Fault::new(format_args!(
                "lists and records are nested more than {} deep",
                Self::MOST
            ))),
        }
    }
}

impl Value {
    /// Converts any serde type. Nothing is rounded: an integer beyond `i64` becomes a
    /// [`Decimal`](Self::Decimal). A `Vec<u8>` becomes [`Bytes`](Self::Bytes), and a unit variant
    /// its name.
    ///
    /// ```
    /// # use tollgate_actors::Value;
    /// let value = Value::from_serde(&u128::MAX)?;
    /// assert_eq!(value.to_serde::<u128>()?, u128::MAX);
    /// # Ok::<_, tollgate_actors::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Request`](crate::ErrorKind::Request), naming the field: for nesting more than 64 deep, a map
    /// key that is neither text nor an integer, or an error of `T`'s own.
    pub fn from_serde<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(value.serialize(Builder(Depth::default()))?)
    }

    /// Converts into any serde type. A [`Decimal`](Self::Decimal) gives its digits to a string,
    /// is an integer if it is whole and in range, and is rounded only for a float. An
    /// [`Int`](Self::Int) becomes a float only if that holds it exactly.
    ///
    /// # Errors
    ///
    /// [`Request`](crate::ErrorKind::Request), naming the field that does not fit.
    pub fn to_serde<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(T::deserialize(Reader(self, Depth::default()))?)
    }
}

impl Record {
    /// Converts a struct or a map, each field as [`Value::from_serde`] does.
    ///
    /// ```
    /// # use tollgate_actors::Record;
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Part {
    ///     id: u64,
    ///     name: String,
    /// }
    ///
    /// let record = Record::from_serde(&Part { id: 7, name: "bolt".into() })?;
    /// assert_eq!(record, Record::new().with("id", 7).with("name", "bolt"));
    /// assert_eq!(record.to_serde::<Part>()?.name, "bolt");
    /// # Ok::<_, tollgate_actors::Error>(())
    /// ```
    pub fn from_serde<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        match Value::from_serde(value)? {
            Value::Record(record) => Ok(record),
            _ => Err(Fault::new("only a struct or a map converts into a record").into()),
        }
    }

    /// Converts into a struct or a map by name, or into a tuple by position, each field as
    /// [`Value::to_serde`] does.
    pub fn to_serde<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(T::deserialize(Fields(self, Depth::default()))?)
    }
}

impl Reply {
    /// Collects a reply of records, converting each as [`Record::to_serde`] does.
    ///
    /// ```
    /// # async fn example(broker: tollgate_actors::Broker) -> tollgate_actors::Result<()> {
    /// let reply = broker.get("orders", "select id, name from item").await?;
    /// let items: Vec<(i64, String)> = reply.rows().await?;
    /// # Ok(()) }
    /// ```
    pub async fn rows<T: DeserializeOwned>(mut self) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        while let Some(item) = self.next().await {
            let row = match item? {
                Item::Bytes(_) => Err(mismatch("bytes, not records")),
                item => (item.into_record().and_then(|record| record.to_serde()))
                    .map_err(|error| error.with_record(rows.len() as u64 + 1)),
            };
            // The request itself has run, so this is no invitation to repeat it.
            rows.push(row.map_err(|error| error.with_retry_safe(false))?);
        }
        Ok(rows)
    }
}
