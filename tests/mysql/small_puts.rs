//! Puts of a few records to a table that the connection has written before.

use std::time::Duration;

use tollgate::{ErrorKind, Record, Request, Value};
use tollgate_test_support::{Relay, eventually};

use crate::fixture::*;

fn put(value: impl Into<Value>) -> Request {
    Request::new("t").body(Record::new().with("id", 1).with("a", value))
}

#[tokio::test]
async fn in_a_scope_they_take_one_round_trip() {
    let table = "create table t (id int not null, a text not null, b blob, c double, d datetime)";
    let database = Database::with(table).await;
    let relay = Relay::start(database.server.port()).await;
    let resource = database.resource_at(relay.port());
    let db = Db::open(resource.ping_after(Duration::from_secs(3600))).await;
    let record = (Record::new()
        .with("id", 1)
        .with("a", "bolt")
        .with("b", "aGk="))
    .with("c", Value::Null)
    .with("d", Value::Null);
    let (mut scope, mut stored) = (db.broker.scope(), 0);
    let mut round_trips = async |records: usize| {
        let before = relay.round_trips();
        let request = Request::new("t").body(vec![record.clone(); records]);
        stored += scope
            .put("db", request)
            .await
            .unwrap()
            .rows_affected()
            .unwrap();
        relay.round_trips() - before
    };
    round_trips(1).await;
    assert_eq!([round_trips(1).await, round_trips(1).await], [2, 1]);
    // For several, the description is renewed each second.
    let is_one = async || round_trips(100).await == 1;
    eventually("a batch takes one round trip", is_one).await;
    scope.commit().await.unwrap();
    let rows = database.sql("select *, count(*) from t group by 1, 2, 3, 4, 5");
    let expected = format!("1|bolt|hi|NULL|NULL|{stored}");
    assert_eq!(rows.await, expected);
}

#[tokio::test]
async fn they_follow_another_clients_change_of_the_table_at_once_in_a_scope_too() {
    #[rustfmt::skip]
    let changes: [(_, _, Value, _); 10] = [
        ("text", "blob", "aGk=".into(), "hi"),
        ("blob", "text", "aGk=".into(), "aGk="),
        ("int", "enum('2','1')", 1.into(), "1"),
        ("int", "text", "".into(), ""),
        ("text", "int", "".into(), "NULL"),
        ("enum('a')", "text", "".into(), ""),
        ("decimal", "bit(8)", "65".into(), "A"),
        ("int", "int as (id + 1) stored", 7.into(), "2"),
        ("int", "date", "31.12.2024".into(), "2024-12-31"),
        ("date", "datetime", "2024-01-01T12:00:00Z".into(), "2024-01-01 12:00:00"),
    ];
    let database = Database::with("").await;
    let db = database.open().await;
    for ((old, new, value, stored), scoped) in changes.iter().flat_map(|c| [(c, false), (c, true)])
    {
        let create = format!("drop table if exists t; create table t (id int, a {old})");
        database.sql(&create).await;
        db.pool.reset();
        for _ in 0..3 {
            db.put(put(Value::Null)).await.unwrap();
        }
        (database.sql(&format!("delete from t; alter table t modify a {new}"))).await;
        if scoped {
            let mut scope = db.broker.scope();
            scope.put("db", put(value.clone())).await.unwrap();
            assert_eq!(database.sql("select a from t").await, "");
            scope.commit().await.unwrap();
        } else {
            db.put(put(value.clone())).await.unwrap();
        }
        let found = database.sql("select id, a from t").await;
        assert_eq!(found, format!("1|{stored}"), "{old} to {new}");
    }
}

#[tokio::test]
async fn one_that_is_refused_or_cut_off_is_not_repeated() {
    let schema = "create table t (id int, a varchar(9) unique);
        create table tries (a int) engine = myisam;
        create trigger g before insert on t for each row insert tries values (1)";
    let database = Database::with(schema).await;
    let (relay, db) = database.relayed().await;
    for name in ["a", "b", "c"] {
        db.put(put(name)).await.unwrap();
    }
    assert_refused(db.put(put("a")).await, "record 1: Duplicate entry 'a'");
    assert_eq!(database.sql("select count(*) from tries").await, "4");

    relay.cut_after("marked");
    let error = db.put(put("marked")).await.unwrap_err();
    assert_says(&error, ErrorKind::OutcomeUnknown, "outcome is unknown");
    assert_eq!(database.sql("select count(*) from t").await, "4");
}
