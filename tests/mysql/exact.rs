//! What only MySQL would change: by its zone, its modes and its types.

use std::sync::Arc;

use tollgate::{Record, Request, Value};
use tollgate_test_support::mysql::MySqlServer;

use crate::fixture::*;

fn put(column: &str, value: impl Into<Value>) -> Request {
    Request::new("t").body(Record::new().with(column, value))
}

const LAG: &str = "select abs(timestampdiff(minute, made, now())) from t";

#[tokio::test]
async fn a_default_time_is_what_other_clients_would_get() {
    let table = "create table t (s timestamp null, made datetime default current_timestamp)";
    let database = Database::with(table).await;
    let db = database.open().await;
    db.put(put("s", "2026-03-04 12:00:00")).await.unwrap();
    assert_eq!(database.sql(LAG).await, "0");
    assert_eq!(database.sql("select s from t").await, "2026-03-04 12:00:00");
    assert_eq!(
        db.value("select s from t").await,
        Value::Time("2026-03-04T07:00:00Z".into())
    );
}

#[tokio::test]
async fn in_a_zone_with_summer_time_both_of_a_repeated_hour_stay_apart() {
    let table = "create table t (s timestamp null, made datetime default current_timestamp)";
    let database = Database::on(Arc::new(MySqlServer::start()), table).await;
    // Four hours west from April to November, and otherwise five.
    let zone = "insert mysql.time_zone values (1, 'N'); insert mysql.time_zone_name values ('West', 1);
        insert mysql.time_zone_transition_type values (1, 0, -18000, 0, 'W'), (1, 1, -14400, 1, 'S');
        insert mysql.time_zone_transition
            with recursive y (n) as (select 2020 union all select n + 1 from y where n < 2036)
            select 1, timestampdiff(second, '1970-01-01', concat(n, day)), kind
            from y, (select '-04-01 07:00' day, 1 kind union all select '-11-01 06:00', 0) changes;
        set global time_zone = 'West'; set time_zone = 'West'";
    database.sql(zone).await;
    let db = database.open().await;
    let instants =
        ["2026-11-01T05:30:00Z", "2026-11-01T06:30:00Z"].map(|at| Value::Time(at.into()));
    for instant in &instants {
        db.put(put("s", instant.clone())).await.unwrap();
    }
    assert_eq!(
        database.sql("select s from t").await,
        ["2026-11-01 01:30:00"; 2].join(" ")
    );
    assert_eq!(database.sql(LAG).await, "0 0");
    let rows = db.get("select s from t").await.unwrap();
    assert_eq!(rows, instants.map(|at| Record::new().with("s", at)));
    assert_refused(db.put(put("s", "2026-11-01 01:30:00")).await, "summer time");
}

#[tokio::test]
async fn a_zero_id_is_kept_for_that_put_alone() {
    let database = Database::with("create table t (id int auto_increment primary key)").await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    scope.put("db", put("id", 0)).await.unwrap();
    scope.put("db", "insert t values (0)").await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(database.sql("select id from t order by id").await, "0 1");
}

#[tokio::test]
async fn nothing_is_padded_cut_or_folded_even_after_a_change_of_the_table() {
    let table = "create table t (b binary(3), c char(3), v varchar(3), x tinytext, e enum('a'), \
        y year, f float(5,2), i bit(4), id int, d decimal(6,3))";
    let database = Database::with(table).await;
    let db = database.open().await;
    for (column, given, words) in [
        ("b", Value::Bytes(vec![1]), "exactly 3 bytes"),
        ("c", "a ".into(), "spaces at the end"),
        ("v", "abc ".into(), "too long"),
        ("x", format!("{:256}", "a").into(), "too long"),
        ("e", "A".into(), "labels"),
        ("y", 24.into(), "1901 to 2155"),
        ("f", 1.005.into(), "would round"),
        ("i", "010".into(), "as many bits"),
    ] {
        assert_refused(db.put(put(column, given)).await, words);
    }
    let fine = || Request::new("t").body(Record::new().with("id", 1).with("d", "1.005"));
    for _ in 0..3 {
        db.put(fine()).await.unwrap();
    }
    database
        .sql("delete from t; alter table t modify d decimal(5,2)")
        .await;
    assert_refused(db.put(fine()).await, "would round");
}

#[tokio::test]
async fn a_refused_row_is_named_wherever_it_lies_and_nothing_is_stored() {
    let database = Database::with("create table item (id int primary key check (id > 0))").await;
    let db = database.open().await;
    for (count, bad) in [
        (2, 2),
        (3, 1),
        (3, 3),
        (500, 377),
        (1200, 501),
        (1200, 1200),
    ] {
        let ids = (1..=count).map(|id| if id == bad { -1 } else { id });
        let error = db.put(items(ids)).await.unwrap_err();
        assert_eq!(error.records(), Some(bad as u64..=bad as u64), "{error}");
        assert_eq!(database.ids().await, "");
    }
}
