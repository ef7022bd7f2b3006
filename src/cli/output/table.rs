//! Records as a table. The first rows settle the widths, so the rest can stream. No value is ever
//! cut: a longer one pushes its row's other cells aside.

use std::borrow::Cow;
use std::iter::repeat_n;

use unicode_width::UnicodeWidthStr;

use crate::shell::printable;
use crate::{Columns, Record, Value};

const MEASURED_ROWS: usize = 1000;
const MEASURED_BYTES: usize = 1 << 20;

/// One long value does not widen its column beyond this.
const WIDEST: usize = 60;

const GAP: usize = 2;

#[derive(Default)]
pub(super) struct Table {
    columns: Option<Columns>,
    /// The rows that wait for the layout, and their size.
    held: Vec<Vec<Cell>>,
    held_bytes: usize,
    layout: Option<Vec<Column>>,
}

struct Column {
    width: usize,
    right_aligned: bool,
}

struct Cell {
    text: String,
    /// Whether it would look right in a column of numbers.
    numeric: bool,
}

impl Table {
    /// A record with other columns than the one before begins a new table.
    pub(super) fn add(&mut self, record: &Record, out: &mut Vec<u8>) -> serde_json::Result<()> {
        if self.columns.as_ref() != Some(record.columns()) {
            self.show(out);
            out.extend(self.layout.take().map(|_| b'\n'));
            self.columns = Some(record.columns().clone());
        }
        let row: Vec<_> = record.values().iter().map(cell).collect::<Result<_, _>>()?;
        self.held_bytes +=
            (row.iter().map(|cell| size_of::<Cell>() + cell.text.len())).sum::<usize>();
        self.held.push(row);
        let enough = self.held.len() == MEASURED_ROWS || self.held_bytes >= MEASURED_BYTES;
        if enough || self.layout.is_some() {
            self.show(out);
        }
        Ok(())
    }

    pub(super) fn is_measuring(&self) -> bool {
        !self.held.is_empty()
    }

    /// Writes the rows that are held, below the header if they are the first.
    pub(super) fn show(&mut self, out: &mut Vec<u8>) {
        let Some(columns) = &self.columns else { return };
        let layout = self.layout.get_or_insert_with(|| {
            let names: Vec<_> = columns.names().iter().map(|name| printable(name)).collect();
            let layout: Vec<_> = (names.iter().enumerate())
                .map(|(index, name)| measure(name, self.held.iter().map(|row| &row[index])))
                .collect();
            write_row(&layout, &names, out);
            write_row(&layout, layout.iter().map(|one| "─".repeat(one.width)), out);
            layout
        });
        for row in self.held.drain(..) {
            write_row(layout, row.iter().map(|cell| &cell.text), out);
        }
        self.held_bytes = 0;
    }
}

/// A value as it is in JSON, without the quotes around a string.
fn cell(value: &Value) -> serde_json::Result<Cell> {
    let text = match value {
        Value::Null => "NULL".to_owned(),
        Value::Text(text) | Value::Decimal(text) | Value::Time(text) => printable(text).into(),
        other => {
            let mut json = serde_json::to_string(other)?;
            if json.starts_with('"') {
                json.pop();
                json.remove(0);
            }
            match printable(&json) {
                Cow::Owned(escaped) => escaped,
                Cow::Borrowed(_) => json,
            }
        }
    };
    let numeric = matches!(
        value,
        Value::Null | Value::Int(_) | Value::Float(_) | Value::Decimal(_)
    );
    Ok(Cell { text, numeric })
}

fn measure<'a>(name: &str, mut cells: impl Iterator<Item = &'a Cell> + Clone) -> Column {
    let widths = cells.clone().map(|cell| cell.text.width());
    Column {
        width: widths.fold(name.width(), usize::max).min(WIDEST),
        right_aligned: cells.all(|cell| cell.numeric),
    }
}

fn write_row(layout: &[Column], cells: impl IntoIterator<Item: AsRef<str>>, out: &mut Vec<u8>) {
    // Spaces are written only before text, so that no line ends in padding.
    let mut owed = 0;
    for (column, text) in layout.iter().zip(cells) {
        let text = text.as_ref();
        let padding = column.width.saturating_sub(text.width());
        let before = if column.right_aligned { padding } else { 0 };
        owed += before;
        if !text.is_empty() {
            out.extend(repeat_n(b' ', std::mem::take(&mut owed)));
            out.extend_from_slice(text.as_bytes());
        }
        owed += padding - before + GAP;
    }
    out.push(b'\n');
}
