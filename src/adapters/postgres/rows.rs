//! A statement's rows as records, whether they come through the driver or past it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use tokio_postgres::{Column, RowStream};

use super::Connection;
use super::clean::Query;
use super::effect::{begins_with, commits_in_steps};
use super::failure::{is_refusal, refusal};
use super::link::{Direct, Event};
use super::value::{self, Decoder, Fault, Raw};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::refused;
use crate::{Columns, Error, ErrorKind, Record, RecordSize, RecordTooLarge, Result};

/// What gets and puts know of a prepared statement whose columns they can decode.
pub(super) struct Shape {
    pub(super) columns: Columns,
    pub(super) decoder: Decoder,
    /// `None` if it can never share a connection.
    pub(super) query: Option<Arc<Query>>,
    /// The driver's name for it, once it has succeeded. From then on it can run without the driver.
    pub(super) name: OnceLock<Box<[u8]>>,
}

impl Shape {
    /// Decodes the body of a DataRow.
    pub(super) fn decode(&self, columns: &[Column], row: &[u8]) -> Result<Record> {
        let mut fields = value::fields(row);
        decode(columns, &self.columns, self.decoder, |_| fields())
    }
}

pub(super) fn names(columns: &[Column]) -> Columns {
    let notations = columns.iter().map(|column| value::notation(column.type_()));
    Columns::from_iter(columns.iter().map(Column::name)).with_notations(notations)
}

/// Gives the number of rows affected. With `anew`, the columns may not be those of `shape`.
pub(super) async fn relay(
    connection: &Connection,
    rows: RowStream,
    shape: &Shape,
    anew: bool,
    sql: &str,
    reply: &ReplyWriter,
) -> Result<u64> {
    let mut rows = pin!(rows);
    let mut described = None;
    while let Some(row) = rows.next().await {
        let row = row.map_err(|error| interrupted(connection, error, sql))?;
        let names = match anew {
            false => &shape.columns,
            true => described.get_or_insert_with(|| names(row.columns())),
        };
        let field = |index| Ok(row.try_get::<_, Raw<'_>>(index)?.0);
        let record = decode(row.columns(), names, shape.decoder, field);
        deliver(connection, record, reply).await?;
    }
    Ok(rows.rows_affected().unwrap_or(0))
}

/// As [`relay`]. The outer error is that of a statement which the server has not accepted.
pub(super) async fn relay_direct(
    connection: &Connection,
    mut direct: Direct<'_>,
    (shape, columns): (&Shape, &[Column]),
    sql: &str,
    reply: &ReplyWriter,
) -> Result<Result<u64>, tokio_postgres::Error> {
    loop {
        match poll_fn(|cx| direct.poll(cx, |row| shape.decode(columns, row))).await {
            Event::Row(record) => {
                if let Err(error) = deliver(connection, record, reply).await {
                    return Ok(Err(error));
                }
            }
            Event::Done { rows_affected } => return Ok(Ok(rows_affected)),
            Event::Failed {
                error,
                was_accepted: false,
            } => return Err(error),
            Event::Failed { error, .. } => return Ok(Err(interrupted(connection, error, sql))),
        }
    }
}

async fn deliver(
    connection: &Connection,
    record: Result<Record>,
    reply: &ReplyWriter,
) -> Result<()> {
    match record {
        Ok(record) => reply.send(record).await,
        Err(error) => {
            // A composite type may have changed, which the server does not mind.
            connection.clear_statement_caches();
            reply.omit(error)?;
        }
    }
    Ok(())
}

fn decode<'a>(
    columns: &[Column],
    names: &Columns,
    decoder: Decoder,
    mut field: impl FnMut(usize) -> Result<Option<&'a [u8]>, Fault>,
) -> Result<Record> {
    let (mut values, size) = (Vec::with_capacity(columns.len()), RecordSize::default());
    for (index, column) in columns.iter().enumerate() {
        let value = field(index).and_then(|bytes| decoder.value(column.type_(), bytes, &size));
        // The statement has run by now.
        values.push(value.map_err(|fault| undecodable(column, &fault).with_retry_safe(false))?);
    }
    Ok(Record::from_columns(names.clone(), values))
}

pub(super) fn undecodable(column: &Column, fault: &Fault) -> Error {
    let name = column.name().escape_debug();
    if fault.is::<RecordTooLarge>() {
        return refused(format!("column `{name}`: {fault}"));
    }
    refused(format!(
        "cannot decode column `{name}`: {fault}; cast it to `text`"
    ))
}

/// The error of a statement that the server had begun to run.
pub(super) fn interrupted(
    connection: &Connection,
    error: tokio_postgres::Error,
    sql: &str,
) -> Error {
    if is_refusal(&error) {
        return refusal("", error).with_retry_safe(!commits_in_steps(sql));
    }
    let out_of_turn = !error.is_closed() && error.code().is_none();
    if out_of_turn && begins_with(sql, &["copy"]) {
        let message = "a get or put cannot COPY to or from the client; put records, or use a lease";
        return Error::new(ErrorKind::Unsupported, message);
    }
    connection.lost(ErrorKind::OutcomeUnknown, error)
}
