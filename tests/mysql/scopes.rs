//! Transactions, as scopes drive them.

use futures_util::future::join_all;
use tollgate::mysql::MySql;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::{Error, ErrorKind, OnFailure, Outcome, Request, Scope};

use crate::fixture::*;

#[track_caller]
fn assert_outcome(error: &Error, outcome: Outcome) {
    assert_eq!(error.outcomes(), [("db".into(), outcome)], "{error}");
}

#[tokio::test]
async fn only_a_commit_shows_a_scopes_work() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let session = db.session().await;
    for end in ["drop", "rollback", "commit"] {
        let mut scope = db.broker.scope().require_transactions();
        scope.put("db", insert(0)).await.unwrap();
        scope.put("db", items(1..=600)).await.unwrap();
        let own = scope.get("db", "select id from item").await.unwrap();
        assert_eq!(own.records().await.unwrap().len(), 601);
        assert_eq!(database.ids().await, "");
        match end {
            "drop" => drop(scope),
            "rollback" => scope.rollback().await.unwrap(),
            _ => scope.commit().await.unwrap(),
        }
    }
    assert_eq!(database.sql("select count(*) from item").await, "601");
    assert_eq!(db.session().await, session);
}

#[tokio::test]
async fn a_failed_put_is_undone_whole_and_the_rest_goes_as_the_scope_says() {
    let procedure = "create procedure p() begin insert item (id) value (7); do nothing(); end";
    let database = Database::with(&format!("{ITEM} {procedure}")).await;
    let db = database.open().await;
    let failing = || items((100..700).chain([100]));

    let mut scope = db.broker.scope();
    scope.put("db", insert(1)).await.unwrap();
    let error = scope.put("db", failing()).await.unwrap_err();
    assert_outcome(&error, Outcome::RolledBack);
    assert_refused(scope.commit().await, "rolled back");

    let mut scope = db.broker.scope().on_failure(OnFailure::Keep);
    for (id, request) in [(2, failing()), (3, "call p()".into())] {
        scope.put("db", insert(id)).await.unwrap();
        let error = scope.put("db", request).await.unwrap_err();
        assert_outcome(&error, Outcome::Committed);
    }
    scope.put("db", insert(4)).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(database.ids().await, "2 3 4");
}

#[tokio::test]
async fn eight_scopes_that_lock_a_counter_take_turns() {
    let database = Database::with("create table c (n int); insert c values (0)").await;
    let db = Db::open(database.resource().max(8)).await;
    let raise = async |_| {
        let mut scope = db.broker.scope();
        let read = scope.get("db", "select n from c for update").await.unwrap();
        let [(n,)] = read.rows::<(i64,)>().await.unwrap()[..] else {
            panic!("one row");
        };
        let write = Request::new("update c set n = ?").arg(n + 1);
        scope.put("db", write).await.unwrap();
        scope.commit().await.unwrap();
    };
    join_all((0..8).map(raise)).await;
    assert_eq!(database.sql("select n from c").await, "8");
}

/// Runs `lose` on a scope that holds row 1, while a heavier transaction holds row 2 and wants 1.
async fn deadlock(rule: OnFailure, lose: impl AsyncFnOnce(Scope) -> Error) {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let mut scope = db.broker.scope().on_failure(rule);
    scope.put("db", insert(1)).await.unwrap();
    let rows = Vec::from_iter((2..2000).map(|id| format!("({id}, '')"))).join(",");
    (database.sql(&format!("begin; insert item values {rows}"))).await;
    let winner = database.sql("select id from item where id = 1 for update; rollback");
    let (_, error) = tokio::join!(winner, lose(scope));
    assert_eq!(error.kind(), ErrorKind::Overloaded, "{error}");
    assert_eq!(error.cause(), Some(tollgate::Cause::Deadlock), "{error}");
    assert!(error.is_retry_safe(), "{error}");
    assert_outcome(&error, Outcome::RolledBack);
    assert_eq!(db.get("select * from item").await.unwrap(), []);
}

#[tokio::test]
async fn a_deadlock_is_reported_as_a_rollback_of_everything() {
    for rule in [OnFailure::RollBack, OnFailure::Keep] {
        for request in [insert(2), items((2..3).chain(5000..5600))] {
            deadlock(rule, async |mut scope| {
                let error = scope.put("db", request).await.unwrap_err();
                assert_says(&error, ErrorKind::Overloaded, "whole transaction back");
                let late = scope.commit().await.unwrap_err();
                assert_says(&late, ErrorKind::Overloaded, "was rolled back");
                assert_eq!(error.code(), Some("1213"));
                error
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_deadlock_that_the_drivers_holder_ignores_fails_the_commit() {
    deadlock(OnFailure::RollBack, async |mut scope| {
        let connection = scope.connection::<MySql>("db").await.unwrap();
        let lost = connection.query_drop("insert item (id) values (2)").await;
        lost.unwrap_err();
        scope.commit().await.unwrap_err()
    })
    .await;
}

#[tokio::test]
async fn a_statement_that_would_commit_the_scope_is_refused() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    for sql in [
        "create table t (a int)",
        "/*!40000 alter table item disable keys */",
        "truncate item",
        "lock tables item write",
        "analyze table item",
    ] {
        let mut scope = db.broker.scope();
        scope.put("db", insert(1)).await.unwrap();
        let temporary = "create temporary table scratch (a int)";
        scope.put("db", temporary).await.unwrap();
        assert_refused(scope.put("db", sql).await, "would commit the scope");
    }
    assert_eq!(database.ids().await, "");
}

#[tokio::test]
async fn a_commit_from_inside_is_reported_as_neither_success_nor_rollback() {
    let database = Database::with(&format!(
        "{ITEM} create procedure ddl() drop table if exists nothing;
         create procedure failing() drop table nothing;
         create procedure again() begin commit; start transaction; end"
    ))
    .await;
    let db = database.open().await;
    let ways = ["ddl", "failing", "again", "driver"].into_iter();
    for (way, end) in ways.flat_map(|way| [(way, "commit"), (way, "failure")]) {
        database.sql("delete from item").await;
        let mut scope = db.broker.scope();
        let work = async move {
            scope.put("db", insert(1)).await?;
            match way {
                "driver" => drop(ask(scope.connection::<MySql>("db").await?, "call ddl()").await),
                _ => drop(scope.put("db", format!("call {way}()")).await?),
            }
            scope.put("db", insert(2)).await?;
            match end {
                "commit" => scope.commit().await,
                _ => scope.put("db", insert(2)).await.map(drop),
            }
        };
        let error = work.await.unwrap_err();
        assert_eq!(database.ids().await, "1", "{way}, {end}");
        assert_outcome(&error, Outcome::Unknown);
        assert!(!error.is_retry_safe(), "{error}");
    }
}

#[tokio::test]
async fn a_rollback_says_that_a_change_to_a_myisam_table_stays() {
    let database = Database::with("create table item (id int) engine = MyISAM").await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    scope.put("db", insert(1)).await.unwrap();
    let error = scope.rollback().await.unwrap_err();
    assert_says(&error, ErrorKind::OutcomeUnknown, "that change stays");
    assert_eq!(database.ids().await, "1");
}

#[tokio::test]
async fn a_temporary_table_leaves_no_doubt_about_a_rollback() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    scope.put("db", insert(1)).await.unwrap();
    let temporary = "create temporary table scratch (a int)";
    scope.put("db", temporary).await.unwrap();
    scope.rollback().await.unwrap();
    assert_eq!(database.ids().await, "");
    assert_refused(db.get("select * from scratch").await, "doesn't exist");
}

#[tokio::test]
async fn a_cached_statement_follows_a_scope_to_another_database() {
    let database = Database::with("").await;
    let db = database.open().await;
    let find = "select count(*) from engines";
    let mut scope = db.broker.scope();
    scope.put("db", "use information_schema").await.unwrap();
    scope.get("db", find).await.unwrap();
    let back = format!("use {}", database.name);
    scope.put("db", back).await.unwrap();
    assert_refused(scope.get("db", find).await, "doesn't exist");
}
