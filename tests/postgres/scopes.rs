//! What a scope commits, keeps and rolls back.

use futures_util::stream;
use tollgate::Outcome::{Committed, RolledBack};
use tollgate::postgres::Postgres;
use tollgate::{Body, Bursts, ErrorKind, OnFailure, Outcome, Record, Request, Scope, Settle};

use crate::fixture::{Database, Db, assert_says};

pub const ITEM: &str = "create table item (id int primary key)";
pub const IDS: &str = "select string_agg(id::text, ' ' order by id) from item";

pub fn items(ids: impl IntoIterator<Item = i32>) -> Request {
    let records = ids.into_iter().map(|id| Record::new().with("id", id));
    Request::new("item").body(records.collect::<Vec<_>>())
}

pub fn insert(id: impl Into<tollgate::Value>) -> Request {
    Request::new("insert into item values ($1)").arg(id)
}

pub fn outcomes(error: &tollgate::Error) -> Vec<(&str, Outcome)> {
    let outcomes = error.outcomes().iter();
    outcomes.map(|(name, one)| (name.as_str(), *one)).collect()
}

/// A scope that has put the item 1.
pub async fn begun(db: &Db) -> Scope {
    let mut scope = db.broker.scope();
    scope.put("db", items([1])).await.unwrap();
    scope
}

async fn rows(scope: &mut Scope, request: impl Into<Request>) -> Vec<Record> {
    let reply = scope.get("db", request).await.unwrap();
    reply.records().await.unwrap()
}

#[tokio::test]
async fn records_and_statements_show_inside_at_once_and_outside_at_the_commit() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let mut scope = db.broker.scope().require_transactions();
    scope
        .put("db", "set transaction isolation level serializable")
        .await
        .unwrap();
    scope.put("db", items(1..=250)).await.unwrap();
    scope.put("db", insert(251)).await.unwrap();
    assert_eq!(rows(&mut scope, "table item").await.len(), 251);
    assert_eq!(database.sql(IDS).await, "NULL");
    scope.commit().await.unwrap();
    assert_eq!(database.sql("select count(*) from item").await, "251");
    assert_eq!(db.pool.stats().opened, 1);
}

#[tokio::test]
async fn a_rollback_a_drop_and_a_panic_leave_nothing_and_the_next_put_stands_alone() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    begun(&db).await.rollback().await.unwrap();
    db.put(items([2])).await.unwrap();
    drop(begun(&db).await);
    db.put(items([3])).await.unwrap();
    let scope = begun(&db).await;
    let task = tokio::spawn(async move { panic!("with {scope:?} open") });
    assert!(task.await.is_err());
    db.put(items([4])).await.unwrap();
    assert_eq!(database.sql(IDS).await, "2 3 4");
    database.until_sessions("state <> 'idle'", 0).await;
}

#[tokio::test]
async fn a_failure_that_is_ignored_makes_the_commit_report_a_rollback() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    for failing in [insert(1), items([2, 1]), "commit".into()] {
        let mut scope = begun(&db).await;
        scope.put("db", failing).await.unwrap_err();
        let error = scope.commit().await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "rolled back");
        assert_eq!(outcomes(&error), [("db", RolledBack)]);
    }
    assert_eq!(database.sql(IDS).await, "NULL");
}

#[tokio::test]
async fn a_borrower_who_fails_or_rolls_back_makes_the_commit_report_a_rollback() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    for sql in [
        "select 1 / 0",
        "rollback",
        "rollback and chain",
        "rollback; begin; insert into item values (2)",
    ] {
        for goes_on in [false, true] {
            let mut scope = begun(&db).await;
            let client = scope.connection::<Postgres>("db").await.unwrap();
            let _ = client.batch_execute(sql).await;
            if goes_on {
                scope.put("db", insert(3)).await.expect_err(sql);
            }
            let error = scope.commit().await.expect_err(sql);
            assert_says(&error, ErrorKind::Request, "rolled");
            assert_eq!(outcomes(&error), [("db", RolledBack)], "{sql}");
        }
    }
    let mut scope = begun(&db).await;
    let client = scope.connection::<Postgres>("db").await.unwrap();
    drop(client.transaction().await.unwrap());
    let error = scope.put("db", items([3])).await.unwrap_err();
    assert_eq!(outcomes(&error), [("db", RolledBack)], "{error}");
    assert_eq!(database.sql(IDS).await, "NULL");
}

#[tokio::test]
async fn a_borrower_who_commits_is_not_told_that_it_was_rolled_back() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    for sql in [
        "commit",
        "commit and chain",
        "rollback; insert into item values (1)",
    ] {
        for ending in ["commit", "put", "rollback"] {
            let mut scope = begun(&db).await;
            let client = scope.connection::<Postgres>("db").await.unwrap();
            client.batch_execute(sql).await.unwrap();
            let ended = match ending {
                "commit" => scope.commit().await,
                "put" => scope.put("db", insert(2)).await.map(drop),
                _ => scope.rollback().await,
            };
            let error = ended.unwrap_err();
            assert_says(&error, ErrorKind::OutcomeUnknown, "`Scope::connection`");
            assert_eq!(outcomes(&error), [("db", Outcome::Unknown)], "{sql}");
            assert_eq!(database.sql("delete from item returning id").await, "1");
        }
    }
}

#[tokio::test]
async fn a_borrower_may_recover_at_a_savepoint_of_its_own() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let mut scope = begun(&db).await;
    let client = scope.connection::<Postgres>("db").await.unwrap();
    client
        .batch_execute("savepoint a; select 1 / 0")
        .await
        .unwrap_err();
    client
        .batch_execute("rollback to a; insert into item values (2)")
        .await
        .unwrap();
    scope.commit().await.unwrap();
    assert_eq!(database.sql(IDS).await, "1 2");
}

#[tokio::test]
async fn keeping_what_succeeded_drops_all_of_the_failed_request_and_goes_on() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let good = (1000..1250).map(|id| Ok(Record::new().with("id", id)));
    let torn = Body::from_stream(stream::iter(good.chain([Err("torn")])));
    let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
    let failing = [
        insert(1),
        items((100..350).chain([1])),
        Request::new("item").body(torn),
    ];
    for (id, failing) in (1..).step_by(2).zip(failing) {
        scope.put("db", insert(id)).await.unwrap();
        scope.put("db", items([id + 1])).await.unwrap();
        let error = scope.put("db", failing).await.unwrap_err();
        assert_eq!(outcomes(&error), [("db", Committed)]);
    }
    let error = scope.put("db", insert(1)).await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "duplicate key");
    scope.put("db", insert(7)).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(database.sql(IDS).await, "1 2 3 4 5 6 7");
}

#[tokio::test]
async fn a_deferred_constraint_on_one_of_two_resources_gives_the_outcome_of_each() {
    let strict =
        Database::with("create table item (id int unique deferrable initially deferred)").await;
    let other = Database::with(ITEM).await;
    let db = strict.open().await;
    db.broker.add("other", other.resource()).await.unwrap();
    let mut scope = begun(&db).await;
    scope.put("db", items([1])).await.unwrap();
    scope.put("other", items([2])).await.unwrap();
    let error = scope.commit().await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "duplicate key");
    assert_eq!(outcomes(&error), [("db", RolledBack), ("other", Committed)]);
    assert!(!error.is_retry_safe());
    assert_eq!([strict.sql(IDS).await, other.sql(IDS).await], ["NULL", "2"]);
}

#[tokio::test]
async fn the_bursts_of_a_query_are_each_committed_before_the_next() {
    let (source, destination) = (Database::new().await, Database::with(ITEM).await);
    let db = destination.open().await;
    db.broker.add("source", source.resource()).await.unwrap();
    let query = "select generate_series(1, 50000) as id";
    let mut bursts = Bursts::new("source", query, 1000).total(2500);
    let (mut scope, mut seen) = (db.broker.scope().settle(Settle::Burst), Vec::new());
    while let Some(burst) = scope.next_burst(&mut bursts).await.unwrap() {
        seen.push(destination.sql("select count(*) from item").await);
        scope
            .put("db", Request::new("item").body(burst))
            .await
            .unwrap();
    }
    scope.commit().await.unwrap();
    assert_eq!(seen, ["0", "1000", "2000"]);
    assert_eq!(
        destination.sql("select max(id), count(*) from item").await,
        "2500|2500"
    );
    source.until_sessions("state <> 'idle'", 0).await;
}

#[tokio::test]
async fn a_cached_statement_that_is_out_of_date_costs_a_scope_nothing() {
    for (on_failure, has_work) in [
        (OnFailure::RollBack, false),
        (OnFailure::RollBack, true),
        (OnFailure::Keep, true),
    ] {
        let tables = format!("{ITEM}; create table wide as select 1 as a");
        let database = Database::with(&tables).await;
        let db = database.open().await;
        db.get("table wide").await.unwrap();
        database.sql("alter table wide add b int default 2").await;
        let mut scope = db.broker.scope().on_failure(on_failure);
        if has_work {
            scope.put("db", insert(1)).await.unwrap();
        }
        let wide = Record::new().with("a", 1).with("b", 2);
        assert_eq!(rows(&mut scope, "table wide").await, [wide]);
        scope.put("db", insert(2)).await.unwrap();
        assert_eq!(database.sql(IDS).await, "NULL");
        scope.commit().await.unwrap();
        assert_eq!(database.sql(IDS).await, if has_work { "1 2" } else { "2" });
    }
}

#[tokio::test]
async fn a_bad_argument_of_a_cached_statement_is_reported_as_itself() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    scope.put("db", insert(1)).await.unwrap();
    let error = scope.put("db", insert("many")).await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "argument $1: expected a number");
}

#[tokio::test]
async fn many_rows_of_an_enum_reach_a_scope_after_a_put_has_failed() {
    let database = Database::with(&format!("{ITEM}; create type mood as enum ('sad')")).await;
    let db = database.open().await;
    let moods = "select 'sad'::mood from generate_series(1, 100000)";
    db.get(moods).await.unwrap();
    db.put(items([1, 1])).await.unwrap_err();
    let mut scope = begun(&db).await;
    assert_eq!(rows(&mut scope, moods).await.len(), 100_000);
    scope.commit().await.unwrap();
}
