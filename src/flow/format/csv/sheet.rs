//! Records from a sheet's rows. Its cells have types, and its header and text are read as in CSV.

use std::borrow::Cow;

use super::header::Header;
use super::opening::{Dialect, LINES};
use super::options::{Names, Options};
use super::{cell, number, write};
use crate::flow::format::{Fault, Row};
use crate::{Value, exact_json};

/// A row that is not empty: its number, and its cells up to the last that has a value.
pub(crate) type SheetRow = (u64, Vec<Value>);

/// Gives each row to `take`, until that returns false.
pub(crate) fn read_sheet(
    rows: impl Iterator<Item = Result<SheetRow, Fault>>,
    options: &Options,
    take: &mut dyn FnMut(Result<Row, Fault>) -> bool,
) -> Result<(), Fault> {
    let is_above = |line| matches!(options.names, Names::OnLine(header) if line < header);
    let mut rows = rows.filter(|row| !matches!(row, Ok((line, _)) if is_above(*line)));
    let mut first: Vec<SheetRow> = rows.by_ref().take(LINES).collect::<Result<_, _>>()?;
    let delimiter = options.delimiter.unwrap_or(b';');
    let dialect = |rows: &[SheetRow], width: usize| Dialect {
        delimiter,
        // Nothing says where a number that is kept as text was typed.
        doubts_points: true,
        sample: rows.iter().map(|(_, cells)| texts(cells, width)).collect(),
    };
    let header = match &options.names {
        Names::Given(names) => Header::of_names(
            names.names(),
            &dialect(&first, names.names().len()),
            options,
        ),
        Names::Numbered => {
            let width = first
                .iter()
                .map(|(_, cells)| cells.len())
                .max()
                .unwrap_or(0);
            Header::numbered(width, &dialect(&first, width), options)
        }
        Names::OnLine(line) if first.is_empty() => {
            let header = options.spelling.of("header");
            let cause = format!("the sheet ends before row {line}, where {header} puts the names");
            return Err(Fault::last(0, cause));
        }
        Names::Found if first.is_empty() => return Err(Fault::blank("the sheet has no cells")),
        names => {
            if *names == Names::Found {
                first.drain(..titles(&first));
            }
            let (line, cells) = first.remove(0);
            let names = Vec::from_iter(cells.iter().map(|one| shown(one).trim().to_owned()));
            let header = Header::on_line(&names, line, &dialect(&first, names.len()), options);
            header.map_err(|cause| Fault::last(line, cause))?
        }
    };
    if first.is_empty() {
        header.check_alone(options)?;
    }
    for row in first.into_iter().map(Ok).chain(rows) {
        if !take(record(row?, &header, delimiter, options)) {
            break;
        }
    }
    Ok(())
}

/// The text of that many cells. One that has a type shows nothing of how text is written.
fn texts(cells: &[Value], width: usize) -> Vec<String> {
    let text = |place: usize| match cells.get(place) {
        Some(Value::Text(text)) => text.clone(),
        _ => String::new(),
    };
    (0..width).map(text).collect()
}

/// How many rows of one cell stand above a row of names, below which most rows have several.
fn titles(rows: &[SheetRow]) -> usize {
    let is_wide = |(_, cells): &SheetRow| cells.iter().filter(|one| !one.is_null()).count() > 1;
    let is_name = |cell: &Value| matches!(cell, Value::Text(_) | Value::Null);
    let header = rows.iter().position(is_wide).filter(|&at| {
        let below = &rows[at + 1..];
        rows[at].1.iter().all(is_name)
            && below.iter().filter(|row| is_wide(row)).count() * 2 > below.len()
    });
    header.unwrap_or(0)
}

fn record(
    (line, mut cells): SheetRow,
    header: &Header,
    delimiter: u8,
    options: &Options,
) -> Result<Row, Fault> {
    cells.resize(cells.len().max(header.width()), Value::Null);
    let kept = || header.with_row(&as_csv(&cells, delimiter), options);
    let (mut read, mut size) = (header.no_cells(options), 0);
    for (index, value) in cells.iter().enumerate() {
        size += value.as_str().map_or(1, str::len);
        match (header.names_cell(index), value) {
            (false, Value::Null) => {}
            (false, _) => {
                return Err(Fault::new(
                    line,
                    header.no_name(index, "", line),
                    Some(kept()),
                ));
            }
            (true, Value::Text(text)) if cell::is_null(text, options) => read.push(Value::Null),
            (true, Value::Text(text)) => read.push_text(as_cell(text), true),
            (true, typed) => read.push(typed.clone()),
        }
    }
    read.into_row(line, size, kept)
}

/// An apostrophe that a sheet's text begins with is part of it.
fn as_cell(text: &str) -> Cow<'_, str> {
    match text.starts_with('\'') {
        true => cell::write(text, &Options::default()),
        false => text.into(),
    }
}

/// A row that reads the same whatever `decimal` is.
fn as_csv(cells: &[Value], delimiter: u8) -> String {
    let mut row = String::new();
    for (index, value) in cells.iter().enumerate() {
        row.extend((index > 0).then_some(char::from(delimiter)));
        let text = match value {
            Value::Decimal(digits) if number::reads_two_ways(digits) => {
                format!("{digits}e0").into()
            }
            Value::Text(text) => as_cell(text),
            other => shown(other),
        };
        write::push(&mut row, &text, !value.is_null());
    }
    row
}

fn shown(value: &Value) -> Cow<'_, str> {
    match value.as_str() {
        Some(text) => text.into(),
        None if value.is_null() => "".into(),
        None => exact_json::json(value).unwrap_or_default().into(),
    }
}
