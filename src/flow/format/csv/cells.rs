//! One row's cells on their way to a record.

use std::borrow::Cow;

use super::cell;
use super::convention::{Convention, by_options};
use super::options::Options;
use super::unset::Unset;
use crate::flow::format::column_types::Kind;
use crate::flow::format::{Fault, Row};
use crate::{Columns, Record, Value};

pub(super) struct Cells<'a> {
    columns: &'a Columns,
    conventions: &'a [Convention],
    options: &'a Options,
    values: Vec<Value>,
    /// The cells that the options alone read otherwise, each with its place.
    by_options: Vec<(usize, Value)>,
    unset: Unset,
    /// That of the first cell that could not be read.
    cause: Option<String>,
}

impl<'a> Cells<'a> {
    pub(super) fn new(
        columns: &'a Columns,
        conventions: &'a [Convention],
        options: &'a Options,
    ) -> Self {
        Self {
            columns,
            conventions,
            options,
            values: Vec::with_capacity(conventions.len()),
            by_options: Vec::new(),
            unset: options.unset(),
            cause: None,
        }
    }

    /// Adds a cell whose type is known.
    pub(super) fn push(&mut self, value: Value) {
        if matches!(value, Value::Decimal(_)) {
            self.unset.decimal = false;
        }
        self.values.push(value);
    }

    pub(super) fn push_text(&mut self, text: Cow<'_, str>, is_marked_as_text: bool) {
        if let Some(guarded) = cell::unguarded(&text, self.options) {
            return self.push(guarded.into());
        }
        let place = self.values.len();
        let read = self.conventions[place].read(&text, is_marked_as_text, self.options);
        let value = read.unwrap_or_else(|cause| {
            let name = self.columns.names()[place].escape_debug();
            (self.cause).get_or_insert_with(|| format!("column `{name}`: {cause}"));
            None
        });
        let plain = by_options(Kind::Unknown, &text, self.options).unwrap_or_default();
        if plain != value {
            let plain = plain.unwrap_or_else(|| Value::from(&*text));
            self.by_options.push((place, plain));
        }
        self.push(value.unwrap_or_else(|| Value::Text(text.into_owned())));
    }

    /// Once every column has its cell. `kept` gives the [`text`](Fault::text) of a bad row.
    pub(super) fn into_row(
        self,
        line: u64,
        size: usize,
        kept: impl FnOnce() -> String,
    ) -> Result<Row, Fault> {
        let differs = self.cause.is_some() || !self.by_options.is_empty();
        let as_read = differs.then(|| {
            let mut values = self.values.clone();
            for (place, value) in self.by_options {
                values[place] = value;
            }
            values
        });
        match self.cause {
            Some(cause) => Err(Fault {
                as_read,
                ..Fault::new(line, cause, Some(kept()))
            }),
            None => Ok(Row {
                record: Record::from_columns(self.columns.clone(), self.values),
                line,
                size,
                unset: self.unset,
                as_read,
            }),
        }
    }
}
