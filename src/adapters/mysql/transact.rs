//! A scope's transaction.
//!
//! The server can end one by itself, by a rollback after a deadlock or by a commit before DDL, and
//! then takes `COMMIT` and `ROLLBACK` without a word. So each begins with a savepoint, which lasts
//! exactly as long as it does, and is released just ahead of either.

use mysql_async::prelude::Queryable;

use super::failure::{self, COMMIT_IN_DOUBT, DEADLOCK};
use super::name::{Literal, Quoted};
use super::value::text;
use super::{Connection, MySql};
use crate::adapter::{Transact, TransactionOptions};
use crate::adapters::sql::Step;
use crate::{Cause, Error, ErrorKind, Result};

const NO_SUCH_SAVEPOINT: u16 = 1305;

/// MySQL's, for one that the transaction created and one that it dropped.
const TEMPORARY_TABLE_WARNINGS: [&str; 2] = ["1751", "1752"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    None,
    Open,
    /// By the server, all of it.
    RolledBack,
    /// Some of its work may be committed.
    InDoubt,
}

impl Scope {
    /// Notes whether the transaction `goes_on` after a statement that cannot commit was refused.
    pub(super) fn after_refusal(&mut self, error: Error, goes_on: bool) -> Error {
        if *self != Self::Open || goes_on {
            return error;
        }
        *self = Self::RolledBack;
        let reason = error.reason().to_owned();
        error.with_reason(reason + "; the server has rolled the whole transaction back")
    }
}

/// The statements that begin a transaction with these options. A setting is a user's variable.
pub(crate) fn begin_statement(options: &TransactionOptions) -> Result<String> {
    let level = options
        .isolation
        .map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level}; "));
    let mut sql = level.unwrap_or_default() + "START TRANSACTION";
    sql.extend(options.read_only.then_some(" READ ONLY"));
    for (name, value) in &options.settings {
        sql += &format!("; SET @{} = {}", Quoted(name), Literal(value));
    }
    Ok(sql)
}

fn in_doubt(kind: ErrorKind) -> Error {
    let message = "the scope's transaction was ended from inside, as DDL or a COMMIT in a \
        procedure or through the driver does, so its work up to then may be committed";
    Error::new(kind, message).with_retry_safe(false)
}

impl Connection {
    /// Catches up with what the holder of the driver has done.
    async fn follow_scope(&mut self) -> Result<()> {
        let is_quiet = self.is_quiet();
        if self.scope != Scope::Open || (is_quiet && self.in_transaction() && !self.had_guest) {
            return Ok(());
        }
        let error = match is_quiet || self.had_guest {
            true => self.last_error().await?,
            false => None,
        };
        self.refresh().await?;
        self.scope = match error {
            _ if self.in_transaction() => Scope::Open,
            Some((DEADLOCK, _)) => Scope::RolledBack,
            _ => Scope::InDoubt,
        };
        Ok(())
    }

    /// Fails unless the scope's transaction goes on. A further statement would commit at once.
    pub(super) async fn check_scope(&mut self) -> Result<()> {
        self.follow_scope().await?;
        match self.scope {
            Scope::None | Scope::Open => Ok(()),
            Scope::RolledBack => Err(Error::new(
                ErrorKind::Overloaded,
                "the server has rolled the transaction back, after a deadlock or a like conflict",
            )
            .with_cause(Cause::Deadlock)),
            Scope::InDoubt => Err(in_doubt(ErrorKind::Request)),
        }
    }

    /// Lifts the doubt about a statement that runs others, if the transaction has outlasted it.
    pub(super) async fn check_scope_after(&mut self, outcome: &Result<u64>) -> Result<()> {
        if outcome.is_err() {
            self.refresh().await?;
        }
        match outcome {
            _ if self.in_transaction() => self.scope = Scope::Open,
            Ok(_) => return Err(in_doubt(ErrorKind::Request)),
            Err(error) => {
                let message = format!(
                    "{}; the scope's transaction has ended, and the procedure may have \
                     committed it before that",
                    error.reason()
                );
                return Err(error.clone().with_reason(message).with_retry_safe(false));
            }
        }
        Ok(())
    }

    /// Runs statements that end in `COMMIT`.
    pub(super) async fn commit(&mut self, sql: &str) -> Result<()> {
        let Err(error) = self.conn.query_drop(sql).await else {
            return Ok(());
        };
        let error = self.failure(ErrorKind::OutcomeUnknown, error);
        Err(match failure::report(&error) {
            // A cluster finds conflicts only now.
            Some(report) if matches!(report.code, DEADLOCK | 3101 | NO_SUCH_SAVEPOINT) => error,
            Some(report) if failure::is_read_only(report.code, &report.message) => error,
            _ if error.kind() == ErrorKind::OutcomeUnknown => error,
            _ => {
                let message = format!("{COMMIT_IN_DOUBT}: {error}");
                Error::new(ErrorKind::OutcomeUnknown, message).caused_by(error)
            }
        })
    }

    async fn roll_back_scope(&mut self) -> Result<()> {
        self.follow_scope().await?;
        let sql = match self.scope {
            Scope::Open => "RELEASE SAVEPOINT tollgate; ROLLBACK",
            _ => "ROLLBACK",
        };
        let outcome = self.sets(sql).await.map(drop);
        let warns = outcome.is_ok() && self.scope == Scope::Open && self.get_warnings() > 0;
        if warns && !self.warns_only_of_temporary_tables().await {
            self.scope = Scope::InDoubt;
            let message = "the scope changed a table whose engine cannot roll back, such as \
                MyISAM, and that change stays";
            return Err(Error::new(ErrorKind::OutcomeUnknown, message));
        }
        self.conclude(outcome)
    }

    /// A rollback warns of what it could not undo. A reset does away with a temporary table.
    async fn warns_only_of_temporary_tables(&mut self) -> bool {
        let sets = self.sets("SHOW WARNINGS").await.unwrap_or_default();
        let is_of_one = |row| TEMPORARY_TABLE_WARNINGS.contains(&&*text(row, 1));
        let mut warnings = sets.iter().flatten().peekable();
        warnings.peek().is_some() && warnings.all(is_of_one)
    }

    fn conclude(&mut self, outcome: Result<()>) -> Result<()> {
        if outcome.as_ref().err().and_then(failure::code) == Some(NO_SUCH_SAVEPOINT) {
            self.scope = Scope::InDoubt;
        }
        if self.scope == Scope::InDoubt {
            return Err(in_doubt(ErrorKind::OutcomeUnknown));
        }
        outcome.map_err(|error| self.explain_read_only(error))?;
        self.scope = Scope::None;
        Ok(())
    }

    async fn within_scope(&mut self, sql: &str) -> Result<()> {
        self.check_scope().await?;
        match self.sets(sql).await {
            Err(error) if failure::code(&error) == Some(NO_SUCH_SAVEPOINT) => {
                self.conclude(Err(error))
            }
            outcome => outcome.map(drop),
        }
    }
}

impl Transact<Connection> for MySql {
    fn begin<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async move {
            (connection.sets("START TRANSACTION; SAVEPOINT tollgate")).await?;
            connection.scope = Scope::Open;
            Ok(())
        })
    }

    fn begin_with<'a>(
        &'a self,
        connection: &'a mut Connection,
        options: &'a TransactionOptions,
    ) -> Step<'a> {
        Box::pin(async move {
            connection.changed |= !options.settings.is_empty();
            connection
                .sets(&(begin_statement(options)? + "; SAVEPOINT tollgate"))
                .await?;
            connection.scope = Scope::Open;
            Ok(())
        })
    }

    fn has_conflict<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, bool> {
        Box::pin(async move {
            connection.follow_scope().await?;
            Ok(match connection.scope {
                Scope::None => matches!(connection.last_error().await?, Some((DEADLOCK, _))),
                scope => scope == Scope::RolledBack,
            })
        })
    }

    fn commit<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async move {
            let mut outcome = connection.check_scope().await;
            if outcome.is_ok() {
                outcome = connection
                    .commit("RELEASE SAVEPOINT tollgate; COMMIT")
                    .await;
            }
            Ok(connection.conclude(outcome)?)
        })
    }

    fn rollback<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async move { Ok(connection.roll_back_scope().await?) })
    }

    fn is_in_doubt(&self, connection: &Connection) -> bool {
        connection.scope == Scope::InDoubt
    }

    /// `Handler_update` would also count what a `GROUP BY` does to its temporary table.
    fn rows_taken<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, u64> {
        Box::pin(async move {
            connection.check_scope().await?;
            let sql = "SHOW SESSION STATUS LIKE 'Handler_delete'";
            let sets = connection.sets_if_allowed(sql).await?;
            let count = (sets.iter().flatten()).find_map(|row| text(row, 1).parse().ok());
            Ok(count.unwrap_or(0))
        })
    }

    fn mark<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async move { Ok(connection.within_scope("SAVEPOINT tollgate_mark").await?) })
    }

    fn undo<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        let undo = connection.within_scope("ROLLBACK TO SAVEPOINT tollgate_mark");
        Box::pin(async move { Ok(undo.await?) })
    }
}
