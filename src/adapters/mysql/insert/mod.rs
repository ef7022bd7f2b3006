//! A put of records: inserts of many rows each, all or nothing.

mod batch;
mod shortcut;

use self::batch::{Batch, MOST_BYTES, may_be_of_a_row};
use super::Connection;
use super::name::{Literal, Name};
use super::table::Table;
use super::value::{self, text};
use super::zone::Zone;
use crate::adapter::ReplyWriter;
use crate::adapters::sql::rewind::Rewindable;
use crate::adapters::sql::{Asked, Options, refused};
use crate::{Error, Request, Result};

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
    let options = Options::of(request)?;
    let zone = connection.admit().await?;
    if let Some(records) = shortcut::run(connection, &name, request, zone).await? {
        return Ok(records);
    }
    let nested = !connection.commits_at_once();
    let table = Table::of(connection, name, request.key_columns()).await?;
    let asked = options.for_columns(&table.name, table.names())?;
    let mut put = Put {
        connection,
        reply,
        body: Rewindable::take(request),
        nested,
        begun: false,
        mode: None,
    };
    let outcome = put.write((&table, &asked), zone).await;
    put.restore_mode().await;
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
    /// If it has changed `sql_mode`: the one before, and whether the session was changed already.
    mode: Option<(String, bool)>,
}

impl Put<'_> {
    async fn write(&mut self, table: (&Table, &[Asked]), zone: Zone) -> Result<u64> {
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
            let row = batch.convert(number, &record, zone)?;
            if self.mode.is_none() && batch.has_zero_id(&row) {
                self.keep_zeros().await?;
            }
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
        if !is_last {
            self.begin().await?;
        }
        if let Err(error) = batch
            .execute(self.connection, batch.all(), None, self.begun)
            .await
        {
            return Err(Box::pin(self.find_refused(batch, error))
                .await
                .unwrap_or_else(|other| other));
        }
        self.body.forget();
        self.reply.progress();
        batch.advance();
        Ok(())
    }

    async fn begin(&mut self) -> Result<()> {
        if !self.begun {
            let begin = match self.nested {
                true => "SAVEPOINT tollgate_put",
                false => "START TRANSACTION",
            };
            self.connection.sets(begin).await?;
            self.begun = true;
        }
        Ok(())
    }

    /// The error of a batch, with the record that has caused it. The server names none, so halves
    /// of the batch are sent again, to be rolled back with the rest of the put.
    async fn find_refused(&mut self, batch: &Batch<'_>, error: Error) -> Result<Error> {
        if batch.records > 1 && may_be_of_a_row(&error) {
            self.begin().await?;
            let mut left = batch.all();
            while !left.is_empty() {
                let half = left.start..left.start + left.len().div_ceil(2);
                match batch
                    .execute(self.connection, half.clone(), None, true)
                    .await
                {
                    Ok(()) => left.start = half.end,
                    Err(other) if !may_be_of_a_row(&other) => return Err(other),
                    Err(own) if half.len() == 1 => return Ok(batch.blame(half, own)),
                    Err(_) => left = half,
                }
            }
        }
        Ok(batch.blame(batch.all(), error))
    }

    /// Only for this put: in a caller's own statements, a zero still asks for the next number.
    async fn keep_zeros(&mut self) -> Result<()> {
        let was_changed = std::mem::replace(&mut self.connection.changed, true);
        let sql = "SELECT @@sql_mode; \
            SET sql_mode = TRIM(LEADING ',' FROM CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO'))";
        let sets = self.connection.sets(sql).await?;
        self.mode = (sets.iter().flatten().next()).map(|row| (text(row, 0), was_changed));
        Ok(())
    }

    /// If this fails the session counts as changed, and is reset.
    async fn restore_mode(&mut self) {
        if let Some((mode, was_changed)) = self.mode.take()
            && self.connection.is_usable()
        {
            let sql = format!("SET sql_mode = {}", Literal(&mode));
            self.connection.changed = self.connection.sets(&sql).await.is_err() || was_changed;
        }
    }
}
