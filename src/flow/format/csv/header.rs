//! The columns of a file, and how a row's cells become a record with them.

use std::borrow::Cow;
use std::collections::HashSet;

use super::cells::Cells;
use super::convention::Convention;
use super::opening::{self, Dialect};
use super::options::Options;
use super::split::{Cell, needs_quotes};
use super::{cell, write};
use crate::flow::format::{Fault, Spelling};
use crate::{Columns, Value};

pub(super) const BAD_QUOTE: &str =
    "a quote is left open, or text follows it; inside quotes, write \" as \"\"";

pub(super) struct Header {
    /// `None` if the names are not from the file.
    line: Option<u64>,
    /// As a row, without a line end.
    text: String,
    delimiter: u8,
    spelling: Spelling,
    columns: Columns,
    conventions: Vec<Convention>,
    /// For each cell up to the last name, whether it has one. Spreadsheets save empty columns.
    named: Vec<bool>,
    /// Every name is in quotes, though not every name needs them.
    all_quoted: bool,
}

impl Header {
    pub(super) fn of_row<'a>(
        mut cells: impl Iterator<Item = Cell<'a>> + Clone,
        row: &str,
        line: u64,
        dialect: &Dialect,
        options: &Options,
    ) -> Result<Self, String> {
        let texts: Option<Vec<Cow<'_, str>>> = cells.clone().map(Cell::text).collect();
        let texts = texts.ok_or(BAD_QUOTE)?;
        let names = Vec::from_iter(texts.iter().map(|text| cell::read_name(text.trim())));
        let needs_quotes = |text: &Cow<'_, str>| needs_quotes(text, dialect.delimiter);
        Ok(Self {
            text: row.to_owned(),
            all_quoted: cells.all(Cell::is_quoted) && !texts.iter().all(needs_quotes),
            ..Self::on_line(&names, line, dialect, options)?
        })
    }

    /// A name is empty where a column has none.
    pub(super) fn on_line(
        names: &[impl AsRef<str>],
        line: u64,
        dialect: &Dialect,
        options: &Options,
    ) -> Result<Self, String> {
        let header = Self::of_names(names, dialect, options);
        check_names(header.columns.names().iter().map(String::as_str)).map_err(|cause| {
            let header = options.spelling.of("header");
            format!("{cause}; if this row does not have the column names, set {header}")
        })?;
        let line = Some(line);
        Ok(Self { line, ..header })
    }

    /// `column1`, `column2` and so on.
    pub(super) fn numbered(count: usize, dialect: &Dialect, options: &Options) -> Self {
        let names = Vec::from_iter((1..=count).map(|place| format!("column{place}")));
        Self::of_names(&names, dialect, options)
    }

    pub(super) fn of_names(
        names: &[impl AsRef<str>],
        dialect: &Dialect,
        options: &Options,
    ) -> Self {
        let all = names.iter().map(|name| name.as_ref());
        let mut named = Vec::from_iter(all.clone().map(|name| !name.is_empty()));
        while named.pop_if(|named| !*named).is_some() {}
        let given = all.enumerate().filter(|(_, name)| !name.is_empty());
        let sample = |(place, name): (usize, &str)| {
            let rows = (dialect.sample.iter()).filter(|row| row.len() == names.len());
            let cells = rows.map(|row| row[place].as_str());
            (options.types.of_field(name), Vec::from_iter(cells))
        };
        let samples = Vec::from_iter(given.clone().map(sample));
        Self {
            line: None,
            text: write::header(names, dialect.delimiter),
            delimiter: dialect.delimiter,
            spelling: options.spelling,
            columns: given.map(|(_, name)| name).collect(),
            conventions: Convention::of_columns(&samples, dialect.doubts_points),
            named,
            all_quoted: false,
        }
    }

    /// For a file that ends with its header, which may really be its one row or an error message.
    pub(super) fn check_alone(&self, options: &Options) -> Result<(), Fault> {
        match self
            .line
            .filter(|_| options.types.lacks_all(self.columns.names()))
        {
            Some(line) => Err(Fault::last(
                line,
                format!(
                    "its only line names none of the table's columns; if that is a row, set {}",
                    self.spelling.of("header")
                ),
            )),
            None => Ok(()),
        }
    }

    /// How many cells a row has, up to the last that has a name.
    pub(super) fn width(&self) -> usize {
        self.named.len()
    }

    pub(super) fn names_cell(&self, index: usize) -> bool {
        self.named.get(index) == Some(&true)
    }

    pub(super) fn no_cells<'a>(&'a self, options: &'a Options) -> Cells<'a> {
        Cells::new(&self.columns, &self.conventions, options)
    }

    /// Whether `""` is empty text in this row. A writer that quotes everything has no other null.
    pub(super) fn quotes_tell<'a>(&self, mut cells: impl Iterator<Item = Cell<'a>>) -> bool {
        !(self.all_quoted && cells.all(Cell::is_quoted))
    }

    /// An error says why the row does not fit the header.
    pub(super) fn cells<'a, 'r>(
        &'a self,
        cells: impl ExactSizeIterator<Item = Cell<'r>> + Clone,
        line: u64,
        options: &'a Options,
    ) -> Result<Cells<'a>, String> {
        let (found, wanted) = (cells.len(), self.width());
        let quotes_tell = self.quotes_tell(cells.clone());
        let mut read = self.no_cells(options);
        for (index, cell) in cells.enumerate() {
            let text = cell.text().ok_or(BAD_QUOTE)?;
            let is_marked_as_text = quotes_tell && cell.is_quoted();
            match self.names_cell(index) {
                false if text.is_empty() => {}
                false => {
                    let hint = "; a value that holds the delimiter needs quotes";
                    return Err(self.no_name(index, hint, line));
                }
                true if !is_marked_as_text && cell::is_null(&text, options) => {
                    read.push(Value::Null);
                }
                true => read.push_text(text, is_marked_as_text),
            }
        }
        if found < wanted {
            let header = self.origin();
            let cause = format!("the row ends after column {found}, but {header} has {wanted}");
            return Err(self.doubting(line, cause));
        }
        Ok(read)
    }

    pub(super) fn no_name(&self, index: usize, hint: &str, line: u64) -> String {
        let (column, header) = (index + 1, self.origin());
        let cause = format!("column {column} has a value, but no name in {header}{hint}");
        self.doubting(line, cause)
    }

    /// A document of just this row.
    pub(super) fn with_row(&self, row: &str, options: &Options) -> String {
        let named = opening::separator_line(&self.text, self.delimiter, options);
        format!("{}{}\n{row}\n", named.unwrap_or_default(), self.text)
    }

    fn origin(&self) -> String {
        match self.line {
            Some(line) => format!("the header on line {line}"),
            None => "the header".to_owned(),
        }
    }

    /// A row that does not fit, and is near the top, may be the real header.
    fn doubting(&self, line: u64, cause: String) -> String {
        match self.line {
            Some(own) if line.abs_diff(own) <= opening::LINES as u64 => {
                let header = self.spelling.of("header");
                format!(
                    "{cause}; if a title or notes stand above the column names, set {header} to their line"
                )
            }
            _ => cause,
        }
    }
}

pub(super) fn check_names<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(format!("two columns are named `{}`", name.escape_debug())),
        None => Ok(()),
    }
}
