//! A get, or a put without records: one statement.

use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{QueryResult, Statement, Value as Sent};

use super::Connection;
use super::effect::{Effect, OnTransaction};
use super::transact::Scope;
use super::value::{self, Zone};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::{refuse_metadata, refused};
use crate::{Columns, ErrorKind, Record, Request, Result};

const CANNOT_BE_PREPARED: u16 = 1295;

/// Gives the rows affected.
pub(super) async fn run(
    connection: &mut Connection,
    request: &Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    let effect = Effect::of(request.what());
    match effect.transaction {
        OnTransaction::Controls => {
            return Err(refused(
                "a get or put cannot control a transaction; use a scope or a lease",
            ));
        }
        OnTransaction::Commits if connection.scope != Scope::None => {
            return Err(refused(
                "the server would commit the scope's transaction before this statement; run it \
                 outside the scope",
            ));
        }
        _ => {}
    }
    let zone = connection.admit(request).await?;
    let (stood_alone, scope) = (connection.commits_at_once(), connection.scope);
    if effect.changes_session {
        (connection.changed, connection.zone) = (true, None);
    }
    if effect.transaction == OnTransaction::Nothing {
        return send(connection, request, zone, reply).await;
    }

    if scope == Scope::Open {
        connection.scope = Scope::InDoubt;
    }
    let outcome = send(connection, request, zone, reply).await;
    if scope == Scope::Open && (outcome.is_ok() || connection.is_usable()) {
        Box::pin(connection.check_scope_after(&outcome)).await?;
    }
    match outcome {
        Ok(_) if stood_alone && connection.in_transaction() => Err(refused(
            "the statement left a transaction open, and the work in that is not committed",
        )
        .with_retry_safe(false)),
        // Its earlier statements may have been committed.
        Err(error) if effect.transaction == OnTransaction::Unknown && scope == Scope::None => {
            let never_ran = error.kind() == ErrorKind::Connection;
            Err(error.with_retry_safe(never_ran))
        }
        outcome => outcome,
    }
}

async fn send(
    connection: &mut Connection,
    request: &Request,
    zone: Zone,
    reply: &ReplyWriter,
) -> Result<u64> {
    let (sql, given) = (request.what(), request.arguments());
    connection.check_size("the statement", sql.len())?;
    let rows = match connection.prepare(sql).await {
        Ok(statement) => {
            let (wanted, count) = (statement.params(), given.len());
            if wanted.len() != count {
                let wanted = wanted.len();
                let message = format!("the statement has {wanted} `?` for {count} arguments");
                return Err(refused(message));
            }
            let convert = |(index, (value, parameter))| {
                let sent = value::argument(value, parameter, zone);
                sent.map_err(|fault| refused(format!("argument {}: {fault}", index + 1_usize)))
            };
            let arguments = given.iter().zip(wanted).enumerate().map(convert);
            let arguments = arguments.collect::<Result<Vec<Sent>>>()?;
            connection.check_size("the arguments", arguments.iter().map(value::size).sum())?;
            let result = connection.conn.exec_iter(statement, arguments).await;
            forward(result, zone, reply).await
        }
        // The server has parsed it by then, so it is one statement and not several.
        Err(mysql_async::Error::Server(report))
            if report.code == CANNOT_BE_PREPARED && given.is_empty() =>
        {
            let result = connection.conn.query_iter(sql).await;
            Box::pin(forward(result, zone, reply)).await
        }
        Err(error) => return Err(connection.failure(ErrorKind::Connection, error)),
    };
    rows.map_err(|error| connection.failure(ErrorKind::OutcomeUnknown, error))
}

/// Writes the rows of every result set to `reply`.
async fn forward<P: Protocol>(
    result: mysql_async::Result<QueryResult<'_, 'static, P>>,
    zone: Zone,
    reply: &ReplyWriter,
) -> mysql_async::Result<u64> {
    let (mut result, mut rows) = (result?, 0);
    while !result.is_empty() {
        let columns = result.columns().unwrap_or_default();
        let names: Columns = columns.iter().map(|column| column.name_str()).collect();
        while let Some(row) = result.next().await? {
            let cells = row.unwrap().into_iter().zip(&*columns);
            let values = cells.map(|(cell, column)| value::decode(cell, column, zone));
            rows += 1;
            (reply.send(Record::from_columns(names.clone(), values.collect()))).await;
        }
    }
    let affected = result.affected_rows();
    // An error in place of a later result set shows only here.
    result.drop_result().await?;
    Ok(affected.max(rows))
}

impl Connection {
    /// A prepared statement keeps the database and `sql_mode` that it was prepared with, so the
    /// cache is of no use in a session that has changed.
    pub(super) async fn prepare(&mut self, sql: &str) -> mysql_async::Result<Statement> {
        if self.changed {
            let stale = self.conn.prep(sql).await?;
            self.conn.close(stale).await?;
        }
        self.conn.prep(sql).await
    }

    /// Checks what every get and put needs, and gives the session's time zone.
    pub(super) async fn admit(&mut self, request: &Request) -> Result<Zone> {
        refuse_metadata(request)?;
        if self.scope != Scope::None {
            Box::pin(self.check_scope()).await?;
        } else if !self.commits_at_once() || !self.is_usable() {
            // A scope that settles each request has lent the driver.
            Box::pin(self.refresh()).await?;
        }
        self.zone().await
    }

    /// The server would answer a larger request by closing the connection.
    pub(super) fn check_size(&self, what: &str, size: usize) -> Result<()> {
        let limit = self.server.max_packet;
        match size <= self.largest_request() {
            true => Ok(()),
            false => Err(refused(format!(
                "{what} would take {size} bytes, and the server's max_allowed_packet is {limit}"
            ))),
        }
    }

    pub(super) fn largest_request(&self) -> usize {
        const HEADER: usize = 16;
        self.server.max_packet.saturating_sub(HEADER)
    }
}
