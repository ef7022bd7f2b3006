//! Cuts text into rows of cells, as it arrives.
//!
//! `csv_core` finds where each cell ends. The cell is then taken from the raw text, which alone
//! shows whether it was quoted, and a quote left open, which swallows the rows below it.

use std::borrow::Cow;
use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::USUAL_DELIMITERS;
use crate::flow::format::encoding::BYTE_ORDER_MARK;
use crate::flow::format::text::{LINE_ENDS, is_line_end};

/// More than any spreadsheet or table has.
pub(crate) const MOST_CELLS: usize = 32_768;

thread_local! {
    /// The last reader and its delimiter. To build one takes longer than to read a small message.
    static SPARE: std::cell::Cell<Option<(u8, Reader)>> = const { std::cell::Cell::new(None) };
}

/// A cell as it was written, without the spaces around it.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a>(pub(super) &'a str);

impl<'a> Cell<'a> {
    pub(super) fn is_quoted(self) -> bool {
        self.0.starts_with('"')
    }

    pub(super) fn is_empty(self) -> bool {
        matches!(self.0, "" | "\"\"")
    }

    /// `None` if its quotes do not pair.
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        let Some(opened) = self.0.strip_prefix('"') else {
            return Some(self.0.into());
        };
        let inner = opened.strip_suffix('"')?;
        if !inner.contains('"') {
            return Some(inner.into());
        }
        let is_paired = !inner.split("\"\"").any(|part| part.contains('"'));
        is_paired.then(|| inner.replace("\"\"", "\"").into())
    }
}

/// Whether `text` without quotes could be taken for anything but itself, by a reader that has to
/// find the delimiter too.
pub(super) fn needs_quotes(text: &str, delimiter: u8) -> bool {
    let is_special = |c| {
        USUAL_DELIMITERS.contains(&c)
            || LINE_ENDS.contains(&c)
            || c == '"'
            || c == delimiter as char
    };
    text.contains(is_special)
        || text.starts_with([' ', '`', BYTE_ORDER_MARK])
        || text.ends_with(' ')
        || (text.get(..4)).is_some_and(|start| start.eq_ignore_ascii_case("sep="))
}

pub(super) struct Splitter {
    reader: Reader,
    delimiter: u8,
    /// The cells of the present row, as places in its text.
    cells: Vec<Range<usize>>,
    /// Where the present cell begins, and how far the reader has come.
    start: usize,
    seen: usize,
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        let mut reader = match SPARE.take() {
            Some((its, spare)) if its == delimiter => spare,
            _ => ReaderBuilder::new().delimiter(delimiter).build(),
        };
        reader.reset();
        // A reader that has read nothing would drop a byte order mark.
        reader.read_field(b"\n", &mut [0]);
        Self {
            reader,
            delimiter,
            cells: Vec::new(),
            start: 0,
            seen: 0,
        }
    }

    /// Whether a row cannot begin with this byte.
    pub(super) fn is_idle(&self, byte: u8) -> bool {
        self.is_padding(byte) || is_line_end(byte)
    }

    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.delimiter
    }

    /// The row that `text` begins with, less its line end. Until it is whole this is `None`, and
    /// is to be called with the same text and more.
    pub(super) fn row<'a>(&mut self, text: &'a str, last: bool) -> Result<Option<&'a str>, String> {
        let (bytes, mut unused) = (text.as_bytes(), [0; 256]);
        if self.seen == 0 {
            self.cells.clear();
        }
        let length = loop {
            while self.seen == self.start
                && bytes.get(self.seen).is_some_and(|&b| self.is_padding(b))
            {
                (self.start, self.seen) = (self.start + 1, self.seen + 1);
            }
            if self.seen == bytes.len() {
                if !last {
                    return Ok(None);
                }
                self.end_cell(bytes, self.seen)?;
                break self.seen;
            }
            let (result, read, _) = self.reader.read_field(&bytes[self.seen..], &mut unused);
            self.seen += read;
            if let ReadFieldResult::Field { record_end } = result {
                self.end_cell(bytes, self.seen - 1)?;
                if record_end {
                    break self.seen - 1;
                }
            }
        };
        (self.start, self.seen) = (0, 0);
        Ok(Some(&text[..length]))
    }

    fn end_cell(&mut self, bytes: &[u8], mut end: usize) -> Result<(), String> {
        if self.cells.len() == MOST_CELLS {
            return Err(format!("the row has more than {MOST_CELLS} cells"));
        }
        while end > self.start && self.is_padding(bytes[end - 1]) {
            end -= 1;
        }
        self.cells.push(self.start..end);
        self.start = self.seen;
        Ok(())
    }

    /// The cells of the row that was found last.
    pub(super) fn cells<'a>(
        &self,
        row: &'a str,
    ) -> impl ExactSizeIterator<Item = Cell<'a>> + Clone {
        self.cells.iter().map(|place| Cell(&row[place.clone()]))
    }
}

impl Drop for Splitter {
    fn drop(&mut self) {
        let reader = (self.delimiter, std::mem::take(&mut self.reader));
        let _ = SPARE.try_with(|spare| spare.set(Some(reader)));
    }
}
