//! Several connections that want one database.

use std::time::Duration;

use futures_util::future::join_all;
use tollgate::{ErrorKind, Record, Request, Resource};

use crate::fixture::{Db, ENDLESS, assert_fails, cancel};

/// A database for each way in which SQLite locks. No test here is about durability.
async fn each_kind(max: usize) -> [Db; 3] {
    let journal = |mode: &'static str| {
        move |pool: Resource| pool.max(max).on_connect([mode, "pragma synchronous = off"])
    };
    [
        Db::file_with(journal("pragma journal_mode = delete")).await,
        Db::file_with(journal("pragma journal_mode = wal")).await,
        Db::memory_with(|pool| pool.max(max)).await,
    ]
}

#[tokio::test]
async fn eight_transactions_that_read_a_counter_and_raise_it_take_turns() {
    for db in each_kind(8).await {
        db.put("create table counter as select 0 as n").await;
        let leases = join_all((0..8).map(|_| db.pool.lease())).await;
        let raises = leases.iter().map(|lease| {
            lease.as_ref().unwrap().call(|connection| {
                let transaction = connection.transaction()?;
                let n: i64 = transaction.query_one("select n from counter", [], |r| r.get(0))?;
                std::thread::yield_now();
                transaction.execute("update counter set n = ?", [n + 1])?;
                transaction.commit()
            })
        });
        join_all(raises).await.into_iter().for_each(Result::unwrap);
        drop(leases);
        assert_eq!(db.int("select n from counter").await, 8);
    }
}

#[tokio::test]
async fn puts_and_gets_from_many_callers_never_fail_as_busy() {
    for db in each_kind(16).await {
        db.put("create table t (n)").await;
        let caller = async |_| {
            for _ in 0..10 {
                db.put("insert into t select count(*) from t").await;
                db.get("insert into t values (-1) returning n").await;
                db.put(Request::new("t").body(Record::new().with("n", -1)))
                    .await;
                db.get("select count(*) from t").await;
            }
        };
        join_all((0..16).map(caller)).await;
        assert_eq!(db.int("select count(*) from t").await, 480);
    }
}

#[tokio::test]
async fn a_switch_to_wal_waits_for_a_writer_too() {
    let db = Db::file_with(|pool| pool.on_connect(["pragma journal_mode = wal"])).await;
    let outsider = db.outsider();
    let lock = "create table t (n); begin immediate";
    outsider.execute_batch(lock).unwrap();
    let mut ready = std::pin::pin!(db.pool.ready());
    let early = tokio::time::timeout(Duration::from_millis(200), &mut ready).await;
    assert!(early.is_err(), "it did not wait: {early:?}");
    drop(outsider);
    ready.await.unwrap();
    assert_eq!(db.row("pragma journal_mode").await, ["wal".into()]);
}

#[tokio::test]
async fn a_connect_and_a_ping_do_not_wait_for_a_writer() {
    let db = Db::file().await;
    let outsider = db.outsider();
    outsider
        .execute_batch("create table t (n); begin exclusive")
        .unwrap();
    db.pool.ready().await.unwrap();
}

#[tokio::test]
async fn a_lock_that_outlasts_the_busy_timeout_is_named_and_nothing_is_written() {
    let db = Db::file_with(|pool| pool.max(4).on_connect(["pragma busy_timeout = 20"])).await;
    db.put("create table t (n)").await;
    let outsider = db.outsider();
    // A writer keeps a put from starting, and a reader keeps it from committing.
    for lock in ["begin immediate", "begin; select * from t"] {
        outsider.execute_batch(lock).unwrap();
        let statement = |_| Request::new("insert into t values (1) returning n");
        let records = |_| Request::new("t").body(Record::new().with("n", 1));
        let puts = (0..2).map(statement).chain((0..2).map(records));
        for outcome in join_all(puts.map(|put| db.try_put(put))).await {
            let error = assert_fails(outcome, ErrorKind::Timeout, "stayed locked");
            assert!(error.is_retry_safe());
        }
        outsider.execute_batch("rollback").unwrap();
    }
    assert_eq!(db.seen("select count(*) from t"), 0);
    db.put(Request::new("t").body(Record::new().with("n", 1)))
        .await;
    assert_eq!(db.int("pragma busy_timeout").await, 20);
}

#[tokio::test]
async fn a_begin_cancelled_while_it_waits_for_the_lock_leaves_no_transaction() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    let outsider = db.outsider();
    outsider.execute_batch("begin immediate").unwrap();
    cancel(&db.pool.lease().await.unwrap(), "begin immediate".into()).await;
    // Had the wait gone on, the reset would have timed out and the connection been replaced.
    assert_eq!(db.int("select count(*) from t").await, 0);
    assert_eq!(db.pool.stats().opened, 1);
    outsider.execute_batch("rollback").unwrap();
    db.put("insert into t values (1)").await;
    assert_eq!(db.seen("select count(*) from t"), 1);
}

#[tokio::test]
async fn a_get_can_feed_a_put_into_the_same_database() {
    let setups = [
        "pragma cache_size = 10",
        "pragma cache_size = 10; pragma busy_timeout = 60000",
    ];
    for setup in setups {
        let limit = Duration::from_secs(20);
        let settings = |pool: Resource| pool.max(2).on_connect([setup]).request_timeout(limit);
        for db in [
            Db::file_with(settings).await,
            Db::memory_with(settings).await,
        ] {
            let rows = "select n, hex(zeroblob(100)) as padding from endless limit 5000";
            db.put(format!("create table old as {ENDLESS} {rows}"))
                .await;
            db.put("create table new (n, padding)").await;
            let reply = db.broker.get("db", "select * from old").await.unwrap();
            assert_eq!(db.put(Request::new("new").body(reply)).await, 5000);
        }
    }
}
