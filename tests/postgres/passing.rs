//! Refusals for which the server's state is to blame, and not the request.

use tollgate::Outcome::RolledBack;
use tollgate::{ErrorKind, OnFailure, Request};

use crate::fixture::{Database, Db, assert_says};
use crate::scopes::{IDS, ITEM, insert, items, outcomes};

fn writes() -> [Request; 4] {
    [
        insert(1),
        items([1]),
        items(1..300),
        items(1..300).key(["id"]),
    ]
}

#[tokio::test]
async fn a_lock_timeout_blames_no_record_and_costs_a_scope_nothing_else() {
    let database = Database::with(&format!("{ITEM}; create table other (id int)")).await;
    let db = Db::open(database.resource().on_connect(["set lock_timeout = 20"])).await;
    let backend = db.backend().await;
    for lock in ["lock item in share mode", "insert into item values (1)"] {
        database.sql(&format!("begin; {lock}")).await;
        for request in writes() {
            let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
            scope
                .put("db", "insert into other values (1)")
                .await
                .unwrap();
            let error = scope.put("db", request).await.unwrap_err();
            assert_says(
                &error,
                ErrorKind::Overloaded,
                "db: canceling statement due to lock",
            );
        }
        database.sql("rollback").await;
    }
    assert_eq!(database.sql("select count(*) from other").await, "8");
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn the_kind_follows_the_sqlstate() {
    use ErrorKind::{Overloaded, Request};
    let database = Database::with(&format!(
        "{ITEM}; create table state (name text);
        create function fail() returns bool language plpgsql as
            $$ begin raise using errcode = (table state); end $$;
        alter table item add check (fail())"
    ))
    .await;
    let db = database.open().await;
    for (state, kind) in [
        ("deadlock_detected", Overloaded),
        ("disk_full", Overloaded),
        ("out_of_memory", Overloaded),
        ("query_canceled", Overloaded),
        ("io_error", Overloaded),
        ("check_violation", Request),
        ("program_limit_exceeded", Request),
        ("raise_exception", Request),
    ] {
        let set = format!("delete from state; insert into state values ('{state}')");
        database.sql(&set).await;
        for request in writes() {
            let error = db.put(request).await.unwrap_err();
            assert_says(&error, kind, state);
            assert!(error.is_retry_safe());
        }
    }
}

#[tokio::test]
async fn a_serialization_failure_at_the_commit_is_a_certain_rollback() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    let serializable = "set transaction isolation level serializable";
    let skewed = |id| format!("insert into item select {id} + count(*) from item");
    scope.put("db", serializable).await.unwrap();
    scope.put("db", skewed(10)).await.unwrap();
    let other = format!("begin; {serializable}; {}; commit", skewed(20));
    database.sql(&other).await;
    let error = scope.commit().await.unwrap_err();
    assert_says(&error, ErrorKind::Overloaded, "could not serialize");
    assert_eq!(outcomes(&error), [("db", RolledBack)]);
    assert!(error.is_retry_safe());
    assert_eq!(database.sql(IDS).await, "20");
}
