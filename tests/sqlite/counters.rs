//! Puts share a connection, and nobody reads another caller's change counters.

use tollgate::sqlite::Sqlite;
use tollgate::{Record, Request, Reset, Resource, Settle, Value};

use crate::fixture::{Db, assert_refused};

const COUNTERS: &str = "select last_insert_rowid(), changes(), total_changes()";

/// Its one value is another after each reset.
const MARK: &str = "create temp table mark as select random() as n";

async fn marked(settings: impl FnOnce(Resource) -> Resource) -> Db {
    let on_connect = ["pragma journal_mode = wal", MARK];
    let db = Db::file_with(|pool| settings(pool.max(1).on_connect(on_connect))).await;
    db.put("create table t (n unique)").await;
    db
}

async fn mark(db: &Db) -> i64 {
    db.int("select n from mark").await
}

async fn write(db: &Db) {
    db.put("insert into t values (random()), (random())").await;
}

#[tokio::test]
async fn writes_cause_no_reset_until_a_counter_is_read() {
    let db = marked(|pool| pool).await;
    let before = mark(&db).await;
    write(&db).await;
    let record = Record::new().with("n", 1);
    assert_eq!(db.put(Request::new("t").body(record)).await, 1);
    assert_refused(db.try_put("insert into t values (1)").await, "UNIQUE");
    assert_eq!(db.put("create table other (n)").await, 0);
    assert_eq!(db.put("update t set n = n").await, 3);
    assert_eq!(mark(&db).await, before);
    assert_eq!(db.row(COUNTERS).await, [0, 0, 0].map(Value::Int));
    assert_ne!(mark(&db).await, before);
    let log = std::fs::metadata(db.path.with_extension("db-wal")).unwrap();
    assert!(log.len() > 0);
}

#[tokio::test]
async fn with_reset_always_each_write_is_followed_by_one() {
    let db = marked(|pool| pool.reset(Reset::Always)).await;
    for _ in 0..2 {
        db.put("insert into t select n from mark").await;
    }
    assert_eq!(db.seen("select count(distinct n) from t"), 2);
}

#[tokio::test]
async fn a_statement_that_was_cached_earlier_reads_no_other_callers_counters() {
    let db = marked(|pool| pool).await;
    db.put("create view v as select 0 as n").await;
    for _ in 0..2 {
        write(&db).await;
        assert_eq!(db.int("select n from v").await, 0);
    }
    let change = "drop view v; create view v as select total_changes() as n";
    db.outsider().execute_batch(change).unwrap();
    for _ in 0..3 {
        assert_eq!(db.int("select n from v").await, 0);
        write(&db).await;
    }
}

#[tokio::test]
async fn a_counter_that_is_read_late_in_a_long_reply_is_the_callers_own() {
    let db = marked(|pool| pool).await;
    write(&db).await;
    let sql = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 20000)
        select iif(n = 20000, \"CHANGES\"(), n) from c";
    let rows = db.get(sql).await;
    assert_eq!(rows.len(), 20000);
    assert_eq!(rows[19999].values(), [Value::Int(0)]);
}

#[tokio::test]
async fn no_default_trigger_or_check_reads_another_callers_counters() {
    for table in [
        "create table x (n, seen default (last_insert_rowid()))",
        "create table x (n, seen default 0, check (changes() < 2))",
        "create table x (n, seen); create trigger g after insert on x when new.n = 0
         begin update x set seen = total_changes(); end",
    ] {
        let records = |count| {
            let records = (0..count).map(|n| Record::new().with("n", n));
            Request::new("x").body(Vec::from_iter(records))
        };
        let statement = Request::new("insert or fail into x (n) values (0)");
        for (request, rows) in [(statement, 1), (records(2), 2), (records(10_000), 10_000)] {
            let db = Db::memory().await;
            let schema = format!("create table t (n); {table}");
            let lease = db.pool.lease().await.unwrap();
            lease.call(move |c| c.execute_batch(&schema)).await.unwrap();
            drop(lease);
            write(&db).await;
            assert_eq!(db.put(request).await, rows, "{table}");
            let found = "select count(*), (select seen from x where n = 0) from x";
            let expected = [rows as i64, 0].map(Value::Int);
            assert_eq!(db.row(found).await, expected, "{table}");
        }
    }
}

#[tokio::test]
async fn a_call_or_a_scope_reads_its_own_counters() {
    let db = marked(|pool| pool).await;
    write(&db).await;
    let lease = db.pool.lease().await.unwrap();
    let read = lease.call(|c| Ok((c.last_insert_rowid(), c.changes(), c.total_changes())));
    assert_eq!(read.await, Ok((0, 0, 0)));
    drop(lease);
    for (id, settle) in [(100, Settle::Request), (200, Settle::Scope)] {
        write(&db).await;
        let mut scope = db.broker.scope().settle(settle);
        let insert = Request::new("insert into t (rowid) values (?)").arg(id);
        scope.put("db", insert).await.unwrap();
        let reply = scope.get("db", COUNTERS).await.unwrap();
        let rows = reply.records().await.unwrap();
        assert_eq!(rows[0].values(), [id, 1, 1].map(Value::Int));
        let connection = scope.connection::<Sqlite>("db").await.unwrap();
        assert_eq!(connection.call(|c| Ok(c.total_changes())).await, Ok(1));
        scope.commit().await.unwrap();
    }
}

#[tokio::test]
async fn a_database_that_on_connect_attached_in_memory_is_empty_for_each_caller() {
    let script = "attach ':memory:' as own; create table own.t (n)";
    let db = Db::memory_with(|pool| pool.max(1).on_connect([script])).await;
    let left = "select (select count(*) from own.t) + (select count(*) - 1 from own.sqlite_schema)";
    for change in ["insert into own.t values (1)", "create table own.u (n)"] {
        db.put(change).await;
        assert_eq!(db.int(left).await, 0, "{change}");
    }
}

#[tokio::test]
async fn a_call_does_not_run_if_on_connect_fails_in_a_reset_that_was_put_off() {
    let script = ["create table if not exists t (n); select n from t"];
    let db = Db::file_with(|pool| pool.max(1).on_connect(script)).await;
    write(&db).await;
    db.outsider()
        .execute_batch("alter table t rename n to m")
        .unwrap();
    let lease = db.pool.lease().await.unwrap();
    for _ in 0..2 {
        let error = lease.call(|_| Ok(())).await.unwrap_err().to_string();
        assert!(
            error.ends_with("`on_connect` statement 1 failed"),
            "{error}"
        );
    }
    db.outsider()
        .execute_batch("alter table t rename m to n")
        .unwrap();
    drop(lease);
    assert_eq!(db.row(COUNTERS).await, [0, 0, 0].map(Value::Int));
}
