//! A put of records: inserts of many rows each, all or nothing.

use mysql_async::Value as Sent;
use mysql_async::prelude::Queryable;

use super::name::{Name, Quoted};
use super::table::{Column, Table};
use super::value::{self, Zone};
use super::{Connection, failure};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::{check_fields, refused};
use crate::{Body, Columns, Error, ErrorKind, Record, Request, Result};

/// The most records in one statement, the most parameters, and the most bytes unless a single
/// record has more.
const MOST_RECORDS: usize = 500;
const MOST_PARAMETERS: usize = u16::MAX as usize;
const MOST_BYTES: usize = 1 << 20;

const OUT_OF_RANGE: u16 = 1690;

/// Gives the number of records.
pub(super) async fn run(
    connection: &mut Connection,
    request: &mut Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    // Not quoted: a statement may hold a secret.
    let name = Name::parse(request.what()).ok_or_else(|| {
        refused(
            "a put of records takes a table's name, such as item, shop.item or `Order Lines` in \
             backticks; to run a statement, put it without records",
        )
    })?;
    if !request.arguments().is_empty() {
        return Err(refused("a put of records takes no arguments"));
    }
    let zone = connection.admit(request).await?;
    let nested = !connection.commits_at_once();
    let table = Table::of(connection, name, request.key_columns()).await?;
    let Some(body) = request.take_body() else {
        return Ok(0);
    };
    let mut put = Put {
        connection,
        reply,
        nested,
        begun: false,
    };
    match put.write(&table, zone, body).await {
        Ok(records) if put.begun && !nested => connection.commit("COMMIT").await.map(|()| records),
        Err(error) if put.begun && connection.is_usable() => {
            let undo = match nested {
                true => "ROLLBACK TO SAVEPOINT tollgate_put",
                false => "ROLLBACK",
            };
            // A deadlock leaves nothing to undo. Any other remains must never be committed.
            if connection.sets(undo).await.is_err() {
                connection.sets("ROLLBACK").await?;
            }
            Err(error)
        }
        outcome => outcome,
    }
}

struct Put<'a> {
    connection: &'a mut Connection,
    reply: &'a ReplyWriter,
    /// It is part of a larger transaction.
    nested: bool,
    /// It has a transaction or savepoint of its own. A single statement needs neither.
    begun: bool,
}

impl Put<'_> {
    async fn write(&mut self, table: &Table, zone: Zone, mut body: Body) -> Result<u64> {
        let most_bytes = MOST_BYTES.min(self.connection.largest_request());
        let (mut batch, mut number) = (None::<Batch<'_>>, 0);
        while let Some(item) = body.next().await {
            number += 1;
            let record = item?.into_record();
            let record = record.map_err(|error| refused(format!("record {number}: {error}")))?;
            if let Some(mut other) = batch.take_if(|batch| batch.fields != *record.columns()) {
                self.send(&mut other, false).await?;
            }
            let batch = match &mut batch {
                Some(batch) => batch,
                None => batch.insert(Batch::new(table, number, record.columns(), most_bytes)?),
            };
            let row = batch.convert(number, record, zone)?;
            let size = row.iter().map(value::size).sum();
            if size > most_bytes {
                (self.connection).check_size(&format!("record {number}"), size)?;
            }
            if batch.records == batch.capacity || batch.size + size > most_bytes {
                self.send(batch, false).await?;
            }
            batch.values.extend(row);
            (batch.records, batch.size) = (batch.records + 1, batch.size + size);
        }
        if let Some(batch) = &mut batch {
            self.send(batch, true).await?;
        }
        Ok(number)
    }

    async fn send(&mut self, batch: &mut Batch<'_>, is_last: bool) -> Result<()> {
        if batch.records == 0 {
            return Ok(());
        }
        if !self.begun && !is_last {
            let begin = match self.nested {
                true => "SAVEPOINT tollgate_put",
                false => "START TRANSACTION",
            };
            self.connection.sets(begin).await?;
            self.begun = true;
        }
        let sent = self.execute(batch).await;
        sent.map_err(|error| batch.blame(error))?;
        self.reply.progress();
        (batch.first, batch.records, batch.size) = (batch.first + batch.records as u64, 0, 0);
        Ok(())
    }

    async fn execute(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let connection = &mut *self.connection;
        let sql = batch.sql();
        connection.check_size("the statement", sql.len())?;
        let statement = connection.prepare(&sql).await;
        let statement = statement.map_err(|e| connection.failure(ErrorKind::Connection, e))?;
        let values = std::mem::take(&mut batch.values);
        let done = connection.conn.exec_drop(&statement, values).await;
        let lost = match self.begun {
            true => ErrorKind::Connection,
            false => ErrorKind::OutcomeUnknown,
        };
        done.map_err(|error| connection.failure(lost, error))?;
        // The size of a remainder seldom comes again, and would push better statements out of the cache.
        if self.begun && batch.records != 1 && batch.records != batch.capacity {
            let _ = connection.conn.close(statement).await;
        }
        Ok(())
    }
}

/// Records with the same fields that have not been sent yet.
struct Batch<'a> {
    fields: Columns,
    /// One for each field.
    columns: Vec<&'a Column>,
    /// The statement's text before its rows, for each row, and after them.
    sql: [String; 3],
    capacity: usize,
    /// The number of the first, counted from 1.
    first: u64,
    records: usize,
    values: Vec<Sent>,
    size: usize,
}

impl<'a> Batch<'a> {
    fn new(table: &'a Table, first: u64, fields: &Columns, most_bytes: usize) -> Result<Self> {
        let columns = fields.names().iter().map(|field| table.column(field));
        let columns = (columns.collect::<Result<Vec<_>, _>>())
            .map_err(|fault| refused(format!("record {first}: {fault}")))?;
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
            first,
            records: 0,
            values: Vec::new(),
            size: 0,
        })
    }

    fn convert(&self, number: u64, record: Record, zone: Zone) -> Result<Vec<Sent>> {
        let fields = record.into_values().into_iter().zip(&self.columns);
        let sent = fields.filter(|(_, column)| !column.is_generated());
        let convert = |(value, column): (_, &&Column)| {
            value::field(value, column.kind, zone).map_err(|fault| {
                refused(format!(
                    "record {number}: {}: {fault}",
                    Quoted(&column.name)
                ))
            })
        };
        sent.map(convert).collect()
    }

    fn sql(&self) -> String {
        let [head, row, tail] = &self.sql;
        format!("{head}{}{tail}", vec![&**row; self.records].join(","))
    }

    /// Names the records that the server's error is about.
    fn blame(&self, error: Error) -> Error {
        let Some(report) = failure::report(&error).filter(|_| error.kind() == ErrorKind::Request)
        else {
            return error;
        };
        let cause = match report.code == OUT_OF_RANGE && report.message.contains("exp(if(") {
            true => "a row with another key has the same value in a unique column".to_owned(),
            false => error.to_string(),
        };
        let (first, last) = (self.first, self.first + self.records as u64 - 1);
        let message = match self.records {
            1 => format!("record {first}: {cause}"),
            _ => format!("records {first} to {last}: {cause}"),
        };
        failure::reworded(error, message)
    }
}

/// What follows an insert of `columns` to make it an upsert on `key`.
///
/// The server would update the row that collides in any unique index, which can be one with
/// another key. An expression cannot signal, so for such a row the first one overflows.
fn upsert(columns: &[&str], key: &[String]) -> String {
    let Some(first) = key.first().map(|name| Quoted(name)) else {
        return String::new();
    };
    let same = key
        .iter()
        .map(|name| format!("{0} <=> VALUES({0})", Quoted(name)));
    let same = Vec::from_iter(same).join(" AND ");
    let updates: String = (columns.iter())
        .filter(|name| !key.iter().any(|part| part == *name))
        .map(|name| format!(", {0} = VALUES({0})", Quoted(name)))
        .collect();
    format!(
        " ON DUPLICATE KEY UPDATE {first} = IF(EXP(IF({same}, 0, 1000)), {first}, {first}){updates}"
    )
}
