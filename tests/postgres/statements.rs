//! Gets, and puts without records.

use std::error::Error as _;

use tollgate::postgres::tokio_postgres;
use tollgate::{ErrorKind, Record, Request, Value};

use crate::fixture::{Database, Db, assert_says};

#[tokio::test]
async fn a_put_answers_with_the_rows_affected_and_those_returned() {
    let database = Database::with("create table item (id serial, name text)").await;
    let db = database.open().await;
    let name = "'); drop table item; --";
    let insert = Request::new("insert into item (name) values ($1), ($1) returning id").arg(name);
    let reply = db.broker.put("db", insert).await.unwrap();
    assert_eq!(reply.rows_affected(), Some(2));
    let ids = [1, 2].map(|id| Record::new().with("id", id));
    assert_eq!(reply.records().await.unwrap(), ids);
    assert_eq!(db.put("delete from item where id = 1").await.unwrap(), 1);

    let rows = db.get(Request::new("select * from item where id = $1").arg("2"));
    assert_eq!(
        rows.await.unwrap(),
        [Record::new().with("id", 2).with("name", name)]
    );
    assert_eq!(database.sql("table item").await, format!("2|{name}"));
}

#[tokio::test]
async fn a_check_reports_the_servers_version() {
    let database = Database::new().await;
    let checked = database.open().await.broker.check("db").await.unwrap();
    let version = database.sql("select version()").await;
    assert!(version.starts_with(&(checked.server_version.unwrap() + " ")));
}

#[tokio::test]
async fn a_refused_request_names_its_cause_and_keeps_the_connection() {
    let database =
        Database::with("create table item (id int primary key); insert into item values (1)").await;
    let db = database.open().await;
    let backend = db.backend().await;
    let one = || Request::new("select 1, $1::int, $2::int").arg(1);
    for (request, words) in [
        ("selec 1".into(), "syntax error"),
        ("select 1; select 2".into(), "multiple commands"),
        ("select '\0'".into(), "zero byte"),
        (
            "insert into item values (1)".into(),
            "Key (id)=(1) already exists",
        ),
        (one(), "takes 2 arguments, not 1"),
        (one().arg("two"), "argument $2: expected a number"),
        (
            Request::new("select $1::text").arg("\0"),
            "argument $1: PostgreSQL's text cannot hold a zero",
        ),
        (
            one().arg(vec![Value::Null]),
            "argument $2: a list or record fits only",
        ),
        (
            Request::new("select 1").key(["id"]),
            "a key is for a put of records",
        ),
    ] {
        assert_says(
            &db.put(request).await.unwrap_err(),
            ErrorKind::Request,
            words,
        );
    }
    let error = db.get("select 1 / 0").await.unwrap_err();
    let source = error
        .source()
        .unwrap()
        .downcast_ref::<tokio_postgres::Error>();
    assert_eq!(source.unwrap().code().unwrap().code(), "22012");
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn a_get_streams_and_one_that_is_dropped_is_stopped() {
    let database = Database::new().await;
    let db = database.open().await;
    let backend = db.backend().await;
    let endless = "select generate_series(1, 1000000000000) as n";
    let mut reply = db.broker.get("db", endless).await.unwrap();
    for n in 1..=20_000 {
        assert_eq!(
            reply.next().await.unwrap().unwrap(),
            Record::new().with("n", n).into()
        );
    }
    // The server is held up by its reader, so the rows are not piling up here.
    database
        .until_sessions("wait_event = 'ClientWrite'", 1)
        .await;
    drop(reply);
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn an_error_comes_after_the_rows_before_it() {
    let database = Database::new().await;
    let db = database.open().await;
    let query = "select 1 / (5000 - n) from generate_series(1, 5000) n";
    let mut reply = db.broker.get("db", query).await.unwrap();
    for _ in 1..5000 {
        reply.next().await.unwrap().unwrap();
    }
    let error = reply.next().await.unwrap().unwrap_err();
    assert_says(&error, ErrorKind::Request, "division by zero");
}

#[tokio::test]
async fn copy_through_a_get_or_put_is_refused_and_harms_nobody() {
    let database = Database::with("create table item (id int)").await;
    let db = database.open().await;
    for copy in ["copy item from stdin", "copy item to stdout"] {
        assert_says(
            &db.put(copy).await.unwrap_err(),
            ErrorKind::Unsupported,
            "COPY",
        );
        assert_eq!(db.value("select 1").await, 1.into());
    }
}

#[tokio::test]
async fn a_procedure_that_failed_is_not_called_safe_to_repeat() {
    let database = Database::with("create table item (id int)").await;
    let half = "do $$ begin insert into item values (1); commit; raise 'late'; end $$";
    let error = Db::open(database.resource())
        .await
        .put(half)
        .await
        .unwrap_err();
    assert_says(&error, ErrorKind::Request, "late");
    assert!(!error.is_retry_safe());
    assert_eq!(database.sql("table item").await, "1");
}

#[tokio::test]
async fn a_concurrent_index_that_failed_is_not_called_safe_to_repeat() {
    let database =
        Database::with("create table item (id int); insert into item values (1), (1)").await;
    let db = database.open().await;
    let left = "select count(*) from pg_index where indrelid = 'item'::regclass";
    for (sql, is_safe, indexes) in [
        ("create unique index on item (id)", true, "0"),
        ("create unique index concurrently on item (id)", false, "1"),
    ] {
        let error = db.put(sql).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "23505");
        assert_eq!(error.is_retry_safe(), is_safe, "{sql}");
        assert_eq!(database.sql(left).await, indexes);
    }
}

#[tokio::test]
async fn transaction_control_through_a_get_or_put_is_refused() {
    let database = Database::new().await;
    let db = database.open().await;
    let backend = db.backend().await;
    for control in [
        "BEGIN",
        "/* first */ begin isolation level serializable;",
        "-- first\rbegin",
        "Start Transaction",
        "commit",
        "end",
        "rollback",
        "rollback to one",
        "abort",
        "savepoint one",
        "release one",
        "prepare transaction 'one'",
    ] {
        let get = db.get(control).await.unwrap_err();
        assert_says(&get, ErrorKind::Request, "use a scope");
        let put = db.put(control).await.unwrap_err();
        assert_says(&put, ErrorKind::Request, "use a scope");
    }
    for second_phase in ["commit prepared 'one'", "rollback prepared 'one'"] {
        let error = db.put(second_phase).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "does not exist");
    }
    assert_eq!(db.backend().await, backend);
}
