//! A broker with one resource, and a second client to look at its file with.

use std::path::PathBuf;

use tempfile::TempDir;
use tokio::sync::oneshot;
use tollgate::sqlite::{Sqlite, rusqlite};
use tollgate::{Broker, Error, ErrorKind, Lease, Pool, Record, Request, Resource, Result, Value};

/// Counts upwards for ever, as the column `n` of the table `endless`.
pub const ENDLESS: &str =
    "with recursive endless(n) as (select 1 union all select n + 1 from endless)";

pub struct Db {
    pub broker: Broker,
    pub pool: Pool<Sqlite>,
    pub path: PathBuf,
    _folder: TempDir,
}

impl Db {
    /// A new file, with a pool of one so that each request follows the last on one connection.
    pub async fn file() -> Self {
        Self::file_with(|resource| resource.max(1)).await
    }

    pub async fn file_with(settings: impl FnOnce(Resource) -> Resource) -> Self {
        Self::start(|path| format!("sqlite://{path}?mode=rwc"), settings).await
    }

    pub async fn memory() -> Self {
        Self::memory_with(|resource| resource.max(1)).await
    }

    pub async fn memory_with(settings: impl FnOnce(Resource) -> Resource) -> Self {
        Self::start(|_| "sqlite::memory:".into(), settings).await
    }

    async fn start(
        url: impl FnOnce(&str) -> String,
        settings: impl FnOnce(Resource) -> Resource,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("test.db");
        let resource = settings(Resource::new(url(path.to_str().unwrap())));
        let builder = Broker::builder().adapter(Sqlite::default());
        let broker = builder.resource("db", resource).start().await.unwrap();
        Self {
            pool: broker.pool("db").await.unwrap(),
            broker,
            path,
            _folder: folder,
        }
    }

    /// A client that knows nothing of the broker.
    pub fn outsider(&self) -> rusqlite::Connection {
        let outsider = rusqlite::Connection::open(&self.path).unwrap();
        outsider
            .busy_timeout(tollgate_test_support::PATIENCE)
            .unwrap();
        outsider
    }

    /// The integer that an outsider reads.
    pub fn seen(&self, sql: &str) -> i64 {
        let outsider = self.outsider();
        outsider.query_one(sql, [], |row| row.get(0)).unwrap()
    }

    pub async fn try_get(&self, request: impl Into<Request>) -> Result<Vec<Record>> {
        self.broker.get("db", request).await?.records().await
    }

    pub async fn get(&self, request: impl Into<Request>) -> Vec<Record> {
        self.try_get(request).await.unwrap()
    }

    /// The values of the only row.
    pub async fn row(&self, request: impl Into<Request>) -> Vec<Value> {
        let [record] = self.get(request).await.try_into().unwrap();
        record.into_values()
    }

    pub async fn int(&self, request: impl Into<Request>) -> i64 {
        self.row(request).await[0].as_i64().unwrap()
    }

    /// The rows affected.
    pub async fn try_put(&self, request: impl Into<Request>) -> Result<u64> {
        let reply = self.broker.put("db", request).await?;
        Ok(reply.rows_affected().unwrap())
    }

    pub async fn put(&self, request: impl Into<Request>) -> u64 {
        self.try_put(request).await.unwrap()
    }
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, says: &str) -> Error {
    let Err(error) = outcome else {
        panic!("it succeeded, instead of saying: {says}");
    };
    assert!(
        error.kind() == kind && error.to_string().contains(says),
        "expected [{kind}] {says}, got {error:?}"
    );
    error
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, says: &str) -> Error {
    assert_fails(outcome, ErrorKind::Request, says)
}

/// Starts a call that runs `sql`, and drops it once the connection's thread has taken it up.
pub async fn cancel(lease: &Lease<Sqlite>, sql: String) {
    let (started, has_started) = oneshot::channel();
    let call = lease.call(move |connection| {
        started.send(()).unwrap();
        connection.execute_batch(&sql)
    });
    tokio::select! {
        outcome = call => panic!("the call ended by itself: {outcome:?}"),
        _ = has_started => {}
    }
}
