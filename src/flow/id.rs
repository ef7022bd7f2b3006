//! What tells one record from all others, and stays the same when a source gives it again.

use std::fmt;

use xxhash_rust::xxh3::Xxh3Default;

use crate::{Record, Value};

/// Ids are stored, so the way in which they are made must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) u128);

impl Id {
    /// For what its source cannot recognise. It lasts while the flow holds the record.
    pub(super) fn random() -> Self {
        Self(fastrand::u128(..))
    }

    pub(super) fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::default().and(bytes)
    }

    pub(super) fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut hash = Xxh3Default::new();
        hash.update(&self.0.to_le_bytes());
        hash.update(bytes.as_ref());
        Self(hash.digest128())
    }

    pub(super) fn and_value(self, value: &Value) -> Self {
        match value {
            Value::Null => self.and([0xff]),
            Value::Bytes(bytes) => self.and(bytes),
            Value::Int(number) => self.and(number.to_string()),
            _ => match value.as_str() {
                Some(text) => self.and(text),
                None => self.and(serde_json::to_vec(value).unwrap_or_default()),
            },
        }
    }

    pub(super) fn and_record(self, record: &Record) -> Self {
        record.values().iter().fold(self, Self::and_value)
    }

    /// That of one of the records into which this one is split, counting from 0. Even the
    /// first has its own, or the parts of its parts would have those of the others.
    pub(super) fn part(self, nth: usize) -> Self {
        self.and((nth as u64).to_le_bytes())
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
