//! A pool on a server of its own, and one of sqlx's as a witness.

use sqlx::{AssertSqlSafe, Executor};
use tollgate::Resource;
use tollgate::sqlx::Pool;
use tollgate_test_support::{PATIENCE, eventually};

use super::{Db, SLEEPERS, Server, start};

pub struct Rig {
    pub pool: Pool<Db>,
    pub witness: sqlx::Pool<Db>,
    pub server: Server,
}

/// A pool of one, whose resets do not give up on a loaded machine.
pub async fn open(url: &str, settings: impl FnOnce(Resource) -> Resource) -> Pool<Db> {
    let patient = |resource: Resource| {
        let resource = resource.max(1).wait_timeout(PATIENCE);
        settings(resource.ping_timeout(PATIENCE).connect_timeout(PATIENCE))
    };
    Pool::open(url, patient).await.unwrap()
}

pub async fn number<'e>(on: impl Executor<'e, Database = Db>, query: &str) -> i64 {
    let answer = sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(on).await;
    answer.unwrap_or_else(|error| panic!("{query}: {error}"))
}

pub async fn insert<'e>(on: impl Executor<'e, Database = Db>, id: i64) -> sqlx::Result<u64> {
    let insert = sqlx::query(super::INSERT).bind(id).bind("bolt");
    Ok(insert.execute(on).await?.rows_affected())
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(|resource| resource).await
    }

    pub async fn with(settings: impl FnOnce(Resource) -> Resource) -> Self {
        let server = start();
        let options = sqlx::pool::PoolOptions::<Db>::new().max_connections(1);
        let witness = options.connect(&server.url()).await.unwrap();
        let table = "create table item (id bigint primary key, name varchar(20) not null)";
        witness.execute(table).await.unwrap();
        Self {
            pool: open(&server.url(), settings).await,
            witness,
            server,
        }
    }

    pub async fn ids(&self) -> Vec<i64> {
        let ids = sqlx::query_scalar("select id from item order by id");
        ids.fetch_all(&self.witness).await.unwrap()
    }

    pub async fn until_sleepers(&self, count: i64) {
        let are_so_many = async || number(&self.witness, SLEEPERS).await == count;
        eventually(&format!("{count} sleep"), are_so_many).await;
    }
}
