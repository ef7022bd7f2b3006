//! The records of one statement.

use mysql_async::Value as Sent;
use mysql_async::prelude::Queryable;

use crate::adapters::mysql::name::Quoted;
use crate::adapters::mysql::table::{Column, Table};
use crate::adapters::mysql::value::{self, Zone};
use crate::adapters::mysql::{Connection, failure};
use crate::adapters::sql::{check_fields, refused};
use crate::{Columns, Error, ErrorKind, Record, Result};

/// The most records in one statement, the most parameters, and the most bytes unless a single
/// record has more.
const MOST_RECORDS: usize = 500;
const MOST_PARAMETERS: usize = u16::MAX as usize;
pub(super) const MOST_BYTES: usize = 1 << 20;

const OUT_OF_RANGE: u16 = 1690;

/// Records with the same fields that have not been sent yet.
pub(super) struct Batch<'a> {
    pub(super) fields: Columns,
    /// One for each field.
    pub(super) columns: Vec<&'a Column>,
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

impl<'a> Batch<'a> {
    pub(super) fn new(
        table: &'a Table,
        first: u64,
        fields: &Columns,
        most_bytes: usize,
    ) -> Result<Self> {
        let columns = fields.names().iter().map(|field| table.column(field));
        let columns = (columns.collect::<Result<Vec<_>, _>>())
            .map_err(|fault| refused(fault).with_record(first))?;
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        check_fields(first, &names, &table.key)?;
        let sent = columns.iter().filter(|column| !column.is_generated());
        let sent: Vec<_> = sent.map(|column| &*column.name).collect();
        let list: Vec<_> = sent.iter().map(|name| Quoted(name).to_string()).collect();
        let head = format!("INSERT INTO {} ({}) VALUES ", table.name, list.join(", "));
        let (row, tail) = (vec!["?"; sent.len()].join(","), upsert(&sent, &table.key));
        let fit = most_bytes.saturating_sub(head.len() + tail.len()) / (row.len() + 3);
        Ok(Self {
            fields: fields.clone(),
            columns,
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

    pub(super) fn convert(&self, number: u64, record: Record, zone: Zone) -> Result<Vec<Sent>> {
        let fields = record.into_values().into_iter().zip(&self.columns);
        let sent = fields.filter(|(_, column)| !column.is_generated());
        let convert = |(value, column): (_, &&Column)| {
            let field = value::field(value, column.kind, zone);
            let field = field.and_then(|field| column.check_label(field));
            field.map_err(|fault| refused(fault).with_record(number).with_column(&column.name))
        };
        sent.map(convert).collect()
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
    }

    /// The statement, with `first_row` in place of the plain one.
    pub(super) fn sql(&self, first_row: Option<&str>) -> String {
        let [head, row, tail] = &self.sql;
        let mut rows = vec![&**row; self.records];
        if let Some(first_row) = first_row {
            rows[0] = first_row;
        }
        [head, &*rows.join(","), tail].concat()
    }

    /// Sends the values. It is `one_of_many` if the put has a transaction or savepoint of its own.
    pub(super) async fn execute(
        &mut self,
        connection: &mut Connection,
        sql: &str,
        one_of_many: bool,
    ) -> Result<()> {
        connection.check_size("the statement", sql.len())?;
        let statement = connection.prepare(sql).await;
        let statement = statement.map_err(|e| connection.failure(ErrorKind::Connection, e))?;
        let values = std::mem::take(&mut self.values);
        let done = connection.conn.exec_drop(&statement, values).await;
        let lost = match one_of_many {
            true => ErrorKind::Connection,
            false => ErrorKind::OutcomeUnknown,
        };
        done.map_err(|error| connection.failure(lost, error))?;
        // The size of a remainder seldom comes again, and would push better statements out of the cache.
        if one_of_many && self.records != 1 && self.records != self.capacity {
            connection.statements.pop_back();
            let _ = connection.conn.close(statement).await;
        }
        Ok(())
    }

    /// Names the records that the server's error is about.
    pub(super) fn blame(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Request || failure::report(&error).is_none() {
            return error;
        }
        let error = match is_unmet(&error) {
            true => {
                error.with_reason("a row with another key has the same value in a unique column")
            }
            false => error,
        };
        error.with_records(self.first..=self.first + self.records as u64 - 1)
    }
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
