//! Records from a header and its rows. Every cell is text or null: the column's type converts it.

mod rows;

use std::collections::HashSet;

use tollgate::{Columns, Record, Value};

use self::rows::{Cell, Rows};
use super::scanner::{Fault, Scanner, is_line_end};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

/// A row that does not fit, this few lines below the header, may be the real header.
const LONGEST_PREAMBLE: u64 = 10;

pub(super) fn read(scanner: &mut Scanner<'_>) -> Result<(), Fault> {
    scanner.skip_byte_order_mark()?;
    let mut rows = Rows::new(separator(scanner)?);
    let Some(names) = rows.next(scanner)? else {
        return Err(scanner.fault("the input is empty; CSV begins with a row of column names"));
    };
    let header = Header::new(names, scanner.record_line());
    let header = header.map_err(|cause| scanner.fault(cause))?;
    while let Some(cells) = rows.next(scanner)? {
        let record = header.record(cells).map_err(|mut cause| {
            if scanner.record_line() - header.line <= LONGEST_PREAMBLE {
                cause += "; if a title or notes stand above the column names, remove them";
            }
            scanner.fault(cause)
        })?;
        scanner.emit(record);
    }
    Ok(())
}

/// The one that Excel's `sep=` line names, or else the only one in the first line.
fn separator(scanner: &mut Scanner<'_>) -> Result<u8, Fault> {
    scanner.skip(|byte| byte == b' ' || is_line_end(byte))?;
    scanner.begin_record();
    let line = scanner.peek_line()?;
    if let [b's', b'e', b'p', b'=', named] = *line.as_bytes() {
        scanner.take("sep=,".len())?;
        return Ok(named);
    }
    if line.starts_with("```") {
        return Err(scanner.fault("a code fence stands above the column names; remove it"));
    }
    let unquoted = || line.trim_end().split('"').step_by(2);
    let mut found = (SEPARATORS.into_iter()).filter(|&one| unquoted().any(|s| s.contains(one)));
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => Err(scanner.fault(format!(
            "both {one:?} and {other:?} could separate these column names; put the names in quotes"
        ))),
        (only, _) => Ok(only.unwrap_or(',') as u8),
    }
}

struct Header {
    line: u64,
    columns: Columns,
    /// For each cell up to the last name, whether it has one. Spreadsheets save empty columns.
    named: Vec<bool>,
    all_quoted: bool,
}

impl Header {
    fn new(cells: Vec<Cell>, line: u64) -> Result<Self, String> {
        let names = || (cells.iter()).map(|cell| Some(cell.text.trim()).filter(|n| !n.is_empty()));
        let mut seen = HashSet::new();
        if let Some(name) = names().flatten().find(|name| !seen.insert(*name)) {
            return Err(format!(
                "two columns are named `{name}`; the first row must name each column once"
            ));
        }
        let mut named: Vec<_> = names().map(|name| name.is_some()).collect();
        while named.pop_if(|named| !*named).is_some() {}
        Ok(Self {
            line,
            columns: names().flatten().collect(),
            named,
            all_quoted: cells.iter().all(|cell| cell.quoted),
        })
    }

    fn record(&self, cells: Vec<Cell>) -> Result<Record, String> {
        let (line, wanted, found) = (self.line, self.named.len(), cells.len());
        if found < wanted {
            return Err(format!(
                "the row ends after column {found}, but the header on line {line} has {wanted}"
            ));
        }
        // `""` is empty text, except from a writer that quotes everything and so has no other null.
        let quotes_tell = !(self.all_quoted && cells.iter().all(|cell| cell.quoted));
        let mut values = Vec::with_capacity(wanted);
        for (index, Cell { text, quoted }) in cells.into_iter().enumerate() {
            match (self.named.get(index) == Some(&true), text.is_empty()) {
                (true, true) if !(quoted && quotes_tell) => values.push(Value::Null),
                (true, _) => values.push(Value::Text(text)),
                (false, true) => {}
                (false, false) => {
                    return Err(format!(
                        "column {} has a value, but no name in the header on line {line}; a value \
                         that holds the separator needs quotes",
                        index + 1
                    ));
                }
            }
        }
        Ok(Record::from_columns(self.columns.clone(), values))
    }
}
