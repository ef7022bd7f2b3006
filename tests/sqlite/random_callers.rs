//! Random callers leave random state by random paths, and each finds what a new connection has.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW;
use rusqlite::hooks::{Action, AuthContext, Authorization};
use rusqlite::limits::Limit::SQLITE_LIMIT_COLUMN;
use tollgate::sqlite::{Sqlite, rusqlite};
use tollgate::{Record, Request, Resource, Settle, Value};

use crate::fixture::Db;

const SCHEMA: &str = "
    create table t (n);
    create table triggering (n primary key) without rowid;
    create trigger g after insert on triggering begin insert into t values (1); end;
    create view v as select 1;
    create table strict (n check (n < 2));";

/// The last of them fails after its first row.
const STATEMENTS: &[&str] = &[
    "pragma recursive_triggers = on",
    "pragma cache_size = 1",
    "pragma case_sensitive_like = on",
    "pragma busy_timeout = 20000",
    "pragma query_only = on",
    "attach ':memory:' as more",
    "create temp table x (n)",
    "create temp view x as select 1",
    "create temp trigger x after insert on t begin select 1; end",
    "update mine set n = n + 1",
    "drop table mine",
    "insert into t values (1)",
    "insert into t values (1) returning n",
    "insert into triggering values (random())",
    "update t set n = 2",
    "select * from v",
    "insert into strict values (1), (2)",
];

type Meddle = fn(&mut rusqlite::Connection) -> rusqlite::Result<()>;

const OUTSIDE_SQL: &[Meddle] = &[
    |c| {
        c.set_db_config(SQLITE_DBCONFIG_ENABLE_VIEW, false)
            .map(drop)
    },
    |c| c.set_limit(SQLITE_LIMIT_COLUMN, 3).map(drop),
    |c| c.busy_timeout(Duration::from_secs(21)),
    |c| c.authorizer(Some(|_: AuthContext<'_>| Authorization::Deny)),
    |c| c.commit_hook(Some(|| true)),
    |c| c.progress_handler(1, Some(|| true)),
    |c| c.update_hook(Some(|_: Action, _: &str, _: &str, _| ())),
    |c| {
        c.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
        c.execute_batch("create temp table unseen (n)")
    },
];

const STATE: &str = "select (select n from mine), (select * from pragma_cache_size),
    last_insert_rowid(), changes(), total_changes(), 'a' like 'A', (select * from v),
    (select * from pragma_recursive_triggers), (select * from pragma_query_only),
    (select * from pragma_busy_timeout), (select group_concat(name) from pragma_database_list),
    (select group_concat(name) from temp.sqlite_schema)";

fn look(connection: &mut rusqlite::Connection) -> rusqlite::Result<Vec<rusqlite::types::Value>> {
    let seen = connection.query_one(STATE, [], |row| (0..12).map(|n| row.get(n)).collect());
    connection.execute("insert into t values (0)", []).and(seen)
}

const SET_UP: &str = "pragma cache_size = 77; create temp table mine (n)";

/// Only without a hook can a reset be put off.
fn configured(resource: Resource, has_hook: bool) -> Resource {
    if !has_hook {
        return resource.on_connect([SET_UP, "insert into mine values (5)"]);
    }
    let resource = resource.on_connect([SET_UP]);
    resource.after_connect::<Sqlite>(|connection| {
        let insert = connection.call(|c| c.execute_batch("insert into mine values (5)"));
        Box::pin(async { Ok(insert.await?) })
    })
}

async fn leave(db: &Db, rng: &mut Rng, sql: &'static str) {
    let meddle = *rng.choice(OUTSIDE_SQL).unwrap();
    let settle = rng.choice([Settle::Request, Settle::Scope]).unwrap();
    let mut scope = db.broker.scope().settle(settle);
    let succeeded = match rng.u8(0..7) {
        0 => db.try_get(sql).await.is_ok(),
        1 => db.try_put(sql).await.is_ok(),
        2 => {
            let succeeded = scope.put("db", sql).await.is_ok();
            if succeeded && rng.bool() {
                scope.commit().await.unwrap();
            }
            succeeded
        }
        3 => {
            let lease = db.pool.lease().await.unwrap();
            lease.call(|c| c.execute_batch(sql)).await.is_ok()
        }
        4 => {
            let record = Record::new().with("n", 1);
            db.try_put(Request::new("t").body(record)).await.is_ok()
        }
        5 => return db.pool.lease().await.unwrap().call(meddle).await.unwrap(),
        _ => {
            let connection = scope.connection::<Sqlite>("db").await.unwrap();
            return connection.call(meddle).await.unwrap();
        }
    };
    let may_fail = sql.contains("strict") || sql.contains("returning") || sql.starts_with("select");
    assert!(succeeded || may_fail, "{sql}");
}

#[tokio::test]
async fn each_caller_finds_a_connection_like_a_new_one() {
    let pools = [(1, "memory"), (2, "wal")].into_iter();
    for ((max, journal), has_hook) in pools.flat_map(|pool| [(pool, true), (pool, false)]) {
        let settings = |resource: Resource| {
            let resource = configured(resource.max(max), has_hook);
            resource.ping_timeout(tollgate_test_support::PATIENCE)
        };
        let db = match journal {
            "memory" => Db::memory_with(settings).await,
            _ => Db::file_with(settings).await,
        };
        let lease = db.pool.lease().await.unwrap();
        let create = lease.call(move |c| {
            c.pragma_update(None, "journal_mode", journal)?;
            c.execute_batch(SCHEMA)
        });
        create.await.unwrap();
        lease.discard();
        let lease = db.pool.lease().await.unwrap();
        let by_lease = lease.call(look).await.unwrap();
        lease.discard();
        let by_get = db.row(STATE).await;
        assert_eq!(by_get[..2], [Value::Int(5), Value::Int(77)]);

        let caller = async |seed: usize| {
            let mut rng = Rng::with_seed(seed as u64);
            for step in 0..200 {
                let sql = *rng.choice(STATEMENTS).unwrap();
                if rng.bool() {
                    db.put("insert into t values (3)").await;
                }
                leave(&db, &mut rng, sql).await;
                let after = format!("seed {seed}, step {step}: {sql}");
                if rng.bool() {
                    assert_eq!(db.row(STATE).await, by_get, "{after}");
                } else {
                    let seen = db.pool.lease().await.unwrap().call(look).await;
                    assert_eq!(seen.unwrap(), by_lease, "{after}");
                }
            }
        };
        join_all((max..2 * max).map(caller)).await;
        assert!(db.pool.stats().opened as usize <= 2 + max);
    }
}
