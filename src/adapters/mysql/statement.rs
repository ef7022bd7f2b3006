//! A get, or a put without records: one statement.

use mysql_async::consts::ColumnType::MYSQL_TYPE_JSON;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{QueryResult, Statement, Value as Sent};

use super::Connection;
use super::dialect::is_dirty_read;
use super::effect::{Effect, shows_state};
use super::failure::LARGEST_PACKET;
use super::name::Name;
use super::table::json_columns;
use super::transact::Scope;
use super::value;
use super::zone::Zone;
use crate::adapter::ReplyWriter;
use crate::adapters::sql::{refuse_metadata, refused, wrong_statement};
use crate::{Columns, ErrorKind, Notation, Record, Request, Result};

const CANNOT_BE_PREPARED: u16 = 1295;
const TOO_MANY_STATEMENTS: u16 = 1461;

/// Gives the rows affected.
pub(super) async fn run(
    connection: &mut Connection,
    request: &Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    let effect = Effect::of(request.what());
    match effect {
        Effect::Controls => {
            return Err(wrong_statement(
                "a get or put cannot control a transaction; use a scope or a lease",
            ));
        }
        Effect::Commits if connection.scope != Scope::None => {
            return Err(wrong_statement(
                "the server would commit the scope's transaction before this statement; run it \
                 outside the scope",
            ));
        }
        _ => {}
    }
    if !is_dirty_read(request) {
        refuse_metadata(request)?;
    }
    let zone = connection.admit().await?;
    let (stood_alone, scope) = (connection.commits_at_once(), connection.scope);
    if connection.trusts_words {
        connection.changed |= shows_state(request.what());
    }
    if matches!(effect, Effect::Configures | Effect::Unknown)
        && (connection.changed || !connection.trusts_words)
    {
        connection.doubt_settings();
    }
    if matches!(effect, Effect::Ordinary | Effect::Configures) {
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
        Err(error) if effect == Effect::Unknown && scope == Scope::None => {
            let never_ran = error.kind() == ErrorKind::Connection;
            Err(error.with_retry_safe(never_ran))
        }
        outcome => outcome,
    }
}

/// Sends `sql` as a text query, and drops its rows.
pub(super) async fn run_raw(connection: &mut Connection, sql: &str) -> Result<()> {
    connection.used = true;
    if connection.trusts_words {
        connection.changed |= shows_state(sql);
    }
    if matches!(Effect::of(sql), Effect::Configures | Effect::Unknown) {
        connection.doubt_settings();
    }
    let outcome = connection.conn.query_drop(sql).await;
    outcome.map_err(|error| connection.failure(ErrorKind::OutcomeUnknown, error))
}

async fn send(
    connection: &mut Connection,
    request: &Request,
    zone: Zone,
    reply: &ReplyWriter,
) -> Result<u64> {
    let (sql, given) = (request.what(), request.arguments());
    connection.check_size("the statement", sql.len())?;
    if sql.len() >= LARGEST_PACKET {
        let message = "the statement is longer than 64 MiB; pass its data as arguments";
        return Err(refused(message));
    }
    let rows = match connection.prepare(sql).await {
        Ok(statement) => {
            let (wanted, count) = (statement.params(), given.len());
            if wanted.len() != count {
                let wanted = wanted.len();
                let message = format!("the statement has {wanted} `?` for {count} arguments");
                return Err(wrong_statement(message));
            }
            let convert = |(index, (value, parameter))| {
                let sent = value::argument(value, parameter, zone);
                sent.map_err(|fault| refused(format!("argument {}: {fault}", index + 1_usize)))
            };
            let arguments = given.iter().zip(wanted).enumerate().map(convert);
            let arguments = arguments.collect::<Result<Vec<Sent>>>()?;
            connection.check_size("the arguments", arguments.iter().map(value::size).sum())?;
            let documents = match statement.columns().iter().any(value::may_be_json) {
                true if connection.server.is_mariadb() => {
                    Box::pin(documents(connection, &statement)).await?
                }
                _ => Vec::new(),
            };
            if is_dirty_read(request) {
                // It holds for the next statement alone, and is reset if that never runs.
                connection.changed = true;
                Box::pin(connection.sets("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"))
                    .await?;
            }
            let result = connection.conn.exec_iter(statement, arguments).await;
            forward(result, zone, &documents, reply).await
        }
        // The server has parsed it by then, so it is one statement and not several.
        Err(mysql_async::Error::Server(report))
            if report.code == CANNOT_BE_PREPARED && given.is_empty() =>
        {
            let result = connection.conn.query_iter(sql).await;
            Box::pin(forward(result, zone, &[], reply)).await
        }
        Err(error) => return Err(connection.failure(ErrorKind::Connection, error)),
    };
    rows.map_err(|error| connection.failure(ErrorKind::OutcomeUnknown, error))
}

/// The places of the columns that MariaDB describes as text, but checks as JSON.
async fn documents(connection: &mut Connection, statement: &Statement) -> Result<Vec<usize>> {
    let (mut places, mut last) = (Vec::new(), None::<(Name, Vec<String>)>);
    let columns = statement.columns();
    for (place, column) in columns.iter().enumerate() {
        if !value::may_be_json(column) {
            continue;
        }
        let table = Name {
            database: Some(column.schema_str().into_owned()),
            table: column.org_table_str().into_owned(),
        };
        let checked = match last.take() {
            Some((name, checked)) if name == table => checked,
            _ => json_columns(connection, &table).await?,
        };
        places.extend(
            checked
                .contains(&column.org_name_str().into_owned())
                .then_some(place),
        );
        last = Some((table, checked));
    }
    Ok(places)
}

/// Writes the rows of every result set to `reply`.
async fn forward<P: Protocol>(
    result: mysql_async::Result<QueryResult<'_, 'static, P>>,
    zone: Zone,
    documents: &[usize],
    reply: &ReplyWriter,
) -> mysql_async::Result<u64> {
    let (mut result, mut rows) = (result?, 0);
    while !result.is_empty() {
        let columns = result.columns().unwrap_or_default();
        let names: Columns = columns.iter().map(|column| column.name_str()).collect();
        let names = names.with_notations(columns.iter().enumerate().map(|(place, column)| {
            match column.column_type() == MYSQL_TYPE_JSON || documents.contains(&place) {
                true => Notation::Document,
                false => Notation::Verbatim,
            }
        }));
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
    /// The cache gives way when the server has no room for another statement.
    pub(super) async fn prepare(&mut self, sql: &str) -> mysql_async::Result<Statement> {
        let statement = match self.conn.prep(sql).await {
            Err(mysql_async::Error::Server(report))
                if report.code == TOO_MANY_STATEMENTS && !self.statements.is_empty() =>
            {
                self.close_statements().await?;
                self.conn.prep(sql).await?
            }
            outcome => outcome?,
        };
        self.statements.retain(|one| one.id() != statement.id());
        self.statements.push_back(statement.clone());
        if self.statements.len() > self.conn.opts().stmt_cache_size() {
            // The driver has closed it.
            self.statements.pop_front();
        }
        Ok(statement)
    }

    /// The server sends no answer, and passes over one that is closed already.
    pub(super) async fn close_statements(&mut self) -> mysql_async::Result<()> {
        while let Some(statement) = self.statements.pop_front() {
            self.conn.close(statement).await?;
        }
        Ok(())
    }

    /// Checks what every get and put needs, and gives the session's time zone.
    pub(super) async fn admit(&mut self) -> Result<Zone> {
        self.used = true;
        if self.scope != Scope::None {
            Box::pin(self.check_scope()).await?;
        } else if !self.commits_at_once() || !self.is_usable() {
            // A scope that settles each request has lent the driver.
            Box::pin(self.refresh()).await?;
        }
        self.catch_up().await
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
