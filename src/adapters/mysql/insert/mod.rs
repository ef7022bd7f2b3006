//! A put of records: inserts of many rows each, all or nothing.

mod batch;
mod shortcut;

use self::batch::{Batch, MOST_BYTES};
use super::Connection;
use super::name::Name;
use super::table::Table;
use super::value::{self, Zone};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::refused;
use crate::adapters::sql::rewind::Rewindable;
use crate::{Request, Result};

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
    if let Some(records) = shortcut::run(connection, &name, request, zone).await? {
        return Ok(records);
    }
    let nested = !connection.commits_at_once();
    let table = Table::of(connection, name, request.key_columns()).await?;
    let mut put = Put {
        connection,
        reply,
        body: Rewindable::take(request),
        nested,
        begun: false,
    };
    let outcome = put.write(&table, zone).await;
    let Put { body, begun, .. } = put;
    if outcome.is_err() {
        body.give_back(request);
    }
    match outcome {
        Ok(records) if begun && !nested => connection.commit("COMMIT").await.map(|()| records),
        Err(error) if begun && connection.is_usable() => {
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
    /// Kept until the server has taken a statement, so that the put can follow a failover.
    body: Rewindable,
    /// It is part of a larger transaction.
    nested: bool,
    /// It has a transaction or savepoint of its own. A single statement needs neither.
    begun: bool,
}

impl Put<'_> {
    async fn write(&mut self, table: &Table, zone: Zone) -> Result<u64> {
        let most_bytes = MOST_BYTES.min(self.connection.largest_request());
        let (mut batch, mut number) = (None::<Batch<'_>>, 0);
        while let Some(item) = self.body.next().await {
            number += 1;
            let record = item?.into_record();
            let record = record.map_err(|error| error.with_record(number))?;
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
                let fits = self.connection.check_size("it", size);
                fits.map_err(|error| error.with_record(number))?;
            }
            if !batch.has_room(size) {
                self.send(batch, false).await?;
            }
            batch.push(row, size);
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
        let sql = batch.sql(None);
        let sent = batch.execute(self.connection, &sql, self.begun).await;
        sent.map_err(|error| batch.blame(error))?;
        self.body.forget();
        self.reply.progress();
        batch.advance();
        Ok(())
    }
}
