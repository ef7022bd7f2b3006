//! What a column's declared type says. SQLite takes only an affinity from it; the words also tell
//! what the values mean.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rusqlite::{Statement, ffi};

use crate::adapters::sql::convert::Kind;
use crate::adapters::sql::{Table, is_among};

/// What SQLite does to a value as it stores it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Affinity {
    /// Nothing.
    None,
    /// Turns numbers into text.
    Text,
    /// Turns integers, and text that reads as a number, into floats.
    Real,
    /// Turns text that reads as a number into one, and whole floats into integers.
    Numeric,
}

impl Affinity {
    /// SQLite's own rules, in their order.
    pub(super) fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        if has(&["INT"]) {
            Self::Numeric
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || declared.is_empty() {
            Self::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Integer,
    Float,
    Decimal,
    Bool,
    Time,
    Binary,
    Json,
    Other,
}

impl Meaning {
    /// By whole words, since `POINT` is no integer and `VALIDATED` no date.
    pub(super) fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let mut words = declared.split(|letter: char| !letter.is_ascii_alphabetic());
        let meaning = words.find_map(|word| match word {
            "INT" | "INTEGER" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "BIGINT" => {
                Some(Self::Integer)
            }
            "REAL" | "FLOAT" | "DOUBLE" => Some(Self::Float),
            "DECIMAL" | "NUMERIC" => Some(Self::Decimal),
            "BOOL" | "BOOLEAN" => Some(Self::Bool),
            "DATE" | "DATETIME" | "TIME" | "TIMETZ" | "TIMESTAMP" | "TIMESTAMPTZ" => {
                Some(Self::Time)
            }
            "BLOB" | "TINYBLOB" | "MEDIUMBLOB" | "LONGBLOB" | "BINARY" | "VARBINARY" | "BYTEA" => {
                Some(Self::Binary)
            }
            "JSON" | "JSONB" => Some(Self::Json),
            _ => None,
        });
        meaning.unwrap_or(Self::Other)
    }
}

/// The columns of a statement's rows. SQLite takes any bytes for a name or a declared type. The
/// driver panics unless they are UTF-8, and has no other way to read them.
pub(super) fn of_statement<'a>(
    statement: &'a Statement<'_>,
) -> rusqlite::Result<Vec<rusqlite::Column<'a>>> {
    catch_unwind(AssertUnwindSafe(|| statement.columns().collect::<Vec<_>>())).map_err(|_| {
        let message = "a column's name or declared type is not UTF-8; select it with `CAST`";
        rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_MISMATCH), Some(message.into()))
    })
}

/// A column that records are put into.
pub(super) struct Column {
    pub(super) name: String,
    pub(super) declared: String,
    pub(super) affinity: Affinity,
    pub(super) meaning: Meaning,
    /// `None` if its type says nothing of its values.
    pub(super) kind: Option<Kind>,
    /// A get shows it, but SQLite computes it and lets nobody write it.
    pub(super) generated: bool,
}

impl Column {
    /// None if there is no such table.
    pub(super) fn all_of(
        driver: &rusqlite::Connection,
        table: &Table,
    ) -> rusqlite::Result<Vec<Self>> {
        let sql = "SELECT name, type, hidden IN (2, 3) FROM pragma_table_xinfo(?1, ?2)";
        let mut statement = driver.prepare_cached(sql)?;
        let columns = statement.query_map((&table.name, &table.schema), |row| {
            let declared: String = row.get(1)?;
            let affinity = match declared.eq_ignore_ascii_case("ANY") && is_strict(driver, table)? {
                true => Affinity::None,
                false => Affinity::of(&declared),
            };
            Ok(Self {
                name: row.get(0)?,
                affinity,
                meaning: Meaning::of(&declared),
                kind: kind(&declared, affinity),
                declared,
                generated: row.get(2)?,
            })
        });
        columns?.collect()
    }
}

/// Every integer and float has 64 bits, and text any length.
fn kind(declared: &str, affinity: Affinity) -> Option<Kind> {
    let has =
        |any| (declared.split(|c: char| !c.is_ascii_alphabetic())).any(|word| is_among(word, any));
    let limits = declared.split(['(', ')']).nth(1).unwrap_or_default();
    let mut limits = limits
        .split(',')
        .map(|number| number.trim().parse::<u8>().ok());
    let (first, second) = (limits.next().flatten(), limits.next().flatten());
    let digits = first.unwrap_or(9);
    let decimal =
        Kind::Decimal(first.map(|precision| (precision.into(), second.unwrap_or(0).into())));
    Some(match (Meaning::of(declared), affinity) {
        (Meaning::Binary, _) => Kind::Binary { length: None },
        (Meaning::Json, _) => Kind::Json,
        (_, Affinity::Text) => Kind::TEXT,
        (_, Affinity::None) => return None,
        (Meaning::Integer, _) => Kind::signed(64),
        (Meaning::Float, _) => Kind::Float { is_single: false },
        (Meaning::Decimal, _) => decimal,
        (Meaning::Bool, _) => Kind::Bool,
        (Meaning::Time, _) if has(&["date"]) => Kind::Date,
        (Meaning::Time, _) if has(&["time", "timetz"]) => Kind::Time {
            digits,
            has_offset: true,
        },
        (Meaning::Time, _) => Kind::DateTime { digits },
        (Meaning::Other, _) if has(&["money", "number"]) => decimal,
        (Meaning::Other, _) => return None,
    })
}

fn is_strict(driver: &rusqlite::Connection, table: &Table) -> rusqlite::Result<bool> {
    // A bare name means the temporary table, if there is one.
    let sql = "SELECT strict FROM pragma_table_list(?1) \
               WHERE ?2 IS NULL OR schema = ?2 COLLATE NOCASE ORDER BY schema <> 'temp'";
    let mut statement = driver.prepare_cached(sql)?;
    statement.query_row((&table.name, &table.schema), |row| row.get(0))
}
