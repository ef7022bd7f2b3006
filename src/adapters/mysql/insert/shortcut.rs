//! A put of a few records in one round trip, by an earlier description of the table.
//!
//! After an `ALTER TABLE` the server prepares a statement again without a word. So the statement
//! itself insists that each column is still of its family: text, bytes, or numbers and times.
//! Within a family, a value is converted alike for every type, or else refused by the server.

use std::borrow::Cow;

use super::batch::{Batch, MOST_BYTES, insisting, is_unmet};
use crate::adapters::mysql::name::{Name, Quoted};
use crate::adapters::mysql::reset::Server;
use crate::adapters::mysql::table::{Column, Table};
use crate::adapters::mysql::value::{self, Kind, Zone};
use crate::adapters::mysql::{Connection, failure};
use crate::adapters::sql::convert::year_first;
use crate::adapters::sql::rewind::Rewindable;
use crate::{ErrorKind, Request, Result, Value};

/// MariaDB's code and MySQL's.
const COLUMN_IS_GENERATED: [u16; 2] = [1906, 3105];

/// Gives the number of records, or `None` if nothing is stored and the put is to go the long way.
pub(super) async fn run(
    connection: &mut Connection,
    name: &Name,
    request: &mut Request,
    zone: Zone,
) -> Result<Option<u64>> {
    // A statement cannot insist on the index that a key needs.
    let is_fit = request.key_columns().is_empty() && !connection.reconfigured;
    let Some(known) = connection.tables.find(name, &[]).filter(|_| is_fit) else {
        return Ok(None);
    };
    let mut body = Rewindable::take(request);
    let most_bytes = MOST_BYTES.min(connection.largest_request());
    let outcome = async {
        // One row is all or nothing with any engine.
        let batch = gather(&known.table, &mut body, most_bytes, zone);
        let batch = batch.filter(|batch| batch.records == 1 || known.is_fresh());
        let guarded = |batch: &Batch<'_>| guarded_row(&batch.columns, &connection.server);
        let Some((row, mut batch)) = batch.and_then(|batch| Some((guarded(&batch)?, batch))) else {
            return Ok(None);
        };
        let (sql, nested) = (batch.sql(Some(&row)), !connection.commits_at_once());
        let Err(error) = batch.execute(connection, &sql, false).await else {
            return Ok(Some(batch.records as u64));
        };
        if error.kind() != ErrorKind::Request {
            return Err(error);
        }
        // Neither shows in the shape. The check of a column needs the right to read it.
        let is_unseen = |code| failure::is_denied(code) || COLUMN_IS_GENERATED.contains(&code);
        let is_stale = is_unmet(&error)
            || failure::code(&error).is_some_and(is_unseen)
            || !known.holds(connection).await?;
        if is_stale || !known.is_fresh() {
            connection.tables.forget(name, &[]);
            connection.refresh().await?;
        }
        // After a deadlock, another try would commit by itself.
        match is_stale && nested == connection.in_transaction() {
            true => Ok(None),
            false => Err(batch.blame(error)),
        }
    };
    let outcome = outcome.await;
    if !matches!(outcome, Ok(Some(_))) {
        body.give_back(request);
    }
    outcome
}

/// The whole body, if it is at hand and fits one statement.
fn gather<'a>(
    table: &'a Table,
    body: &mut Rewindable,
    most_bytes: usize,
    zone: Zone,
) -> Option<Batch<'a>> {
    let mut next = body.at_hand()?;
    let mut batch = Batch::new(table, 1, next.as_ref()?.columns(), most_bytes).ok()?;
    while let Some(record) = next {
        let is_alike = (record.iter().zip(&batch.columns))
            .all(|((_, value), column)| suits_family(value, column.kind));
        (is_alike && batch.fields == *record.columns()).then_some(())?;
        let row = batch.convert(1, record, zone).ok()?;
        let size = row.iter().map(value::size).sum();
        batch.has_room(size).then(|| batch.push(row, size))?;
        next = body.at_hand()?;
    }
    Some(batch)
}

/// False for the values that another type of the family would take in another sense.
fn suits_family(value: &Value, kind: Kind) -> bool {
    let (Value::Text(text) | Value::Time(text)) = value else {
        return true;
    };
    match kind {
        Kind::Token => !text.is_empty(),
        Kind::Text | Kind::Binary | Kind::Geometry | Kind::Date | Kind::DateTime => true,
        _ => matches!(year_first(text), Ok(Cow::Borrowed(_))),
    }
}

/// A row of parameters, of which one passes through the check of all the columns.
fn guarded_row(columns: &[&Column], server: &Server) -> Option<String> {
    let in_family = |column: &&Column| {
        let name = Quoted(&column.name);
        match column.kind {
            Kind::Text | Kind::Token => Some(format!("CHARSET({name}) <> 'binary'")),
            Kind::Binary | Kind::Geometry => Some(format!(
                "CHARSET({name}) = 'binary' AND COERCIBILITY({name}) = 2"
            )),
            // No expression tells them from bytes.
            Kind::Bit | Kind::Json => None,
            _ => Some(format!("COERCIBILITY({name}) > 2")),
        }
    };
    let conditions: Vec<_> = columns.iter().map(in_family).collect::<Option<_>>()?;
    let guarded = format!("IF({}, ?, NULL)", insisting(&conditions.join(" AND ")));
    // `IF` leaves the values of these as they are. MySQL would take text as being in the column's
    // character set already.
    let carries = |column: &&Column| {
        column.kind == Kind::Integer || (column.kind == Kind::Text && server.is_mariadb())
    };
    let mut row = vec!["?"; columns.len()];
    row[columns.iter().position(carries)?] = &guarded;
    Some(format!("({})", row.join(",")))
}
