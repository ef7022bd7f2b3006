//! Between the server's values and ours.

mod decode;
mod encode;
mod target;

use mysql_async::{Row, Value as Cell};

pub(super) use self::decode::{decode, may_be_json};
pub(super) use self::encode::{argument, field, size};
pub(super) use self::target::{Special, Target};

/// A cell of an answer to a statement of the adapter's own. It is empty for null.
pub(super) fn text(row: &Row, index: usize) -> String {
    match row.as_ref(index) {
        Some(Cell::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    }
}
