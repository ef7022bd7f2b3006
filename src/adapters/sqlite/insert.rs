//! A put of records: one transaction, its own or a scope's, fed in batches.

use std::iter;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};
use rusqlite::{CachedStatement, Transaction, TransactionBehavior, params_from_iter};
use tokio::sync::mpsc;

use super::column::Column;
use super::connection::Connection;
use super::control::{Control, Scoped};
use super::error::{blame, convert};
use super::time_key::TimeKey;
use super::value::{self, BATCH_BYTES, Cell};
use crate::adapter::ReplyWriter;
use crate::adapters::sql::{
    Asked, NULL_IN_KEY, Options, Table, check_fields, find_column, quoted_list, refused,
    upsert_clause,
};
use crate::{Body, Columns, Item, Record, Request, Result};

struct Batch {
    records: Vec<Record>,
    /// Only this commits. A feed that just stops has failed or been cancelled.
    last: bool,
}

pub(super) async fn run(
    connection: &Connection,
    request: &Request,
    mut body: Body,
    reply: &ReplyWriter,
) -> Result<()> {
    let (table, key) = (
        Table::parse(request.what())?,
        request.key_columns().to_vec(),
    );
    let options = Options::of(request)?;
    if !request.arguments().is_empty() {
        return Err(refused("a put of records takes no arguments"));
    }
    // Read before the lock is taken, so that a small put never holds it while its body is slow.
    let first = next_batch(&mut body).await?;
    let mut ended = first.last;
    let turn = connection.turn().await?;
    let (sender, mut receiver) = mpsc::channel(1);
    let renewal = connection.renewal.clone();
    let call = connection.submit(move |driver, control| {
        // Only the first batch is kept for another attempt.
        let first = Rc::new(first);
        if !first.last {
            control.need_counters();
        }
        let outcome = loop {
            control.set_patience(turn.patience);
            renewal.prepare(driver, control)?;
            let rest = iter::from_fn(|| receiver.blocking_recv().map(Rc::new));
            let batches = iter::once(first.clone()).chain(rest);
            let outcome = control.with_our_handler(driver, |driver| {
                store(driver, control, &table, (&key, &options), batches)
            });
            if matches!(outcome, Ok(Ok(_))) || !control.missed_counters() {
                break outcome;
            }
        };
        drop(turn);
        outcome.map_err(convert)?
    });
    let feed = pin!(async move {
        while !ended {
            let batch = next_batch(&mut body).await?;
            ended = batch.last;
            ended |= sender.send(batch).await.is_err();
        }
        Result::<()>::Ok(())
    });
    let rows = match select(call, feed).await {
        Either::Left((stored, _)) => stored?,
        Either::Right((fed, call)) => {
            // Even when the body failed: its error is returned only after the rollback.
            let stored = call.await;
            fed.and(stored)?
        }
    };
    reply.set_rows_affected(rows);
    Ok(())
}

async fn next_batch(body: &mut Body) -> Result<Batch> {
    let (mut records, mut weight, mut last) = (Vec::new(), 0, false);
    while weight < BATCH_BYTES && !last {
        match body.next().await.transpose()? {
            Some(Item::Bytes(_)) => {
                return Err(refused(
                    "a table takes records, not bytes; pass bytes as a field or as an argument",
                ));
            }
            Some(item) => {
                let record = item.into_record()?;
                weight += value::weight(record.values());
                records.push(record);
            }
            None => last = true,
        }
    }
    Ok(Batch { records, last })
}

fn store(
    driver: &rusqlite::Connection,
    control: &Control,
    table: &Table,
    asks: (&[String], &Options),
    batches: impl Iterator<Item = Rc<Batch>>,
) -> Result<u64> {
    let begin = || Transaction::new_unchecked(driver, TransactionBehavior::Immediate);
    let own = (control.scoped() == Scoped::No).then(begin);
    let own = own.transpose().map_err(convert)?;
    // With the write lock held, SQLite waits only to spill its cache past a reader, and does
    // without if it may not wait. That reader may be the very get that feeds this put.
    control.set_patience(Duration::ZERO);
    let target = Target::look_up(driver, table, asks)?;
    let (mut insert, mut number, mut rows) = (None::<Insert<'_>>, 0, 0);
    for batch in batches {
        for record in &batch.records {
            number += 1;
            let fitting = insert.take().filter(|one| one.fields == *record.columns());
            let fitting = match fitting {
                Some(fitting) => fitting,
                None => target.prepare(driver, number, record.columns())?,
            };
            let fitting = insert.insert(fitting);
            let stored = fitting.run(number, record);
            rows += stored.map_err(|error| blame(driver, &fitting.sql, error))?;
        }
        if batch.last {
            drop(insert);
            control.set_patience(control.busy_timeout());
            own.map_or(Ok(()), Transaction::commit).map_err(convert)?;
            return Ok(rows);
        }
    }
    Err(refused("the records broke off before their end"))
}

struct Target<'a> {
    table: &'a Table,
    columns: Vec<Column>,
    /// For each column.
    asked: Vec<Asked>,
    /// As the table spells it.
    key: Vec<String>,
}

impl<'a> Target<'a> {
    fn look_up(
        driver: &rusqlite::Connection,
        table: &'a Table,
        (key, options): (&[String], &Options),
    ) -> Result<Self> {
        let columns = Column::all_of(driver, table).map_err(convert)?;
        if columns.is_empty() {
            return Err(refused(format!("no such table: {table}")));
        }
        let names = columns.iter().map(|one| one.name.as_str());
        let mut target = Self {
            table,
            asked: options.for_columns(table, names)?,
            columns,
            key: Vec::new(),
        };
        for name in key {
            let column = target.column(name);
            let column = column.map_err(|fault| refused(format!("the key: {fault}")))?;
            target.key.push(target.columns[column].name.clone());
        }
        Ok(target)
    }

    fn column(&self, name: &str) -> Result<usize, String> {
        find_column(
            self.table,
            self.columns.iter().map(|one| one.name.as_str()),
            name,
        )
    }

    fn prepare(
        &'a self,
        driver: &'a rusqlite::Connection,
        number: u64,
        fields: &Columns,
    ) -> Result<Insert<'a>> {
        let places: Result<Vec<_>, _> = fields.names().iter().map(|f| self.column(f)).collect();
        let places = places.map_err(|fault| refused(fault).with_record(number))?;
        let all: Vec<_> = places
            .iter()
            .map(|at| self.columns[*at].name.clone())
            .collect();
        check_fields(number, &all, &self.key)?;
        let stored = places.into_iter().enumerate().map(|(place, at)| Field {
            place,
            column: &self.columns[at],
            asked: self.asked[at],
            is_key: self.key.contains(&self.columns[at].name),
        });
        let stored = Vec::from_iter(stored.filter(|field| !field.column.generated));
        let names: Vec<_> = stored
            .iter()
            .map(|field| field.column.name.clone())
            .collect();
        let sql = match names.len() {
            0 => format!("INSERT INTO {} DEFAULT VALUES", self.table),
            count => format!(
                "INSERT INTO {} ({}) VALUES ({}){}",
                self.table,
                quoted_list(&names),
                vec!["?"; count].join(", "),
                upsert_clause(&names, &self.key),
            ),
        };
        let key = stored.iter().enumerate().filter(|(_, field)| field.is_key);
        let key = Vec::from_iter(key.map(|(place, field)| (place, field.column)));
        Ok(Insert {
            statement: (driver.prepare_cached(&sql))
                .map_err(|error| blame(driver, &sql, convert(error)))?,
            time_key: TimeKey::of(driver, self.table, &key).map_err(convert)?,
            sql,
            fields: fields.clone(),
            stored,
        })
    }
}

/// The statement for records with these fields.
struct Insert<'a> {
    statement: CachedStatement<'a>,
    time_key: Option<TimeKey<'a>>,
    sql: String,
    fields: Columns,
    stored: Vec<Field<'a>>,
}

struct Field<'a> {
    /// Among the record's fields.
    place: usize,
    column: &'a Column,
    asked: Asked,
    is_key: bool,
}

impl Insert<'_> {
    fn run(&mut self, number: u64, record: &Record) -> Result<u64> {
        let failed = |error| convert(error).with_record(number);
        let mut row = Vec::with_capacity(self.stored.len());
        for field in &self.stored {
            let Field { place, column, .. } = *field;
            let refuse = |reason: String| {
                refused(reason)
                    .with_record(number)
                    .with_column(&column.name)
            };
            let reading = field.asked.reading(record.columns().notation(place));
            let value =
                value::typed(&record.values()[place], column, reading).map_err(|fault| {
                    refuse(format!(
                        "declared as {}: {fault}",
                        column.declared.escape_debug()
                    ))
                })?;
            if field.is_key && matches!(value, Cell::Null) {
                return Err(refuse(NULL_IN_KEY.into()));
            }
            row.push(value);
        }
        if let Some(key) = &mut self.time_key {
            key.respell(&mut row).map_err(failed)?;
        }
        Ok((self.statement.execute(params_from_iter(row))).map_err(failed)? as u64)
    }
}
