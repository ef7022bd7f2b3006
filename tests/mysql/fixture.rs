//! A user and database for each test, on a server that the tests running at one time share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tollgate::mysql::MySql;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::mysql::mysql_async::{self, Conn, OptsBuilder, Row};
use tollgate::{Broker, Error, ErrorKind, Pool, Record, Request, Resource, Value};
use tollgate_test_support::mysql::{MySqlServer, PASSWORD, USER};
use tollgate_test_support::{PATIENCE, Relay, eventually};

/// The shared server's `max_allowed_packet`.
pub const MAX_PACKET: usize = 2 << 20;

pub struct Database {
    /// A client that does not go through Tollgate.
    witness: tokio::sync::Mutex<Conn>,
    pub server: Arc<MySqlServer>,
    /// The name of the user and of the database.
    pub name: String,
}

fn shared_server() -> Arc<MySqlServer> {
    static SERVER: Mutex<Weak<MySqlServer>> = Mutex::new(Weak::new());
    let mut shared = SERVER.lock().expect("an earlier start of the server");
    shared.upgrade().unwrap_or_else(|| {
        // A lax mode, which takes zero dates and would cut long values short.
        let packet = format!("--max-allowed-packet={MAX_PACKET}");
        let options = [&packet, "--sql-mode=", "--default-time-zone=+05:00"];
        let server = Arc::new(MySqlServer::start_with(&options));
        *shared = Arc::downgrade(&server);
        server
    })
}

impl Database {
    pub async fn with(schema: &str) -> Self {
        Self::on(shared_server(), schema).await
    }

    pub async fn on(server: Arc<MySqlServer>, schema: &str) -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let database = Self {
            witness: witness(&server.socket()).await.into(),
            server,
            name: name.clone(),
        };
        let setup = format!(
            "create database {name}; use {name}; create user {name} identified by '{PASSWORD}';
             grant all on {name}.* to {name}; {schema}"
        );
        database.sql(&setup).await;
        database
    }

    /// Without any option.
    pub fn url_at(&self, port: u16) -> String {
        format!("mysql://{0}:{PASSWORD}@127.0.0.1:{port}/{0}", self.name)
    }

    pub fn url(&self) -> String {
        self.url_at(self.server.port())
    }

    pub fn resource_at(&self, port: u16) -> Resource {
        patient(self.url_at(port) + "?ssl-mode=DISABLED")
    }

    pub fn resource(&self) -> Resource {
        self.resource_at(self.server.port())
    }

    pub async fn open(&self) -> Db {
        Db::open(self.resource()).await
    }

    pub async fn relayed(&self) -> (Relay, Db) {
        let relay = Relay::start(self.server.port()).await;
        let db = Db::open(self.resource_at(relay.port())).await;
        (relay, db)
    }

    /// What the witness sees: a space between rows, and `|` between values.
    pub async fn sql(&self, statements: &str) -> String {
        ask(&mut *self.witness.lock().await, statements).await
    }

    pub async fn ids(&self) -> String {
        self.sql("select id from item order by id").await
    }

    /// How many of this test's sessions meet `condition` in the process list.
    pub async fn sessions(&self, condition: &str) -> usize {
        let count = format!(
            "select count(*) from information_schema.processlist where user = '{}' and {condition}",
            self.name
        );
        self.sql(&count).await.parse().unwrap()
    }

    pub async fn until_sessions(&self, condition: &str, count: usize) {
        let what = format!("{count} sessions have {condition}");
        eventually(&what, async || self.sessions(condition).await == count).await;
    }
}

pub async fn witness(socket: &std::path::Path) -> Conn {
    let options = OptsBuilder::default().socket(socket.to_str());
    let options = options.user(Some(USER)).pass(Some(PASSWORD));
    Conn::new(options).await.unwrap()
}

pub async fn ask(conn: &mut Conn, statements: &str) -> String {
    let rows: Result<Vec<Row>, _> = conn.query(statements).await;
    let rows = rows.unwrap_or_else(|error| panic!("{statements}: {error}"));
    let cell = |cell| mysql_async::from_value::<Option<String>>(cell).unwrap_or("NULL".into());
    let line = |row: Row| Vec::from_iter(row.unwrap().into_iter().map(cell)).join("|");
    Vec::from_iter(rows.into_iter().map(line)).join(" ")
}

pub const ITEM: &str = "create table item (id int primary key, name varchar(10));";
pub const SLEEPING: &str = "state = 'User sleep'";

pub fn insert(id: i64) -> Request {
    Request::new("insert into item (id) values (?)").arg(id)
}

/// A put of records that have only an id.
pub fn items(ids: impl IntoIterator<Item = i64>) -> Request {
    let records = ids.into_iter().map(|id| Record::new().with("id", id));
    Request::new("item").body(Vec::from_iter(records))
}

/// A pool of one, so that each request meets the connection that the last one left. Its resets and
/// pings do not give up on a loaded machine.
pub fn patient(url: impl Into<String>) -> Resource {
    let resource = Resource::new(url).max(1);
    resource.ping_timeout(PATIENCE).connect_timeout(PATIENCE)
}

/// A broker with the one resource `db`.
#[derive(Clone)]
pub struct Db {
    pub broker: Broker,
    pub pool: Pool<MySql>,
}

impl Db {
    pub async fn open(resource: Resource) -> Self {
        let builder = Broker::builder().adapter(MySql::default());
        let broker = builder.resource("db", resource).start().await.unwrap();
        let pool = broker.pool("db").await.unwrap();
        Self { broker, pool }
    }

    pub async fn get(&self, request: impl Into<Request>) -> Result<Vec<Record>, Error> {
        self.broker.get("db", request.into()).await?.records().await
    }

    /// The values of the only row.
    pub async fn row(&self, request: impl Into<Request>) -> Vec<Value> {
        let [row] = <[_; 1]>::try_from(self.get(request).await.unwrap()).unwrap();
        row.into_values()
    }

    pub async fn value(&self, request: impl Into<Request>) -> Value {
        self.row(request).await.swap_remove(0)
    }

    /// The rows affected.
    pub async fn put(&self, request: impl Into<Request>) -> Result<u64, Error> {
        let reply = self.broker.put("db", request.into()).await?;
        Ok(reply.rows_affected().unwrap())
    }

    pub async fn session(&self) -> Value {
        self.value("select connection_id()").await
    }
}

#[track_caller]
pub fn assert_says(error: &Error, kind: ErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, words: &str) {
    assert_says(&outcome.unwrap_err(), ErrorKind::Request, words);
}

/// The error of a first connect to `url`.
pub async fn refusal(url: impl Into<String>) -> Error {
    Db::open(patient(url)).await.pool.ready().await.unwrap_err()
}
