//! A put of records: batches of them in one transaction, its own or a scope's.

mod batch;
mod copy;
mod facts;
mod layout;
mod local_times;
mod pipeline;
mod sequences;
mod shortcut;

use futures_util::future::join4;

use self::batch::Batch;
use self::facts::Facts;
use self::layout::Layouts;
use self::pipeline::Pipeline;
use self::sequences::Given;
pub(super) use self::shortcut::Known;
use super::Connection;
use super::value::{Modifiers, check_money};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::{Options, Table, refused};
use crate::{Item, Request, Result};

/// Gives the number of rows affected.
pub(super) async fn run(
    connection: &mut Connection,
    request: &mut Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    if !request.arguments().is_empty() {
        return Err(refused("a put of records takes no arguments"));
    }
    match shortcut::run(connection, request).await? {
        Some(rows) => Ok(rows),
        None => Box::pin(in_transaction(connection, request, reply)).await,
    }
}

async fn in_transaction(
    connection: &mut Connection,
    request: &mut Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    let (table, options) = (Table::parse(request.what())?, Options::of(request)?);
    connection.check_scope().await?;
    let is_alone = connection.scope.is_none();
    connection.cache.refresh(connection);
    let begun = async {
        match is_alone {
            true => connection.batch_execute("BEGIN").await,
            false => Ok(()),
        }
    };
    // Parsing an insert takes its lock until the commit, and needs no privilege. So, unlike a
    // cached statement's, the types that values are converted by cannot be out of date.
    let locking = format!("INSERT INTO {table} DEFAULT VALUES");
    let everything = format!("SELECT * FROM {table}");
    let (begun, locked, described, facts) = join4(
        begun,
        connection.prepare(&locking),
        connection.prepare(&everything),
        Facts::of(connection, &table, !request.key_columns().is_empty()),
    )
    .await;
    let outcome = async {
        let all = begun.and(locked).and_then(|_| Ok((described?, facts?)));
        let (described, facts) = all.map_err(|error| connection.failure(error))?;
        // Found out before the body is taken, after which the put could not be repeated elsewhere.
        if facts.is_read_only && connection.finds_read_only_server().await? {
            return Err(connection.demotion.error(refused("it takes no records")));
        }
        let (columns, key) = (described.columns(), request.key_columns());
        let modifiers = Modifiers::within(connection, columns).await?;
        let mut layouts = Layouts::new(table, columns, (facts, modifiers), (key, &options))?;
        let rows = send(connection, &mut layouts, request, reply).await?;
        connection.tables.remember(request, layouts);
        Ok(rows)
    };
    match outcome.await {
        Ok(rows) if is_alone => connection.commit().await.map(|()| rows),
        Ok(rows) => Ok(rows),
        Err(error) => {
            // A type may have changed since the driver looked it up.
            connection.cache.forget_types(connection);
            if is_alone {
                // If this fails the connection is lost, which rolls back as well.
                let _ = connection.batch_execute("ROLLBACK").await;
            }
            Err(error)
        }
    }
}

async fn send(
    connection: &Connection,
    layouts: &mut Layouts,
    request: &mut Request,
    reply: &ReplyWriter,
) -> Result<u64> {
    let Some(mut body) = request.take_body() else {
        return Ok(0);
    };
    let mut pipeline = Pipeline::new(connection, reply);
    let (mut batch, mut given) = (None::<Batch>, Given::default());
    for number in 1.. {
        let record = match body.next().await.transpose()? {
            None => break,
            Some(Item::Bytes(_)) => {
                return Err(refused("a table takes records, and this body is bytes"));
            }
            Some(item) => item.into_record()?,
        };
        let takes_it = |batch: &mut Batch| batch.layout.fields == *record.columns();
        if let Some(ended) = batch.take_if(|batch| !takes_it(batch) || batch.is_full()) {
            given.note(&ended);
            pipeline.send(ended).await?;
        }
        let batch = match &mut batch {
            Some(batch) => batch,
            None => {
                let (layout, is_new) = layouts.of(number, record.columns())?;
                if is_new && layout.holds_money() {
                    pipeline.finish().await?;
                    check_money(connection, layout.named_types()).await?;
                }
                if given.is_drawn_by(&layout) {
                    pipeline.finish().await?;
                    std::mem::take(&mut given)
                        .move_sequences(connection)
                        .await?;
                }
                batch.insert(Batch::new(layout, number))
            }
        };
        batch.push(&record)?;
    }
    match batch {
        Some(last) => {
            given.note(&last);
            pipeline.send(last).await?;
        }
        None => {
            let planned = connection.batch_execute(&layouts.trial()).await;
            planned.map_err(|error| connection.failure(error))?;
        }
    }
    let rows = pipeline.finish().await?;
    given.move_sequences(connection).await?;
    Ok(rows)
}
