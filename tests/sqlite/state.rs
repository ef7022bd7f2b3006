//! What makes a connection dirty, and what the next caller finds.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;
use tollgate::sqlite::rusqlite::hooks::{AuthContext, Authorization};
use tollgate::sqlite::{Sqlite, rusqlite};
use tollgate::{ErrorKind, Request, Reset};

use crate::fixture::{Db, ENDLESS, assert_fails, assert_refused, cancel};

/// Statements that change a connection, each with a query that then gives something other than 0.
const CHANGES: &[(&str, &str)] = &[
    ("/* */ PRAGMA query_only = on", "pragma query_only"),
    (
        "pragma main.recursive_triggers(1)",
        "pragma recursive_triggers",
    ),
    ("attach ':memory:' as more", ATTACHED),
    ("attach ':mem' || 'ory:' as more", ATTACHED),
    ("create temp table x (n)", TEMPORARY),
    ("create table \"TEMP\".x (n)", TEMPORARY),
    ("create temporary view x as select 1", TEMPORARY),
    (
        "create temp trigger x after insert on t begin select 1; end",
        TEMPORARY,
    ),
    ("create virtual table temp.x using fts5(words)", TEMPORARY),
];
const ATTACHED: &str = "select count(*) from pragma_database_list where name = 'more'";
const TEMPORARY: &str = "select count(*) from temp.sqlite_schema";

/// A pool of one in memory, and a count of its connects and resets.
async fn counting_resets() -> (Db, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let db = Db::memory_with(|resource| {
        resource.max(1).after_connect::<Sqlite>(move |_| {
            counter.fetch_add(1, SeqCst);
            Box::pin(async { Ok(()) })
        })
    });
    (db.await, move || count.load(SeqCst))
}

#[tokio::test]
async fn no_change_to_a_connection_reaches_the_next_caller() {
    let db = Db::memory().await;
    db.put("create table t (n)").await;
    for &(change, probe) in CHANGES {
        let lease = db.pool.lease().await.unwrap();
        let meanwhile = lease.call(move |connection| {
            connection.execute_batch(change)?;
            connection.query_one(probe, [], |row| row.get::<_, i64>(0))
        });
        assert_ne!(meanwhile.await.unwrap(), 0, "{change}");
        drop(lease);
        assert_eq!(db.int(probe).await, 0, "after the call {change}");
        db.get(change).await;
        assert_eq!(db.int(probe).await, 0, "after the get {change}");
        db.put(change).await;
        assert_eq!(db.int(probe).await, 0, "after the put {change}");
    }
    assert_eq!(db.pool.stats().opened, 1);
}

#[tokio::test]
async fn gets_and_puts_that_change_nothing_cause_no_reset() {
    let (db, set_ups) = counting_resets().await;
    db.put("create table t (n)").await;
    db.put("delete from t").await;
    db.get("select * from t").await;
    db.get("pragma table_info(t)").await;
    db.get("pragma journal_mode").await;
    db.get(TEMPORARY).await;
    assert_refused(db.try_get("select absent").await, "no such column");
    drop(db.pool.lease().await.unwrap());
    db.put("insert into t values (1)").await;
    let counters = "select last_insert_rowid() + changes() + total_changes()";
    assert_eq!((db.int(counters).await, set_ups()), (0, 2));
}

#[tokio::test]
async fn a_hook_that_replaces_the_authorizer_hides_no_change() {
    let db = Db::memory_with(|resource| {
        resource.max(1).after_connect::<Sqlite>(|connection| {
            let allow = |_: AuthContext<'_>| Authorization::Allow;
            let replace = connection.call(move |c| c.authorizer(Some(allow)));
            Box::pin(async { Ok(replace.await?) })
        })
    })
    .await;
    db.put("pragma query_only = on").await;
    assert_eq!(db.int("pragma query_only").await, 0);
}

#[tokio::test]
async fn only_on_connect_sets_a_pragma_of_the_whole_process() {
    let db = Db::memory_with(|pool| pool.on_connect(["pragma soft_heap_limit = 0"])).await;
    for change in ["pragma soft_heap_limit = 9", "pragma HARD_heap_limit(9)"] {
        assert_refused(db.try_put(change).await, "only `on_connect` may set");
        let lease = db.pool.lease().await.unwrap();
        let error = lease.call(|c| c.execute_batch(change)).await.unwrap_err();
        assert!(error.to_string().contains("authoriz"), "{error}");
    }
    assert_eq!(db.int("pragma soft_heap_limit").await, 0);
}

#[tokio::test]
async fn with_reset_dirty_a_lease_keeps_what_the_authorizer_does_not_see() {
    let db = Db::memory_with(|resource| resource.max(1).reset(Reset::Dirty)).await;
    db.put("create table t (n)").await;
    for rows in 1..3 {
        let lease = db.pool.lease().await.unwrap();
        let insert = |c: &mut rusqlite::Connection| {
            c.execute("insert into t values (1)", [])?;
            Ok(c.total_changes())
        };
        assert_eq!(lease.call(insert).await, Ok(rows));
    }
}

#[tokio::test]
async fn a_reset_leaves_the_write_ahead_log_in_place() {
    let db = Db::file_with(|pool| pool.max(1).on_connect(["pragma journal_mode = wal"])).await;
    db.put("create table t (n)").await;
    db.put("insert into t values (zeroblob(100000))").await;
    assert_eq!(db.int("select total_changes()").await, 0);
    let log = std::fs::metadata(db.path.with_extension("db-wal")).unwrap();
    assert!(log.len() > 100_000);
}

#[tokio::test]
async fn a_transaction_left_open_is_rolled_back_before_the_next_caller() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    for begin in ["begin", "savepoint s"] {
        let lease = db.pool.lease().await.unwrap();
        let script = format!("{begin}; insert into t values (100)");
        lease.call(move |c| c.execute_batch(&script)).await.unwrap();
        drop(lease);
        db.put("insert into t values (1)").await;
    }
    assert_eq!(db.seen("select sum(n) from t"), 2);
}

#[tokio::test]
async fn a_get_or_put_of_transaction_control_is_refused_before_it_runs() {
    let (db, set_ups) = counting_resets().await;
    db.put("create table release (n)").await;
    let record = tollgate::Record::new().with("n", 1);
    db.put(Request::new("release").body(record)).await;
    for sql in [
        "BEGIN",
        "begin immediate;",
        "Commit",
        "end transaction",
        "rollback to s",
        "savepoint\"s\"",
        "release s",
        "\u{feff} ; -- one\r\n/* two /* */begin/**/",
    ] {
        let says = "use a scope";
        assert_refused(db.try_get(sql).await, says);
        assert_refused(db.try_put(sql).await, says);
    }
    db.put("/* begin */ create trigger x after delete on release begin select 1; end")
        .await;
    assert_eq!(
        set_ups(),
        2,
        "only the put of a record was followed by a reset"
    );
}

#[tokio::test]
async fn a_transaction_spans_the_calls_of_one_lease() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    let lease = db.pool.lease().await.unwrap();
    for sql in ["begin", "insert into t values (1)", "commit"] {
        assert_eq!(db.seen("select count(*) from t"), 0);
        lease.call(move |c| c.execute(sql, [])).await.unwrap();
    }
    assert_eq!(db.seen("select count(*) from t"), 1);
}

#[tokio::test]
async fn on_connect_and_the_hook_apply_again_after_every_reset() {
    let db = Db::memory_with(|resource| {
        let script = "pragma cache_size = 77; create temp table mine (n); pragma journal_mode";
        let resource = resource.max(1).on_connect([script]);
        resource.after_connect::<Sqlite>(|connection| {
            let insert = connection.call(|c| c.execute_batch("insert into mine values (5)"));
            Box::pin(async { Ok(insert.await?) })
        })
    })
    .await;
    let lease = db.pool.lease().await.unwrap();
    let meddle = lease.call(|connection| {
        let keys = rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY;
        connection.set_db_config(keys, false)
    });
    meddle.await.unwrap();
    drop(lease);
    assert_eq!(db.int("pragma foreign_keys").await, 1);
    db.put("pragma cache_size = 1").await;
    db.put("create temp table theirs (n)").await;
    assert_eq!(db.int("pragma cache_size").await, 77);
    assert_eq!(db.int(TEMPORARY).await, 1);
    assert_eq!(db.int("select sum(n) from mine").await, 5);
}

#[tokio::test]
async fn a_table_that_on_connect_made_is_empty_for_each_caller() {
    let db = Db::memory_with(|pool| pool.max(1).on_connect(["create temp table mine (n)"])).await;
    db.put("insert into mine values (1)").await;
    assert_eq!(db.int("select count(*) from mine").await, 0);
}

#[tokio::test]
async fn a_wrong_on_connect_fails_callers_at_once() {
    for (statement, says) in [
        (
            "pargma x",
            "`on_connect` statement 1: near \"***\": syntax error",
        ),
        ("select ?", "takes 1 argument"),
        ("begin", "left a transaction open"),
    ] {
        let db = Db::memory_with(|resource| resource.on_connect([statement])).await;
        assert_fails(db.try_get("select 1").await, ErrorKind::Settings, says);
    }
}

#[tokio::test]
async fn a_call_that_blocks_holds_up_no_task() {
    let db = Db::memory_with(|resource| resource.max(2)).await;
    let lease = db.pool.lease().await.unwrap();
    let (send, receive) = mpsc::channel();
    // The runtime has one thread, so the get can run only if the call is on another.
    let blocked = lease.call(move |_| Ok(receive.recv_timeout(tollgate_test_support::PATIENCE)));
    let get = async { send.send(db.int("select 7").await).unwrap() };
    assert_eq!(tokio::join!(blocked, get).0, Ok(Ok(7)));
}

#[tokio::test]
async fn a_cancelled_call_is_interrupted_and_the_next_is_not() {
    let db = Db::memory().await;
    let lease = db.pool.lease().await.unwrap();
    for _ in 0..50 {
        cancel(&lease, format!("{ENDLESS} select max(n) from endless")).await;
        let sql = format!("{ENDLESS} select n from endless where n = 2000");
        let next = lease.call(move |c| c.query_row(&sql, [], |row| row.get(0)));
        assert_eq!(next.await, Ok(2000));
    }
}

#[tokio::test]
async fn a_cancelled_call_commits_nothing_more_and_its_connection_is_reset() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    db.put("insert into t values (1)").await;
    let lease = db.pool.lease().await.unwrap();
    let ((started, has_started), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
    let call = lease.call(move |connection| {
        started.send(()).unwrap();
        resumed.recv().unwrap();
        connection.execute("insert into t values (2)", [])
    });
    tokio::select! {
        _ = call => panic!("the call was never resumed"),
        _ = has_started => {}
    }
    drop(lease);
    resume.send(()).unwrap();
    assert_eq!(db.int("select total_changes()").await, 0);
    assert_eq!(db.seen("select sum(n) from t"), 1);
}

#[tokio::test]
async fn a_panic_in_a_call_reaches_its_caller_and_spoils_nothing() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    let lease = db.pool.lease().await.unwrap();
    let task = tokio::spawn(async move {
        let call = lease.call::<()>(|connection| {
            connection.execute_batch("begin; insert into t values (100)")?;
            panic!("on purpose")
        });
        call.await
    });
    let panic = task.await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
    db.put("insert into t values (1)").await;
    assert_eq!(db.seen("select sum(n) from t"), 1);
}
