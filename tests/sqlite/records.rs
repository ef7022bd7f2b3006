//! Puts of records.

use std::io;

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tollgate::{Body, Record, Request, Value};

use crate::fixture::{Db, assert_refused};

/// Many batches' worth.
const MANY: i64 = 20_000;

fn numbered(id: i64) -> io::Result<Record> {
    Ok(Record::new().with("id", id))
}

async fn with_items() -> Db {
    let db = Db::file().await;
    db.put("create table item (id integer primary key, Name text default 'none', stock int)")
        .await;
    db
}

#[tokio::test]
async fn a_put_of_any_size_stores_every_record() {
    let db = with_items().await;
    // Around the size of a batch too, where the last one is empty.
    for count in [0, 1, 1023, 1024, 1025, 100_000] {
        db.put("delete from item").await;
        let body = Body::from_stream(stream::iter(1..=count).map(numbered));
        assert_eq!(db.put(Request::new("item").body(body)).await, count as u64);
        let sum = db.seen("select coalesce(sum(id), 0) from item");
        assert_eq!(sum, count * (count + 1) / 2);
    }
}

#[tokio::test]
async fn one_bad_record_is_named_and_none_is_stored() {
    let db = with_items().await;
    let bad = stream::iter((1..=MANY).chain([1])).map(numbered);
    // The put must end without waiting for the rest of its body.
    let rest = stream::iter(MANY + 1..2 * MANY).map(numbered);
    let body = Body::from_stream(bad.chain(rest).chain(stream::pending()));
    let outcome = db.try_put(Request::new("item").body(body)).await;
    assert_refused(outcome, "record 20001: UNIQUE constraint failed: item.id");
    assert_eq!(db.seen("select count(*) from item"), 0);
}

#[tokio::test]
async fn a_constraint_that_fails_at_the_commit_stores_nothing() {
    let db = with_items().await;
    db.put("create table line (id references item deferrable initially deferred)")
        .await;
    let outcome = db
        .try_put(Request::new("line").body(numbered(1).unwrap()))
        .await;
    assert_refused(outcome, "FOREIGN KEY");
    db.put("insert into item (id) values (2)").await;
    assert_eq!(db.seen("select count(*) from line"), 0);
    assert_eq!(db.seen("select count(*) from item"), 1);
}

#[tokio::test]
async fn a_body_that_fails_gives_its_own_error_and_stores_nothing() {
    let db = with_items().await;
    for good in [0, 1, MANY] {
        let failure = stream::iter([Err(io::Error::other("line 9 is torn"))]);
        let body = Body::from_stream(stream::iter(0..good).map(numbered).chain(failure));
        let outcome = db.try_put(Request::new("item").body(body)).await;
        assert_refused(outcome, "line 9 is torn");
        assert_eq!(db.seen("select count(*) from item"), 0);
    }
}

#[tokio::test]
async fn a_put_cancelled_half_way_stores_nothing_and_frees_the_database() {
    let db = with_items().await;
    let (reached, has_reached) = oneshot::channel();
    let stall = stream::once(async {
        reached.send(()).unwrap();
        std::future::pending().await
    });
    let body = Body::from_stream(stream::iter(0..MANY).map(numbered).chain(stall));
    tokio::select! {
        _ = db.put(Request::new("item").body(body)) => panic!("the body has no end"),
        _ = has_reached => {}
    }
    db.put("insert into item (id) values (1)").await;
    assert_eq!(db.seen("select count(*) from item"), 1);
}

#[tokio::test]
async fn records_may_differ_in_their_fields_and_in_letter_case() {
    let db = with_items().await;
    let records = vec![
        Record::new().with("id", 1).with("name", "bolt"),
        Record::new().with("NAME", "nut").with("Id", 2),
        Record::new().with("id", 3).with("name", Value::Null),
        Record::new(),
    ];
    assert_eq!(db.put(Request::new("Main.ITEM").body(records)).await, 4);
    let all = "select group_concat(id || ifnull(name, '-'), ' ') from item";
    assert_eq!(db.row(all).await, ["1bolt 2nut 3- 4none".into()]);
}

#[tokio::test]
async fn an_upsert_replaces_only_the_fields_that_a_record_has() {
    let db = with_items().await;
    db.put("insert into item values (1, 'bolt', 5), (2, 'nut', 6)")
        .await;
    let records = vec![
        Record::new().with("id", "1").with("stock", 50),
        Record::new().with("id", 2),
        Record::new().with("id", 3).with("stock", 1),
        Record::new().with("id", 3).with("stock", 70),
    ];
    assert_eq!(
        db.put(Request::new("item").key(["ID"]).body(records)).await,
        3
    );
    let all = "select group_concat(id || name || stock, ' ') from item";
    assert_eq!(db.row(all).await, ["1bolt50 2nut6 3none70".into()]);
}

#[tokio::test]
async fn an_upsert_needs_the_columns_that_an_insert_needs() {
    let db = Db::memory().await;
    db.put("create table t (id integer primary key, name text not null, n int)")
        .await;
    db.put("insert into t values (1, 'bolt', 5)").await;
    let record = Record::new().with("id", 1).with("n", 6);
    let upsert = Request::new("t").key(["id"]).body(record);
    assert_refused(db.try_put(upsert).await, "NOT NULL");
    assert_eq!(db.int("select n from t").await, 5);
}

#[tokio::test]
async fn names_stay_names_whatever_they_hold() {
    let db = with_items().await;
    db.put(r#"create table "a ""b""; --" ("c""); drop table item; --" unique, "order")"#)
        .await;
    let column = "c\"); drop table item; --";
    for order in [1, 2] {
        let put = Request::new(r#""a ""b""; --""#).key([column]);
        db.put(put.body(Record::new().with(column, 1).with("order", order)))
            .await;
    }
    assert_eq!(db.seen(r#"select "order" from "a ""b""; --""#), 2);
    assert_eq!(db.seen("select count(*) from item"), 0);
}

#[tokio::test]
async fn a_row_with_generated_columns_can_be_put_back() {
    let db = Db::memory().await;
    db.put("create table t (a as (n + 1), n integer, b as (n * 2) stored)")
        .await;
    db.put("insert into t values (5)").await;
    let rows = db.get("select * from t").await;
    db.put(Request::new("t").body(rows.clone())).await;
    assert_eq!(db.get("select * from t").await, [&rows[..], &rows].concat());
}

#[tokio::test]
async fn a_put_that_does_not_fit_its_table_says_why() {
    let db = with_items().await;
    let one = || Record::new().with("id", 1);
    let item = || Request::new("item").body(one());
    for (request, says) in [
        (
            Request::new("absent").body(one()),
            "no such table: \"absent\"",
        ),
        (
            Request::new("absent").body(Vec::<Record>::new()),
            "no such table",
        ),
        (Request::new("other.item").body(one()), "unknown database"),
        (
            Request::new("delete from item").body(one()),
            "takes a table's name",
        ),
        (
            item().body(vec![one(), one().with("nmae", "")]),
            r#"record 2: "item" has no column `nmae`; its columns are "id", "Name", "stock""#,
        ),
        (item().body(one().with("ID", 2)), "`id`: it is given twice"),
        (item().body("id\n1\n"), "takes records, not bytes"),
        (item().arg(1), "takes no arguments"),
        (item().key(["sku"]), "the key: \"item\" has no column `sku`"),
        (item().key(["stock"]), "`stock`: it is part of the key, but"),
        (
            item().key(["stock"]).body(one().with("stock", 1)),
            "does not match any PRIMARY KEY or UNIQUE constraint",
        ),
    ] {
        assert_refused(db.try_put(request).await, says);
    }
    assert_eq!(db.seen("select count(*) from item"), 0);
}

#[tokio::test]
async fn a_time_in_a_key_finds_its_row_however_either_is_spelled() {
    let db = Db::file().await;
    db.put("create table log (id int, at datetime, nth int, primary key (id, at))")
        .await;
    let spellings = [
        "2026-03-04 10:00:00",
        "2026-03-04T10:00",
        "2026-03-04T10:00:00.000Z",
        "2026-03-04 10:00:00.000000+00:00",
        "2026-03-04T12:00:00+02:00",
        "4 Mar 2026 10:00",
    ];
    let put = async |id: usize, at: &str, nth: usize| {
        let record = Record::new()
            .with("id", id as i64)
            .with("at", at)
            .with("nth", nth as i64);
        db.put(Request::new("log").key(["id", "at"]).body(record))
            .await
    };
    for (id, first) in spellings.iter().enumerate() {
        for (nth, at) in [first].into_iter().chain(&spellings).enumerate() {
            put(id, at, nth).await;
        }
        put(id, "2026-03-04 10:00:00.5", 0).await;
    }
    assert_eq!(db.seen("select count(*) from log"), 12);
    let latest = "select count(*) from log where nth = 6 and datetime(at) = '2026-03-04 10:00:00'";
    assert_eq!(db.seen(latest), 6);
    assert_eq!(
        db.seen("select min(id) from log where at = '2026-03-04T10:00'"),
        1
    );

    db.put("create table clock (at time primary key)").await;
    for at in ["00:30:00Z", "00:30:00+01:00", "23:30:00-02:00", "00:30"] {
        let record = Record::new().with("at", at);
        db.put(Request::new("clock").key(["at"]).body(record)).await;
    }
    let as_given =
        "select count(*) from clock where at in ('00:30:00Z', '00:30:00+01:00', '23:30:00-02:00')";
    assert_eq!(
        (db.seen(as_given), db.seen("select count(*) from clock")),
        (3, 3)
    );

    let stamp = Record::new().with("at", "202603041015");
    assert_refused(db.try_put(Request::new("log").body(stamp)).await, "`at`");
}
