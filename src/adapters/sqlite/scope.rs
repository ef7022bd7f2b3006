//! A scope's transaction. It has the write lock and the pool's turn from its beginning, so scopes
//! that read and then write follow one another and none fails half way.

use rusqlite::{ErrorCode, TransactionState};

use super::Sqlite;
use super::connection::Connection;
use super::control::Scoped;
use super::error::{LOCKED, convert};
use crate::adapter::{Transact, TransactionOptions};
use crate::adapters::sql::Step;
use crate::{Error, ErrorKind, Result};

/// Says whether it has the write lock. A connection that may not write needs none.
fn begin(driver: &mut rusqlite::Connection) -> rusqlite::Result<bool> {
    match driver.execute_batch("BEGIN IMMEDIATE") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::ReadOnly) => {
            driver.execute_batch("BEGIN")?;
        }
        outcome => outcome?,
    }
    Ok(driver.transaction_state(Some("main"))? == TransactionState::Write)
}

/// Takes no lock until a statement needs one.
pub(super) async fn begin_deferred(connection: &mut Connection) -> Result<()> {
    let renewal = connection.renewal.clone();
    let call = connection.submit(move |driver, control| {
        control.need_counters();
        renewal.prepare(driver, control)?;
        driver.execute_batch("BEGIN DEFERRED").map_err(convert)?;
        control.set_scoped(Scoped::Open { marked: false });
        Ok(())
    });
    call.await
}

fn commit(driver: &rusqlite::Connection) -> Result<()> {
    let committed = driver.execute_batch("COMMIT").map_err(convert);
    committed.map_err(|error| match error.kind() {
        // A timeout would leave the outcome in doubt, and this one is certain.
        ErrorKind::Timeout => Error::new(ErrorKind::Overloaded, LOCKED).with_source(error),
        _ => error,
    })
}

/// Commits if asked to, rolls back whatever is open after that, and passes the turn on.
async fn end(connection: &mut Connection, commits: bool) -> Result<()> {
    let turn = connection.scope_turn.take();
    let call = connection.submit(move |driver, control| {
        let whole = control.check_scope();
        control.set_scoped(Scoped::No);
        let committed = match commits {
            true => whole.and_then(|()| commit(driver)),
            false => Ok(()),
        };
        let ended = match driver.is_autocommit() {
            true => Ok(()),
            false => driver.execute_batch("ROLLBACK").map_err(convert),
        };
        drop(turn);
        committed.and(ended)
    });
    call.await
}

impl Transact<Connection> for Sqlite {
    fn begin<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async {
            let turn = connection.turn().await?;
            let renewal = connection.renewal.clone();
            let call = connection.submit(move |driver, control| {
                control.need_counters();
                renewal.prepare(driver, control)?;
                control.set_patience(turn.patience);
                let begun = control.with_our_handler(driver, begin).map_err(convert)?;
                let writes = begun.map_err(convert)?;
                control.set_scoped(Scoped::Open { marked: false });
                Result::<_>::Ok(writes.then_some(turn))
            });
            connection.scope_turn = call.await?;
            Ok(())
        })
    }

    /// Each transaction here is serializable.
    fn begin_with<'a>(
        &'a self,
        connection: &'a mut Connection,
        options: &'a TransactionOptions,
    ) -> Step<'a> {
        Box::pin(async {
            if !options.settings.is_empty() {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "SQLite has no settings for a transaction",
                )
                .into());
            }
            if options.read_only {
                // Like any pragma, it has the connection reset.
                connection
                    .submit_renewed(|driver, _| driver.execute_batch("PRAGMA query_only = on"))
                    .await
                    .map_err(convert)?;
            }
            self.begin(connection).await
        })
    }

    fn commit<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async { Ok(end(connection, true).await?) })
    }

    fn rollback<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async { Ok(end(connection, false).await?) })
    }

    fn mark<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        let call = connection.submit(|driver, control| {
            control.check_scope()?;
            let sql = match control.scoped() {
                Scoped::Open { marked: true } => "RELEASE tollgate_mark; SAVEPOINT tollgate_mark",
                _ => "SAVEPOINT tollgate_mark",
            };
            control.set_scoped(Scoped::Open { marked: true });
            driver.execute_batch(sql).map_err(convert)
        });
        Box::pin(async { Ok(call.await?) })
    }

    fn undo<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        let call = connection.submit(|driver, control| {
            control.check_scope()?;
            let undone = driver.execute_batch("ROLLBACK TO tollgate_mark");
            undone.map_err(convert)
        });
        Box::pin(async { Ok(call.await?) })
    }
}
