//! CSV as spreadsheets save it.

mod cell;
mod cells;
mod convention;
mod date;
mod header;
mod number;
mod opening;
mod options;
mod read;
mod sheet;
mod split;
mod unset;
mod write;

pub(crate) use self::unset::Unset;

pub(super) use self::options::Options;
pub(super) use self::read::Reader;
pub(super) use self::sheet::{SheetRow, read_sheet};
pub(super) use self::split::MOST_CELLS;
pub(super) use self::write::write;

/// The delimiters that are recognised without being named.
const USUAL_DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
