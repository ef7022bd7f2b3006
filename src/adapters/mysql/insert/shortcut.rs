//! A put of a few records in one round trip, by an earlier description of the table.
//!
//! After an `ALTER TABLE` the server prepares a statement again without a word. So the statement
//! itself insists that each column is still of its family: text, bytes, or numbers and times.
//! That shows no precision, so only integers, text and bytes go this way.

use super::batch::{Batch, Field, MOST_BYTES, insisting, is_unmet, may_be_of_a_row};
use crate::adapters::mysql::name::{Name, Quoted};
use crate::adapters::mysql::reset::Server;
use crate::adapters::mysql::table::Table;
use crate::adapters::mysql::value::{self, Special, Target};
use crate::adapters::mysql::zone::Zone;
use crate::adapters::mysql::{Connection, failure};
use crate::adapters::sql::convert::Kind;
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
    let is_fit = request.key_columns().is_empty()
        && request.metadata().is_empty()
        && !connection.reconfigured;
    let Some(known) = connection.tables.find(name, &[]).filter(|_| is_fit) else {
        return Ok(None);
    };
    let mut body = Rewindable::take(request);
    let most_bytes = MOST_BYTES.min(connection.largest_request());
    let outcome = async {
        // One row is all or nothing with any engine.
        let batch = gather(&known.table, &mut body, most_bytes, zone);
        let batch = batch.filter(|batch| batch.records == 1 || known.is_fresh());
        let guarded = |batch: &Batch<'_>| guarded_row(&batch.sent, &connection.server);
        let Some((row, batch)) = batch.and_then(|batch| Some((guarded(&batch)?, batch))) else {
            return Ok(None);
        };
        let nested = !connection.commits_at_once();
        let Err(error) = batch
            .execute(connection, batch.all(), Some(&row), false)
            .await
        else {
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
        }
        // The long way finds the record that is at fault.
        let goes_again = is_stale || (batch.records > 1 && may_be_of_a_row(&error));
        if goes_again {
            connection.refresh().await?;
        }
        // After a deadlock, another try would commit by itself.
        match goes_again && nested == connection.in_transaction() {
            true => Ok(None),
            false => Err(batch.blame(batch.all(), error)),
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
    let mut batch = Batch::new((table, &[]), 1, next.as_ref()?.columns(), most_bytes).ok()?;
    while let Some(record) = next {
        (batch.fields == *record.columns()).then_some(())?;
        let suits =
            |field: &Field<'_>| suits_family(&record.values()[field.place], &field.column.target);
        let row = batch.convert(1, &record, zone).ok()?;
        (batch.sent.iter().all(suits) && !batch.has_zero_id(&row)).then_some(())?;
        let size = row.iter().map(value::size).sum();
        batch.has_room(size).then(|| batch.push(row, size))?;
        next = body.at_hand()?;
    }
    Some(batch)
}

/// False for the values that another type of the family could round, cut or take in another sense.
fn suits_family(value: &Value, target: &Target) -> bool {
    match (target.kind, &target.special) {
        _ if value.is_null() => true,
        (Kind::Integer { .. }, Special::None | Special::Flag) | (Kind::Binary { .. }, _) => true,
        (Kind::Text { .. }, Special::None | Special::Bounded(_)) => !value
            .as_str()
            .is_some_and(|text| text.ends_with(char::is_whitespace)),
        _ => false,
    }
}

/// A row of parameters, of which one passes through the check of all the columns.
fn guarded_row(fields: &[Field<'_>], server: &Server) -> Option<String> {
    let in_family = |Field { column, .. }: &Field<'_>| {
        let name = Quoted(&column.name);
        match (column.target.kind, &column.target.special) {
            // No expression tells them from bytes.
            (_, Special::Bits(_) | Special::ParsedJson) => None,
            (Kind::Text { .. } | Kind::Json, _) => Some(format!("CHARSET({name}) <> 'binary'")),
            (Kind::Binary { .. }, _) => Some(format!(
                "CHARSET({name}) = 'binary' AND COERCIBILITY({name}) = 2"
            )),
            _ => Some(format!("COERCIBILITY({name}) > 2")),
        }
    };
    let conditions: Vec<_> = fields.iter().map(in_family).collect::<Option<_>>()?;
    let guarded = format!("IF({}, ?, NULL)", insisting(&conditions.join(" AND ")));
    // `IF` leaves the values of these as they are. MySQL would take text as being in the column's
    // character set already.
    let carries = |field: &Field<'_>| match field.column.target.kind {
        Kind::Integer { .. } => true,
        Kind::Text { .. } => server.is_mariadb(),
        _ => false,
    };
    let mut row = vec!["?"; fields.len()];
    row[fields.iter().position(carries)?] = &guarded;
    Some(format!("({})", row.join(",")))
}
