//! What a scope commits, keeps and rolls back, and how scopes share the write lock.

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tollgate::Outcome::{Committed, RolledBack};
use tollgate::sqlite::Sqlite;
use tollgate::{Bursts, ErrorKind, OnFailure, Record, Request, Reset, Resource, Scope, Settle};

use crate::fixture::{Db, ENDLESS, assert_fails, assert_refused};

const ITEM: &str = "create table item (id integer primary key)";

/// The ids as the digits of one number.
const IDS: &str = "select cast(coalesce(group_concat(id, ''), 0) as integer) from item";

fn items(ids: impl IntoIterator<Item = i32>) -> Request {
    let records = ids.into_iter().map(|id| Record::new().with("id", id));
    Request::new("item").body(records.collect::<Vec<_>>())
}

async fn with_table(db: Db) -> Db {
    db.put(ITEM).await;
    db
}

/// A scope that has put the item 1.
async fn begun(db: &Db) -> Scope {
    let mut scope = db.broker.scope();
    scope.put("db", items([1])).await.unwrap();
    scope
}

async fn int(scope: &mut Scope, target: &str, sql: &str) -> i64 {
    let records = scope.get(target, sql).await.unwrap().records().await;
    records.unwrap()[0].values()[0].as_i64().unwrap()
}

#[tokio::test]
async fn records_and_statements_show_inside_at_once_and_outside_at_the_commit() {
    let db = with_table(Db::file().await).await;
    let mut scope = begun(&db).await;
    scope
        .put("db", "insert into item values (2)")
        .await
        .unwrap();
    assert_eq!((int(&mut scope, "db", IDS).await, db.seen(IDS)), (12, 0));
    scope.commit().await.unwrap();
    assert_eq!(db.seen(IDS), 12);
}

#[tokio::test]
async fn a_rollback_a_drop_and_a_panic_leave_nothing_and_pass_the_turn_on() {
    let db = with_table(Db::file_with(|resource| resource.max(2)).await).await;
    begun(&db).await.rollback().await.unwrap();
    db.put(items([2])).await;
    drop(begun(&db).await);
    db.put(items([3])).await;
    let scope = begun(&db).await;
    let task = tokio::spawn(async move { panic!("with {scope:?} open") });
    assert!(task.await.is_err());
    db.put(items([4])).await;
    assert_eq!(db.seen(IDS), 234);
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_scopes_that_each_read_a_counter_and_raise_it_take_turns() {
    let eight = |resource: Resource| resource.max(8);
    let wal = |resource| eight(resource).on_connect(["pragma journal_mode = wal"]);
    for db in [
        Db::file_with(eight).await,
        Db::file_with(wal).await,
        Db::memory_with(eight).await,
    ] {
        db.put("create table counter as select 0 as n").await;
        let raise = |mut scope: Scope| async move {
            let next = int(&mut scope, "db", "select n from counter").await + 1;
            let update = Request::new("update counter set n = $1").arg(next);
            scope.put("db", update).await.unwrap();
            scope.commit().await.unwrap();
        };
        let tasks = (0..8).map(|_| tokio::spawn(raise(db.broker.scope())));
        try_join_all(tasks).await.unwrap();
        assert_eq!(db.int("select n from counter").await, 8);
    }
}

#[tokio::test]
async fn a_scope_that_is_cancelled_while_it_waits_to_begin_leaves_no_transaction() {
    let db = with_table(Db::file().await).await;
    let outsider = db.outsider();
    outsider.execute_batch("begin immediate").unwrap();
    assert!(begun(&db).now_or_never().is_none());
    outsider.execute_batch("commit").unwrap();
    db.put(items([2])).await;
    assert_eq!(db.seen(IDS), 2);
}

#[tokio::test]
async fn scopes_that_cannot_write_wait_for_no_writer_and_not_for_each_other() {
    let db = with_table(Db::file().await).await;
    let url = format!("sqlite://{}", db.path.display());
    let read_only = Resource::new(format!("{url}?mode=ro"));
    let query_only = Resource::new(url).on_connect(["pragma query_only = on"]);
    let _writer = begun(&db).await;
    for (name, resource) in [("ro", read_only), ("query", query_only)] {
        db.broker.add(name, resource).await.unwrap();
        let mut scopes = [db.broker.scope(), db.broker.scope()];
        for scope in &mut scopes {
            assert_eq!(int(scope, name, IDS).await, 0);
        }
        let [reader, mut writer] = scopes;
        reader.commit().await.unwrap();
        assert_refused(writer.put(name, items([2])).await, "readonly");
    }
}

#[tokio::test]
async fn a_lock_that_outlasts_the_busy_timeout_is_never_an_unknown_outcome() {
    let hasty = |resource: Resource| resource.on_connect(["pragma busy_timeout = 20"]);
    let db = with_table(Db::file_with(hasty).await).await;
    let outsider = db.outsider();
    outsider.execute_batch("begin immediate").unwrap();
    let first = db.broker.scope().put("db", items([1])).await;
    assert_fails(first, ErrorKind::Timeout, "stayed locked");

    outsider
        .execute_batch("commit; begin; select * from item")
        .unwrap();
    let commit = begun(&db).await.commit().await;
    let error = assert_fails(commit, ErrorKind::Overloaded, "stayed locked");
    assert_eq!(error.outcomes(), [("db".into(), RolledBack)]);
    outsider.execute_batch("commit").unwrap();
    assert_eq!(db.seen(IDS), 0);
}

#[tokio::test]
async fn a_failure_that_is_ignored_makes_the_commit_report_a_rollback() {
    let db = with_table(Db::file().await).await;
    for failing in [items([2, 1]), "commit".into()] {
        let mut scope = begun(&db).await;
        scope.put("db", failing).await.unwrap_err();
        assert_refused(scope.commit().await, "rolled back");
    }
    assert_eq!(db.seen(IDS), 0);
}

#[tokio::test]
async fn a_borrower_who_ends_the_transaction_commits_nothing() {
    let db = with_table(Db::file().await).await;
    for sql in [
        "commit",
        "rollback; insert into item values (2)",
        "rollback; begin; insert into item values (2)",
        "insert or rollback into item values (1)",
    ] {
        for goes_on in [false, true] {
            let mut scope = begun(&db).await;
            let connection = scope.connection::<Sqlite>("db").await.unwrap();
            let _ = connection.call(|driver| driver.execute_batch(sql)).await;
            if goes_on {
                assert_refused(scope.put("db", items([3])).await, "SQLite has rolled");
            }
            let error = assert_refused(scope.commit().await, "SQLite has rolled");
            assert_eq!(error.outcomes(), [("db".into(), RolledBack)]);
            assert_eq!(db.seen(IDS), 0, "{sql}");
        }
    }
}

#[tokio::test]
async fn keeping_what_succeeded_drops_all_of_the_failed_request_and_goes_on() {
    let db = with_table(Db::file().await).await;
    let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
    let partly = "insert or fail into item values (9), (1)";
    for (id, failing) in [(1, items([9, 1])), (3, partly.into())] {
        scope.put("db", items([id])).await.unwrap();
        scope.put("db", items([id + 1])).await.unwrap();
        let error = assert_refused(scope.put("db", failing).await, "UNIQUE");
        assert_eq!(error.outcomes(), [("db".into(), Committed)]);
    }
    assert_refused(scope.put("db", items([9, 1])).await, "UNIQUE");
    assert_eq!(db.seen(IDS), 1234);

    scope.put("db", items([5])).await.unwrap();
    let fatal = scope.put("db", "insert or rollback into item values (1)");
    let error = assert_refused(fatal.await, "UNIQUE");
    assert_eq!(error.outcomes(), [("db".into(), RolledBack)]);
    assert_refused(scope.commit().await, "after an earlier failure");
    assert_eq!(db.seen(IDS), 1234);
}

/// SQLite itself keeps the earlier rows of such a statement, inside a transaction.
#[tokio::test]
async fn a_statement_that_a_strict_table_refuses_halfway_leaves_no_row() {
    let db = Db::file().await;
    db.put("create table item (id integer) strict").await;
    let partly = "insert into item values (8), (9), ('x')";
    assert_refused(db.try_put(partly).await, "cannot store");
    assert_eq!(db.seen(IDS), 0);

    let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
    assert_refused(scope.put("db", partly).await, "cannot store");
    scope.put("db", items([1])).await.unwrap();
    assert_refused(scope.put("db", partly).await, "cannot store");
    assert_eq!(db.seen(IDS), 1);
}

#[tokio::test]
async fn a_deferred_constraint_on_one_of_two_resources_gives_the_outcome_of_each() {
    let (db, other) = (Db::file().await, with_table(Db::file().await).await);
    db.put("create table kind (id integer primary key)").await;
    db.put("create table item (id references kind deferrable initially deferred)")
        .await;
    let url = format!("sqlite://{}", other.path.display());
    db.broker.add("other", Resource::new(url)).await.unwrap();
    let mut scope = begun(&db).await;
    scope.put("other", items([2])).await.unwrap();
    let error = assert_refused(scope.commit().await, "FOREIGN KEY");
    assert_eq!(
        error.outcomes(),
        [("db".into(), RolledBack), ("other".into(), Committed)]
    );
    assert_eq!((db.seen(IDS), other.seen(IDS)), (0, 2));
}

#[tokio::test]
async fn the_bursts_of_an_endless_query_are_each_committed_before_the_next() {
    let db = with_table(Db::file().await).await;
    let query = format!("{ENDLESS} select n as id from endless");
    let mut bursts = Bursts::new("sqlite::memory:", query, 2).total(5);
    let (mut scope, mut seen) = (db.broker.scope().settle(Settle::Burst), Vec::new());
    while let Some(burst) = scope.next_burst(&mut bursts).await.unwrap() {
        seen.push(db.seen(IDS));
        scope
            .put("db", Request::new("item").body(burst))
            .await
            .unwrap();
    }
    scope.commit().await.unwrap();
    assert_eq!((seen, db.seen(IDS)), (vec![0, 12, 1234], 12345));
}

#[tokio::test]
async fn a_scope_inherits_no_transaction_from_a_lease_and_leaves_no_state() {
    let always = |resource: Resource| resource.max(1).reset(Reset::Always);
    let db = Db::file_with(|resource| always(resource).on_connect(["pragma cache_size = 7"]));
    let db = with_table(db.await).await;
    let lease = db.pool.lease().await.unwrap();
    let left_open = lease.call(|driver| driver.execute_batch("begin; insert into item values (2)"));
    left_open.await.unwrap();
    drop(lease);
    let mut scope = begun(&db).await;
    for change in ["create temp table notes (a)", "pragma cache_size = 9"] {
        scope.put("db", change).await.unwrap();
    }
    scope.commit().await.unwrap();
    assert_eq!((db.seen(IDS), db.int("pragma cache_size").await), (1, 7));
    assert_refused(db.try_get("select * from notes").await, "no such table");
}
