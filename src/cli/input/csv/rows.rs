//! Rows of cells.
//!
//! `csv_core` splits them, a cell at a time, because only the raw bytes show what its records
//! hide: whether a cell was quoted, and a quote left open, which swallows the rows below it.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::cli::input::scanner::{Fault, NOT_UTF8, Scanner, is_line_end};

/// More than any spreadsheet or table has.
const MOST_CELLS: usize = 32_768;

pub(super) struct Cell {
    /// Without the spaces around it, unless they were inside its quotes.
    pub(super) text: String,
    pub(super) quoted: bool,
}

pub(super) struct Rows {
    reader: Reader,
    separator: u8,
    /// The present cell as it was written.
    raw: Vec<u8>,
    piece: Box<[u8]>,
}

impl Rows {
    pub(super) fn new(separator: u8) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(separator).build(),
            separator,
            raw: Vec::new(),
            piece: vec![0; 4096].into(),
        }
    }

    /// The next row that has anything in it.
    pub(super) fn next(&mut self, scanner: &mut Scanner<'_>) -> Result<Option<Vec<Cell>>, Fault> {
        while (scanner.skip(|byte| self.is_padding(byte) || is_line_end(byte))?).is_some() {
            scanner.begin_record();
            let mut cells = Vec::new();
            loop {
                let (cell, last) = self.cell(scanner)?;
                cells.push(cell);
                if last {
                    break;
                }
                if cells.len() == MOST_CELLS {
                    return Err(scanner.fault(format!("the row has more than {MOST_CELLS} cells")));
                }
            }
            if cells.iter().any(|cell| !cell.text.is_empty()) {
                return Ok(Some(cells));
            }
        }
        Ok(None)
    }

    fn is_padding(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.separator
    }

    /// The next cell, and whether it ends its row.
    fn cell(&mut self, scanner: &mut Scanner<'_>) -> Result<(Cell, bool), Fault> {
        let quoted = scanner.skip(|byte| self.is_padding(byte))? == Some(b'"');
        let mut text = Vec::new();
        self.raw.clear();
        let last = loop {
            let input = scanner.peek()?;
            let (result, read, written) = self.reader.read_field(input, &mut self.piece);
            text.extend(&self.piece[..written]);
            self.raw.extend(&input[..read]);
            scanner.take(read).map_err(|mut fault| {
                if quoted {
                    fault.cause += "; a quote may have been left open";
                }
                fault
            })?;
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::End => break true,
                ReadFieldResult::Field { record_end } => {
                    // What ended the cell, unless the end of the input did.
                    self.raw.pop_if(|_| read > 0);
                    break record_end;
                }
            }
        };
        if quoted && !self.close_quote(&mut text) {
            return Err(scanner.fault(
                "a quote is left open, or text follows it; inside quotes, write \" as \"\"",
            ));
        }
        let mut text = String::from_utf8(text).map_err(|_| scanner.fault(NOT_UTF8))?;
        if !quoted {
            text.truncate(text.trim_end_matches([' ', '\t']).len());
        }
        Ok((Cell { text, quoted }, last))
    }

    /// Drops the padding that follows the closing quote. `false` unless the raw cell is `text` in
    /// quotes, with each quote in it doubled.
    fn close_quote(&self, text: &mut Vec<u8>) -> bool {
        let padding = self.raw.iter().rev().take_while(|&&b| self.is_padding(b));
        let padding = padding.count();
        let raw = &self.raw[..self.raw.len() - padding];
        text.truncate(text.len().saturating_sub(padding));
        let quotes = text.iter().filter(|&&byte| byte == b'"').count();
        raw.ends_with(b"\"") && raw.len() == text.len() + quotes + 2
    }
}
