//! Cancellations, stalls and endings.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Runtime;
use tollgate::{ErrorKind, Request};
use tollgate_test_support::{PATIENCE, eventually};

use crate::fixture::{Db, ENDLESS, assert_fails};

const BRIEFLY: Duration = Duration::from_millis(300);

/// The system's own count of the connections: how often this process has the file open.
#[cfg(target_os = "linux")]
fn open_files(db: &Db) -> usize {
    let path = db.path.canonicalize().unwrap();
    let all = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    all.filter(|fd| fd.path().read_link().is_ok_and(|to| to == path))
        .count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_hundred_cancelled_callers_lose_no_connection_and_split_no_put() {
    let db = Db::file_with(|pool| pool.max(2).on_connect(["pragma synchronous = off"])).await;
    db.put("create table t (n)").await;
    let mut random = fastrand::Rng::with_seed(7);
    let callers = (0..500).map(|caller| {
        let (broker, patience) = (db.broker.clone(), random.u64(..100_000));
        let record = tollgate::Record::new().with("n", caller);
        tokio::spawn(tokio::time::timeout(
            Duration::from_micros(patience),
            async move {
                match caller % 3 {
                    0 => {
                        broker
                            .get("db", format!("{ENDLESS} select n from endless"))
                            .await
                    }
                    1 => broker.put("db", "insert into t values (0), (0), (0)").await,
                    _ => {
                        broker
                            .put("db", Request::new("t").body(vec![record; 3]))
                            .await
                    }
                }
                .map(drop)
            },
        ))
    });
    for outcome in join_all(callers).await {
        outcome.unwrap().unwrap_or(Ok(())).unwrap();
    }
    let both = tokio::try_join!(db.pool.lease(), db.pool.lease()).unwrap();
    assert_eq!(db.pool.stats().connections.len(), 2);
    #[cfg(target_os = "linux")]
    assert_eq!(open_files(&db), 2);
    assert_eq!(db.seen("select count(*) % 3 from t"), 0);
    drop(both);
    db.broker.shutdown(PATIENCE).await.unwrap();
    #[cfg(target_os = "linux")]
    assert_eq!(open_files(&db), 0);
}

#[tokio::test]
async fn after_a_request_times_out_the_next_caller_gets_its_own_reply() {
    let db = Db::memory_with(|pool| pool.max(1).request_timeout(BRIEFLY)).await;
    let outcome = db
        .try_get(format!("{ENDLESS} select max(n) from endless"))
        .await;
    assert_fails(outcome, ErrorKind::Timeout, "`request_timeout`");
    assert_eq!(db.int("select 7").await, 7);
    assert_eq!(db.pool.stats().opened, 1);
}

#[tokio::test]
async fn rows_that_come_slowly_reach_the_caller_as_they_come() {
    let db = Db::memory().await;
    // Far too few rows to fill a batch, in a query that never ends.
    let sql = format!(
        "{ENDLESS} select zeroblob(iif(n = 1, 70000, 0)) from endless where n = 1 or n in (200000, 400000)"
    );
    let mut reply = db.broker.get("db", sql).await.unwrap();
    for _ in 0..2 {
        reply.next().await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_put_that_times_out_has_an_unknown_outcome_and_is_not_repeated() {
    let db = Db::file_with(|pool| pool.max(1).request_timeout(BRIEFLY)).await;
    db.outsider().execute_batch("create table t (n)").unwrap();
    let insert = format!("{ENDLESS} insert into t select n from endless where n < 10");
    let error = assert_fails(
        db.try_put(insert).await,
        ErrorKind::OutcomeUnknown,
        "unknown",
    );
    assert!(!error.is_retry_safe());
    assert_eq!(db.pool.stats().leases, 1);
    // This waits until the insert has been interrupted and has let go of its lock.
    db.outsider().execute_batch("begin exclusive").unwrap();
    assert_eq!(db.seen("select count(*) from t"), 0);
}

#[tokio::test]
async fn the_connect_timeout_covers_a_locked_on_connect_and_the_pool_then_refills() {
    let setup = ["create table if not exists t (n)", "select * from t"];
    let db = Db::file_with(|pool| pool.max(1).connect_timeout(BRIEFLY).on_connect(setup)).await;
    let outsider = db.outsider();
    outsider
        .execute_batch("create table t (n); begin exclusive")
        .unwrap();
    assert_fails(
        db.pool.ready().await,
        ErrorKind::Connection,
        "the connect did not finish",
    );
    drop(outsider);
    assert_eq!(db.int("select count(*) from t").await, 0);
}

#[tokio::test]
async fn while_the_database_is_locked_surplus_callers_are_refused_and_the_rest_served() {
    let db = Db::file_with(|pool| pool.max(1).max_waiting(3)).await;
    db.put("create table t (n)").await;
    let outsider = db.outsider();
    outsider.execute_batch("begin exclusive").unwrap();
    let insert = || db.try_put("insert into t values (1)");
    let overflow = async {
        eventually("three wait", async || db.pool.stats().waiting == 3).await;
        assert_fails(insert().await, ErrorKind::Overloaded, "waiting");
        drop(outsider);
    };
    let first = async {
        let leased = async || db.pool.stats().leased == 1;
        eventually("one runs", leased).await;
        join_all((0..3).map(|_| insert())).await
    };
    let (running, waiting, ()) = tokio::join!(insert(), first, overflow);
    assert!(running.is_ok() && waiting.iter().all(Result::is_ok));
    assert_eq!(db.seen("select count(*) from t"), 4);
}

#[tokio::test]
async fn a_full_database_refuses_the_put_and_keeps_what_it_had() {
    let db = Db::file_with(|pool| pool.on_connect(["pragma max_page_count = 8"])).await;
    db.put("create table t as select 1 as n").await;
    let records = vec![tollgate::Record::new().with("n", vec![0_u8; 4000]); 100];
    let outcome = db.try_put(Request::new("t").body(records)).await;
    assert_fails(outcome, ErrorKind::Overloaded, "database or disk is full");
    assert_eq!(db.seen("select count(*) from t"), 1);
}

#[tokio::test]
async fn a_damaged_file_is_reported_as_such() {
    let db = Db::file().await;
    db.put("create table t as select 1 as n").await;
    let mut bytes = std::fs::read(&db.path).unwrap();
    bytes[4096..].fill(0xff);
    std::fs::write(&db.path, bytes).unwrap();
    db.pool.reset();
    let outcome = db.try_get("select * from t").await;
    assert_fails(outcome, ErrorKind::Connection, "malformed");
}

#[test]
fn an_unread_reply_does_not_keep_its_runtime_alive_and_later_calls_name_the_cause() {
    let first = Runtime::new().unwrap();
    let db = first.block_on(Db::memory());
    let get = db
        .broker
        .get("db", format!("{ENDLESS} select n from endless"));
    let unread = first.block_on(get).unwrap();
    drop(first);
    let outcome = Runtime::new().unwrap().block_on(db.try_get("select 1"));
    assert_fails(outcome, ErrorKind::Stopped, "runtime");
    drop(unread);
}
