//! A get, or a put without records: one statement and the rows it returns.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Column, RowStream};

use super::Connection;
use super::cache::Prepared;
use super::clean::{Prover, Query};
use super::effect::{begins_with, changes_the_session, controls_a_transaction};
use super::failure::{self, is_refusal, refusal};
use super::link::Event;
use super::rows::{Shape, interrupted, names, relay, relay_direct, undecodable};
use super::tokens::tokens;
use super::value::{self, Argument, Decoder};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::convert::time::Time;
use crate::adapters::sql::{Quoted, refused, wrong_statement};
use crate::{Cause, Error, ErrorKind, Request, Result};

/// The most bytes of a statement's arguments. The server takes no larger message.
const LARGEST_ARGUMENTS: usize = 1 << 30;

/// Why a statement did not begin to run.
enum NotStarted {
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
        let failure = match arguments(&prepared, request) {
            Err(error) => NotStarted::Unfit(error),
            Ok(arguments) => {
                let statement = (&*prepared, shape, sql);
                match execute(connection, statement, arguments, anew, reply).await {
                    Ok(outcome) => return outcome,
                    Err(error) => NotStarted::Driver(error),
                }
            }
        };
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

/// The outer error is that of a statement which the server has not accepted.
async fn execute(
    connection: &Connection,
    (prepared, shape, sql): (&Prepared, &Shape, &str),
    arguments: Vec<Argument<'_>>,
    anew: bool,
    reply: &ReplyWriter,
) -> Result<Result<u64>, tokio_postgres::Error> {
    let _timed = Timed::start(connection, shape);
    if let Some(name) = shape.name.get().filter(|_| !anew)
        && let Some(mut direct) = connection.link.direct()
    {
        direct.send(name, &arguments);
        let rows = (shape, prepared.statement.columns());
        return relay_direct(connection, direct, rows, sql, reply).await;
    }
    let through_driver = async {
        let rows = start(connection, prepared, arguments, anew.then_some(sql)).await?;
        let outcome = relay(connection, rows, shape, anew, sql, reply).await;
        if outcome.is_ok() && !anew {
            shape.name.get_or_init(|| connection.link.last_statement());
        }
        Ok(outcome)
    };
    Box::pin(through_driver).await
}

/// Sends `sql` as a simple query, and drops its rows.
pub(super) async fn run_raw(connection: &Connection, sql: &str) -> Result<()> {
    if sql.contains('\0') || (connection.cache.pooler && changes_the_session(sql)) {
        return Err(wrong_statement(
            "the statement holds a zero byte, or changes a session that a transaction pooler shares",
        ));
    }
    let Some(mut direct) = connection.link.direct() else {
        return Box::pin(connection.run(sql)).await;
    };
    direct.send_simple(sql);
    loop {
        match poll_fn(|cx| direct.poll(cx, |_| ())).await {
            Event::Row(()) => {}
            Event::Done { .. } => return Ok(()),
            Event::Failed { error, .. } => return Err(interrupted(connection, error, sql)),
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
    if begins_with(sql, &["listen"]) {
        return Err(wrong_statement(
            "a get or put would get no notification; use `Broker::subscribe`",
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
        name: OnceLock::new(),
    })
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

pub(super) fn arguments<'a>(
    prepared: &Prepared,
    request: &'a Request,
) -> Result<Vec<Argument<'a>>> {
    let (types, values) = (prepared.statement.params(), request.arguments());
    if types.len() != values.len() {
        let (takes, given) = (types.len(), values.len());
        let plural = if takes == 1 { "" } else { "s" };
        let message = format!("the statement takes {takes} argument{plural}, not {given}");
        return Err(wrong_statement(message));
    }
    let (mut arguments, mut size) = (Vec::with_capacity(values.len()), 0);
    for (number, (value, ty)) in (1..).zip(values.iter().zip(types)) {
        let unfit = |fault| refused(format!("argument ${number}: {fault}"));
        let argument = Argument::new(value, ty, request.notation(number - 1)).map_err(unfit)?;
        size += argument.bytes().map_or(0, <[u8]>::len);
        if size >= LARGEST_ARGUMENTS {
            return Err(unfit("the arguments may have 1 GiB together".into()));
        }
        arguments.push(argument);
    }
    Ok(arguments)
}

/// With its text as `anew`, the server parses the statement again and describes its present columns.
async fn start(
    connection: &Connection,
    prepared: &Prepared,
    arguments: Vec<Argument<'_>>,
    anew: Option<&str>,
) -> Result<RowStream, tokio_postgres::Error> {
    let Some(sql) = anew else {
        return connection.query_raw(&prepared.statement, arguments).await;
    };
    let types = prepared.statement.params().iter().map(|ty| match *ty {
        Type::FLOAT4 | Type::TIMESTAMP => Type::UNKNOWN,
        _ => ty.clone(),
    });
    (connection.query_typed_raw(sql, arguments.into_iter().zip(types))).await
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
