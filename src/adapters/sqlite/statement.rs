//! One statement with its arguments, and the stream of its rows.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::Either;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Row, Statement};
use tokio::sync::mpsc;

use super::column::{self, Meaning};
use super::connection::{Connection, WriteTurn};
use super::control::Control;
use super::error::{blame, convert};
use super::size::{self, ValueLimit};
use super::value::{self, BATCH_BYTES};
use crate::adapter::ReplyWriter;
use crate::adapters::lock;
use crate::adapters::sql::{refused, wrong_statement};
use crate::{Columns, ErrorKind, Record, Request, Result, Value};

/// Rows that come slowly are passed on this often, so that they count as progress.
const BATCH_TIME: Duration = Duration::from_millis(10);

/// Runs a get, or with a turn the put of a statement.
pub(super) async fn run(
    connection: &Connection,
    request: &Request,
    reply: &ReplyWriter,
    turn: Option<WriteTurn>,
) -> Result<()> {
    let (sql, arguments) = (checked(request.what())?, request.arguments().to_vec());
    let is_put = turn.is_some();
    // Kept open here, so that a reply of one batch wakes this task only once.
    let (sender, mut batches) = mpsc::channel(1);
    let mut outbox = RowBatcher {
        sender: sender.clone(),
        records: Vec::new(),
        has_sent: false,
    };
    let renewal = connection.renewal.clone();
    let mut call = connection.submit(move |driver, control| {
        if let Some(turn) = &turn {
            control.set_patience(turn.patience);
        }
        let outcome = loop {
            let prepared = renewal.prepare(driver, control);
            let outcome =
                prepared.and_then(|()| attempt(driver, control, &sql, &arguments, &mut outbox));
            if outcome.is_ok() || outbox.has_sent || !control.missed_counters() {
                break outcome;
            }
            outbox.records.clear();
        };
        (outbox.records, outcome)
    });
    let (last, outcome) = loop {
        let event = poll_fn(|cx| match batches.poll_recv(cx) {
            Poll::Ready(Some(batch)) => Poll::Ready(Either::Left(batch)),
            _ => Pin::new(&mut call).poll(cx).map(Either::Right),
        });
        match event.await {
            Either::Left(batch) => send_all(reply, batch).await,
            Either::Right(end) => break end,
        }
    };
    send_all(reply, batches.try_recv().unwrap_or_default()).await;
    send_all(reply, last).await;
    let rows = outcome?;
    if is_put || rows > 0 {
        reply.set_rows_affected(rows);
    }
    Ok(())
}

/// Gives the rows affected.
fn attempt(
    driver: &rusqlite::Connection,
    control: &Control,
    sql: &str,
    arguments: &[Value],
    outbox: &mut RowBatcher,
) -> Result<u64> {
    let before = driver.total_changes();
    let outcome = patiently(driver, control, || {
        with_statement(driver, sql, |statement| {
            bind(statement, arguments)?;
            let _limit = ValueLimit::set(driver, statement.column_count())?;
            outbox.fill(statement, control)
        })
    });
    // `changes` still tells of an earlier statement if this one was of a kind that has none.
    match (outcome, driver.total_changes() != before) {
        (Ok(()), changed) => Ok(if changed { driver.changes() } else { 0 }),
        (Err(error), true) => Err(error.with_retry_safe(false)),
        (Err(error), false) => Err(error),
    }
}

async fn send_all(reply: &ReplyWriter, records: Vec<Record>) {
    for record in records {
        reply.send(record).await;
    }
}

/// Runs one entry of `on_connect`, which may hold several statements.
pub(super) async fn execute(connection: &Connection, script: &str) -> Result<()> {
    let script = checked(script)?;
    lock(&connection.renewal.on_connect).push(script.clone());
    let call = connection.submit(move |driver, control| run_script(driver, control, &script));
    call.await
}

/// Runs a statement, and drops its rows.
pub(super) async fn run_raw(connection: &Connection, sql: &str) -> Result<()> {
    let (sql, renewal) = (checked(sql)?, connection.renewal.clone());
    let call = connection.submit(move |driver, control| {
        control.need_counters();
        renewal.prepare(driver, control)?;
        run_script(driver, control, &sql)
    });
    call.await
}

pub(super) fn run_script(
    driver: &rusqlite::Connection,
    control: &Control,
    script: &str,
) -> Result<()> {
    let mut statements = Batch::new(driver, script);
    while let Some(mut statement) = statements.next().map_err(convert)? {
        bind(&mut statement, &[])?;
        patiently(driver, control, || {
            let mut rows = statement.raw_query();
            while rows.next().map_err(convert)?.is_some() {}
            Ok(())
        })?;
    }
    Ok(())
}

/// SQLite would stop reading at a NUL, and run a `DELETE` without its `WHERE`.
fn checked(sql: &str) -> Result<String> {
    match sql.contains('\0') {
        true => Err(wrong_statement("the statement holds a NUL character")),
        false => Ok(sql.trim_end_matches([';', ' ', '\t', '\r', '\n']).into()),
    }
}

/// A change of journal mode fails as busy without asking the busy handler. Outside a transaction
/// such a statement has done nothing, so it can wait here instead.
fn patiently(
    driver: &rusqlite::Connection,
    control: &Control,
    mut attempt: impl FnMut() -> Result<()>,
) -> Result<()> {
    let (since, mut tries) = (Instant::now(), 0_i32);
    loop {
        let outcome = attempt();
        let busy = matches!(&outcome, Err(error) if error.kind() == ErrorKind::Timeout);
        if !(busy && driver.is_autocommit() && control.pause(since, tries)) {
            return outcome;
        }
        tries = tries.saturating_add(1);
    }
}

fn with_statement(
    driver: &rusqlite::Connection,
    sql: &str,
    work: impl FnOnce(&mut Statement<'_>) -> Result<()>,
) -> Result<()> {
    let unprepared = |error| blame(driver, sql, convert(error));
    let work =
        |statement: &mut Statement<'_>| work(statement).map_err(|error| blame(driver, sql, error));
    if !sql.contains(';') {
        return work(&mut *driver.prepare_cached(sql).map_err(unprepared)?);
    }
    // The driver's own check for a second statement recurses once for each that follows.
    let mut statements = Batch::new(driver, sql);
    let first = statements.next().map_err(unprepared)?;
    let mut first = first.ok_or_else(|| convert(rusqlite::Error::Empty))?;
    match statements.next() {
        Ok(None) => work(&mut first),
        _ => Err(wrong_statement(
            "a get or put runs one statement, and more follows this one; send each by itself",
        )),
    }
}

/// To SQLite `$2` is a name like any other, which it numbers by first appearance.
fn bind(statement: &mut Statement<'_>, arguments: &[Value]) -> Result<()> {
    let count = statement.parameter_count();
    let mut numbers = Vec::with_capacity(count);
    for index in 1..=count {
        let name = statement.parameter_name(index).unwrap_or("");
        let digits = name.strip_prefix('$').unwrap_or("");
        if digits.starts_with(|first: char| first.is_ascii_digit()) {
            let number = digits.parse::<usize>().ok().filter(|number| *number > 0);
            numbers.push(number.ok_or_else(|| {
                wrong_statement(
                    "parameters are `$1`, `$2` and so on; to cast one, write `CAST($1 AS …)`",
                )
            })?);
        }
    }
    if numbers.is_empty() {
        numbers.extend(1..=count);
    } else if numbers.len() < count {
        return Err(wrong_statement(
            "the statement mixes `$1` with another kind of parameter; use one kind",
        ));
    }
    let (wanted, given) = (numbers.iter().max().copied().unwrap_or(0), arguments.len());
    if wanted != given {
        let plural = if wanted == 1 { "" } else { "s" };
        return Err(wrong_statement(format!(
            "the statement takes {wanted} argument{plural}, but got {given}"
        )));
    }
    (1_usize..).zip(numbers).try_for_each(|(index, number)| {
        let value = value::untyped(&arguments[number - 1])
            .map_err(|fault| refused(format!("argument {number}: {fault}")))?;
        statement.raw_bind_parameter(index, value).map_err(convert)
    })
}

/// Gathers rows into batches. The last batch is left in `records`, to travel with the outcome.
struct RowBatcher {
    sender: mpsc::Sender<Vec<Record>>,
    records: Vec<Record>,
    has_sent: bool,
}

impl RowBatcher {
    fn fill(&mut self, statement: &mut Statement<'_>, control: &Control) -> Result<()> {
        // A statement with `RETURNING` has made all its changes by its first row, and would commit
        // them when it is left.
        let give_up = |error| {
            control.refuse_commits();
            error
        };
        let mut rows = statement.raw_query();
        let (mut shape, mut weight, mut since) = (None::<Shape>, 0, Instant::now());
        while let Some(row) = rows.next().map_err(convert)? {
            // Not before the first row: the first step prepares again after a schema change.
            let shape = match &mut shape {
                Some(shape) => shape,
                None => shape.insert(Shape::of(row.as_ref()).map_err(give_up)?),
            };
            let record = shape.read(row).map_err(give_up)?;
            weight += value::weight(record.values());
            self.records.push(record);
            if weight >= BATCH_BYTES || since.elapsed() >= BATCH_TIME {
                self.has_sent = true;
                let sent = self.sender.blocking_send(std::mem::take(&mut self.records));
                sent.map_err(|_| give_up(refused("the reply was dropped")))?;
                (weight, since) = (0, Instant::now());
            }
        }
        Ok(())
    }
}

struct Shape {
    columns: Columns,
    meanings: Vec<Meaning>,
}

impl Shape {
    fn of(statement: &Statement<'_>) -> Result<Self> {
        let columns = column::of_statement(statement).map_err(convert)?;
        let meaning = |column: &rusqlite::Column<'_>| Meaning::of(column.decl_type().unwrap_or(""));
        let meanings = Vec::from_iter(columns.iter().map(meaning));
        let notations = meanings.iter().map(|meaning| match meaning {
            Meaning::Json => crate::Notation::Document,
            _ => crate::Notation::Verbatim,
        });
        let names = Columns::from_iter(columns.iter().map(|column| column.name()));
        Ok(Self {
            columns: names.with_notations(notations),
            meanings,
        })
    }

    fn read(&self, row: &Row<'_>) -> Result<Record> {
        let (mut values, mut size) = (Vec::with_capacity(self.meanings.len()), 0);
        for (index, (meaning, name)) in self.meanings.iter().zip(self.columns.names()).enumerate() {
            let stored = row.get_ref(index).map_err(convert)?;
            size::count(&mut size, stored)?;
            values.push(value::read(stored, *meaning).map_err(|_| {
                refused(format!(
                    "column `{}` holds text that is not UTF-8; select it with `CAST(… AS BLOB)`",
                    name.escape_debug()
                ))
            })?);
        }
        Ok(Record::from_columns(self.columns.clone(), values))
    }
}
