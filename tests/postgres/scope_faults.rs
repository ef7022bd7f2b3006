//! Scopes whose calls are cancelled or whose connections fail, and what they leave behind.

use tollgate::Outcome::{RolledBack, Unknown};
use tollgate::postgres::Postgres;
use tollgate::{ErrorKind, Reset};

use crate::fixture::{COMMIT, Database, Db, assert_says};
use crate::scopes::{IDS, ITEM, begun, insert, items, outcomes};

#[tokio::test]
async fn a_scope_that_is_cancelled_while_begin_is_on_the_wire_leaves_no_transaction() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    relay.hold_after("BEGIN; SET LOCAL");
    tokio::select! {
        _ = begun(&db) => panic!("BEGIN was answered"),
        () = relay.marker_seen() => relay.release(),
    }
    db.put(insert(2)).await.unwrap();
    assert_eq!(database.sql(IDS).await, "2");
    database.until_sessions("state <> 'idle'", 0).await;
}

#[tokio::test]
async fn a_commit_whose_reply_is_cut_ran_once_and_is_reported_as_unknown() {
    let database = Database::with("create table item (id int)").await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let scope = begun(&db).await;
    relay.cut_after(COMMIT);
    let error = scope.commit().await.unwrap_err();
    assert_says(&error, ErrorKind::OutcomeUnknown, "the reply was lost");
    assert_eq!(outcomes(&error), [("db", Unknown)]);
    assert!(!error.is_retry_safe());
    assert_eq!(database.sql(IDS).await, "1");
}

#[tokio::test]
async fn a_write_whose_reply_is_cut_is_rolled_back_with_the_rest_and_not_repeated() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let mut scope = begun(&db).await;
    relay.cut_after("7654321");
    let error = scope.put("db", insert(7_654_321)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection, "{error}");
    assert_eq!(outcomes(&error), [("db", RolledBack)]);
    let error = scope.commit().await.unwrap_err();
    assert_says(&error, ErrorKind::Connection, "was rolled back");
    db.put(items([1])).await.unwrap();
    assert_eq!(database.sql(IDS).await, "1");
}

#[tokio::test]
async fn a_commit_on_a_connection_that_is_known_to_be_closed_reports_a_rollback() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let mut scope = begun(&db).await;
    let client = scope.connection::<Postgres>("db").await.unwrap();
    relay.cut();
    tollgate_test_support::eventually("the client knows", async || client.is_closed()).await;
    let error = scope.commit().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection, "{error}");
    assert_eq!(outcomes(&error), [("db", RolledBack)]);
}

#[tokio::test]
async fn a_transaction_that_a_lease_left_open_is_no_part_of_the_next_scope() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let client = db.pool.lease().await.unwrap();
    client
        .batch_execute("begin; insert into item values (2)")
        .await
        .unwrap();
    drop(client);
    begun(&db).await.commit().await.unwrap();
    assert_eq!(database.sql(IDS).await, "1");
}

#[tokio::test]
async fn with_reset_always_what_a_scope_committed_to_its_session_is_gone() {
    let database = Database::new().await;
    let resource = database.resource().reset(Reset::Always);
    let db = Db::open(resource.on_connect(["set work_mem = '7MB'"])).await;
    let mut scope = db.broker.scope();
    let client = scope.connection::<Postgres>("db").await.unwrap();
    let changes = "create temp table notes (); set work_mem = '9MB'; set role pg_monitor";
    client.batch_execute(changes).await.unwrap();
    scope.commit().await.unwrap();
    let state =
        "select concat(current_user, ' ', current_setting('work_mem'), to_regclass('notes'))";
    assert_eq!(
        db.value(state).await,
        format!("{} 7MB", database.role).into()
    );
}

#[tokio::test]
async fn eight_scopes_that_lock_a_counter_take_turns() {
    let database = Database::with("create table c (n int); insert into c values (0)").await;
    let db = Db::open(database.resource().max(8)).await;
    let raise = async |_| {
        let mut scope = db.broker.scope();
        let read = scope.get("db", "select n from c for update").await?;
        let (n,): (i64,) = read.rows().await?[0];
        let write = tollgate::Request::new("update c set n = $1").arg(n + 1);
        scope.put("db", write).await?;
        scope.commit().await
    };
    futures_util::future::try_join_all((0..8).map(raise))
        .await
        .unwrap();
    assert_eq!(database.sql("table c").await, "8");
}
