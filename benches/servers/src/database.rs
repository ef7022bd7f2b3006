//! A prepared lookup by key on PostgreSQL. No pool checks a connection that was just used, as far as
//! its settings allow.

use std::hint::black_box;
use std::sync::Arc;

use bb8_postgres::PostgresConnectionManager;
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use sqlx::postgres::{PgPool, PgPoolOptions};
use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::{Client, Config, Error, NoTls, Statement};
use tollgate::{Broker, Request, Reset, Resource};

use crate::{SIZE, WAIT_TIMEOUT, Way, Work, broker, locks};

pub const SCHEMA: &str = "
    create table item (id int primary key, name text);
    insert into item select id, 'item ' || id from generate_series(0, 9999) id;
    create view item_view as table item;
    analyze item";
pub const LOOKUP: &str = "select name from item where id = $1";
const SLEEP: &str = "select 'slept' from pg_sleep(0.1)";

/// bb8-postgres has no cache of statements, so each connection keeps its one beside it.
struct Prepared(PostgresConnectionManager<NoTls>, &'static str);

impl bb8::ManageConnection for Prepared {
    type Connection = (Client, Statement);
    type Error = Error;

    async fn connect(&self) -> Result<Self::Connection, Error> {
        let client = self.0.connect().await?;
        let statement = client.prepare(self.1).await?;
        Ok((client, statement))
    }

    async fn is_valid(&self, (client, _): &mut Self::Connection) -> Result<(), Error> {
        self.0.is_valid(client).await
    }

    fn has_broken(&self, (client, _): &mut Self::Connection) -> bool {
        self.0.has_broken(client)
    }
}

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    query: &'static str,
    work: Work,
}

#[derive(Clone)]
enum Pool {
    Lease(tollgate::Pool<Postgres>),
    Get(Broker),
    Deadpool(deadpool_postgres::Pool),
    Bb8(bb8::Pool<Prepared>),
    Sqlx(PgPool),
    /// Four clients that all callers use at once.
    Pipelined(Arc<Vec<(Client, Statement)>>),
}

pub async fn connect(url: &str) -> Client {
    let config: Config = url.parse().unwrap();
    let (client, connection) = config.connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// `None` stands for [`SLEEP`].
type Id = Option<Option<i32>>;

async fn select(client: &Client, statement: &Statement, id: Id) {
    let row = match id {
        Some(id) => client.query_one(statement, &[&id]).await,
        None => client.query_typed_one(SLEEP, &[]).await,
    };
    black_box(row.unwrap().get::<_, &str>(0));
}

impl Database {
    fn new(pool: Pool, query: &'static str) -> Self {
        let work = Work::Lookups;
        Self { pool, query, work }
    }

    pub async fn lease(url: &str, query: &'static str, reset: Reset) -> Self {
        let broker = broker(Postgres::default(), Resource::new(url).reset(reset)).await;
        Self::new(Pool::Lease(broker.pool("lease").await.unwrap()), query)
    }

    pub fn deadpool(url: &str, query: &'static str, cleans: bool) -> Self {
        let recycling_method = match cleans {
            true => RecyclingMethod::Clean,
            false => RecyclingMethod::Fast,
        };
        let config = ManagerConfig { recycling_method };
        let manager = Manager::from_config(url.parse().unwrap(), NoTls, config);
        let pool = deadpool_postgres::Pool::builder(manager)
            .max_size(SIZE)
            .wait_timeout(Some(WAIT_TIMEOUT))
            .runtime(deadpool_postgres::Runtime::Tokio1);
        Self::new(Pool::Deadpool(pool.build().unwrap()), query)
    }

    pub async fn bb8(url: &str, query: &'static str) -> Self {
        let manager = PostgresConnectionManager::new(url.parse::<Config>().unwrap(), NoTls);
        let pool = bb8::Pool::builder()
            .max_size(SIZE as u32)
            .test_on_check_out(false);
        let pool = pool.build(Prepared(manager, query)).await;
        Self::new(Pool::Bb8(pool.unwrap()), query)
    }
}

impl Way for Database {
    const NAMES: &[&str] = &["get", "lease", "deadpool", "bb8", "sqlx", "4 clients"];

    async fn all(url: &str, work: Work) -> Vec<Self> {
        let query = if work == Work::Locks {
            locks::LOOKUP
        } else {
            LOOKUP
        };
        let broker = broker(Postgres::default(), Resource::new(url)).await;
        let sqlx = PgPoolOptions::new()
            .max_connections(SIZE as u32)
            .test_before_acquire(false);
        let mut clients = Vec::new();
        for _ in 0..4 {
            let client = connect(url).await;
            let statement = client.prepare(query).await.unwrap();
            clients.push((client, statement));
        }
        let all = [
            Self::new(Pool::Get(broker), query),
            Self::lease(url, query, Reset::Auto).await,
            Self::deadpool(url, query, false),
            Self::bb8(url, query).await,
            Self::new(Pool::Sqlx(sqlx.connect(url).await.unwrap()), query),
            Self::new(Pool::Pipelined(clients.into()), query),
        ];
        all.map(|one| Self { work, ..one }).into()
    }

    async fn ask(&self) -> bool {
        let is_slow = self.work != Work::Lookups && fastrand::u8(..200) == 0;
        let id: Id = match is_slow {
            false => Some(Some(fastrand::i32(locks::ROWS..10_000))),
            true => (self.work == Work::Locks).then_some(None),
        };
        let query = self.query;
        match &self.pool {
            Pool::Lease(pool) => {
                let client = pool.lease().await.unwrap();
                select(&client, &client.prepare_cached(query).await.unwrap(), id).await;
            }
            Pool::Get(broker) => {
                let request =
                    id.map_or_else(|| Request::new(SLEEP), |id| Request::new(query).arg(id));
                let reply = broker.get("get", request).await;
                black_box(reply.unwrap().records().await.unwrap());
            }
            Pool::Deadpool(pool) => {
                let client = pool.get().await.unwrap();
                select(&client, &client.prepare_cached(query).await.unwrap(), id).await;
            }
            Pool::Bb8(pool) => {
                let connection = pool.get().await.unwrap();
                select(&connection.0, &connection.1, id).await;
            }
            Pool::Sqlx(pool) => {
                let name = match id {
                    Some(id) => sqlx::query_scalar(query).bind(id),
                    None => sqlx::query_scalar(SLEEP),
                };
                black_box::<String>(name.fetch_one(pool).await.unwrap());
            }
            Pool::Pipelined(clients) => {
                let (client, statement) = &clients[fastrand::usize(..clients.len())];
                select(client, statement, id).await;
            }
        }
        !is_slow
    }
}
