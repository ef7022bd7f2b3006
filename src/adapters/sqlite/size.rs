//! How much memory SQLite may take: for one row of a get or put, and in all.

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;

use super::error::convert;
use crate::Result;
use crate::adapters::sql::refused;

const LARGEST_ROW: usize = 64 << 20;

/// SQLite works out all values of a row before it shows any, and limits only each by itself.
const ALL_COLUMNS: usize = 1 << 30;

pub(super) const LIMITS: &str = "in a get or put, a row holds at most 64 MiB, and a value at most \
    1 GiB divided by the number of columns selected; use a lease for more";

/// Limits the memory of all SQLite connections of this process together, databases in memory
/// included. A statement that needs more fails as [`Overloaded`](crate::ErrorKind::Overloaded).
/// The limit can be lowered later, but not raised.
///
/// Nothing else bounds what one statement holds while it works out a row.
pub fn limit_memory(bytes: u64) -> Result<()> {
    let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
    let connection = rusqlite::Connection::open_in_memory().map_err(convert)?;
    (connection.pragma_update(None, "hard_heap_limit", bytes)).map_err(convert)
}

/// Keeps SQLite from building a longer value, until it is dropped.
pub(super) struct ValueLimit<'a> {
    driver: &'a rusqlite::Connection,
    before: i32,
}

impl<'a> ValueLimit<'a> {
    pub(super) fn set(driver: &'a rusqlite::Connection, columns: usize) -> Result<Self> {
        let before = driver.limit(Limit::SQLITE_LIMIT_LENGTH).map_err(convert)?;
        let limit = before.min(LARGEST_ROW.min(ALL_COLUMNS / columns.max(1)) as i32);
        (driver.set_limit(Limit::SQLITE_LIMIT_LENGTH, limit)).map_err(convert)?;
        Ok(Self { driver, before })
    }
}

impl Drop for ValueLimit<'_> {
    fn drop(&mut self) {
        let _ = (self.driver).set_limit(Limit::SQLITE_LIMIT_LENGTH, self.before);
    }
}

/// Adds a value to the size of its row, before it is copied.
pub(super) fn count(row: &mut usize, value: ValueRef<'_>) -> Result<()> {
    if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = value {
        *row += bytes.len();
    }
    match *row <= LARGEST_ROW {
        true => Ok(()),
        false => Err(refused(format!("a row is too big; {LIMITS}"))),
    }
}
