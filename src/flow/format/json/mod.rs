//! JSON and JSON Lines.

mod extent;
mod read;
mod write;

pub(super) use self::read::Reader;
pub(super) use self::write::{write_array, write_lines, write_object};
