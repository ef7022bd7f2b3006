//! Consecutive records of one layout, converted for the server.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::layout::Layout;
use crate::adapters::postgres::Connection;
use crate::adapters::postgres::failure::{self, is_refusal, refusal};
use crate::adapters::postgres::value::Argument;
use crate::adapters::sql::refused;
use crate::{Error, Record, Result};

/// About the most bytes in a batch, and the most records.
pub(super) const MOST_BYTES: usize = 1 << 20;
const MOST_RECORDS: usize = 10_000;

pub(super) struct Batch {
    pub(super) layout: Arc<Layout>,
    /// The number of the first, counted from 1.
    first: u64,
    pub(super) records: usize,
    arguments: Vec<Argument<'static>>,
    pub(super) bytes: usize,
}

impl Batch {
    pub(super) fn new(layout: Arc<Layout>, first: u64) -> Self {
        Self {
            layout,
            first,
            records: 0,
            arguments: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.records == MOST_RECORDS || self.bytes >= MOST_BYTES
    }

    pub(super) fn push(&mut self, record: Record) -> Result<()> {
        let Layout {
            sent, names, types, ..
        } = &*self.layout;
        let number = self.first + self.records as u64;
        let values = record.into_values().into_iter().zip(sent);
        let values = values.filter_map(|(value, sent)| sent.then_some(value));
        for ((name, value), ty) in names.iter().zip(values).zip(types) {
            let argument = Argument::of_field(value, ty);
            let argument =
                argument.map_err(|fault| refused(format!("{}{fault}", at(number, name))))?;
            self.bytes += argument.size();
            self.arguments.push(argument);
        }
        self.records += 1;
        Ok(())
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.records
    }

    pub(super) fn arguments(&self, records: &Range<usize>) -> &[Argument<'static>] {
        let width = self.layout.types.len();
        &self.arguments[records.start * width..records.end * width]
    }

    /// The records from `start` on that fit one insert. Since that cannot update a row twice, they
    /// end before a key that is plainly a repeat.
    pub(super) fn run_from(&self, start: usize) -> Range<usize> {
        let mut run = start..self.records.min(start + self.layout.capacity);
        let Some(key) = &self.layout.key else {
            return run;
        };
        let mut seen = HashSet::with_capacity(run.len());
        let is_repeat = |&record: &usize| {
            let (values, mut hasher) =
                (self.arguments(&(record..record + 1)), DefaultHasher::new());
            for &field in key {
                values[field].bytes().hash(&mut hasher);
            }
            !seen.insert(hasher.finish())
        };
        run.end = run.clone().find(is_repeat).unwrap_or(run.end);
        run
    }

    /// The error of the insert of these records.
    pub(super) fn failure(
        &self,
        connection: &Connection,
        records: &Range<usize>,
        error: tokio_postgres::Error,
    ) -> Error {
        let width = self.layout.types.len();
        match failure::parameter(&error).filter(|index| *index < records.len() * width) {
            Some(index) => {
                let record = records.start + index / width;
                self.blame(connection, record..record + 1, Some(index % width), error)
            }
            None => self.blame(connection, records.clone(), None, error),
        }
    }

    /// An error that one of `records` has caused, in this field if that is known.
    pub(super) fn blame(
        &self,
        connection: &Connection,
        records: Range<usize>,
        field: Option<usize>,
        error: tokio_postgres::Error,
    ) -> Error {
        if !is_refusal(&error) || failure::is_passing(&error) {
            return connection.failure(error);
        }
        let first = self.first + records.start as u64;
        let place = match (field, records.len() as u64) {
            (Some(field), _) => at(first, &self.layout.names[field]),
            (None, 1) => format!("record {first}: "),
            (None, count) => format!("one of records {first} to {}: ", first + count - 1),
        };
        refusal(&place, error)
    }
}

fn at(number: u64, field: &str) -> String {
    format!("record {number}, column `{}`: ", field.escape_debug())
}
