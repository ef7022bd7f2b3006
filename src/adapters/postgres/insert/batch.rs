//! Consecutive records of one layout, converted for the server.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::layout::Layout;
use crate::adapters::postgres::Connection;
use crate::adapters::postgres::failure::{self, is_refusal, refusal};
use crate::adapters::postgres::value::Argument;
use crate::adapters::sql::{NULL_IN_KEY, refused};
use crate::{Error, ErrorKind, Record, Result};

/// About the most bytes in a batch, and the most records.
pub(super) const MOST_BYTES: usize = 1 << 20;
const MOST_RECORDS: u64 = 10_000;

/// A put's batches grow from this size, so that the server works while the rest is converted.
const FIRST_RECORDS: u64 = 1000;

pub(super) struct Batch {
    pub(super) layout: Arc<Layout>,
    /// The number of the first, counted from 1.
    pub(super) first: u64,
    pub(super) records: usize,
    /// Every value, end to end. A record's own memory is freed while it is still in the cache.
    pub(super) data: Vec<u8>,
    /// Where each value ends in `data`, and what it is.
    cells: Vec<(usize, Form)>,
}

#[derive(Clone, Copy)]
enum Form {
    Null,
    Text,
    Binary,
}

impl Batch {
    pub(super) fn new(layout: Arc<Layout>, first: u64) -> Self {
        Self {
            layout,
            first,
            records: 0,
            data: Vec::new(),
            cells: Vec::new(),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        let most = (4 * (self.first - 1)).clamp(FIRST_RECORDS, MOST_RECORDS);
        self.records as u64 == most || self.size(&self.all()) >= MOST_BYTES
    }

    pub(super) fn push(&mut self, record: &Record) -> Result<()> {
        let number = self.first + self.records as u64;
        for (field, name) in self.layout.sent.iter().zip(&self.layout.names) {
            let refuse = |fault: String| refused(fault).with_record(number).with_column(name);
            let reading = field.asked.reading(record.columns().notation(field.place));
            let argument =
                Argument::of_field(&record.values()[field.place], &field.target, reading);
            let argument = argument.map_err(|fault| refuse(fault.to_string()))?;
            (self.data).extend_from_slice(argument.bytes().unwrap_or_default());
            let form = match argument {
                Argument::Null if field.refuses_null => return Err(refuse(NULL_IN_KEY.into())),
                Argument::Null => Form::Null,
                Argument::Text(_) | Argument::Short(_) => Form::Text,
                Argument::Binary(_) => Form::Binary,
            };
            self.cells.push((self.data.len(), form));
        }
        self.records += 1;
        Ok(())
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.records
    }

    fn cells_of(&self, records: &Range<usize>) -> Range<usize> {
        let width = self.layout.types.len();
        records.start * width..records.end * width
    }

    fn start_of(&self, cell: usize) -> usize {
        cell.checked_sub(1).map_or(0, |last| self.cells[last].0)
    }

    /// How much memory these records take.
    pub(super) fn size(&self, records: &Range<usize>) -> usize {
        let cells = self.cells_of(records);
        self.start_of(cells.end) - self.start_of(cells.start) + size_of_val(&self.cells[cells])
    }

    pub(super) fn argument(&self, cell: usize) -> Argument<'_> {
        let (end, form) = self.cells[cell];
        let bytes = &self.data[self.start_of(cell)..end];
        match form {
            Form::Null => Argument::Null,
            Form::Text => Argument::Text(bytes.into()),
            Form::Binary => Argument::Binary(bytes.into()),
        }
    }

    pub(super) fn arguments(&self, records: &Range<usize>) -> Vec<Argument<'_>> {
        let cells = self.cells_of(records);
        cells.map(|cell| self.argument(cell)).collect()
    }

    /// The values of one field, which is not binary.
    pub(super) fn texts(
        &self,
        field: usize,
        records: Range<usize>,
    ) -> impl Iterator<Item = Option<&[u8]>> {
        records.map(move |record| {
            let cell = record * self.layout.types.len() + field;
            let (end, form) = self.cells[cell];
            (!matches!(form, Form::Null)).then(|| &self.data[self.start_of(cell)..end])
        })
    }

    /// The values of one field that are integers.
    pub(super) fn integers(&self, field: usize) -> impl Iterator<Item = i64> {
        let texts = self.texts(field, self.all());
        texts.filter_map(|text| str::from_utf8(text?).ok()?.parse().ok())
    }

    /// The lowest and the highest value of a field, if each record has an integer of its own there.
    pub(super) fn distinct_integers(&self, field: usize) -> Option<[i64; 2]> {
        let mut all = Vec::from_iter(self.integers(field));
        all.sort_unstable();
        all.dedup();
        (all.len() == self.records).then_some([*all.first()?, *all.last()?])
    }

    /// The values of one field as the literal of an array.
    pub(super) fn array(&self, field: usize, records: Range<usize>) -> Argument<'static> {
        let mut out = Vec::with_capacity(records.len() * 16);
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\\');
        for text in self.texts(field, records) {
            out.push(if out.is_empty() { b'{' } else { b',' });
            let Some(mut text) = text else {
                out.extend(b"NULL");
                continue;
            };
            out.push(b'"');
            while let Some(at) = text.iter().position(is_special) {
                out.extend_from_slice(&text[..at]);
                out.extend([b'\\', text[at]]);
                text = &text[at + 1..];
            }
            out.extend_from_slice(text);
            out.push(b'"');
        }
        out.push(b'}');
        Argument::Text(out.into())
    }

    /// At most `most` records from `start` on. Since one insert cannot update a row twice, they end
    /// before a key that is plainly a repeat.
    pub(super) fn run_from(&self, start: usize, most: usize) -> Range<usize> {
        let mut run = start..self.records.min(start + most);
        let Some(key) = &self.layout.key else {
            return run;
        };
        let mut seen = HashSet::with_capacity(run.len().min(128));
        let is_repeat = |&record: &usize| {
            let (first, mut hasher) = (record * self.layout.types.len(), DefaultHasher::new());
            for field in key {
                self.argument(first + field).bytes().hash(&mut hasher);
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
        if !is_refusal(&error) || failure::kind_of_refusal(&error) != ErrorKind::Request {
            return connection.failure(error);
        }
        let named = error.as_db_error().and_then(|report| report.column());
        let column = match field {
            Some(field) => Some(&self.layout.names[field]),
            None => (self.layout.names.iter()).find(|name| Some(name.as_str()) == named),
        };
        let first = self.first + records.start as u64;
        let error = refusal("", error).with_records(first..=first + records.len() as u64 - 1);
        match column {
            Some(name) => error.with_column(name),
            None => error,
        }
    }
}
