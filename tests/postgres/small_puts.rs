//! Puts of a few records to a table that the connection has written before.

use std::time::Duration;

use futures_util::future::try_join_all;
use tollgate::{ErrorKind, Record, Request, Value};

use crate::fixture::{Database, Db, assert_says};

fn put(field: &str, value: impl Into<Value>) -> Request {
    Request::new("item").body(Record::new().with(field, value))
}

fn ids(ids: impl IntoIterator<Item = i64>) -> Request {
    let records = ids.into_iter().map(|id| Record::new().with("id", id));
    Request::new("item").body(Vec::from_iter(records))
}

async fn warm(db: &Db, request: impl Fn(i64) -> Request) {
    let puts = (1..=3).map(|n| db.put(request(n)));
    try_join_all(puts).await.unwrap();
}

#[tokio::test]
async fn they_take_one_round_trip_and_need_only_the_right_to_write() {
    let database = Database::with("create table item (id int primary key, name text)").await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.ping_after(Duration::from_secs(3600))).await;
    let costs_one = async |request: &dyn Fn(i64) -> Request, rows: u64| {
        database.sql("delete from item").await;
        warm(&db, request).await;
        let before = relay.round_trips();
        assert_eq!(db.put(request(4)).await.unwrap(), rows);
        assert_eq!(relay.round_trips() - before, 1);
        let stored = database.sql("select count(*) from item").await;
        assert_eq!(stored, (rows * 4).to_string());
    };
    costs_one(&|n| ids([n]).key(["id"]), 1).await;
    let role = &database.role;
    let only_insert = format!(
        "alter role {role} nosuperuser; grant usage on schema {role} to {role};
         grant insert on item to {role}"
    );
    database.sql(&only_insert).await;
    costs_one(&|n| ids([n]), 1).await;
    costs_one(&|n| ids(n * 100..n * 100 + 100), 100).await;
}

#[tokio::test]
async fn they_follow_another_clients_change_of_the_table_at_once() {
    let noon = "2024-01-01T12:00:00";
    #[rustfmt::skip]
    let changes = [
        ("a date", "alter a type timestamp", "a", noon, "2024-01-01 12:00:00"),
        ("a text", "alter a type bytea using null", "a", "aGk=", "\\x6869"),
        ("a bytea", "alter a type text", "a", "aGk=", "aGk="),
        ("a int", "alter a type text", "a", "", ""),
        ("a int", "rename a to b", "b", "1", "1"),
        ("a int", "add \"A\" int", "A", "1", "NULL|1"),
        ("a int generated always as (1) stored", "alter a drop expression", "a", "7", "7"),
    ];
    let database = Database::new().await;
    let db = database.open().await;
    // After one put the connection has the description, and after two the statement too.
    for ((column, change, field, text, stored), puts) in
        changes.iter().flat_map(|c| [(c, 1), (c, 3)])
    {
        let create = format!("drop table if exists item; create table item ({column})");
        database.sql(&create).await;
        let earlier = if *field == "b" { "a" } else { field };
        for _ in 0..puts {
            db.put(put(earlier, Value::Null)).await.unwrap();
        }
        (database.sql(&format!("truncate item; alter table item {change}"))).await;
        assert_eq!(db.put(put(field, *text)).await.unwrap(), 1);
        assert_eq!(database.sql("table item").await, *stored, "{change}");
    }
}

#[tokio::test]
async fn one_that_is_refused_stores_nothing_and_is_not_repeated() {
    let database = Database::with(
        "create table item (n serial, id int unique deferrable initially deferred check (id > 0))",
    )
    .await;
    let db = database.open().await;
    warm(&db, |n| ids([n])).await;
    for (request, words) in [
        (ids([0]), "record 1: new row"),
        (ids([9, 1]), "one of records 1 to 2: duplicate key"),
        (put("id", "x"), "record 1, column `id`: expected a number"),
        (put("di", 1), "has no column `di`"),
    ] {
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, words);
    }
    db.put(ids([4])).await.unwrap();
    assert_eq!(database.sql("table item").await, "1|1\n2|2\n3|3\n7|4");
}

#[tokio::test]
async fn one_whose_reply_is_cut_ran_once_and_its_outcome_is_unknown() {
    let database = Database::with("create table item (name text)").await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    warm(&db, |_| put("name", "early")).await;
    relay.cut_after("marked");
    let error = db.put(put("name", "marked")).await.unwrap_err();
    assert_says(&error, ErrorKind::OutcomeUnknown, "outcome is unknown");
    assert_eq!(database.sql("select count(*) from item").await, "4");
}

#[tokio::test]
async fn a_view_and_a_table_with_the_name_of_a_type_take_them_too() {
    let database = Database::with(
        "create table line (id int); create view seen as select id + 0 as id from line;
         create rule pass as on insert to seen do instead insert into line values (new.id)",
    )
    .await;
    let db = database.open().await;
    for name in ["line", "seen"] {
        warm(&db, |n| {
            Request::new(name).body(Record::new().with("id", n))
        })
        .await;
    }
    assert_eq!(database.sql("select sum(id) from line").await, "12");
}
