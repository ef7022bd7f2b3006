//! Puts of records.

use futures_util::{StreamExt, stream};
use tollgate::{Body, ErrorKind, Record, Request, Value};

use crate::fixture::{Database, Db, assert_says};

const ITEM: &str = "create table item (id int primary key, name text default 'none', stock int)";

fn item(id: i64, name: &str) -> Record {
    Record::new().with("id", id).with("name", name)
}

fn put(records: impl IntoIterator<Item = Record>) -> Request {
    Request::new("item").body(records.into_iter().collect::<Vec<_>>())
}

#[tokio::test]
async fn a_put_has_no_limit_of_size() {
    let database = Database::with(ITEM).await;
    let db = Db::open(database.resource().max(2)).await;
    // More values than one statement can have, from a reply that is still streaming.
    let source = "select n as id, n::text as name from generate_series(1, 40007) n";
    let source = db.broker.get("db", source).await.unwrap();
    assert_eq!(
        db.put(Request::new("item").body(source)).await.unwrap(),
        40_007
    );
    let intact = "select count(*) from item where name = id::text";
    assert_eq!(database.sql(intact).await, "40007");

    let large = "x".repeat(700_000);
    assert_eq!(
        db.put(put((-5..0).map(|id| item(id, &large))))
            .await
            .unwrap(),
        5
    );
    let size = "select sum(length(name)) from item where id < 0";
    assert_eq!(database.sql(size).await, "3500000");
}

#[tokio::test]
async fn the_widest_table_takes_records() {
    let columns: Vec<_> = (0..1600).map(|n| format!("c{n} bool")).collect();
    let database = Database::with(&format!("create table item ({})", columns.join(","))).await;
    let record: Record = (0..1600).map(|n| (format!("c{n}"), true)).collect();
    assert_eq!(
        database
            .open()
            .await
            .put(put(vec![record; 45]))
            .await
            .unwrap(),
        45
    );
    assert_eq!(
        database.sql("select count(*) from item where c1599").await,
        "45"
    );
}

#[tokio::test]
async fn one_bad_record_is_named_and_nothing_is_stored() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let backend = db.backend().await;
    let with_id = |id: Value| Record::new().with("id", id).with("name", "x");
    for (at, bad, words) in [
        (
            777,
            with_id("seven".into()),
            "record 777, column `id`: expected a number",
        ),
        (777, item(3, "again"), "record 777: duplicate key"),
        (1005, item(3, "again"), "record 1005: duplicate key"),
        (
            2,
            item(2, "\0"),
            "record 2, column `name`: PostgreSQL's text cannot hold",
        ),
        (
            9,
            item(9, "x").with("stok", 1),
            "has no column `stok`; did you mean `stock`?",
        ),
        (
            9,
            item(9, "x").with("ID", 1),
            "record 9, column `id`: it is given twice",
        ),
    ] {
        let records = (1..=1010).map(|id| if id == at { bad.clone() } else { item(id, "x") });
        assert_says(
            &db.put(put(records)).await.unwrap_err(),
            ErrorKind::Request,
            words,
        );
        assert_eq!(database.sql("select count(*) from item").await, "0");
    }
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn a_body_that_fails_or_a_put_that_is_dropped_stores_nothing() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let records = || stream::iter(1..=25_000).map(|id| Ok(item(id, "x")));

    let failing = records().chain(stream::iter([Err("the disk is gone")]));
    let error = db
        .put(Request::new("item").body(Body::from_stream(failing)))
        .await;
    assert_says(&error.unwrap_err(), ErrorKind::Request, "the disk is gone");

    let endless = Body::from_stream(records().chain(stream::pending::<Result<_, &str>>()));
    tokio::select! {
        _ = db.put(Request::new("item").body(endless)) => unreachable!(),
        () = database.until_sessions("backend_xid is not null", 1) => {}
    }
    assert_eq!(db.value("select count(*) from item").await, 0.into());
    assert_eq!(database.sessions("state like 'idle in%'").await, 0);
}

#[tokio::test]
async fn a_constraint_that_fails_at_the_commit_is_a_refusal() {
    let table = "create table item (id int unique deferrable initially deferred, name text)";
    let database = Database::with(table).await;
    let error = database
        .open()
        .await
        .put(put([item(1, "a"), item(1, "b")]))
        .await;
    assert_says(&error.unwrap_err(), ErrorKind::Request, "duplicate key");
    assert_eq!(database.sql("table item").await, "");
}

#[tokio::test]
async fn an_upsert_replaces_the_given_fields_and_the_last_record_wins() {
    let database = Database::with(&format!("{ITEM}; insert into item values (1, 'old', 5)")).await;
    let db = database.open().await;
    let records = (0..300).map(|n| item(n % 2 + 1, &format!("v{n}")));
    assert_eq!(db.put(put(records).key(["ID"])).await.unwrap(), 300);
    assert_eq!(
        database.sql("table item order by id").await,
        "1|v298|5\n2|v299|NULL"
    );

    let error = db.put(put([item(3, "x")]).key(["name"])).await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Request,
        "no unique or exclusion constraint",
    );
    let error = db
        .put(put([item(3, "x")]).key(["stock"]))
        .await
        .unwrap_err();
    assert_says(&error, ErrorKind::Request, "`stock`: it is part of the key");
}

#[tokio::test]
async fn records_may_differ_in_their_fields() {
    let table = "create table item (id serial, name text default 'none', stock int default 9)";
    let database = Database::with(table).await;
    let records = [
        Record::new(),
        Record::new().with("STOCK", "4").with("Name", "a"),
        Record::new().with("name", Value::Null),
        Record::new().with("name", "").with("stock", ""),
        Record::new(),
    ];
    assert_eq!(database.open().await.put(put(records)).await.unwrap(), 5);
    let stored = database.sql("table item order by id").await;
    assert_eq!(stored, "1|none|9\n2|a|4\n3|NULL|9\n4||NULL\n5|none|9");
}

#[tokio::test]
async fn names_stay_names() {
    let table = r#"create table "a""; --" ("x"") --" text, "Ab" int, "aB" int)"#;
    let database = Database::with(table).await;
    let db = database.open().await;
    let name = format!(r#"{}."a""; --""#, database.role);
    let put = |record: Record| db.put(Request::new(name.clone()).body(record));
    put(Record::new().with("x\") --", "'").with("aB", 1))
        .await
        .unwrap();
    assert_eq!(database.sql(&format!("table {name}")).await, "'|NULL|1");
    let error = put(Record::new().with("ab", 1)).await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Request,
        "could be the column `Ab` or `aB`",
    );
}

#[tokio::test]
async fn a_put_that_makes_no_sense_says_why() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    assert_eq!(db.put(put([])).await.unwrap(), 0);
    for (request, words) in [
        (
            Request::new("items").body(Vec::<Record>::new()),
            "\"items\" does not exist",
        ),
        (
            Request::new("delete from item").body(item(1, "x")),
            "a table's name",
        ),
        (Request::new("item").body("bytes"), "this body is bytes"),
        (put([]).key(["name"]), "no unique or exclusion constraint"),
        (put([item(1, "x")]).arg(1), "takes no arguments"),
    ] {
        assert_says(
            &db.put(request).await.unwrap_err(),
            ErrorKind::Request,
            words,
        );
    }
}

#[tokio::test]
async fn a_put_converts_by_the_columns_present_type() {
    let database = Database::with("create table item (at date)").await;
    let db = database.open().await;
    let noon = || put(vec![Record::new().with("at", "2024-01-01T12:00:00"); 3]);
    db.put(noon()).await.unwrap_err();
    database
        .sql("truncate item; alter table item alter at type timestamp")
        .await;
    db.put(noon()).await.unwrap();
    assert_eq!(
        database.sql("select distinct at from item").await,
        "2024-01-01 12:00:00"
    );
}

#[tokio::test]
async fn a_put_takes_back_the_identity_and_generated_columns_of_a_get() {
    let database = Database::with(
        "create table item (id int generated always as identity primary key, \
         twice int generated always as (stock * 2) stored, name text unique, stock int); \
         insert into item (name, stock) select n, n from generate_series(1, 250) n",
    )
    .await;
    let (db, all) = (database.open().await, "table item order by id");
    let rows = db.get(all).await.unwrap();
    database.sql("truncate item restart identity").await;
    assert_eq!(db.put(put(rows.clone())).await.unwrap(), 250);
    assert_eq!(db.get(all).await.unwrap(), rows);
    assert_eq!(database.sql("select nextval('item_id_seq')").await, "251");

    for key in ["id", "name"] {
        database.sql("update item set stock = 0").await;
        assert_eq!(db.put(put(rows.clone()).key([key])).await.unwrap(), 250);
        assert_eq!(db.get(all).await.unwrap(), rows);
    }

    let bad = Record::new().with("twice", 0).with("stock", "many");
    let error = db.put(put([bad])).await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "record 1, column `stock`");
}

#[tokio::test]
async fn an_upsert_must_satisfy_not_null_even_for_a_row_that_exists() {
    let database = Database::with(
        "create table item (id int primary key, name text, stock int not null); \
         insert into item values (1, 'old', 5)",
    )
    .await;
    let db = database.open().await;
    let error = db.put(put([item(1, "new")]).key(["id"])).await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "violates not-null");
}

#[tokio::test]
async fn values_are_rounded_to_their_columns_where_that_is_asked_for() {
    let table = "create table item (price numeric(5,2), weight real, at timestamp)";
    let database = Database::with(table).await;
    let record = Record::new()
        .with("price", "1.239")
        .with("weight", "0.123456789")
        .with("at", "2024-01-01T12:00:00+02:00");
    database
        .open()
        .await
        .put(put([record]).meta("round", "*"))
        .await
        .unwrap();
    let stored = database.sql("table item").await;
    assert_eq!(stored, "1.24|0.12345679|2024-01-01 10:00:00");
}
