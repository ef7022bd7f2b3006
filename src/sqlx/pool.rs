//! The pool that stands in for sqlx's.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{ConnectOptions, Connection};

use super::connection::PoolConnection;
use super::database::Supported;
use super::transaction::{Transaction, TransactionBuilder};
use crate::{Broker, Error, ErrorKind, Health, Lease, PoolStats, Resource, Result};

/// A handle on a resource for sqlx's queries. It is cheap to clone, and keeps the broker running.
pub struct Pool<DB: Supported> {
    pub(super) shared: Arc<Shared<DB>>,
    pub(super) reads: Reads,
    pub(super) deadline: Option<Duration>,
}

pub(super) struct Shared<DB: Supported> {
    pub(super) pool: crate::Pool<DB::Adapter>,
    broker: Broker,
    name: String,
    /// When a timeout's explanation was last logged.
    explained: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reads {
    AndWrites,
    Only,
    After(Instant),
}

impl<DB: Supported> Pool<DB> {
    /// The pool of one of the broker's resources. A MySQL resource needs the setting `sqlx = true`.
    pub async fn new(broker: &Broker, target: &str) -> Result<Self> {
        let shared = Shared {
            pool: broker.pool(target).await?,
            broker: broker.clone(),
            name: target.to_owned(),
            explained: Mutex::default(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            reads: Reads::AndWrites,
            deadline: None,
        })
    }

    /// Starts a broker with the one resource `sqlx`, and waits for its first connection.
    pub async fn connect(url: &str) -> sqlx::Result<Self> {
        Self::open(url, |resource| resource).await
    }

    /// As [`connect`](Self::connect), for what `#[sqlx::test]` gives a test. It takes the server, the
    /// login, TLS, and PostgreSQL's `options` and `application_name`.
    pub async fn connect_with(
        options: <DB::Connection as Connection>::Options,
    ) -> sqlx::Result<Self> {
        let mut url = options.to_url_lossy();
        let pairs = url.query_pairs().chain(DB::beyond_url(&options));
        let pairs = Vec::from_iter(pairs.map(|(key, value)| {
            // sqlx writes a certificate's path so.
            let value = value.strip_prefix("file: ").unwrap_or(&value);
            format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        }));
        url.set_query(Some(&pairs.join("&")));
        Self::connect(url.as_str()).await
    }

    /// As [`connect`](Self::connect), with settings in place of sqlx's `PoolOptions`:
    /// `PgPool::open(url, |resource| resource.max(20))`.
    pub async fn open(
        url: &str,
        settings: impl FnOnce(Resource) -> Resource,
    ) -> sqlx::Result<Self> {
        let builder = Broker::builder().adapter(DB::Adapter::default());
        let builder = builder.resource("sqlx", settings(DB::resource(url)));
        let broker = builder.start().await.map_err(converted)?;
        broker.ready("sqlx").await.map_err(converted)?;
        Self::new(&broker, "sqlx").await.map_err(converted)
    }

    /// A handle whose queries only read, and so may go to a [replica](Resource::replica).
    #[must_use]
    pub fn read_only(&self) -> Self {
        let reads = Reads::Only;
        Self {
            reads,
            ..self.clone()
        }
    }

    /// As [`read_only`](Self::read_only), and its queries see all that was committed before `instant`.
    #[must_use]
    pub fn read_only_after(&self, instant: Instant) -> Self {
        let reads = Reads::After(instant);
        Self {
            reads,
            ..self.clone()
        }
    }

    /// A handle on which each query, connection and transaction has this long, waiting included. The
    /// resource's `deadline` holds only for queries on the pool itself.
    #[must_use]
    pub fn deadline(&self, within: Duration) -> Self {
        let deadline = Some(within);
        Self {
            deadline,
            ..self.clone()
        }
    }

    /// Waits for a connection.
    ///
    /// # Errors
    ///
    /// `PoolTimedOut` after `wait_timeout`, whose explanation is logged, and `PoolClosed` after a
    /// shutdown. Otherwise `Configuration` or `Io`, around Tollgate's [`Error`].
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = sqlx::Result<PoolConnection<DB>>> + Send + '_ {
        let lease = self.shared.pool.lease();
        self.lend(match self.deadline {
            Some(within) => lease.deadline(within),
            None => lease,
        })
    }

    pub(super) async fn lend(
        &self,
        lease: crate::LeaseFuture<'_, DB::Adapter>,
    ) -> sqlx::Result<PoolConnection<DB>> {
        let lease: Result<Lease<_>> = match self.reads {
            Reads::AndWrites => lease.await,
            Reads::Only => Box::pin(lease.read_only()).await,
            Reads::After(instant) => Box::pin(lease.read_only_after(instant)).await,
        };
        let connection = async { PoolConnection::new(lease?).await };
        connection.await.map_err(|error| self.explained(error))
    }

    /// `PoolTimedOut` has no room for who holds the connections, so the log gets that once a second.
    fn explained(&self, error: Error) -> sqlx::Error {
        if error.kind() == ErrorKind::Timeout {
            let mut last = self
                .shared
                .explained
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            if last.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
                *last = Some(Instant::now());
                tollgate_actors::log!(warn, %error, "sqlx got no connection");
            }
        }
        converted(error)
    }

    /// Begins a transaction that owns its connection.
    #[track_caller]
    pub fn begin(
        &self,
    ) -> impl Future<Output = sqlx::Result<Transaction<'static, DB>>> + Send + '_ {
        self.build_transaction().begin()
    }

    /// As [`begin`](Self::begin), with a statement of your own, such as `BEGIN DEFERRABLE`.
    #[track_caller]
    pub fn begin_with(
        &self,
        statement: impl sqlx::SqlSafeStr,
    ) -> impl Future<Output = sqlx::Result<Transaction<'static, DB>>> + Send + '_ {
        let (connection, statement) = (self.acquire(), statement.into_sql_str());
        async { Transaction::owning(connection.await?, Some(statement)).await }
    }

    /// A transaction with settings or an isolation level, or one that repeats after a conflict.
    pub fn build_transaction(&self) -> TransactionBuilder<'_, DB> {
        TransactionBuilder::new(self)
    }

    /// Removes its resource from the broker, and waits until the connections are back and closed.
    pub async fn close(&self) {
        let Shared {
            broker, name, pool, ..
        } = &*self.shared;
        let _ = broker.remove(name).await;
        while self.is_closed() && !pool.stats().connections.is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Whether it takes no more callers.
    pub fn is_closed(&self) -> bool {
        matches!(self.stats().health, Health::Stopped(_))
    }

    /// How many connections it has.
    pub fn size(&self) -> u32 {
        self.stats().connections.len() as u32
    }

    /// How many of those are idle.
    pub fn num_idle(&self) -> usize {
        self.stats().idle
    }

    fn stats(&self) -> PoolStats {
        self.shared.pool.stats()
    }

    /// The broker that it belongs to.
    pub fn broker(&self) -> &Broker {
        &self.shared.broker
    }

    /// The same pool, for its health, statistics and subscriptions.
    pub fn native(&self) -> &crate::Pool<DB::Adapter> {
        &self.shared.pool
    }
}

pub(super) fn converted(error: Error) -> sqlx::Error {
    match error.kind() {
        ErrorKind::Timeout => sqlx::Error::PoolTimedOut,
        ErrorKind::Stopped | ErrorKind::UnknownTarget if error.resource().is_some() => {
            sqlx::Error::PoolClosed
        }
        ErrorKind::Connection | ErrorKind::Overloaded | ErrorKind::OutcomeUnknown => {
            io::Error::other(error).into()
        }
        _ => sqlx::Error::Configuration(error.into()),
    }
}

impl<'a, DB: Supported> sqlx::Acquire<'a> for &'_ Pool<DB> {
    type Database = DB;
    type Connection = PoolConnection<DB>;

    #[track_caller]
    fn acquire(self) -> BoxFuture<'a, sqlx::Result<PoolConnection<DB>>> {
        let pool = self.clone();
        Box::pin(async move { Pool::acquire(&pool).await })
    }

    /// Always fails, since sqlx's transaction can own no connection but that of sqlx's pool.
    fn begin(self) -> BoxFuture<'a, sqlx::Result<sqlx::Transaction<'a, DB>>> {
        let message = "`Acquire::begin` cannot be called on this pool; call `acquire` first and `begin` on \
            the connection, or pass `&mut pool.acquire().await?`";
        Box::pin(std::future::ready(Err(sqlx::Error::Configuration(
            message.into(),
        ))))
    }
}

impl<DB: Supported> Clone for Pool<DB> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            ..*self
        }
    }
}

impl<DB: Supported> fmt::Debug for Pool<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.pool.fmt(f)
    }
}
