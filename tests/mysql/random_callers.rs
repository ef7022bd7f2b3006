//! Random callers leave random state by random paths, and each finds what a new connection has.

use fastrand::Rng;
use futures_util::future::join_all;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::mysql::mysql_async::{Conn, Row};
use tollgate::mysql::{Connection, MySql};
use tollgate::{Record, Request, Resource, Settle, Value};
use tollgate_test_support::mysql::is_mariadb;

use crate::fixture::*;

/// What a function may do, and so also a procedure, a trigger and a view.
const ANYWHERE: &[&str] = &[
    "set @a = 1",
    "set @given = 8, @hooked = 9",
    "select 2 into @a",
    "do @a := 3",
    "set time_zone = '+02:00'",
    "set foreign_key_checks = 0",
    "do get_lock(concat('lock ', connection_id()), 0)",
    "do last_insert_id(5)",
    "create temporary table scratch (a int)",
];

const DIRECTLY: &[&str] = &[
    "set sql_mode = 'ANSI'",
    "set names latin1",
    "set session transaction read only",
    "set timestamp = 5",
    "use information_schema",
    "insert numbered values ()",
    "lock tables locked read",
    "handler locked open as opened",
    "prepare prepared from 'select 1'",
    "select 1 / 0 union select 2 union select 3",
];

const SETTINGS: &str = "select @@warning_count, found_rows(), row_count(), last_insert_id(), @a, \
    @given, @hooked, @@sql_mode, @@time_zone, @@foreign_key_checks, @@character_set_client, \
    @@autocommit, @@timestamp > 5, database(), current_role(), release_all_locks()";

/// Each fails or succeeds according to the session.
const PROBES: &[&str] = &[
    "select * from scratch",
    "delete from numbered where false",
    "handler opened read first",
    "execute prepared",
    "select lastval(counter)",
    "show profiles",
    "select query from information_schema.optimizer_trace",
];

async fn look(conn: &mut Conn) -> Vec<String> {
    let mut seen = Vec::new();
    for probe in [SETTINGS].iter().chain(PROBES) {
        seen.push(format!("{:?}", conn.query::<Row, _>(*probe).await));
    }
    seen
}

/// The statements that change a session, and the tables whose triggers do.
async fn prepare(database: &Database) -> (Vec<String>, Vec<String>) {
    let name = &database.name;
    let mut changes = Vec::from_iter(DIRECTLY.iter().map(|change| change.to_string()));
    changes.push(format!("set role r{name}"));
    let mut tables = vec!["numbered".to_owned()];
    let mut schema = format!(
        "create role r{name}; grant r{name} to {name}; create table locked (a int);
         create table numbered (id serial, a int);"
    );
    if is_mariadb() {
        schema += "create sequence counter;";
        changes.push("do nextval(counter)".into());
    }
    for (n, change) in ANYWHERE.iter().enumerate() {
        schema += &format!(
            "create procedure p{n}() {change};
             create function f{n}() returns int begin {change}; return 1; end;
             create view v{n} as select f{n}() a; create table t{n} (a int);
             create trigger g{n} before insert on t{n} for each row {change};"
        );
        tables.push(format!("t{n}"));
        changes.extend([
            change.to_string(),
            format!("call p{n}()"),
            format!("select f{n}()"),
            format!("select * from v{n}"),
            format!("insert t{n} values (1)"),
        ]);
    }
    database.sql(&schema).await;
    (changes, tables)
}

fn configured(resource: Resource) -> Resource {
    let resource = resource.on_connect(["set @given = 7"]);
    resource.after_connect::<MySql>(|connection: &mut Connection| {
        Box::pin(async { Ok(connection.query_drop("set @hooked = 6").await?) })
    })
}

async fn leave(db: &Db, rng: &mut Rng, change: &str, table: &str) {
    let records = Request::new(table.to_owned()).body(Record::new().with("a", 1));
    let settle = rng.choice([Settle::Request, Settle::Scope]).unwrap();
    match rng.u8(0..8) {
        0 => drop(db.get(change.to_owned()).await.unwrap()),
        1 => _ = db.put(change.to_owned()).await.unwrap(),
        2 => _ = db.put(records).await.unwrap(),
        3 if !change.starts_with("lock") => {
            let mut scope = db.broker.scope().settle(settle);
            scope.put("db", change.to_owned()).await.unwrap();
            if rng.bool() {
                scope.commit().await.unwrap();
            }
        }
        4 => {
            let mut scope = db.broker.scope().settle(settle);
            ask(scope.connection::<MySql>("db").await.unwrap(), change).await;
        }
        _ => {
            let mut lease = db.pool.lease().await.unwrap();
            if rng.bool() {
                ask(
                    &mut lease,
                    "set profiling = 1, optimizer_trace = 'enabled=on'",
                )
                .await;
            }
            ask(&mut lease, change).await;
            match rng.u8(0..5) {
                0 => drop(lease.query_drop("select nothing").await.unwrap_err()),
                1 => drop(lease.query_iter("select 1; set @a = 4").await.unwrap()),
                2 => drop(ask(&mut lease, "set autocommit = 0").await),
                _ => {}
            }
        }
    }
}

#[tokio::test]
async fn each_caller_finds_a_session_like_a_new_one() {
    let database = Database::with("").await;
    let (changes, tables) = prepare(&database).await;
    let fresh = Db::open(configured(database.resource().pooled(false))).await;
    let by_lease = look(&mut fresh.pool.lease().await.unwrap()).await;
    let by_get = fresh.row(SETTINGS).await;
    assert_eq!(by_get[5..7], [Value::Int(7), Value::Int(6)]);

    for max in [1, 2] {
        let db = Db::open(configured(database.resource().max(max))).await;
        let caller = async |seed: usize| {
            let mut rng = Rng::with_seed(seed as u64);
            for step in 0..200 {
                let (change, table) = (rng.choice(&changes).unwrap(), rng.choice(&tables).unwrap());
                leave(&db, &mut rng, change, table).await;
                let after = format!("seed {seed}, step {step}: {change}, or {table}");
                if rng.bool() {
                    assert_eq!(db.row(SETTINGS).await, by_get, "{after}");
                } else {
                    let seen = look(&mut db.pool.lease().await.unwrap()).await;
                    assert_eq!(seen, by_lease, "{after}");
                }
            }
        };
        join_all((max..2 * max).map(caller)).await;
        // A loaded server may take too long over an unread result.
        assert!(db.pool.stats().opened < 20, "they are reset, not replaced");
    }
}
