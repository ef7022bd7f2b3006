//! A put of a few records in one round trip, by an earlier description of the table.
//!
//! The insert returns a null for each of the table's columns. Before it runs a prepared statement
//! the server locks the table, and refuses the statement if its result's columns have changed. So
//! no value is stored that was converted for another type.

use std::pin::pin;

use futures_util::TryStreamExt;
use hashlink::LruCache;

use super::batch::Batch;
use super::layout::{Described, Layouts};
use super::local_times::LocalTimes;
use crate::adapters::postgres::Connection;
use crate::adapters::postgres::failure::{is_refusal, may_be_stale};
use crate::adapters::postgres::statement::not_started;
use crate::adapters::sql::rewind::Rewindable;
use crate::{ErrorKind, Request, Result};

const MOST_TABLES: usize = 64;

/// The tables of a connection's latest puts, as those named them, each with its put's key.
pub(in crate::adapters::postgres) struct Known(LruCache<String, (Vec<String>, Layouts)>);

impl Default for Known {
    fn default() -> Self {
        Self(LruCache::new(MOST_TABLES))
    }
}

impl Known {
    pub(super) fn remember(&mut self, request: &Request, mut layouts: Layouts) {
        if layouts.facts.can_return_its_type && request.metadata().is_empty() {
            layouts.clear();
            let key = request.key_columns().to_vec();
            self.0.insert(request.what().to_owned(), (key, layouts));
        }
    }
}

/// Gives the rows affected, or `None` if nothing has run and the put is to go the long way.
pub(super) async fn run(connection: &mut Connection, request: &mut Request) -> Result<Option<u64>> {
    // A refusal would end a transaction, and behind a pooler no statement stays prepared.
    if connection.scope.is_some() || connection.link.in_transaction() || connection.cache.pooler {
        return Ok(None);
    }
    let known = connection.tables.0.get_mut(request.what());
    let known = known.filter(|_| request.metadata().is_empty());
    let Some((_, layouts)) = known.filter(|(key, _)| key == request.key_columns()) else {
        return Ok(None);
    };
    let mut body = Rewindable::take(request);
    let mut outcome = Ok(None);
    if let Some(batch) = gather(layouts, &mut body) {
        let returning = format!(" RETURNING (NULL::{}).*", layouts.table);
        let columns = layouts.columns.clone();
        outcome = insert(connection, &batch, &returning, &columns).await;
        if matches!(outcome, Ok(None)) {
            connection.tables.0.remove(request.what());
        }
    }
    if !matches!(outcome, Ok(Some(_))) {
        body.give_back(request);
    }
    outcome
}

/// The whole body, if it is at hand and fits one statement.
fn gather(layouts: &mut Layouts, body: &mut Rewindable) -> Option<Batch> {
    let mut next = body.at_hand()?;
    let (layout, _) = layouts.of(1, next.as_ref()?.columns()).ok()?;
    // Equal keys need a transaction, in which to try again.
    let most = layout.key.as_ref().map_or(layout.capacity, |_| 1);
    let mut batch = layout.is_plain.then(|| Batch::new(layout, 1))?;
    while let Some(record) = next {
        let has_room = batch.records < most && !batch.is_full();
        (has_room && batch.layout.fields == *record.columns()).then_some(())?;
        batch.push(&record).ok()?;
        next = body.at_hand()?;
    }
    Some(batch)
}

async fn insert(
    connection: &Connection,
    batch: &Batch,
    returning: &str,
    columns: &Described,
) -> Result<Option<u64>> {
    // The long way says why, unless the column has become one that takes the time.
    if let Some(times) = LocalTimes::of(connection, batch)
        && times.check(connection).await.is_err()
    {
        return Ok(None);
    }
    let (sql, types) = batch.layout.statement(batch.records);
    let sql = sql + returning;
    let statement = match connection.prepare_typed_cached(&sql, &types).await {
        Ok(statement) => statement,
        Err(error) if may_be_stale(&error) => return Ok(None),
        Err(error) => return Err(connection.failure(error)),
    };
    let stale = || {
        connection.cache.forget(&sql, &types);
        connection.cache.forget_types(connection);
        Ok(None)
    };
    let returned = (statement.columns().iter())
        .map(|column| (column.name(), column.type_(), column.type_modifier()));
    if !returned.eq(columns
        .iter()
        .map(|(name, ty, modifier)| (&**name, ty, *modifier)))
    {
        return stale();
    }
    let executions = connection.link.executions();
    let mut rows = pin!(match connection
        .query_raw(&statement, batch.arguments(&batch.all()))
        .await
    {
        Ok(rows) => rows,
        Err(error) if may_be_stale(&error) => return stale(),
        Err(error) => {
            let sent = connection.link.has_sent_since(executions);
            return Err(not_started(connection, error, sent));
        }
    });
    let failed = |error| match is_refusal(&error) {
        true => batch.failure(connection, &batch.all(), error),
        false => connection.lost(ErrorKind::OutcomeUnknown, error),
    };
    while rows.try_next().await.map_err(failed)?.is_some() {}
    Ok(Some(rows.rows_affected().unwrap_or(0)))
}
