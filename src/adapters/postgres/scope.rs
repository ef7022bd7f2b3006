//! A scope's transaction.
//!
//! The scope may lend the client out, and the borrower may fail in the transaction or end it. The
//! server's messages show both, so neither costs a round trip to find.

use tokio_postgres::SimpleQueryMessage;

use super::failure::is_refusal;
use super::link::TransactionEnd;
use super::{Connection, Postgres};
use crate::adapter::{Transact, TransactionOptions};
use crate::adapters::sql::{Step, refused};
use crate::{Error, ErrorKind, Result};

/// The setting lasts as long as the transaction, and so tells it from any later one.
const OWN_SETTING: &str = "SET LOCAL tollgate.scope = on";
const BEGIN: &str = "BEGIN; SET LOCAL tollgate.scope = on";
const UNDO: &str = "ROLLBACK TO SAVEPOINT tollgate_mark";

/// One simple query that begins a transaction with these options.
pub(crate) fn begin_statement(options: &TransactionOptions) -> Result<String> {
    // This form reads the same whatever `standard_conforming_strings` is.
    let literal = |text: &str| match text.contains('\0') {
        true => Err(refused("a setting cannot hold a zero byte")),
        false => Ok(format!(
            "E'{}'",
            text.replace('\\', r"\\").replace('\'', "''")
        )),
    };
    let mut sql = "BEGIN".to_owned();
    sql.extend(
        options
            .isolation
            .map(|level| format!(" ISOLATION LEVEL {level}")),
    );
    sql.extend(options.read_only.then_some(" READ ONLY"));
    for (name, value) in &options.settings {
        let (name, value) = (literal(name)?, literal(value)?);
        sql += &format!("; SELECT FROM pg_catalog.set_config({name}, {value}, true)");
    }
    Ok(sql)
}

/// The latest point that a scope's transaction can return to.
#[derive(Clone, Copy)]
pub(super) struct Savepoint {
    /// It is the mark, and not the beginning.
    marked: bool,
    /// The link's count of executions there.
    executions: u64,
}

impl Connection {
    /// Runs `sql`, which leaves the transaction at a point that it can return to.
    async fn reach(&mut self, sql: &str, marked: bool) -> Result<()> {
        self.run(sql).await?;
        self.link.watch_transaction();
        let executions = self.link.executions();
        self.scope = Some(Savepoint { marked, executions });
        Ok(())
    }

    /// Whether a statement that fails now can be tried again with nothing lost.
    pub(super) fn can_retreat(&self) -> bool {
        (self.scope).is_none_or(|point| point.executions == self.link.executions())
    }

    /// After a failed statement, returns to the mark or else begins anew.
    pub(super) async fn retreat(&mut self) -> Result<()> {
        match self.scope {
            None => Ok(()),
            Some(Savepoint { marked: true, .. }) => self.reach(UNDO, true).await,
            Some(_) => {
                let begin = self.scope_begin.as_deref().unwrap_or(BEGIN);
                self.reach(&format!("ROLLBACK; {begin}"), false).await
            }
        }
    }

    /// Has the server take queries again after a failed statement. Without a mark, that ends the
    /// transaction, which could no longer commit. Another takes its place, or the next query would
    /// commit by itself and so leave the scope's outcome in doubt.
    pub(super) async fn recover(&mut self) -> Result<()> {
        match self.scope {
            Some(Savepoint { marked: false, .. }) => self.run("ROLLBACK; BEGIN").await,
            _ => self.retreat().await,
        }
    }

    /// Fails if a scope's transaction is over, since what came next would commit by itself.
    pub(super) async fn check_scope(&self) -> Result<()> {
        match self.scope {
            None => Ok(()),
            Some(_) => Box::pin(self.check_fate()).await,
        }
    }

    async fn check_fate(&self) -> Result<()> {
        if !self.link.is_settled() {
            let settled = self.check_connection().await;
            settled.map_err(|error| self.failure(error))?;
        }
        let is_ours = match self.link.transaction_end() {
            TransactionEnd::Open => true,
            TransactionEnd::Unsure => {
                let answer = self.says("SHOW tollgate.scope", "on").await;
                answer.map_err(|error| self.failure(error))?
            }
            TransactionEnd::RolledBack => false,
            TransactionEnd::Committed => return Err(committed_by_borrower()),
        };
        if !is_ours {
            return Err(refused(
                "the transaction was rolled back through `Scope::connection`; leave its end to \
                 the scope",
            ));
        }
        self.link.watch_transaction();
        Ok(())
    }

    /// Commits the open transaction, whoever began it.
    pub(super) async fn commit(&mut self) -> Result<()> {
        self.link.watch_transaction();
        let executions = self.link.executions();
        match self.batch_execute("COMMIT").await {
            Ok(()) if self.link.transaction_end() == TransactionEnd::Committed => Ok(()),
            // The server answers without an error, but with the tag `ROLLBACK`.
            Ok(()) => Err(refused(
                "the server rolled the transaction back, because a statement in it had failed",
            )),
            Err(error) if is_refusal(&error) || !self.link.has_sent_since(executions) => {
                Err(self.failure(error))
            }
            Err(error) => Err(self.lost(ErrorKind::OutcomeUnknown, error)),
        }
    }
}

fn committed_by_borrower() -> Error {
    let message = "work was committed through `Scope::connection`, and the scope cannot tell \
        how much; leave the end of the transaction to the scope";
    Error::new(ErrorKind::OutcomeUnknown, message)
}

impl Transact<Connection> for Postgres {
    fn begin<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        connection.scope_begin = None;
        Box::pin(async { Ok(connection.reach(BEGIN, false).await?) })
    }

    fn begin_with<'a>(
        &'a self,
        connection: &'a mut Connection,
        options: &'a TransactionOptions,
    ) -> Step<'a> {
        Box::pin(async {
            let sql = format!("{}; {OWN_SETTING}", begin_statement(options)?);
            connection.reach(&sql, false).await?;
            connection.scope_begin = Some(sql);
            Ok(())
        })
    }

    fn has_conflict<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, bool> {
        let has_conflict = connection.link.session(|session| session.has_conflict);
        Box::pin(async move { Ok(has_conflict) })
    }

    fn commit<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async {
            connection.check_scope().await?;
            connection.scope = None;
            Ok(connection.commit().await?)
        })
    }

    fn rollback<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async {
            if connection.scope.is_none() {
                return Ok(());
            }
            connection.run("ROLLBACK").await?;
            if self.is_in_doubt(connection) {
                return Err(committed_by_borrower().into());
            }
            connection.scope = None;
            Ok(())
        })
    }

    fn is_in_doubt(&self, connection: &Connection) -> bool {
        connection.scope.is_some() && connection.link.transaction_end() == TransactionEnd::Committed
    }

    fn rows_taken<'a>(&'a self, connection: &'a mut Connection) -> Step<'a, u64> {
        Box::pin(async {
            connection.check_scope().await?;
            let can_retreat = connection.can_retreat();
            let answer = connection
                .simple_query(include_str!("rows_taken.sql"))
                .await;
            let answer = answer.map_err(|error| connection.failure(error))?;
            let executions = connection.link.executions();
            if let Some(point) = connection.scope.as_mut().filter(|_| can_retreat) {
                point.executions = executions;
            }
            let count = answer.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.try_get(0).ok()??.parse().ok(),
                _ => None,
            });
            Ok(count.unwrap_or(0))
        })
    }

    fn mark<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async {
            connection.check_scope().await?;
            let sql = match connection.scope.is_some_and(|point| point.marked) {
                true => "RELEASE SAVEPOINT tollgate_mark; SAVEPOINT tollgate_mark",
                false => "SAVEPOINT tollgate_mark",
            };
            Ok(connection.reach(sql, true).await?)
        })
    }

    fn undo<'a>(&'a self, connection: &'a mut Connection) -> Step<'a> {
        Box::pin(async { Ok(connection.reach(UNDO, true).await?) })
    }
}
