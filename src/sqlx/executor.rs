//! Queries on the pool itself, each with a connection for as long as it runs.

use std::io;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::{Connection, Describe, Either, Execute, Executor, SqlStr};
use sqlx_core::error::BoxDynError;
use tokio::time::Instant;
use tollgate_actors::internal::{Observed, request_deadline};
use tracing::{Instrument, Span};

use super::connection::PoolConnection;
use super::database::Supported;
use super::pool::Pool;

/// A query whose text can be looked at before it runs.
struct Parts<DB: Supported> {
    sql: SqlStr,
    statement: Option<DB::Statement>,
    arguments: Result<Option<DB::Arguments>, BoxDynError>,
    is_persistent: bool,
}

impl<DB: Supported> Parts<DB> {
    fn of<'q>(mut query: impl Execute<'q, DB>) -> Self {
        Self {
            statement: query.statement().cloned(),
            arguments: query.take_arguments(),
            is_persistent: query.persistent(),
            sql: query.sql(),
        }
    }
}

impl<DB: Supported> Execute<'_, DB> for Parts<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        self.statement.as_ref()
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        std::mem::replace(&mut self.arguments, Ok(None))
    }

    fn persistent(&self) -> bool {
        self.is_persistent
    }
}

impl<DB: Supported> Pool<DB> {
    /// Runs one statement's `work` within its span and its deadline.
    async fn run<T, F>(
        &self,
        sql: &SqlStr,
        work: impl FnOnce(PoolConnection<DB>) -> F,
    ) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let pool = &self.shared.pool;
        let observed = Observed::statement(pool, sql.as_str());
        let span = observed
            .as_ref()
            .map_or_else(Span::none, |one| one.span().clone());
        let run = async {
            let Some(within) = self.deadline.or_else(|| request_deadline(pool)) else {
                return work(self.lend(pool.lease().label("sqlx")).await?).await;
            };
            // The lease's own deadline costs the connection. It is for a stream that nobody reads.
            let (began, later) = (
                Instant::now(),
                within.saturating_add(Duration::from_millis(50)),
            );
            let connection = self
                .lend(pool.lease().label("sqlx").timeout(within).deadline(later))
                .await?;
            let outcome =
                tokio::time::timeout(within.saturating_sub(began.elapsed()), work(connection))
                    .await;
            let overdue =
                "the query did not finish in time (`deadline`), and may have taken effect";
            outcome.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, overdue))?
        };
        let outcome = run.instrument(span).await;
        if let (Some(observed), Err(error)) = (&observed, &outcome) {
            let code = error.as_database_error().and_then(|refusal| refusal.code());
            let kind = match error {
                sqlx::Error::PoolTimedOut => "timeout",
                sqlx::Error::Io(cause) if cause.kind() == io::ErrorKind::TimedOut => "timeout",
                sqlx::Error::Io(_) => "connection",
                _ => "request",
            };
            observed.fail(kind, code.as_deref());
        }
        outcome
    }
}

impl<'p, DB: Supported> Executor<'p> for &'_ Pool<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    type Database = DB;

    fn fetch_many<'e, 'q: 'e, E>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<DB::QueryResult, DB::Row>>>
    where
        E: 'q + Execute<'q, DB>,
    {
        let (pool, query) = (self.clone(), Parts::of(query));
        Box::pin(sqlx_core::try_stream! {
            pool.run(&query.sql.clone(), |mut connection| async move {
                let mut steps = connection.fetch_many(query);
                while let Some(step) = steps.try_next().await? {
                    r#yield!(step);
                }
                Ok(())
            })
            .await
        })
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        E: 'q + Execute<'q, DB>,
    {
        let (pool, query) = (self.clone(), Parts::of(query));
        Box::pin(async move {
            let sql = query.sql.clone();
            pool.run(&sql, |mut connection| async move {
                let row = connection.fetch_optional(query).await?;
                // On MySQL the statement may go on after its first row, and a return would stop it.
                connection.flush().await.map(|()| row)
            })
            .await
        })
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
    where
        'p: 'e,
    {
        let pool = self.clone();
        Box::pin(async move { pool.acquire().await?.prepare_with(sql, parameters).await })
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>> {
        let pool = self.clone();
        Box::pin(async move { pool.acquire().await?.describe(sql).await })
    }
}
