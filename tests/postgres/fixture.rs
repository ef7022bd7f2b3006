//! A role and schema for each test, on a server that the tests running at one time share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::{self, Client, NoTls, SimpleQueryMessage};
use tollgate::{Broker, Error, Pool, Record, Request, Resource, Value};
use tollgate_test_support::postgres::{DATABASE, PASSWORD, PostgresServer, STORED_PASSWORD};
use tollgate_test_support::{Relay, eventually};

/// A simple query on the wire, behind its length. A reset has the bare word too.
pub const COMMIT: &str = "\x0bCOMMIT\0";

pub struct Database {
    pub server: Arc<PostgresServer>,
    pub role: String,
    /// A client that does not go through Tollgate.
    witness: Client,
}

fn shared_server() -> Arc<PostgresServer> {
    static SERVER: Mutex<Weak<PostgresServer>> = Mutex::new(Weak::new());
    let mut shared = SERVER.lock().expect("an earlier start of the server");
    shared.upgrade().unwrap_or_else(|| {
        // The tests with a server of their own use SCRAM.
        let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
        let server = Arc::new(builder.start());
        *shared = Arc::downgrade(&server);
        server
    })
}

impl Database {
    pub async fn new() -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let role = format!("test{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let server = shared_server();
        let (witness, io) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
        tokio::spawn(io);
        let setup = format!(
            "create role {role} login superuser password '{STORED_PASSWORD}'; \
             create schema {role}; set search_path = {role}"
        );
        witness.batch_execute(&setup).await.unwrap();
        Self {
            server,
            role,
            witness,
        }
    }

    pub async fn with(schema: &str) -> Self {
        let database = Self::new().await;
        database.sql(schema).await;
        database
    }

    pub fn url_at(&self, port: u16) -> String {
        format!(
            "postgres://{}:{PASSWORD}@127.0.0.1:{port}/{DATABASE}",
            self.role
        )
    }

    pub fn url(&self) -> String {
        self.url_at(self.server.port())
    }

    /// A pool of one, so that each request meets the connection that the last one left.
    pub fn resource(&self) -> Resource {
        patient(self.url())
    }

    pub async fn open(&self) -> Db {
        Db::open(self.resource()).await
    }

    /// A relay, and a pool of one behind it that speaks no TLS.
    pub async fn relayed(&self) -> (Relay, Resource) {
        let relay = Relay::start(self.server.port()).await;
        let resource = patient(self.url_at(relay.port()) + "?sslmode=disable");
        (relay, resource)
    }

    /// What the witness sees: a line for each row, with `|` between its values.
    pub async fn sql(&self, statements: &str) -> String {
        let messages = self.witness.simple_query(statements).await;
        let messages = messages.unwrap_or_else(|error| panic!("{statements}: {error:?}"));
        let line = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                let values = (0..row.len()).map(|index| row.get(index).unwrap_or("NULL"));
                Some(values.collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        messages
            .iter()
            .filter_map(line)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// How many of this test's sessions meet `condition` in `pg_stat_activity`.
    pub async fn sessions(&self, condition: &str) -> usize {
        let count = format!(
            "select count(*) from pg_stat_activity where usename = '{}' and {condition}",
            self.role
        );
        self.sql(&count).await.parse().unwrap()
    }

    pub async fn until_sessions(&self, condition: &str, count: usize) {
        let what = format!("{count} sessions have {condition}");
        eventually(&what, async || self.sessions(condition).await == count).await;
    }
}

pub const SLEEPING: &str = "wait_event = 'PgSleep'";

/// A pool of one whose resets and pings do not give up on a loaded machine.
pub fn patient(url: impl Into<String>) -> Resource {
    let patience = tollgate_test_support::PATIENCE;
    Resource::new(url)
        .max(1)
        .ping_timeout(patience)
        .connect_timeout(patience)
}

/// A broker with the one resource `db`.
#[derive(Clone)]
pub struct Db {
    pub broker: Broker,
    pub pool: Pool<Postgres>,
}

impl Db {
    pub async fn open(resource: Resource) -> Self {
        let builder = Broker::builder().adapter(Postgres::default());
        let broker = builder.resource("db", resource).start().await.unwrap();
        let pool = broker.pool("db").await.unwrap();
        Self { broker, pool }
    }

    pub async fn get(&self, request: impl Into<Request>) -> Result<Vec<Record>, Error> {
        self.broker.get("db", request.into()).await?.records().await
    }

    /// The first value of the only row.
    pub async fn value(&self, request: impl Into<Request>) -> Value {
        let [row] = <[_; 1]>::try_from(self.get(request).await.unwrap()).unwrap();
        row.into_values().swap_remove(0)
    }

    /// The rows affected.
    pub async fn put(&self, request: impl Into<Request>) -> Result<u64, Error> {
        let reply = self.broker.put("db", request.into()).await?;
        Ok(reply.rows_affected().unwrap())
    }

    pub async fn backend(&self) -> Value {
        self.value("select pg_backend_pid()").await
    }
}

#[track_caller]
pub fn assert_says(error: &Error, kind: tollgate::ErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

/// The error of a first connect to `url`.
pub async fn refusal(url: impl Into<String>) -> Error {
    Db::open(patient(url)).await.pool.ready().await.unwrap_err()
}
