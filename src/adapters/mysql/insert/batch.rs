//! The records of one statement.

use std::ops::Range;

use mysql_async::Value as Sent;
use mysql_async::prelude::Queryable;

use crate::adapters::mysql::name::Quoted;
use crate::adapters::mysql::table::{Column, Table};
use crate::adapters::mysql::value::{self, Special};
use crate::adapters::mysql::zone::Zone;
use crate::adapters::mysql::{Connection, failure};
use crate::adapters::sql::{Asked, NULL_IN_KEY, check_fields, refused};
use crate::{Cause, Columns, Error, ErrorKind, Record, Result};

/// The most records in one statement, the most parameters, and the most bytes unless a single
/// record has more.
const MOST_RECORDS: usize = 500;
const MOST_PARAMETERS: usize = u16::MAX as usize;
pub(super) const MOST_BYTES: usize = 1 << 20;

const OUT_OF_RANGE: u16 = 1690;

/// Records with the same fields that have not been sent yet.
pub(super) struct Batch<'a> {
    pub(super) fields: Columns,
    /// The fields that are sent. That of a generated column is not.
    pub(super) sent: Vec<Field<'a>>,
    /// The statement's text before its rows, for each row, and after them.
    sql: [String; 3],
    capacity: usize,
    most_bytes: usize,
    /// The number of the first, counted from 1.
    first: u64,
    pub(super) records: usize,
    values: Vec<Sent>,
    size: usize,
}

pub(super) struct Field<'a> {
    /// Among the record's fields.
    pub(super) place: usize,
    pub(super) column: &'a Column,
    asked: Asked,
    is_key: bool,
    is_numbered: bool,
}

impl<'a> Batch<'a> {
    /// `asked` is for each of the table's columns, or empty.
    pub(super) fn new(
        (table, asked): (&'a Table, &[Asked]),
        first: u64,
        fields: &Columns,
        most_bytes: usize,
    ) -> Result<Self> {
        let places = fields.names().iter().map(|field| table.column(field));
        let places = (places.collect::<Result<Vec<_>, _>>())
            .map_err(|fault| refused(fault).with_record(first))?;
        let names: Vec<_> = places
            .iter()
            .map(|at| table.columns[*at].name.clone())
            .collect();
        check_fields(first, &names, &table.key)?;
        let stored = places.into_iter().enumerate().map(|(place, at)| Field {
            place,
            column: &table.columns[at],
            asked: asked.get(at).copied().unwrap_or_default(),
            is_key: table.key.contains(&table.columns[at].name),
            is_numbered: table.columns[at].is_numbered(),
        });
        let stored = Vec::from_iter(stored.filter(|field| !field.column.is_generated()));
        let sent: Vec<&str> = stored
            .iter()
            .map(|field| field.column.name.as_str())
            .collect();
        let list: Vec<_> = sent.iter().map(|name| Quoted(name).to_string()).collect();
        let head = format!("INSERT INTO {} ({}) VALUES ", table.name, list.join(", "));
        let (row, tail) = (vec!["?"; sent.len()].join(","), upsert(&sent, &table.key));
        let fit = most_bytes.saturating_sub(head.len() + tail.len()) / (row.len() + 3);
        Ok(Self {
            fields: fields.clone(),
            sent: stored,
            sql: [head, format!("({row})"), tail],
            capacity: (MOST_PARAMETERS / sent.len().max(1))
                .min(fit)
                .clamp(1, MOST_RECORDS),
            most_bytes,
            first,
            records: 0,
            values: Vec::new(),
            size: 0,
        })
    }

    pub(super) fn convert(&self, number: u64, record: &Record, zone: Zone) -> Result<Vec<Sent>> {
        let convert = |field: &Field<'_>| {
            let Field { place, column, .. } = *field;
            let reading = field.asked.reading(record.columns().notation(place));
            let sent = match value::field(&record.values()[place], &column.target, reading, zone) {
                Ok(Sent::NULL) if field.is_key => Err(NULL_IN_KEY.into()),
                // The server may store the present time.
                Ok(Sent::NULL)
                    if !column.nullable && matches!(column.target.special, Special::Instant) =>
                {
                    Err("it cannot be null".into())
                }
                sent => sent,
            };
            sent.map_err(|fault| refused(fault).with_record(number).with_column(&column.name))
        };
        self.sent.iter().map(convert).collect()
    }

    /// Whether the row has a zero for `AUTO_INCREMENT`, which the server would replace.
    pub(super) fn has_zero_id(&self, row: &[Sent]) -> bool {
        let is_zero = |sent: &Sent| *sent == Sent::Int(0) || *sent == Sent::Double(0.0);
        (self.sent.iter().zip(row)).any(|(field, sent)| field.is_numbered && is_zero(sent))
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.records
    }

    pub(super) fn has_room(&self, size: usize) -> bool {
        self.records < self.capacity && self.size + size <= self.most_bytes
    }

    pub(super) fn push(&mut self, row: Vec<Sent>, size: usize) {
        self.values.extend(row);
        (self.records, self.size) = (self.records + 1, self.size + size);
    }

    /// Moves past the records that have been sent.
    pub(super) fn advance(&mut self) {
        (self.first, self.records, self.size) = (self.first + self.records as u64, 0, 0);
        self.values.clear();
    }

    /// The statement for that many records, with `first_row` in place of the plain one.
    fn sql(&self, records: usize, first_row: Option<&str>) -> String {
        let [head, row, tail] = &self.sql;
        let mut rows = vec![&**row; records];
        if let Some(first_row) = first_row {
            rows[0] = first_row;
        }
        [head, &*rows.join(","), tail].concat()
    }

    /// Sends these records. It is `one_of_many` if the put has a transaction or savepoint of its own.
    pub(super) async fn execute(
        &self,
        connection: &mut Connection,
        records: Range<usize>,
        first_row: Option<&str>,
        one_of_many: bool,
    ) -> Result<()> {
        let sql = self.sql(records.len(), first_row);
        connection.check_size("the statement", sql.len())?;
        let statement = connection.prepare(&sql).await;
        let statement = statement.map_err(|e| connection.failure(ErrorKind::Connection, e))?;
        let width = self.sent.len();
        let values = self.values[records.start * width..records.end * width].to_vec();
        let done = connection.conn.exec_drop(&statement, values).await;
        let lost = match one_of_many {
            true => ErrorKind::Connection,
            false => ErrorKind::OutcomeUnknown,
        };
        let done = done.map_err(|error| connection.failure(lost, error));
        // The size of a remainder seldom comes again, and would push better statements out of the cache.
        if one_of_many && connection.is_usable() && ![1, self.capacity].contains(&records.len()) {
            connection.statements.pop_back();
            let _ = connection.conn.close(statement).await;
        }
        done
    }

    /// Names the records that the server's error is about.
    pub(super) fn blame(&self, records: Range<usize>, error: Error) -> Error {
        if error.kind() != ErrorKind::Request || failure::report(&error).is_none() {
            return error;
        }
        let error = match is_unmet(&error) {
            true => {
                error.with_reason("a row with another key has the same value in a unique column")
            }
            false => error,
        };
        error.with_records(self.first + records.start as u64..=self.first + records.end as u64 - 1)
    }
}

/// Whether the server has refused a statement for what one of its rows may hold.
pub(super) fn may_be_of_a_row(error: &Error) -> bool {
    error.kind() == ErrorKind::Request
        && matches!(error.cause(), None | Some(Cause::ThisRecord))
        && failure::report(error).is_some_and(|e| !failure::is_read_only(e.code, &e.message))
}

/// An expression that is 1 if `condition` holds, and otherwise fails its statement. An expression
/// cannot signal, so it overflows.
pub(super) fn insisting(condition: &str) -> String {
    format!("EXP(IF({condition}, 0, 1000))")
}

/// Whether the error is that of [`insisting`].
pub(super) fn is_unmet(error: &Error) -> bool {
    failure::report(error).is_some_and(|e| e.code == OUT_OF_RANGE && e.message.contains("exp(if("))
}

/// What follows an insert of `columns` to make it an upsert on `key`.
///
/// The server would update the row that collides in any unique index, which can be one with
/// another key.
fn upsert(columns: &[&str], key: &[String]) -> String {
    let Some(first) = key.first().map(|name| Quoted(name)) else {
        return String::new();
    };
    let same = key
        .iter()
        .map(|name| format!("{0} <=> VALUES({0})", Quoted(name)));
    let same = insisting(&Vec::from_iter(same).join(" AND "));
    let updates: String = (columns.iter())
        .filter(|name| !key.iter().any(|part| part == *name))
        .map(|name| format!(", {0} = VALUES({0})", Quoted(name)))
        .collect();
    format!(" ON DUPLICATE KEY UPDATE {first} = IF({same}, {first}, {first}){updates}")
}
