//! Bytes in, rows out. It does no I/O, and how the bytes are cut into pieces changes nothing.

use super::text::{Supply, Text};
use super::{Fault, Format, Row, Syntax, csv, json};
use crate::RecordSize;

const LARGEST_RECORD_MIB: usize = RecordSize::LIMIT >> 20;

/// How many bytes become text at a time.
const PIECE: usize = 64 * 1024;

/// What a reader finds. `Ok(None)` is no whole row in the text so far.
pub(super) type Found = Result<Option<Row>, Fault>;

enum Reader {
    Csv(csv::Reader),
    Json(json::Reader),
    /// After the last row, or a fault that nothing can follow.
    Done,
}

pub(super) struct Parser {
    text: Text,
    reader: Reader,
}

impl Parser {
    pub(super) fn new(format: &Format) -> Self {
        Self {
            text: Text::new(format.encoding, format.spelling),
            reader: match &format.syntax {
                Syntax::Csv(options) => Reader::Csv(csv::Reader::new(options.clone())),
                Syntax::Json => Reader::Json(json::Reader::of_document()),
                Syntax::JsonLines => Reader::Json(json::Reader::of_lines()),
            },
        }
    }

    pub(super) fn all_of(mut self, mut bytes: &[u8]) -> impl Iterator<Item = Result<Row, Fault>> {
        std::iter::from_fn(move || self.next(&mut bytes, true))
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.reader, Reader::Done)
    }

    /// Takes from `input` as much as the next row needs. `None` once all of it is used, or the
    /// parser is done. `last` says that nothing follows `input`.
    pub(super) fn next(&mut self, input: &mut &[u8], last: bool) -> Option<Result<Row, Fault>> {
        let item = self.find(input, last).transpose();
        if let Some(Err(Fault { text: None, .. })) = item {
            self.reader = Reader::Done;
        }
        item
    }

    fn find(&mut self, input: &mut &[u8], last: bool) -> Found {
        loop {
            let row = match &mut self.reader {
                Reader::Csv(reader) => reader.next(&mut self.text)?,
                Reader::Json(reader) => reader.next(&mut self.text)?,
                Reader::Done => return Ok(None),
            };
            if let Some(row) = row {
                return self.check_size(row.line, row.size).map(|()| Some(row));
            }
            self.check_size(self.text.line(), self.text.rest().len())?;
            match self.text.supply() {
                Supply::Invalid => return Err(self.text.invalid()),
                Supply::Ended => self.reader = Reader::Done,
                Supply::Open if input.is_empty() && !last => return Ok(None),
                Supply::Open => {
                    let piece;
                    (piece, *input) = input.split_at(input.len().min(PIECE));
                    self.text.push(piece, last && input.is_empty());
                }
            }
        }
    }

    fn check_size(&self, line: u64, size: usize) -> Result<(), Fault> {
        if size <= LARGEST_RECORD_MIB << 20 {
            return Ok(());
        }
        let unclosed = match self.reader {
            Reader::Csv(_) => "quote",
            _ => "bracket",
        };
        let cause = format!(
            "the record is larger than {LARGEST_RECORD_MIB} MiB; a {unclosed} may have been left open"
        );
        Err(Fault::last(line, cause))
    }
}
