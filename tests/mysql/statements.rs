//! Gets, and puts without records.

use tollgate::mysql::MySql;
use tollgate::{ErrorKind, Record, Request, Value};

use crate::fixture::*;

/// 100,000 rows of 100 bytes. Without the hint, MySQL would join them all before it sends one.
pub const MANY: &str = "with d (n) as (select 0 union select 1 union select 2 union select 3 \
    union select 4 union select 5 union select 6 union select 7 union select 8 union select 9) \
    select /*+ no_bnl() */ repeat('x', 100) from d a, d b, d c, d e, d f";

#[tokio::test]
async fn arguments_stay_data_and_a_put_counts_the_rows_that_it_matched() {
    let database = Database::with("create table item (id serial, name text)").await;
    let db = database.open().await;
    let name = "'); drop table item; -- \\ ? :a";
    let put = Request::new("insert into item (name) values (?), ('b')").arg(name);
    let reply = db.broker.put("db", put).await.unwrap();
    assert_eq!(reply.rows_affected(), Some(2));
    assert_eq!(reply.metadata()["last_insert_id"], "1");
    assert_eq!(db.put("update item set name = name").await.unwrap(), 2);
    let get = Request::new("select id, name as `a:b?` from item where name = ? limit ?");
    let rows = db.get(get.arg(name).arg("5")).await.unwrap();
    assert_eq!(rows, [Record::new().with("id", 1).with("a:b?", name)]);
}

#[tokio::test]
async fn a_refused_request_names_its_cause_and_keeps_the_connection() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let session = db.session().await;
    let large = "x".repeat(MAX_PACKET);
    for (request, words) in [
        (Request::new("selec 1"), "error 1064, SQLSTATE 42000"),
        (Request::new("select 1; drop table item"), "error 1064"),
        (Request::new("select * from nowhere"), "doesn't exist"),
        (Request::new("select ?, ?").arg(1), "2 `?` for 1 arguments"),
        (insert(1).meta("a", "b"), "no metadata"),
        (insert(1).key(["id"]), "a key is for a put of records"),
        (Request::new("select ?").arg(f64::NAN), "argument 1: the"),
        (Request::new("select ?").arg(&large), "max_allowed_packet"),
        (format!("select '{large}'").into(), "max_allowed_packet"),
        ("insert item values (1, 'far too long')".into(), "too long"),
    ] {
        assert_refused(db.put(request).await, words);
    }
    assert_eq!(db.session().await, session);
    assert_eq!(database.ids().await, "");
}

#[tokio::test]
async fn transaction_control_is_refused_however_it_is_written() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    for sql in [
        "BEGIN",
        "# a\n-- b\n/* c */ start /**/ transaction",
        "/*!40101 commit */",
        "rollback to a",
        "savepoint a",
        "release savepoint a",
        "xa start 'a'",
        "set @a = 1, @@session.autocommit = 0",
        "set statement max_statement_time = 1 for begin",
    ] {
        assert_refused(db.get(sql).await, "cannot control a transaction");
        assert_refused(db.put(sql).await, "cannot control a transaction");
    }
    let quoted = r"select 'it\'s autocommit' as `begin` -- commit";
    assert_eq!(db.value(quoted).await, "it's autocommit".into());
}

#[tokio::test]
async fn a_procedure_gives_all_its_rows_and_its_late_error() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    // MySQL cannot prepare this statement.
    let create = "create procedure p(fail bool) begin select 1 a; select 'x' b; \
        if fail then signal sqlstate '45000' set message_text = 'late'; end if; end";
    db.put(create).await.unwrap();
    let rows = [Record::new().with("a", 1), Record::new().with("b", "x")];
    assert_eq!(db.get("call p(false)").await.unwrap(), rows);
    let error = db.put("call p(true)").await.unwrap_err();
    assert!(error.to_string().contains("late") && !error.is_retry_safe());
    assert_eq!(db.value("select 5").await, Value::Int(5));
}

#[tokio::test]
async fn a_procedure_that_leaves_a_transaction_open_is_no_success() {
    let procedure = "create procedure p() begin start transaction; insert item (id) value (1); end";
    let database = Database::with(&format!("{ITEM} {procedure}")).await;
    let db = database.open().await;
    assert_refused(db.put("call p()").await, "left a transaction open");
    db.put(insert(2)).await.unwrap();
    assert_eq!(database.ids().await, "2");
}

#[tokio::test]
async fn a_large_reply_streams_and_may_be_dropped() {
    let database = Database::with("").await;
    let db = database.open().await;
    assert_eq!(db.get(MANY).await.unwrap().len(), 100_000);
    let endless = format!("{MANY}, d g, d h, d i, d j, d k");
    let mut reply = db.broker.get("db", endless).await.unwrap();
    reply.next().await.unwrap().unwrap();
    drop(reply);
    assert_eq!(db.value("select 5").await, Value::Int(5));
    assert_eq!(database.sessions("info like 'with%'").await, 0);
}

#[tokio::test]
async fn a_statement_follows_a_change_of_its_table_and_the_cache_keeps_its_size() {
    let database = Database::with(&format!("{ITEM} insert item values (1, '7')")).await;
    let db = Db::open(database.resource().option("statement_cache", "2")).await;
    assert_eq!(db.row("select * from item").await, [1.into(), "7".into()]);
    (database.sql("alter table item modify name int, add more int")).await;
    let changed = [1.into(), 7.into(), Value::Null];
    assert_eq!(db.row("select * from item").await, changed);
    let mut scope = db.broker.scope();
    for n in 0..10 {
        scope.put("db", format!("select {n}")).await.unwrap();
    }
    let connection = scope.connection::<MySql>("db").await.unwrap();
    let closed = ask(connection, "show session status like 'Com_stmt_close'").await;
    assert_eq!(closed, "Com_stmt_close|8");
}

#[tokio::test]
async fn the_server_gets_no_local_file() {
    let database = Database::with(ITEM).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "1\ta\n").unwrap();
    database.sql("set global local_infile = 1").await;
    let db = database.open().await;
    let load = format!("load data local infile {:?} into table item", file.path());
    assert_refused(db.put(load).await, "LOAD DATA LOCAL is off");
    assert_eq!(db.get("select * from item").await.unwrap(), []);
}

#[tokio::test]
async fn named_parameters_are_refused_with_the_remedy() {
    let database = Database::with("").await;
    let db = database.open().await;
    let mixed = Request::new("select :a, ?").arg(1).arg(2);
    assert_refused(db.get(mixed).await, "in place of `:name`");
}

#[tokio::test]
async fn text_that_the_driver_takes_for_a_named_parameter_is_never_stored_altered() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let misread = db.put("insert item values (3-'1', 'a:b')").await;
    assert_refused(misread, "put a space between");
    db.put("insert item values (3 - '1', 'a:b')").await.unwrap();
    assert_eq!(database.sql("select * from item").await, "2|a:b");
}

#[tokio::test]
async fn a_row_beyond_the_limit_is_refused() {
    let database = Database::with("").await;
    let db = database.open().await;
    let row = |columns| {
        format!(
            "select {}",
            vec!["repeat('x', 2000000)"; columns].join(", ")
        )
    };
    assert_eq!(db.row(row(30)).await.len(), 30);
    assert_refused(db.get(row(34)).await, "larger than 64 MiB");
    let error = db.put(row(34)).await.unwrap_err();
    assert_says(&error, ErrorKind::OutcomeUnknown, "larger than 64 MiB");
    assert_eq!(db.value("select 5").await, Value::Int(5));
}
