//! The transaction that stands in for sqlx's, which can own no connection of ours.

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};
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

    /// Commits it, or releases the savepoint.
    pub async fn commit(mut self) -> sqlx::Result<()> {
        self.try_commit().await
    }

    async fn try_commit(&mut self) -> sqlx::Result<()> {
        DB::TransactionManager::commit(self).await?;
        self.is_open = false;
        Ok(())
    }

    /// Rolls it back, and unlike a drop waits for that.
    pub async fn rollback(mut self) -> sqlx::Result<()> {
        DB::TransactionManager::rollback(&mut self).await?;
        self.is_open = false;
        Ok(())
    }

    pub(super) fn connection(&self) -> &DB::Connection {
        match self.connection.as_ref().expect("held until dropped") {
            Held::Owned(connection) => connection,
            Held::Borrowed(connection) => connection,
        }
    }

    pub(super) fn connection_mut(&mut self) -> &mut DB::Connection {
        match self.connection.as_mut().expect("held until dropped") {
            Held::Owned(connection) => connection,
            Held::Borrowed(connection) => connection,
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

/// The terms of a transaction, from [`Pool::transaction`].
///
/// ```
/// # #[cfg(feature = "sqlx-postgres")]
/// # async fn example(pool: tollgate::sqlx::PgPool, tenant: i64) -> sqlx::Result<u64> {
/// let transaction = pool.transaction().set("app.tenant", tenant);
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
