//! What flows need to know of SQLite's SQL.

use crate::adapter::Dialect;

pub(super) const DIALECT: Dialect = Dialect::STANDARD
    // An expression has no declared type, so nothing converts `+column`.
    .as_stored("+")
    .reads_block_writes()
    .origin(&[include_str!("file.sql"), include_str!("table.sql")]);
