//! Refusals for which the server's state is to blame, and not the request.

use tollgate::Outcome::RolledBack;
use tollgate::{Cause, ErrorKind, OnFailure, Request};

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

fn facts(error: &tollgate::Error) -> (Option<Cause>, Option<&str>) {
    (error.cause(), error.code())
}

#[tokio::test]
async fn a_deadlock_and_a_statement_timeout_have_their_own_causes_and_codes() {
    let database = Database::with(&format!("{ITEM}; create table other (id int)")).await;
    let db = Db::open(
        database
            .resource()
            .max(2)
            .on_connect(["set deadlock_timeout = 10"]),
    )
    .await;
    let (mut one, mut other) = (db.broker.scope(), db.broker.scope());
    one.put("db", "lock item").await.unwrap();
    other.put("db", "lock other").await.unwrap();
    let crossed = tokio::join!(one.put("db", "lock other"), other.put("db", "lock item"));
    let error = crossed.0.and(crossed.1).unwrap_err();
    assert_eq!(facts(&error), (Some(Cause::Deadlock), Some("40P01")));
    drop((one, other));

    let mut scope = db.broker.scope();
    scope
        .put("db", "set local statement_timeout = 200")
        .await
        .unwrap();
    let error = scope.put("db", "select pg_sleep(600)").await.unwrap_err();
    // The scope's later calls tell of the same failure.
    for error in [error, scope.commit().await.unwrap_err()] {
        assert_eq!(
            facts(&error),
            (Some(Cause::StatementTimeout), Some("57014"))
        );
    }
}

#[tokio::test]
async fn a_refused_put_says_whether_one_record_or_all_are_at_fault() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let ids = ["1", "x"].map(|id| tollgate::Record::new().with("id", id));
    let error = db
        .put(Request::new("item").body(ids.to_vec()))
        .await
        .unwrap_err();
    assert_eq!(facts(&error), (Some(Cause::ThisRecord), None));
    assert_eq!((error.records(), error.column()), (Some(2..=2), Some("id")));
    database.sql("alter table item add check (id > 0)").await;
    let ids = [1, -1].map(|id| tollgate::Record::new().with("id", id));
    let put = db.put(Request::new("item").body(ids.to_vec()));
    let error = put.await.unwrap_err();
    assert_eq!(facts(&error), (Some(Cause::ThisRecord), Some("23514")));
    let error = db.put("delete from nothing").await.unwrap_err();
    assert_eq!(facts(&error), (Some(Cause::EveryRecord), Some("42P01")));
}

#[tokio::test]
async fn the_code_outlasts_the_blanking_of_on_connect_and_the_summary_of_several_hosts() {
    let database = Database::new().await;
    let resource = database.resource().fallback(database.url());
    let db = Db::open(resource.on_connect(["select marker"])).await;
    let error = db.pool.ready().await.unwrap_err();
    assert_says(&error, ErrorKind::Settings, "host 1");
    assert_eq!(error.code(), Some("42703"));
    assert!(!error.to_string().contains("marker"), "{error}");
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
    assert_eq!(
        facts(&error),
        (Some(Cause::SerializationFailure), Some("40001"))
    );
    assert_eq!(outcomes(&error), [("db", RolledBack)]);
    assert!(error.is_retry_safe());
    assert_eq!(database.sql(IDS).await, "20");
}
