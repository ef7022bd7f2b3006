//! The transaction that stands in for sqlx's, which can own no connection of ours.

use sqlx::{AssertSqlSafe, Connection, SqlSafeStr, SqlStr};
use sqlx_core::transaction::TransactionManager;
use tokio::time::Instant;
use tollgate_actors::internal::{Attempts, attempt};

use super::connection::PoolConnection;
use super::database::Supported;
use super::pool::{Pool, Reads, converted};
use crate::adapter::{Transact, TransactionOptions};
use crate::{Attempt, Isolation};

/// A transaction or a savepoint, which derefs to sqlx's connection. Dropping it rolls back.
pub struct Transaction<'c, DB: Supported> {
    /// `None` only while it is dropped.
    connection: Option<Held<'c, DB>>,
    is_open: bool,
}

enum Held<'c, DB: Supported> {
    Owned(PoolConnection<DB>),
    Borrowed(&'c mut DB::Connection),
    /// It ends its transaction itself.
    Foreign(sqlx::Transaction<'c, DB>),
}

/// For what `begin` gives on a bare connection, where a function takes this type.
impl<'c, DB: Supported> From<sqlx::Transaction<'c, DB>> for Transaction<'c, DB> {
    fn from(transaction: sqlx::Transaction<'c, DB>) -> Self {
        Self {
            connection: Some(Held::Foreign(transaction)),
            is_open: false,
        }
    }
}

impl<'c, DB: Supported> Transaction<'c, DB> {
    pub(super) async fn owning(
        connection: PoolConnection<DB>,
        statement: Option<SqlStr>,
    ) -> sqlx::Result<Self> {
        Self::start(Held::Owned(connection), statement).await
    }

    pub(super) async fn on(connection: &'c mut DB::Connection) -> sqlx::Result<Self> {
        Self::start(Held::Borrowed(connection), None).await
    }

    async fn start(connection: Held<'c, DB>, statement: Option<SqlStr>) -> sqlx::Result<Self> {
        let mut transaction = Self {
            connection: Some(connection),
            is_open: false,
        };
        DB::TransactionManager::begin(&mut transaction, statement).await?;
        transaction.is_open = true;
        Ok(transaction)
    }

    /// Begins a savepoint within it.
    pub async fn begin(&mut self) -> sqlx::Result<Transaction<'_, DB>> {
        Transaction::on(self.connection_mut()).await
    }

    /// Commits it, or releases the savepoint. It fails if the server has given the transaction up
    /// after an error, even one that was ignored.
    pub async fn commit(mut self) -> sqlx::Result<()> {
        match self.take_foreign() {
            Some(transaction) => transaction.commit().await,
            None => self.try_commit().await,
        }
    }

    fn take_foreign(&mut self) -> Option<sqlx::Transaction<'c, DB>> {
        match self
            .connection
            .take_if(|held| matches!(held, Held::Foreign(_)))
        {
            Some(Held::Foreign(transaction)) => Some(transaction),
            _ => None,
        }
    }

    pub(super) async fn check_not_doomed(&mut self) -> sqlx::Result<()> {
        // An error may be ahead of the server's word on the transaction.
        self.connection_mut().flush().await?;
        match &self.connection {
            Some(Held::Owned(connection)) if DB::is_doomed(connection.own()) => {
                let message = "the transaction cannot commit, because a statement in it has failed";
                Err(sqlx::Error::InvalidArgument(message.into()))
            }
            _ => Ok(()),
        }
    }

    async fn try_commit(&mut self) -> sqlx::Result<()> {
        self.check_not_doomed().await?;
        DB::TransactionManager::commit(self).await?;
        self.is_open = false;
        Ok(())
    }

    /// Rolls it back, and unlike a drop waits for that.
    pub async fn rollback(mut self) -> sqlx::Result<()> {
        if let Some(transaction) = self.take_foreign() {
            return transaction.rollback().await;
        }
        DB::TransactionManager::rollback(&mut self).await?;
        self.is_open = false;
        Ok(())
    }

    pub(super) fn connection(&self) -> &DB::Connection {
        match self.connection.as_ref().expect("held until dropped") {
            Held::Owned(connection) => connection,
            Held::Borrowed(connection) => connection,
            Held::Foreign(transaction) => transaction,
        }
    }

    pub(super) fn connection_mut(&mut self) -> &mut DB::Connection {
        match self.connection.as_mut().expect("held until dropped") {
            Held::Owned(connection) => connection,
            Held::Borrowed(connection) => connection,
            Held::Foreign(transaction) => transaction,
        }
    }

    /// Ends a transaction that has failed, and says whether that was for a conflict.
    async fn has_conflict(mut self) -> bool {
        DB::TransactionManager::start_rollback(&mut self);
        let Some(Held::Owned(connection)) = self.connection.take() else {
            return false;
        };
        let (adapter, mut lease) = (DB::Adapter::default(), connection.into_lease());
        adapter.has_conflict(&mut lease).await.unwrap_or(false)
    }
}

impl<DB: Supported> Drop for Transaction<'_, DB> {
    fn drop(&mut self) {
        if self.is_open && self.connection.is_some() {
            DB::TransactionManager::start_rollback(self);
        }
    }
}

/// The terms of a transaction, from [`Pool::build_transaction`].
///
/// ```
/// # #[cfg(feature = "sqlx-postgres")]
/// # async fn example(pool: tollgate::sqlx::PgPool, tenant: i64) -> sqlx::Result<u64> {
/// let transaction = pool.build_transaction().set("app.tenant", tenant);
/// transaction.isolation(tollgate::Isolation::Serializable).run(|mut transaction| async move {
///     let done = sqlx::query("update item set stock = stock - 1").execute(&mut **transaction).await?;
///     Ok(done.rows_affected())
/// }).await
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct TransactionBuilder<'p, DB: Supported> {
    pool: &'p Pool<DB>,
    pub(super) options: TransactionOptions,
}

impl<'p, DB: Supported> TransactionBuilder<'p, DB> {
    pub(super) fn new(pool: &'p Pool<DB>) -> Self {
        let mut options = TransactionOptions::default();
        options.read_only = pool.reads != Reads::AndWrites;
        Self { pool, options }
    }

    /// As [`Scope::set`](crate::Scope::set).
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.settings.push((name.into(), value.to_string()));
        self
    }

    /// Sets the isolation level. Default the server's.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.options.isolation = Some(isolation);
        self
    }

    fn statement(&self) -> sqlx::Result<SqlStr> {
        let statement = DB::begin_statement(&self.options).map_err(converted)?;
        Ok(AssertSqlSafe(statement).into_sql_str())
    }

    /// Begins it, in one round trip.
    #[track_caller]
    pub fn begin(self) -> impl Future<Output = sqlx::Result<Transaction<'static, DB>>> + Send + 'p {
        let connection = self.pool.acquire();
        async move { Transaction::owning(connection.await?, Some(self.statement()?)).await }
    }

    /// Runs `work` and commits it, and repeats that as [`Scope::run`](crate::Scope::run) does. The
    /// handle's deadline is for all attempts together.
    pub async fn run<T, E: From<sqlx::Error>, F: Future<Output = Result<T, E>>>(
        self,
        mut work: impl FnMut(Attempt<Transaction<'static, DB>>) -> F,
    ) -> Result<T, E> {
        let deadline = self
            .pool
            .deadline
            .and_then(|within| Instant::now().checked_add(within));
        let mut attempts = Attempts::until(deadline);
        loop {
            let mut pool = self.pool.clone();
            pool.deadline = deadline.map(|end| end - Instant::now());
            let transaction =
                Transaction::owning(pool.acquire().await?, Some(self.statement()?)).await?;
            let (outcome, mut transaction) =
                attempt(transaction, &mut work).await.map_err(converted)?;
            let error = match outcome {
                Ok(done) => match transaction.try_commit().await {
                    Ok(()) => return Ok(done),
                    Err(error) => error.into(),
                },
                Err(error) => error,
            };
            match (transaction.has_conflict().await, attempts.next_pause()) {
                (true, Some(pause)) => tokio::time::sleep(pause).await,
                _ => return Err(error),
            }
        }
    }
}
