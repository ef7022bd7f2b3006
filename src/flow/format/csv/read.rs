//! Records from a header and its rows.

use std::sync::Arc;

use super::header::{BAD_QUOTE, Header};
use super::opening::{CODE_FENCE, Dialect, Opening};
use super::options::{Names, Options};
use super::split::{Cell, Splitter};
use crate::flow::format::Fault;
use crate::flow::format::parser::Found;
use crate::flow::format::text::{LINE_ENDS, Text};

pub(crate) struct Reader {
    options: Arc<Options>,
    stage: Stage,
}

enum Stage {
    Opening(Opening),
    Rows(Box<Table>),
}

struct Table {
    dialect: Dialect,
    splitter: Splitter,
    /// `None` before the first row.
    header: Option<Header>,
    has_rows: bool,
    fence: Fence,
}

#[derive(PartialEq)]
enum Fence {
    None,
    Open,
    Closed,
}

impl Reader {
    pub(crate) fn new(options: Arc<Options>) -> Self {
        let stage = Stage::Opening(Opening::new(&options));
        Self { options, stage }
    }

    pub(crate) fn next(&mut self, text: &mut Text) -> Found {
        loop {
            match &mut self.stage {
                Stage::Rows(table) => return table.next(text, &self.options),
                Stage::Opening(opening) => {
                    let Some(dialect) = opening.pass(text, &self.options)? else {
                        return Ok(None);
                    };
                    let (splitter, header) = (Splitter::new(dialect.delimiter), None);
                    let fence = if opening.is_fenced {
                        Fence::Open
                    } else {
                        Fence::None
                    };
                    self.stage = Stage::Rows(Box::new(Table {
                        dialect,
                        splitter,
                        header,
                        has_rows: false,
                        fence,
                    }));
                }
            }
        }
    }
}

impl Table {
    fn next(&mut self, text: &mut Text, options: &Options) -> Found {
        while text.skip(|byte| self.splitter.is_idle(byte)).is_some() {
            let line = text.line();
            let row = self.splitter.row(text.rest(), text.is_whole());
            let Some(row) = row.map_err(|cause| Fault::last(line, cause))? else {
                return Ok(None);
            };
            let found = self.read(row, line, options);
            text.take(row.len());
            if !matches!(found, Ok(None)) {
                self.has_rows = true;
                return found;
            }
        }
        if let Some(header) = self
            .header
            .as_ref()
            .filter(|_| text.is_whole() && !self.has_rows)
        {
            header.check_alone(options)?;
        }
        let cause = match options.names {
            _ if self.header.is_some() || !text.is_whole() => return Ok(None),
            Names::Numbered | Names::Given(_) => return Ok(None),
            Names::OnLine(line) if line > 1 => {
                format!("the input ends before line {line}, where `header` puts the column names")
            }
            _ => return Err(Fault::blank("CSV begins with a row of column names")),
        };
        Err(Fault::last(1, cause))
    }

    /// `None` for a row that is no record.
    fn read(&mut self, row: &str, line: u64, options: &Options) -> Found {
        match self.fence {
            Fence::Open if row.trim() == CODE_FENCE => {
                self.fence = Fence::Closed;
                return Ok(None);
            }
            Fence::Closed => {
                return Err(Fault::last(line, "text follows the code fence; remove it"));
            }
            Fence::Open | Fence::None => {}
        }
        let (cells, dialect) = (self.splitter.cells(row), &self.dialect);
        let is_empty = cells.clone().all(Cell::is_empty);
        let header = match (&mut self.header, &options.names) {
            (Some(header), _) => header,
            (None, Names::Found | Names::OnLine(_)) => {
                let header =
                    (!is_empty).then(|| Header::of_row(cells, row, line, dialect, options));
                self.header = (header.transpose()).map_err(|cause| Fault::last(line, cause))?;
                return Ok(None);
            }
            (unset, Names::Numbered) => {
                unset.insert(Header::numbered(cells.len(), dialect, options))
            }
            (unset, Names::Given(names)) => {
                unset.insert(Header::of_names(names.names(), dialect, options))
            }
        };
        let has_text = || header.quotes_tell(cells.clone()) && cells.clone().any(Cell::is_quoted);
        if is_empty && !has_text() {
            return Ok(None);
        }
        let kept = || header.with_row(row.trim_end_matches(LINE_ENDS), options);
        match header.cells(cells.clone(), line, options) {
            Ok(read) => read.into_row(line, row.len(), kept).map(Some),
            Err(_) if cells.clone().any(swallows_rows) => Err(Fault::last(line, BAD_QUOTE)),
            Err(cause) => Err(Fault::new(line, cause, Some(kept()))),
        }
    }
}

/// After a stray quote that reaches into other lines, nothing says where the next row begins.
fn swallows_rows(cell: Cell<'_>) -> bool {
    cell.0.trim_end().contains(LINE_ENDS) && cell.text().is_none()
}
