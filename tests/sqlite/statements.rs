//! Gets, and puts of a statement.

use std::error::Error as _;

use tollgate::sqlite::rusqlite;
use tollgate::{Item, Record, Request, Value};

use crate::fixture::{Db, ENDLESS, assert_refused};

#[tokio::test]
async fn another_client_sees_what_a_put_wrote() {
    let db = Db::file().await;
    db.put("create table item (id integer, name text)").await;
    let insert = Request::new("insert into item values ($1, $2)");
    db.put(insert.arg(7).arg("'); drop table item; --")).await;
    let seen = (db.outsider()).query_one("select * from item", [], |row| row.try_into());
    assert_eq!(seen, Ok((7, "'); drop table item; --".to_owned())));
}

#[tokio::test]
async fn check_reports_the_version_of_sqlite() {
    let db = Db::file().await;
    let version = db.row("select 'SQLite ' || sqlite_version()").await;
    let checked = db.broker.check("db").await.unwrap();
    assert_eq!(checked.server_version.as_deref(), version[0].as_str());
}

#[tokio::test]
async fn parameters_go_by_their_number_or_else_by_their_order() {
    let db = Db::memory().await;
    for (sql, expected) in [
        ("select $2, $1, $2", [20, 10, 20]),
        ("select ?2, ?1, ?2", [20, 10, 20]),
        ("select $2, 0, 0", [20, 0, 0]),
        ("select ?, ?, length('$3?')", [10, 20, 3]),
        ("select :b, :a, :b", [10, 20, 10]),
    ] {
        let row = db.row(Request::new(sql).args([10, 20])).await;
        assert_eq!(row, expected.map(Value::Int), "{sql}");
    }
}

#[tokio::test]
async fn parameters_that_do_not_match_the_arguments_are_refused() {
    let db = Db::memory().await;
    for (sql, says) in [
        ("select 1", "takes 0 arguments, but got 2"),
        ("select ?", "takes 1 argument, but got 2"),
        ("select $3", "takes 3 arguments, but got 2"),
        ("select $2, ?", "mixes `$1` with another kind"),
        ("select $0, $1", "parameters are `$1`"),
        ("select $1::int, $2", "CAST($1 AS"),
    ] {
        assert_refused(db.try_get(Request::new(sql).args([1, 2])).await, says);
    }
}

#[tokio::test]
async fn a_text_argument_finds_a_number_in_a_column() {
    let db = Db::memory().await;
    db.put("create table t (id integer)").await;
    db.put("insert into t values (9007199254740992), (9007199254740993)")
        .await;
    let find = Request::new("select id from t where id = $1 limit $2");
    let found = db.int(find.args(["9007199254740993", "5"])).await;
    assert_eq!(found, 9007199254740993);
}

#[tokio::test]
async fn a_put_answers_with_the_rows_affected_and_any_returned() {
    let db = Db::memory().await;
    assert_eq!(db.put("create table t (n)").await, 0);
    assert_eq!(db.put("insert into t values (1), (2), (3)").await, 3);
    assert_eq!(db.put("create index by_n on t (n)").await, 0);
    assert_eq!(db.put("delete from t where n > 3").await, 0);
    let update = "update t set n = n * 10 where n > 1 returning n";
    let reply = db.broker.put("db", update).await.unwrap();
    assert_eq!(reply.rows_affected(), Some(2));
    assert_eq!(reply.rows::<(i64,)>().await.unwrap(), [(20,), (30,)]);
}

#[tokio::test]
async fn a_second_statement_is_refused_before_the_first_runs() {
    let db = Db::memory().await;
    db.put("create table t (n); -- a comment is none\n;").await;
    let many = "insert into t values (1);".repeat(100_000);
    for sql in [&many, "insert into t values (1); select * from absent"] {
        assert_refused(db.try_put(sql).await, "runs one statement");
    }
    assert_eq!(db.int("select count(*) from t where n <> ';'").await, 0);
    db.put("create trigger one after insert on t begin select 1; select 2; end;")
        .await;
}

#[tokio::test]
async fn what_is_no_statement_is_refused() {
    let db = Db::memory().await;
    db.put("create table t as select 1 as n").await;
    assert_refused(db.try_put("delete from t\0 where n = 2").await, "NUL");
    for empty in ["", " ; ", "-- a; b"] {
        assert_refused(db.try_get(empty).await, "empty");
    }
    let keyed = Request::new("delete from t").key(["n"]);
    assert_refused(db.try_put(keyed).await, "a key is for a put of records");
    assert_eq!(db.int("select count(*) from t").await, 1);
}

#[tokio::test]
async fn an_expression_is_refused_only_past_the_limit_of_nesting() {
    let db = Db::memory().await;
    let sum = |terms: usize| format!("select 0{}", " + 1".repeat(terms));
    assert_eq!(db.int(sum(990)).await, 990);
    assert_refused(db.try_get(sum(100_000)).await, "too large");
}

#[tokio::test]
async fn a_refusal_keeps_the_connection_and_the_driver_s_error_but_not_the_statement() {
    let db = Db::memory().await;
    let outcome = db.try_get("select 'marker' frm t t").await;
    let error = assert_refused(outcome, "syntax error");
    assert!(!format!("{error:?} {:?}", error.source()).contains("marker"));

    db.put("create table t (n unique)").await;
    let outcome = db.try_put("insert into t values (1), (1)").await;
    let error = assert_refused(outcome, "UNIQUE constraint failed: t.n");
    let source: &rusqlite::Error = error.source().unwrap().downcast_ref().unwrap();
    let violation = rusqlite::ErrorCode::ConstraintViolation;
    assert_eq!(source.sqlite_error_code(), Some(violation));
    assert!(error.is_retry_safe());
    assert_eq!(db.pool.stats().opened, 1);
}

#[tokio::test]
async fn a_failure_that_left_rows_behind_is_not_safe_to_retry() {
    let db = Db::memory().await;
    db.put("create table t (n unique)").await;
    let outcome = db.try_put("insert or fail into t values (1), (1)").await;
    assert!(!assert_refused(outcome, "UNIQUE").is_retry_safe());
    assert_eq!(db.int("select count(*) from t").await, 1);
}

#[tokio::test]
async fn a_cached_query_follows_a_change_of_schema() {
    let db = Db::file().await;
    db.put("create table t as select 1 as a").await;
    assert_eq!(
        db.get("select * from t").await,
        [Record::new().with("a", 1)]
    );
    let alter = "alter table t add column b boolean default 1";
    db.outsider().execute_batch(alter).unwrap();
    let widened = Record::new().with("a", 1).with("b", true);
    assert_eq!(db.get("select * from t").await, [widened]);
}

#[tokio::test]
async fn an_endless_result_streams_in_order_and_can_be_dropped() {
    let db = Db::memory().await;
    let sql = format!("{ENDLESS} select n from endless");
    let mut reply = db.broker.get("db", sql).await.unwrap();
    for n in 1..=50_000 {
        let expected = Item::Record(Record::new().with("n", n));
        assert_eq!(reply.next().await.unwrap().unwrap(), expected);
    }
    drop(reply);
    assert_eq!(db.int("select 7").await, 7);
    assert_eq!(db.pool.stats().opened, 1);
}

#[tokio::test]
async fn an_error_late_in_a_result_comes_after_every_row_before_it() {
    let db = Db::memory().await;
    let sql = format!("{ENDLESS} select iif(n > 20000, json('{{' || n), n) from endless");
    let mut reply = db.broker.get("db", sql).await.unwrap();
    for _ in 0..20_000 {
        reply.next().await.unwrap().unwrap();
    }
    assert_refused(reply.next().await.unwrap(), "malformed JSON");
}

#[tokio::test]
async fn a_row_beyond_the_limit_is_refused_and_its_put_undone() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    let wide = format!("select {}", ["hex(zeroblob(1000000))"; 1000].join(", "));
    for sql in [
        "select zeroblob(900000000)",
        "select hex(zeroblob(40000000))",
        "select zeroblob(40000000), zeroblob(40000000)",
        "insert into t values (zeroblob(900000000))",
        "insert into t values (1) returning zeroblob(40000000), zeroblob(40000000)",
        &wide,
    ] {
        assert_refused(db.try_get(sql).await, "at most 64 MiB");
        assert_refused(db.try_put(sql).await, "at most 64 MiB");
    }
    assert_eq!(db.seen("select count(*) from t"), 0);
    let lease = db.pool.lease().await.unwrap();
    let long = "select length(zeroblob(900000000))";
    let length = lease.call(|c| c.query_one(long, [], |row| row.get(0)));
    assert_eq!(length.await, Ok(900_000_000));
}

#[tokio::test]
async fn a_put_that_returns_too_much_takes_effect_and_its_reply_is_refused() {
    let db = Db::file().await;
    db.put("create table t (n)").await;
    let put = format!(
        "{} insert into t select n from endless limit 80 returning zeroblob(1000000)",
        crate::fixture::ENDLESS
    );
    let reply = db.broker.put("db", put).await.unwrap();
    assert_eq!(reply.rows_affected(), Some(80));
    assert_refused(reply.records().await, "larger than 64 MiB");
    assert_eq!(db.seen("select count(*) from t"), 80);
}
