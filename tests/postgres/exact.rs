//! What only PostgreSQL has: limits inside types, sequences, extensions and `SQL_ASCII`.

use tollgate::{ErrorKind, Record, Request, Value};

use crate::fixture::{Database, Db, assert_says, patient};

fn put(column: &str, value: impl Into<Value>) -> Request {
    Request::new("item").body(Record::new().with(column, value))
}

#[tokio::test]
async fn nothing_is_rounded_or_cut_inside_a_type_either() {
    let database = Database::with(
        "create domain price as numeric(5,2); create type line_item as (cost numeric(5,2));
         create table item (p price, ps price[], a numeric(5,2)[], c line_item, r tsrange, m money,
            h numeric(3,-2), f real, v varchar(3), n name, i interval(1), y interval year, b bit(2))",
    );
    let database = database.await;
    let db = database.open().await;
    for (column, given, words) in [
        ("p", Value::from("1.005"), "would round"),
        ("ps", "[1.005]".into(), "would round"),
        ("a", "{1,1.005}".into(), "would round"),
        ("c", r#"{"cost":1.005}"#.into(), "would round"),
        ("m", "$1.005".into(), "would round"),
        ("h", 150.into(), "would round"),
        ("f", 0.123456789.into(), "would round"),
        ("v", "abc  ".into(), "too long"),
        ("n", "n".repeat(64).into(), "too long"),
        ("i", "1.25 seconds".into(), "smaller parts"),
        ("y", "P1Y2M".into(), "smaller parts"),
        ("b", 10.into(), "does not fit"),
    ] {
        assert_says(
            &db.put(put(column, given)).await.unwrap_err(),
            ErrorKind::Request,
            words,
        );
    }
    let record = (Record::new()
        .with("r", "[2026-03-04T12:00:00+02:00,)")
        .with("y", "2 years"))
    .with("m", "$1,234.50")
    .with("h", 1200);
    db.put(Request::new("item").body(record)).await.unwrap();
    let stored = database.sql("select r, y, m::numeric, h from item").await;
    assert_eq!(stored, "[\"2026-03-04 10:00:00\",)|2 years|1234.50|1200");
}

#[tokio::test]
async fn a_time_that_the_servers_clocks_skip_is_refused() {
    let database = Database::new().await;
    let berlin = ["set timezone = 'Europe/Berlin'"];
    let db = Db::open(database.resource().max(1).on_connect(berlin)).await;
    database.sql("create table item (at timestamptz)").await;
    let all = |times: Vec<&str>| {
        let records = times.into_iter().map(|time| Record::new().with("at", time));
        Request::new("item").body(Vec::from_iter(records))
    };
    let real = [
        "2026-03-29 01:59:59",
        "2026-03-29 02:30+01:00",
        "2026-03-29 03:00",
    ];
    // In one round trip, by inserts, and by `COPY`.
    for before in [0, 2, 1500] {
        db.put(all(real.into())).await.unwrap();
        let times = real.into_iter().cycle().take(before);
        let times = times.chain(["2026-03-29 02:30"]).collect();
        let error = db.put(all(times)).await.unwrap_err().to_string();
        let record = format!("record {}", before + 1);
        for words in [&record, "`at`", "has no such time"] {
            assert!(error.contains(words), "{error}");
        }
    }
    let stored = "select string_agg(distinct to_char(at, 'HH24:MI'), ' '), count(*) from item";
    assert_eq!(database.sql(stored).await, "00:59 01:00 01:30|9");

    // Chile skips a midnight, and a date alone still has a start.
    let chile = ["set timezone = 'America/Santiago'"];
    let db = Db::open(database.resource().on_connect(chile)).await;
    db.put(all(vec!["2026-09-06 00:00"])).await.unwrap_err();
    assert_eq!(db.put(all(vec!["2026-09-06"])).await.unwrap(), 1);
}

#[tokio::test]
async fn another_clients_change_of_a_column_loses_nothing_under_a_cached_insert() {
    let database = Database::new().await;
    let db = Db::open(
        database
            .resource()
            .on_connect(["set timezone = 'Asia/Tokyo'"]),
    )
    .await;
    for (old, new, given, stored) in [
        (
            "date",
            "timestamp",
            "2026-03-04T12:00:00",
            "2026-03-04 12:00:00",
        ),
        ("int", "numeric", "1.5", "1.5"),
        ("real", "float8", "0.123456789", "0.123456789"),
        (
            "timestamp",
            "timestamptz",
            "2026-03-04T12:00:00+02:00",
            "2026-03-04 10:00:00+00",
        ),
    ] {
        database
            .sql(&format!(
                "drop table if exists item; create table item (v {old})"
            ))
            .await;
        let insert = |value: Value| {
            Request::new(format!("insert into item values ($1) -- {old}")).arg(value)
        };
        for _ in 0..3 {
            db.put(insert(Value::Null)).await.unwrap();
        }
        database
            .sql(&format!(
                "truncate item; alter table item alter v type {new}"
            ))
            .await;
        db.put(insert(given.into())).await.unwrap();
        assert_eq!(database.sql("table item").await, stored);
    }
    database
        .sql("drop table item; create table item (v numeric(6,3))")
        .await;
    for _ in 0..3 {
        db.put(put("v", "1.005")).await.unwrap();
    }
    database
        .sql("truncate item; alter table item alter v type numeric(5,2)")
        .await;
    assert_says(
        &db.put(put("v", "1.005")).await.unwrap_err(),
        ErrorKind::Request,
        "would round",
    );
}

#[tokio::test]
async fn a_sequence_moves_in_its_own_steps_and_never_back_with_either_right() {
    for (options, right, given, next) in [
        ("start 1000", "all", 5, "1001"),
        ("increment 10", "all", 35, "41"),
        ("increment -1", "all", -7, "-8"),
        ("maxvalue 10", "all", 99, "1"),
        ("", "usage", 50, "51"),
    ] {
        let database = Database::new().await;
        let role = &database.role;
        let schema = format!(
            "create sequence s {options}; create table item (id int default nextval('s'));
             alter role {role} nosuperuser; grant usage on schema {role} to {role};
             grant insert on item to {role}; grant {right} on s to {role}"
        );
        database.sql(&schema).await;
        database.open().await.put(put("id", given)).await.unwrap();
        assert_eq!(database.sql("select nextval('s')").await, next, "{options}");
    }
}

#[tokio::test]
async fn a_key_takes_nulls_where_its_index_finds_them_equal() {
    let database = Database::with("create table item (a int, unique nulls not distinct (a))").await;
    let db = database.open().await;
    for _ in 0..2 {
        db.put(put("a", Value::Null).key(["a"])).await.unwrap();
    }
    assert_eq!(database.sql("select count(*) from item").await, "1");
}

#[tokio::test]
async fn an_extensions_values_come_as_text_and_go_back() {
    let database = Database::with(
        "create extension hstore; create extension ltree;
         create table item (id int, \"The Tags\" hstore, paths ltree[]);
         insert into item values (2, 'a=>1', '{a.b}'), (1, null, null)",
    );
    let database = database.await;
    let db = database.open().await;
    let query = || Request::new("select * from item where id > $1 order by id; -- all").arg(0);
    let rows = db.get(query()).await.unwrap();
    let second = Record::new().with("id", 2).with("The Tags", r#""a"=>"1""#);
    assert_eq!(rows[1], second.with("paths", vec![Value::from("a.b")]));
    assert_eq!(db.put("delete from item returning *").await.unwrap(), 2);
    db.put(Request::new("item").body(rows.clone()))
        .await
        .unwrap();
    assert_eq!(db.get(query()).await.unwrap(), rows);
    database.sql("alter table item add more int").await;
    assert_eq!(db.get(query()).await.unwrap()[0].values().len(), 4);
}

#[tokio::test]
async fn a_database_without_an_encoding_gives_its_latin_1_as_text() {
    let database = Database::new().await;
    let name = &database.role;
    let create =
        format!("create database {name} encoding 'SQL_ASCII' locale 'C' template template0");
    database.sql(&create).await;
    let url = database.url();
    let db = Db::open(patient(format!(
        "{}/{name}",
        url.rsplit_once('/').unwrap().0
    )))
    .await;
    db.put("create table item as select e'caf\\351' as name union all select 'thé'")
        .await
        .unwrap();
    for _ in 0..2 {
        let names = ["café", "thé"].map(|name| Record::new().with("name", name));
        assert_eq!(
            db.get("select * from item order by 1").await.unwrap(),
            names
        );
    }
}
