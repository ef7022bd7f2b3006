//! What one caller leaves behind, and the next does not see.

use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::mysql::mysql_async::{ChangeUserOpts, TxOpts};
use tollgate::{ErrorKind, Record, Request, Reset, Value};
use tollgate_test_support::Relay;
use tollgate_test_support::mysql::{USER, is_mariadb};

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
async fn a_put_that_changes_the_session_is_followed_by_a_reset_on_the_same_link() {
    let database = Database::with(ITEM).await;
    let state = "select @a, @@sql_mode, @@time_zone, database(), is_used_lock(database())";
    for reset in [Reset::Auto, Reset::Dirty] {
        let db = Db::open(database.resource().reset(reset)).await;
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
    }
}

#[tokio::test]
async fn with_reset_dirty_a_repeated_get_or_put_takes_one_round_trip() {
    let database = Database::with(&format!("{ITEM} create procedure p() do 1")).await;
    let relay = Relay::start(database.server.port()).await;
    let resource = database.resource_at(relay.port()).reset(Reset::Dirty);
    let db = Db::open(resource.ping_after(std::time::Duration::from_secs(3600))).await;
    let round_trips = async |id: i64| {
        let before = relay.round_trips();
        db.get("select '@a', @@time_zone from item").await.unwrap();
        db.put(insert(id)).await.unwrap();
        db.put(items([-id])).await.unwrap();
        db.put("call p()").await.unwrap();
        relay.round_trips() - before
    };
    ask(&mut db.pool.lease().await.unwrap(), "do 1").await;
    round_trips(1).await;
    round_trips(2).await;
    assert_eq!(round_trips(3).await, 4);
    let mut scope = db.broker.scope();
    scope.put("db", insert(9)).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(round_trips(4).await, 4);
}

#[tokio::test]
async fn with_reset_dirty_a_put_follows_a_temporary_table_that_comes_and_goes() {
    let database = Database::with("create table t (id int, a enum('7', '1'))").await;
    let db = Db::open(database.resource().reset(Reset::Dirty)).await;
    let by_lease = async |sql| ask(&mut db.pool.lease().await.unwrap(), sql).await;
    let put = || Request::new("t").body(Record::new().with("id", 1).with("a", 1));
    db.put(put()).await.unwrap();
    by_lease("create temporary table t (id int, a int)").await;
    db.put(put()).await.unwrap();
    assert_eq!(by_lease("select a from t").await, "1");
    db.put(put()).await.unwrap();
    db.pool.lease().await.unwrap().mark_dirty();
    db.put(put()).await.unwrap();
    assert_eq!(database.sql("select a from t").await, "1 1");
}

#[tokio::test]
async fn a_lock_is_freed_though_nobody_comes_next() {
    let database = Database::with("").await;
    let db = database.open().await;
    db.get("select get_lock(database(), 0)").await.unwrap();
    assert_eq!(database.sql("select get_lock(database(), 30)").await, "1");
}

#[tokio::test]
async fn a_login_as_another_user_ends_with_its_lease() {
    let database = Database::with("").await;
    let db = database.open().await;
    let state = "select current_user(), connection_id()";
    let clean = db.row(state).await;
    let other = ChangeUserOpts::new().with_user(Some(USER.into()));
    let mut lease = db.pool.lease().await.unwrap();
    lease.change_user(other).await.unwrap();
    drop(lease);
    assert_eq!(db.row(state).await, clean);
}

#[tokio::test]
async fn with_reset_dirty_leases_share_a_session_and_puts_leave_nothing() {
    let database = Database::with("").await;
    let db = Db::open(database.resource().reset(Reset::Dirty)).await;
    let by_lease = async |sql| ask(&mut db.pool.lease().await.unwrap(), sql).await;
    by_lease("set @a = 1").await;
    assert_eq!(by_lease("select @a").await, "1");
    db.put("set @b = 1").await.unwrap();
    assert_eq!(by_lease("select @b").await, "NULL");
}

#[tokio::test]
async fn a_scope_follows_its_own_changes_of_the_session() {
    let database = Database::with("create table t (at timestamp); insert t values (now())").await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    let (mut seen, both) = (Vec::new(), "select at, 'a' || 'b' from t");
    for change in ["do 0", "set time_zone = '+02:00', sql_mode = 'ANSI'"] {
        scope.put("db", change).await.unwrap();
        let rows = scope
            .get("db", both)
            .await
            .unwrap()
            .records()
            .await
            .unwrap();
        let [at, joined] = rows[0].values() else {
            panic!("two columns");
        };
        seen.push((at.as_str().unwrap().ends_with('Z'), *joined == "ab".into()));
    }
    assert_eq!(seen, [(true, false), (false, true)]);
}

#[tokio::test]
async fn a_reset_clears_a_role_a_variable_and_a_temporary_table() {
    let database = Database::with("").await;
    let name = &database.name;
    let role = format!("create role r{name}; grant r{name} to {name}");
    database.sql(&role).await;
    let resource = database.resource();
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
