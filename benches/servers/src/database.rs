//! A prepared lookup by key on PostgreSQL. No pool checks a connection that was just used, as far as
//! its settings allow.

use std::hint::black_box;

use bb8_postgres::PostgresConnectionManager;
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use sqlx::postgres::{PgPool, PgPoolOptions};
use tollgate::postgres::Postgres;
use tollgate::postgres::tokio_postgres::{Client, Config, Error, NoTls, Statement};
use tollgate::{Broker, Request, Reset, Resource};

use crate::{SIZE, WAIT_TIMEOUT, Way, broker};

pub const SCHEMA: &str = "
    create table item (id int primary key, name text);
    insert into item select id, 'item ' || id from generate_series(0, 9999) id;
    create view item_view as table item;
    analyze item";
pub const LOOKUP: &str = "select name from item where id = $1";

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
pub struct Database(Pool, &'static str);

#[derive(Clone)]
enum Pool {
    Lease(tollgate::Pool<Postgres>),
    Get(Broker),
    Deadpool(deadpool_postgres::Pool),
    Bb8(bb8::Pool<Prepared>),
    Sqlx(PgPool),
}

async fn select(client: &Client, statement: &Statement, id: i32) {
    let row = client.query_one(statement, &[&id]).await.unwrap();
    black_box(row.get::<_, &str>(0));
}

impl Database {
    pub async fn lease(url: &str, query: &'static str, reset: Reset) -> Self {
        let broker = broker(Postgres::default(), Resource::new(url).reset(reset)).await;
        Self(Pool::Lease(broker.pool("lease").await.unwrap()), query)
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
        Self(Pool::Deadpool(pool.build().unwrap()), query)
    }

    pub async fn bb8(url: &str, query: &'static str) -> Self {
        let manager = PostgresConnectionManager::new(url.parse::<Config>().unwrap(), NoTls);
        let pool = bb8::Pool::builder()
            .max_size(SIZE as u32)
            .test_on_check_out(false);
        let pool = pool.build(Prepared(manager, query)).await;
        Self(Pool::Bb8(pool.unwrap()), query)
    }
}

impl Way for Database {
    const NAMES: &[&str] = &["lease", "get", "deadpool", "bb8", "sqlx"];

    async fn all(url: &str) -> Vec<Self> {
        let broker = broker(Postgres::default(), Resource::new(url)).await;
        let sqlx = PgPoolOptions::new()
            .max_connections(SIZE as u32)
            .test_before_acquire(false);
        vec![
            Self::lease(url, LOOKUP, Reset::Auto).await,
            Self(Pool::Get(broker), LOOKUP),
            Self::deadpool(url, LOOKUP, false),
            Self::bb8(url, LOOKUP).await,
            Self(Pool::Sqlx(sqlx.connect(url).await.unwrap()), LOOKUP),
        ]
    }

    async fn ask(&self) {
        let (query, id) = (self.1, fastrand::i32(0..10_000));
        match &self.0 {
            Pool::Lease(pool) => {
                let client = pool.lease().await.unwrap();
                select(&client, &client.prepare_cached(query).await.unwrap(), id).await;
            }
            Pool::Get(broker) => {
                let reply = broker.get("get", Request::new(query).arg(id)).await;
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
                let name = sqlx::query_scalar(query).bind(id).fetch_one(pool);
                black_box::<String>(name.await.unwrap());
            }
        }
    }
}
