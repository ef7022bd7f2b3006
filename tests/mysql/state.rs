//! What one caller leaves behind, and the next does not see.

use tollgate::mysql::mysql_async::TxOpts;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::{ErrorKind, Reset, Value};
use tollgate_test_support::mysql::is_mariadb;

use crate::fixture::*;

#[tokio::test]
async fn a_transaction_left_open_through_a_lease_is_rolled_back() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let session = db.session().await;
    for way in 0..5 {
        let mut lease = db.pool.lease().await.unwrap();
        let write = "insert item (id) values (99)";
        if way == 0 {
            let mut transaction = lease.start_transaction(TxOpts::new()).await.unwrap();
            transaction.query_drop(write).await.unwrap();
        } else {
            ask(&mut lease, &format!("begin; {write}")).await;
        }
        // Each of these hides the status in another way.
        match way {
            1 => drop(lease.query_drop("select nothing").await.unwrap_err()),
            2 => drop(lease.prep("select 1").await.unwrap()),
            3 => drop(ask(&mut lease, "rollback; set autocommit = 0").await),
            _ => {}
        }
        drop(lease);
        db.put(insert(way)).await.unwrap();
    }
    assert_eq!(database.ids().await, "0 1 2 3 4");
    assert_eq!(db.session().await, session);
}

#[tokio::test]
async fn a_result_left_unread_reaches_nobody_else() {
    let database = Database::with("").await;
    let db = database.open().await;
    for sql in ["select 1 union select 2", "do 1; begin", "do 1; select x"] {
        let mut lease = db.pool.lease().await.unwrap();
        drop(lease.query_iter(sql).await.unwrap());
        drop(lease);
        assert_eq!(db.value("select 5").await, Value::Int(5));
    }
}

#[tokio::test]
async fn a_request_that_changes_the_session_has_it_reset_and_others_do_not() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let state = "select @a, @@sql_mode, @@time_zone, database(), is_used_lock(database())";
    let (session, clean) = (db.session().await, db.row(state).await);
    for change in [
        "set @a = 1",
        "/*!40101 set sql_mode = '', time_zone = '+02:00' */",
        "select 1 into @a",
        "do @a := 1",
        "select get_lock(database(), 0)",
        "use information_schema",
        "create temporary table item (other int)",
        "lock tables item read",
    ] {
        db.put(change).await.unwrap();
        assert_eq!(db.row(state).await, clean, "{change}");
        db.put("update item set id = 1").await.unwrap();
    }
    assert_eq!(db.session().await, session);

    ask(&mut db.pool.lease().await.unwrap(), "set @a = 1").await;
    db.get("select '@a', @@version").await.unwrap();
    db.get("select nothing").await.unwrap_err();
    assert_eq!(db.value("select @a").await, Value::Int(1));
}

#[tokio::test]
async fn reset_always_clears_a_role_a_variable_and_a_temporary_table() {
    let database = Database::with("").await;
    let name = &database.name;
    let role = format!("create role r{name}; grant r{name} to {name}");
    database.sql(&role).await;
    let resource = database.resource().reset(Reset::Always);
    let db = Db::open(resource.on_connect(["set @given = 7"])).await;
    let state = "select current_role(), @a, @given, @@character_set_client, connection_id()";
    let clean = db.row(state).await;
    assert_eq!(clean[2], Value::Int(7));
    for _ in 0..2 {
        let changes = format!(
            "set role r{name}; set @a = 1, @given = 8, names latin1; create temporary table t (a int)"
        );
        ask(&mut db.pool.lease().await.unwrap(), &changes).await;
        assert_eq!(db.row(state).await, clean);
    }
}

#[tokio::test]
async fn on_connect_may_not_turn_autocommit_off() {
    let database = Database::with("").await;
    let db = Db::open(database.resource().on_connect(["set autocommit = 0"])).await;
    let error = db.pool.ready().await.unwrap_err();
    assert_says(&error, ErrorKind::Settings, "autocommit off");
}

#[tokio::test]
async fn a_reset_returns_to_the_accounts_default_role() {
    let database = Database::with("").await;
    let name = &database.name;
    let to = if is_mariadb() { "for" } else { "to" };
    let roles = format!(
        "create role a{name}, b{name}; grant a{name} to {name}; grant b{name} to {name};
         set default role a{name} {to} {name}"
    );
    database.sql(&roles).await;
    let db = database.open().await;
    let state = "select current_role(), connection_id()";
    let clean = db.row(state).await;
    assert!(clean[0].as_str().unwrap().contains(&format!("a{name}")));
    for change in [format!("set role b{name}"), "use information_schema".into()] {
        db.put(change).await.unwrap();
        assert_eq!(db.row(state).await, clean);
    }
}
