//! A get, or a put without records: one statement and the rows it returns.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::time::Instant;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Column, Row, RowStream};

use super::Connection;
use super::cache::Prepared;
use super::clean::{Prover, Query};
use super::effect::{begins_with, changes_the_session, commits_in_steps, controls_a_transaction};
use super::failure::{self, is_refusal, refusal};
use super::tokens::tokens;
use super::value::{self, Argument, Decoder, Raw};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::convert::time::Time;
use crate::adapters::sql::{Quoted, refused, wrong_statement};
use crate::{
    Cause, Columns, Error, ErrorKind, Record, RecordSize, RecordTooLarge, Request, Result, Value,
};

/// What gets and puts know of a prepared statement whose columns they can decode.
pub(super) struct Shape {
    columns: Columns,
    decoder: Decoder,
    /// `None` if it can never share a connection.
    pub(super) query: Option<Arc<Query>>,
}

impl Shape {
    pub(super) fn decode(&self, row: &Row) -> Result<Record> {
        decode(row, &self.columns, self.decoder)
    }
}

/// Why a statement did not begin to run.
pub(super) enum NotStarted {
    /// The arguments do not fit the parameters.
    Unfit(Error),
    Driver(tokio_postgres::Error),
}

impl NotStarted {
    /// Whether a change of the schema could be the cause. The server checks a statement and its
    /// arguments before it runs any of it, so another try repeats nothing.
    fn may_be_stale(&self) -> bool {
        match self {
            Self::Unfit(_) => true,
            Self::Driver(error) => failure::may_be_stale(error),
        }
    }
}

/// Gives the number of rows affected.
pub(super) async fn run(
    connection: &mut Connection,
    request: &Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    connection.check_scope().await?;
    let can_retreat = connection.can_retreat();
    let mut cached = connection.cache.find(connection, request.what(), &[]);
    // The statement with casts, and why it has them.
    let mut recast: Option<(String, Error)> = None;
    loop {
        let sql = recast.as_ref().map_or(request.what(), |(sql, _)| sql);
        let was_cached = cached.is_some();
        let prepared = match cached.take() {
            Some(prepared) => prepared,
            None => match (Box::pin(prepare(connection, sql)).await, &recast) {
                (Err(error), Some((_, cause))) if error.kind() == ErrorKind::Request => {
                    return Err(cause.clone());
                }
                (prepared, _) => prepared?,
            },
        };
        let shape = match prepared.shape.get() {
            Some(shape) => shape,
            None => match Box::pin(examine(connection, &prepared, sql)).await {
                Ok(shape) => prepared.shape.get_or_init(|| shape),
                Err(_) if was_cached => continue,
                Err(error) => match with_casts(sql, prepared.statement.columns()) {
                    Some(cast) if recast.is_none() => {
                        cached = connection.cache.find(connection, &cast, &[]);
                        recast = Some((cast, error));
                        continue;
                    }
                    _ => return Err(error),
                },
            },
        };
        // The server refuses a prepared statement whose columns have changed, and that would cost
        // a scope its work. A savepoint against it would cost every scope a subtransaction.
        let risky = was_cached && !can_retreat && !shape.columns.names().is_empty();
        let anew = connection.cache.pooler || risky || (was_cached && may_lose(&prepared, request));
        let executions = connection.link.executions();
        let timed = Timed::start(connection, shape);
        let arguments = request.arguments();
        let failure = match start(connection, &prepared, arguments, anew.then_some(sql)).await {
            Ok(rows) => return relay(connection, rows, shape, anew, sql, reply).await,
            Err(failure) => failure,
        };
        drop(timed);
        let stale = was_cached && failure.may_be_stale();
        if stale {
            connection.cache.forget(sql, &[]);
            connection.cache.forget_types(connection);
        }
        match failure {
            NotStarted::Unfit(_) if stale => {}
            NotStarted::Driver(_) if stale && can_retreat => Box::pin(connection.retreat()).await?,
            NotStarted::Unfit(error) => return Err(error),
            NotStarted::Driver(error) => {
                let sent = connection.link.has_sent_since(executions);
                let error = not_started(connection, error, sent);
                // Only a statement that is prepared anew can show that it is wrong.
                return Err(match stale && error.cause() == Some(Cause::EveryRecord) {
                    true => error.with_cause(Cause::ServerFault),
                    false => error,
                });
            }
        }
    }
}

/// Tells a statement's query how long it has run, however that ends.
struct Timed<'a>(&'a Prover, &'a Query, Instant);

impl<'a> Timed<'a> {
    fn start(connection: &'a Connection, shape: &'a Shape) -> Option<Self> {
        let (prover, query) = connection.prover.as_ref().zip(shape.query.as_ref())?;
        Some(Self(prover, query, Instant::now()))
    }
}

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        self.1.observe(self.0.beyond_round_trip(self.2.elapsed()));
    }
}

async fn prepare(connection: &Connection, sql: &str) -> Result<Arc<Prepared>> {
    if sql.contains('\0') {
        return Err(wrong_statement("the statement holds a zero byte"));
    }
    let prepared = connection.cache.prepare(connection, sql, &[]).await;
    prepared.map_err(|error| connection.failure(error))
}

/// Refuses, before it runs, a statement whose effect or result would be lost.
async fn examine(connection: &Connection, prepared: &Prepared, sql: &str) -> Result<Shape> {
    if controls_a_transaction(sql) {
        return Err(wrong_statement(
            "a get or put cannot begin or end a transaction or a savepoint; use a scope \
             (`Broker::scope`), which does that itself",
        ));
    }
    if connection.cache.pooler && changes_the_session(sql) {
        return Err(wrong_statement(
            "this statement changes the session, which behind a transaction pooler is shared \
             with other clients; use a scope, with SET LOCAL for a setting or \
             pg_advisory_xact_lock for a lock, or set `pooler = \"session\"` if the \
             pooler is in that mode",
        ));
    }
    let (columns, parameters) = (prepared.statement.columns(), prepared.statement.params());
    for column in columns {
        value::check_decodable(column.type_()).map_err(|fault| undecodable(column, &fault))?;
    }
    let columns_and_types = columns.iter().map(|column| (column.name(), column.type_()));
    let named_types = columns_and_types.chain(parameters.iter().map(|ty| ("an argument", ty)));
    value::check_money(connection, named_types.collect()).await?;
    Ok(Shape {
        columns: names(columns),
        decoder: Decoder::for_version(connection.version.as_deref()),
        query: connection.prover.as_ref().and_then(|one| one.provable(sql)),
    })
}

fn names(columns: &[Column]) -> Columns {
    let notations = columns.iter().map(|column| value::notation(column.type_()));
    Columns::from_iter(columns.iter().map(Column::name)).with_notations(notations)
}

/// The statement with each column that cannot be decoded, such as an extension's, cast to text. The
/// driver asks for every result in the binary format. `None` if there is no such column.
fn with_casts(sql: &str, columns: &[Column]) -> Option<String> {
    let cast = |column: &Column| match (
        value::check_decodable(column.type_()),
        column.type_().kind(),
    ) {
        (Ok(()), _) => "",
        (_, Kind::Array(_)) => "::pg_catalog.text[]",
        _ => "::pg_catalog.text",
    };
    columns.iter().find(|column| !cast(column).is_empty())?;
    let last = tokens(sql).filter(|token| *token != ";").last()?;
    let sql = &sql[..last.as_ptr().addr() - sql.as_ptr().addr() + last.len()];
    let inner = Vec::from_iter((0..columns.len()).map(|at| format!("c{at}")));
    let outer = (inner.iter().zip(columns))
        .map(|(name, column)| format!("{name}{} AS {}", cast(column), Quoted(column.name())));
    let (outer, inner) = (Vec::from_iter(outer).join(", "), inner.join(", "));
    Some(format!(
        "WITH tollgate_rows ({inner}) AS (\n{sql}\n) SELECT {outer} FROM tollgate_rows"
    ))
}

/// Whether a write could lose digits or an offset, if another client has widened a column since its
/// parameters' types were worked out. Any other type refuses a value that it would change, and the
/// statement is then prepared again.
pub(super) fn may_lose(prepared: &Prepared, request: &Request) -> bool {
    let has_offset = |text: &str| Time::parse(text.trim()).is_ok_and(|time| time.offset.is_some());
    let mut arguments = prepared.statement.params().iter().zip(request.arguments());
    arguments.any(|(ty, value)| match *ty {
        Type::FLOAT4 => true,
        Type::TIMESTAMP => value.as_str().is_some_and(has_offset),
        _ => false,
    }) && !begins_with(request.what(), &["select"])
}

/// With its text as `anew`, the server parses the statement again and describes its present columns.
pub(super) async fn start(
    connection: &Connection,
    prepared: &Prepared,
    values: &[Value],
    anew: Option<&str>,
) -> Result<RowStream, NotStarted> {
    let types = prepared.statement.params();
    if types.len() != values.len() {
        let (takes, given) = (types.len(), values.len());
        let plural = if takes == 1 { "" } else { "s" };
        let message = format!("the statement takes {takes} argument{plural}, not {given}");
        return Err(NotStarted::Unfit(wrong_statement(message)));
    }
    let convert = |(number, (value, ty)): (usize, (_, &Type))| {
        Argument::new(value, ty).map_err(|fault| refused(format!("argument ${number}: {fault}")))
    };
    let arguments = (1..).zip(values.iter().zip(types)).map(convert);
    let arguments: Vec<_> = arguments
        .collect::<Result<_>>()
        .map_err(NotStarted::Unfit)?;
    let started = match anew {
        None => connection.query_raw(&prepared.statement, arguments).await,
        Some(sql) => {
            let types = types.iter().map(|ty| match *ty {
                Type::FLOAT4 | Type::TIMESTAMP => Type::UNKNOWN,
                _ => ty.clone(),
            });
            Box::pin(connection.query_typed_raw(sql, arguments.into_iter().zip(types))).await
        }
    };
    started.map_err(NotStarted::Driver)
}

pub(super) fn not_started(
    connection: &Connection,
    error: tokio_postgres::Error,
    sent: bool,
) -> Error {
    let code = failure::code(&error).unwrap_or("");
    // The server has lost the statement, or ended the session, in place of accepting the request.
    if !sent || code == "26000" || code.starts_with("57P") {
        return connection.lost(ErrorKind::Connection, error);
    }
    if !is_refusal(&error) {
        return connection.lost(ErrorKind::OutcomeUnknown, error);
    }
    let argument = failure::parameter(&error).map(|index| format!("argument ${}: ", index + 1));
    refusal(&argument.unwrap_or_default(), error)
}

async fn relay(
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
        let columns = match anew {
            false => &shape.columns,
            true => described.get_or_insert_with(|| names(row.columns())),
        };
        let record = decode(&row, columns, shape.decoder).inspect_err(|_| {
            // A composite type may have changed, which the server does not mind.
            connection.clear_statement_caches();
        });
        match record {
            Ok(record) => reply.send(record).await,
            Err(error) => reply.omit(error)?,
        }
    }
    Ok(rows.rows_affected().unwrap_or(0))
}

fn decode(row: &Row, columns: &Columns, decoder: Decoder) -> Result<Record> {
    let (mut values, size) = (Vec::with_capacity(row.len()), RecordSize::default());
    for (index, column) in row.columns().iter().enumerate() {
        let raw = row.try_get::<_, Raw<'_>>(index).map_err(Into::into);
        let value = raw.and_then(|Raw(bytes)| decoder.value(column.type_(), bytes, &size));
        // The statement has run by now.
        values.push(value.map_err(|fault| undecodable(column, &fault).with_retry_safe(false))?);
    }
    Ok(Record::from_columns(columns.clone(), values))
}

fn undecodable(column: &Column, fault: &value::Fault) -> Error {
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
