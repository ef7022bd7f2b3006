//! SeaORM's traits, for the pool and for a transaction.

use std::fmt::{Debug, Display};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use sea_orm::{
    AccessMode, ConnAcquireErr, ConnectionTrait, DbBackend, DbErr, ExecResult, IsolationLevel,
    QueryResult, RuntimeErr, Statement, TransactionError, TransactionOptions, TransactionSession,
    TransactionTrait, Values,
};
use sea_query_sqlx::SqlxValues;
use sqlx::{AssertSqlSafe, Executor};
use sqlx_core::transaction::TransactionManager;
use tokio::sync::{Mutex, MutexGuard};

use super::database::Supported;
use super::pool::Pool;
use super::transaction::Transaction;
use crate::Isolation;

/// SeaORM's transaction on a [`Pool`], in place of its `DatabaseTransaction`. Dropping it rolls back.
///
/// `TransactionTrait::begin(&pool)` gives one, and so does `OrmTransaction::from` for a
/// [`Transaction`] with settings.
#[derive(Debug)]
pub struct OrmTransaction<DB: Supported> {
    shared: Arc<Shared<DB>>,
    /// The connection's count of open transactions and savepoints, with this one.
    depth: usize,
    is_open: bool,
}

#[derive(Debug)]
struct Shared<DB: Supported> {
    transaction: Mutex<Transaction<'static, DB>>,
    /// Savepoints beyond this depth have been dropped, and are yet to be rolled back.
    kept: AtomicUsize,
}

impl<DB: Supported> From<Transaction<'static, DB>> for OrmTransaction<DB> {
    fn from(transaction: Transaction<'static, DB>) -> Self {
        let (transaction, kept) = (Mutex::new(transaction), AtomicUsize::new(usize::MAX));
        Self {
            shared: Arc::new(Shared { transaction, kept }),
            depth: 1,
            is_open: true,
        }
    }
}

impl<DB: Supported> OrmTransaction<DB> {
    /// It fails once a transaction around this one has ended, since its work would commit by itself.
    async fn lock(&self) -> Result<MutexGuard<'_, Transaction<'static, DB>>, DbErr> {
        let mut transaction = self.shared.transaction.lock().await;
        let depth = |transaction: &Transaction<'_, DB>| {
            DB::TransactionManager::get_transaction_depth(transaction)
        };
        let kept = self.shared.kept.swap(usize::MAX, Relaxed);
        (kept..depth(&transaction))
            .for_each(|_| DB::TransactionManager::start_rollback(&mut transaction));
        match depth(&transaction) < self.depth {
            true => Err(DbErr::Custom("the transaction has ended".into())),
            false => Ok(transaction),
        }
    }

    async fn end(mut self, commits: bool) -> Result<(), DbErr> {
        // What is still open within it was never committed.
        self.shared.kept.fetch_min(self.depth, Relaxed);
        let mut transaction = self.lock().await?;
        if commits {
            transaction
                .check_not_doomed()
                .await
                .map_err(failed(DbErr::Exec))?;
        }
        let outcome = match commits {
            true => DB::TransactionManager::commit(&mut transaction).await,
            false => DB::TransactionManager::rollback(&mut transaction).await,
        };
        drop(transaction);
        self.is_open = outcome.is_err();
        outcome.map_err(failed(DbErr::Exec))
    }
}

impl<DB: Supported> Drop for OrmTransaction<DB> {
    fn drop(&mut self) {
        if self.is_open {
            self.shared.kept.fetch_min(self.depth - 1, Relaxed);
        }
    }
}

#[async_trait]
impl<DB: Supported> TransactionSession for OrmTransaction<DB> {
    async fn commit(self) -> Result<(), DbErr> {
        self.end(true).await
    }

    async fn rollback(self) -> Result<(), DbErr> {
        self.end(false).await
    }
}

fn failed(kind: fn(RuntimeErr) -> DbErr) -> impl Fn(sqlx::Error) -> DbErr {
    move |error| match error {
        sqlx::Error::PoolTimedOut => DbErr::ConnectionAcquire(ConnAcquireErr::Timeout),
        sqlx::Error::PoolClosed => DbErr::ConnectionAcquire(ConnAcquireErr::ConnectionClosed),
        error => kind(RuntimeErr::SqlxError(error.into())),
    }
}

impl<DB: Supported> Pool<DB> {
    async fn begin_for_orm(
        &self,
        options: TransactionOptions,
    ) -> Result<OrmTransaction<DB>, DbErr> {
        let mut builder = self.build_transaction();
        builder.options.read_only |= options.access_mode == Some(AccessMode::ReadOnly);
        builder.options.isolation = options.isolation_level.map(|level| match level {
            IsolationLevel::ReadUncommitted | IsolationLevel::ReadCommitted => {
                Isolation::ReadCommitted
            }
            IsolationLevel::RepeatableRead => Isolation::RepeatableRead,
            IsolationLevel::Serializable => Isolation::Serializable,
        });
        Ok(builder.begin().await.map_err(failed(DbErr::Conn))?.into())
    }
}

impl<DB: Supported> OrmTransaction<DB> {
    /// A savepoint has the options of its transaction.
    async fn begin_for_orm(&self, _: TransactionOptions) -> Result<Self, DbErr> {
        let mut transaction = self.lock().await?;
        (DB::TransactionManager::begin(&mut transaction, None).await)
            .map_err(failed(DbErr::Exec))?;
        Ok(Self {
            shared: self.shared.clone(),
            depth: DB::TransactionManager::get_transaction_depth(&transaction),
            is_open: true,
        })
    }
}

type Work<'c, T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'c>>;

/// `$executor` gives what runs a query for `$this`.
macro_rules! serve_orm {
    ($database:ty, $backend:ident) => {
        serve_orm!(Pool<$database>, $database, $backend, this => this);
        serve_orm!(OrmTransaction<$database>, $database, $backend, this => &mut **this.lock().await?);
    };
    ($server:ty, $database:ty, $backend:ident, $this:ident => $executor:expr) => {
        #[async_trait]
        impl ConnectionTrait for $server {
            fn get_database_backend(&self) -> DbBackend {
                DbBackend::$backend
            }

            async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
                let $this = self;
                let done = query(statement).execute($executor).await;
                done.map(Into::into).map_err(failed(DbErr::Exec))
            }

            async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
                let $this = self;
                let done = Executor::execute($executor, AssertSqlSafe(sql)).await;
                done.map(Into::into).map_err(failed(DbErr::Exec))
            }

            async fn query_one_raw(
                &self,
                statement: Statement,
            ) -> Result<Option<QueryResult>, DbErr> {
                let $this = self;
                let row = query(statement).fetch_optional($executor).await;
                Ok(row.map_err(failed(DbErr::Query))?.map(Into::into))
            }

            async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
                let $this = self;
                let rows = query(statement).fetch_all($executor).await;
                Ok(rows
                    .map_err(failed(DbErr::Query))?
                    .into_iter()
                    .map(Into::into)
                    .collect())
            }
        }

        #[async_trait]
        impl TransactionTrait for $server {
            type Transaction = OrmTransaction<$database>;

            async fn begin(&self) -> Result<Self::Transaction, DbErr> {
                self.begin_for_orm(TransactionOptions::default()).await
            }

            async fn begin_with_config(
                &self,
                isolation_level: Option<IsolationLevel>,
                access_mode: Option<AccessMode>,
            ) -> Result<Self::Transaction, DbErr> {
                self.begin_for_orm(TransactionOptions {
                    isolation_level,
                    access_mode,
                    ..Default::default()
                })
                .await
            }

            async fn begin_with_options(
                &self,
                options: TransactionOptions,
            ) -> Result<Self::Transaction, DbErr> {
                self.begin_for_orm(options).await
            }

            async fn transaction<F, T, E>(&self, work: F) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(&'c Self::Transaction) -> Work<'c, T, E> + Send,
                T: Send,
                E: Display + Debug + Send,
            {
                self.transaction_with_config(work, None, None).await
            }

            async fn transaction_with_config<F, T, E>(
                &self,
                work: F,
                isolation_level: Option<IsolationLevel>,
                access_mode: Option<AccessMode>,
            ) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(&'c Self::Transaction) -> Work<'c, T, E> + Send,
                T: Send,
                E: Display + Debug + Send,
            {
                let transaction = self.begin_with_config(isolation_level, access_mode).await?;
                let outcome = work(&transaction).await;
                transaction.end(outcome.is_ok()).await?;
                outcome.map_err(TransactionError::Transaction)
            }
        }
    };
}

fn query<DB: Supported>(statement: Statement) -> sqlx::query::Query<'static, DB, SqlxValues>
where
    SqlxValues: sqlx::IntoArguments<DB>,
{
    let values = SqlxValues(statement.values.unwrap_or(Values(Vec::new())));
    sqlx::query_with(AssertSqlSafe(statement.sql), values)
}

#[cfg(feature = "sqlx-postgres")]
serve_orm!(sqlx::Postgres, Postgres);

#[cfg(feature = "sqlx-mysql")]
serve_orm!(sqlx::MySql, MySql);
