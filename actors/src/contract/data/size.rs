//! How much memory values take, and the limit on one record.

use std::cell::Cell;
use std::fmt;

use crate::{Item, Record, Result, Value};

/// A value's place in its list or record.
const VALUE: usize = size_of::<Value>();

/// What a name costs beyond its text, and a list of names beyond those.
const NAME: usize = 56;
const NAMES: usize = 120;

/// Counts the memory of a record while it is decoded, since a few bytes on the wire can stand for
/// a great deal of it. Add each part before making it.
///
/// ```
/// # use tollgate_actors::RecordSize;
/// let size = RecordSize::default();
/// assert!(size.add_values(1000).is_ok());
/// assert!(size.add_values(40_000_000).is_err());
/// ```
#[derive(Debug, Default)]
pub struct RecordSize(Cell<usize>);

/// A record is beyond [`RecordSize::LIMIT`].
#[derive(Debug)]
#[non_exhaustive]
pub struct RecordTooLarge;

impl fmt::Display for RecordTooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = RecordSize::LIMIT >> 20;
        write!(f, "the record is larger than {mib} MiB once it is decoded")
    }
}

impl std::error::Error for RecordTooLarge {}

impl RecordSize {
    /// The most bytes that one record may take.
    pub const LIMIT: usize = 64 << 20;

    /// Counts text or binary data. After one failure, every addition fails.
    pub fn add_bytes(&self, bytes: usize) -> Result<(), RecordTooLarge> {
        self.0.set(self.0.get().saturating_add(bytes));
        self.check(0)
    }

    /// Counts the places of values in a list or a record, without their contents.
    pub fn add_values(&self, count: usize) -> Result<(), RecordTooLarge> {
        self.add_bytes(count.saturating_mul(VALUE))
    }

    /// Counts a record that has names of its own, without its fields.
    pub fn add_record(&self) -> Result<(), RecordTooLarge> {
        self.add_bytes(NAMES)
    }

    /// Counts one field of such a record, without its contents.
    pub fn add_field(&self, name: &str) -> Result<(), RecordTooLarge> {
        self.add_bytes(VALUE + NAME + name.len())
    }

    /// Fails if this many more bytes would not fit, and counts nothing.
    pub fn check(&self, bytes: usize) -> Result<(), RecordTooLarge> {
        match self.0.get().saturating_add(bytes) <= Self::LIMIT {
            true => Ok(()),
            false => Err(RecordTooLarge),
        }
    }
}

impl Value {
    fn size(&self) -> usize {
        VALUE
            + match self {
                Self::Null | Self::Bool(_) | Self::Int(_) | Self::Float(_) => 0,
                Self::Decimal(text) | Self::Text(text) | Self::Time(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::List(values) => values.iter().map(Self::size).sum(),
                Self::Record(record) => record.size(),
            }
    }
}

impl Record {
    /// About how many bytes of memory it takes. The text of its names counts even where records
    /// share them, since each is written out with its own.
    pub fn size(&self) -> usize {
        let names = match self.columns().is_shared() {
            true => 0,
            false => NAMES + NAME * self.values().len(),
        };
        (self.iter()).fold(names, |sum, (name, value)| sum + name.len() + value.size())
    }
}

impl Item {
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Record(record) => record.size(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Message(message) => message.body.len(),
            }
    }
}
