//! The columns of a file, and how a row's cells become a record with them.

use std::borrow::Cow;
use std::collections::HashSet;

use super::opening::{self, Dialect};
use super::options::Options;
use super::split::{Cell, needs_quotes};
use super::{cell, number, write};
use crate::{Columns, Record, Value};

pub(super) const BAD_QUOTE: &str =
    "a quote is left open, or text follows it; inside quotes, write \" as \"\"";

pub(super) struct Header {
    /// `None` if the names are not from the file.
    line: Option<u64>,
    /// As a row, without a line end.
    text: String,
    dialect: Dialect,
    columns: Columns,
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
        dialect: Dialect,
    ) -> Result<Self, String> {
        let texts: Option<Vec<Cow<'_, str>>> = cells.clone().map(Cell::text).collect();
        let texts = texts.ok_or(BAD_QUOTE)?;
        let names = texts.iter().map(|text| cell::read_name(text.trim()));
        let mut named: Vec<_> = names.clone().map(|name| !name.is_empty()).collect();
        while named.pop_if(|named| !*named).is_some() {}
        let names = names.filter(|name| !name.is_empty());
        check_names(names.clone()).map_err(|cause| {
            let header = dialect.spelling.of("header");
            format!("{cause}; if this row does not have the column names, set {header}")
        })?;
        Ok(Self {
            line: Some(line),
            text: row.to_owned(),
            dialect,
            all_quoted: cells.all(Cell::is_quoted)
                && !texts
                    .iter()
                    .all(|text| needs_quotes(text, dialect.delimiter)),
            columns: names.collect(),
            named,
        })
    }

    pub(super) fn of_names(columns: Columns, dialect: Dialect) -> Self {
        Self {
            line: None,
            text: write::header(columns.names(), dialect.delimiter),
            dialect,
            named: vec![true; columns.names().len()],
            columns,
            all_quoted: false,
        }
    }

    /// Whether `""` is empty text in this row. A writer that quotes everything has no other null.
    pub(super) fn quotes_tell<'a>(&self, mut cells: impl Iterator<Item = Cell<'a>>) -> bool {
        !(self.all_quoted && cells.all(Cell::is_quoted))
    }

    pub(super) fn record<'a>(
        &self,
        cells: impl ExactSizeIterator<Item = Cell<'a>> + Clone,
        line: u64,
        options: &Options,
    ) -> Result<Record, String> {
        let (found, wanted) = (cells.len(), self.named.len());
        let quotes_tell = self.quotes_tell(cells.clone());
        let mut values = Vec::with_capacity(self.columns.names().len());
        for (index, cell) in cells.enumerate() {
            let text = cell.text().ok_or(BAD_QUOTE)?;
            if self.named.get(index) != Some(&true) {
                if text.is_empty() {
                    continue;
                }
                let (column, header) = (index + 1, self.origin());
                let cause = format!(
                    "column {column} has a value, but no name in {header}; a value that holds the \
                     delimiter needs quotes"
                );
                return Err(self.doubting(line, cause));
            }
            let value = match cell.is_quoted() {
                true if quotes_tell => cell::read(text, options),
                _ if cell::is_null(&text, options) => Ok(Value::Null),
                false if self.dialect.doubts_points && number::reads_two_ways(&text) => {
                    Err(format!(
                        "the point in `{text}` may set off thousands; set {} to \",\" if it \
                     does, and otherwise to \".\"",
                        options.spelling.of("decimal")
                    ))
                }
                _ => cell::read(text, options),
            };
            values.push(value.map_err(|cause| {
                let name = self.columns.names()[values.len()].escape_debug();
                format!("column `{name}`: {cause}")
            })?);
        }
        if found < wanted {
            let header = self.origin();
            let cause = format!("the row ends after column {found}, but {header} has {wanted}");
            return Err(self.doubting(line, cause));
        }
        Ok(Record::from_columns(self.columns.clone(), values))
    }

    /// A document of just this row.
    pub(super) fn with_row(&self, row: &str, options: &Options) -> String {
        let named = opening::separator_line(&self.text, self.dialect.delimiter, options);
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
            Some(own) if line - own <= opening::LINES as u64 => {
                let header = self.dialect.spelling.of("header");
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
