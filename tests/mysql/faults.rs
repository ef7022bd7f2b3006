//! Lost links, cancelled callers and servers that change.

use std::sync::Arc;
use std::time::Duration;

use tollgate::mysql::MySql;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::{ErrorKind, Outcome, Record, Request, Value};
use tollgate_test_support::eventually;
use tollgate_test_support::mysql::MySqlServer;

use crate::fixture::*;
use crate::statements::MANY;

#[tokio::test]
async fn a_write_whose_reply_is_cut_ran_once_and_its_outcome_is_unknown() {
    let database = Database::with("create table item (id int, name text)").await;
    let (relay, db) = database.relayed().await;
    let statement = Request::new("insert item values (1, ?)").arg("marked");
    let record = Record::new().with("id", 2).with("name", "marked");
    for (marker, request, rows) in [
        ("marked", statement, "1"),
        ("marked", Request::new("item").body(record), "2"),
        ("COMMIT", items(0..600), "602"),
    ] {
        relay.cut_after(marker);
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::OutcomeUnknown, "outcome is unknown");
        assert_eq!(database.sql("select count(*) from item").await, rows);
    }
}

#[tokio::test]
async fn a_cut_before_the_commit_stores_nothing_and_one_after_it_is_unknown() {
    let database = Database::with(ITEM).await;
    let (relay, db) = database.relayed().await;
    relay.cut_after("marked");
    let record = |id| {
        Record::new()
            .with("id", id)
            .with("name", if id == 599 { "marked" } else { "" })
    };
    let put = Request::new("item").body(Vec::from_iter((0..600).map(record)));
    let error = db.put(put).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection, "{error}");

    let mut scope = db.broker.scope();
    scope.put("db", insert(1)).await.unwrap();
    relay.hold_after("COMMIT");
    let cut = async {
        eventually("it is committed", async || database.ids().await == "1").await;
        relay.cut();
    };
    let error = tokio::join!(scope.commit(), cut).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    assert_eq!(error.outcomes(), [("db".into(), Outcome::Unknown)]);
}

#[tokio::test]
async fn a_scope_cancelled_as_it_begins_leaves_no_transaction() {
    let database = Database::with(ITEM).await;
    let (relay, db) = database.relayed().await;
    relay.hold_after("START TRANSACTION");
    let mut scope = db.broker.scope();
    tokio::select! {
        _ = scope.put("db", insert(1)) => panic!("the reply is held"),
        () = relay.marker_seen() => relay.release(),
    }
    db.put(insert(2)).await.unwrap();
    assert_eq!(database.ids().await, "2");
    database.until_sessions("true", 1).await;
}

#[tokio::test]
async fn an_abandoned_request_is_ended_on_the_server_before_the_next_is_served() {
    let database = Database::with("").await;
    let db = database.open().await;
    let sleep = "select sleep(600)";
    for through_lease in [false, true] {
        let request = async {
            match through_lease {
                true => drop(db.pool.lease().await.unwrap().query_drop(sleep).await),
                false => drop(db.get(sleep).await),
            }
        };
        tokio::select! {
            () = request => panic!("it sleeps"),
            () = database.until_sessions(SLEEPING, 1) => {}
        }
        assert_eq!(db.value("select 5").await, Value::Int(5));
        assert_eq!(database.sessions(SLEEPING).await, 0);
    }
}

#[tokio::test]
async fn a_session_behind_a_dead_link_is_ended_before_its_place_is_taken() {
    // The loop outlives its client, and goes on after any error.
    let endless = "create procedure endless() sql security invoker begin \
        declare continue handler for sqlexception begin end; \
        do get_lock(database(), 0); insert item (id) values (1); \
        loop do sleep(0.05); end loop; end";
    let database = Database::with(&format!("{ITEM} {endless}")).await;
    let (relay, db) = database.relayed().await;
    for is_cut in [false, true] {
        let mut scope = db.broker.scope();
        let fail = async {
            database.until_sessions(SLEEPING, 1).await;
            if is_cut {
                relay.cut();
                std::future::pending().await
            }
            relay.swallow();
        };
        tokio::select! {
            outcome = scope.put("db", "call endless()") => {
                assert!(is_cut, "{outcome:?}");
                assert_says(&outcome.unwrap_err(), ErrorKind::OutcomeUnknown, "unknown");
            }
            () = fail => {}
        }
        drop(scope);
        let is_free = db.value("select is_free_lock(database())").await;
        assert_eq!((is_free, database.sessions(SLEEPING).await), (1.into(), 0));
        database.until_sessions("true", 1).await;
    }
    db.put(insert(1)).await.unwrap();
}

#[tokio::test]
async fn a_session_that_may_not_be_killed_keeps_its_place_until_it_ends() {
    let waits = "create procedure waits() insert item (id) values (1); begin; call waits()";
    let database = Database::with(&format!("{ITEM} {waits}")).await;
    let (relay, db) = database.relayed().await;
    let session = db.session().await.as_i64().unwrap();
    let state = format!("select state from information_schema.processlist where id = {session}");
    let is_waiting = async || database.sql(&state).await.to_lowercase() == "update";
    tokio::select! {
        _ = db.put("call waits()") => panic!("the row is locked"),
        () = eventually("the routine waits", is_waiting) => {}
    }
    let release = async {
        eventually("it is asked for again", async || relay.accepted() > 2).await;
        assert_eq!(db.pool.stats().opened, 1);
        database.sql("commit").await;
    };
    let (next, ()) = tokio::join!(db.session(), release);
    assert_ne!(next, session.into());
    assert_eq!(database.sql(&state).await, "");
}

#[tokio::test]
async fn an_idle_transaction_behind_a_link_that_swallows_is_ended() {
    let database = Database::with(ITEM).await;
    let relay = tollgate_test_support::Relay::start(database.server.port()).await;
    let resource = database.resource_at(relay.port());
    let db = Db::open(resource.ping_timeout(Duration::from_secs(2))).await;
    let mut lease = db.pool.lease().await.unwrap();
    ask(&mut lease, "begin; insert item (id) values (1)").await;
    relay.swallow();
    drop(lease);
    db.put(insert(1)).await.unwrap();
    database.until_sessions("true", 1).await;
}

#[tokio::test]
async fn after_a_restart_a_session_with_the_same_id_is_left_alone() {
    let mut server = MySqlServer::start();
    let url = server.url() + &format!("&socket={}", server.socket().display());
    // Over a socket, all clients have the same address. So only the server's start tells them apart.
    let mut other = witness(&server.socket()).await;
    let uptime = "show global status like 'Uptime'";
    let is_old = async || !["Uptime|0", "Uptime|1"].contains(&&*ask(&mut other, uptime).await);
    eventually("the server has run for two seconds", is_old).await;
    let db = Db::open(patient(url)).await;
    let mut lease = db.pool.lease().await.unwrap();
    server.restart();
    let mut namesake = witness(&server.socket()).await;
    while namesake.id() < lease.id() {
        namesake = witness(&server.socket()).await;
    }
    assert_eq!(namesake.id(), lease.id());
    lease.ping().await.unwrap_err();
    drop(lease);
    assert_eq!(db.value("select 5").await, Value::Int(5));
    assert_eq!(ask(&mut namesake, "select 6").await, "6");
}

#[tokio::test]
async fn a_session_that_the_server_has_ended_is_replaced_before_a_write() {
    let database = Database::with(ITEM).await;
    let resource = database.resource().ping_after(Duration::from_millis(100));
    let db = Db::open(resource.on_connect(["set wait_timeout = 1"])).await;
    db.pool.ready().await.unwrap();
    database.until_sessions("true", 0).await;
    db.put(insert(1)).await.unwrap();
    assert_eq!(database.ids().await, "1");
}

#[tokio::test]
async fn a_killed_query_is_a_refusal_and_a_killed_session_is_not() {
    let database = Database::with(&format!("{ITEM} begin; insert item (id) value (1)")).await;
    let db = database.open().await;
    let session = db.session().await.as_i64().unwrap();
    for (what, kind) in [
        ("query", ErrorKind::Overloaded),
        ("connection", ErrorKind::OutcomeUnknown),
    ] {
        let kill = async {
            database.until_sessions("state = 'update'", 1).await;
            database.sql(&format!("kill {what} {session}")).await;
        };
        let error = tokio::join!(db.put(insert(1)), kill).0.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[tokio::test]
async fn a_lock_timeout_and_a_full_table_are_not_the_records_fault() {
    let small = "set max_heap_table_size = 16384; create table small (id int) engine = memory";
    let database = Database::with(&format!("{ITEM} {small}")).await;
    let hasty = ["set innodb_lock_wait_timeout = 1"];
    let db = Db::open(database.resource().on_connect(hasty)).await;
    let session = db.session().await;
    database.sql("begin; insert item (id) values (1)").await;
    for request in [insert(1), items([1]), items(1..1200)] {
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::Overloaded, "Lock wait timeout");
        assert_eq!(
            (error.cause(), error.code()),
            (Some(tollgate::Cause::LockTimeout), Some("1205"))
        );
        assert!(error.is_retry_safe());
    }
    database.sql("commit").await;
    assert_refused(db.put(items([1])).await, "Duplicate entry");
    let error = db
        .put(format!("insert small select 1 from ({MANY}) many"))
        .await;
    assert_says(&error.unwrap_err(), ErrorKind::Overloaded, "is full");
    assert_eq!(db.session().await, session);
}

#[tokio::test]
async fn a_rebuilt_table_and_the_servers_own_settings_are_not_the_requests_fault() {
    // The settings are for the whole server, so this one is not shared.
    let schema = format!("{ITEM} create table other (id int); insert item (id) values (1)");
    let database = Database::on(Arc::new(MySqlServer::start()), &schema).await;
    let db = database.open().await;
    let mut scope = db.broker.scope();
    scope.put("db", "select * from other").await.unwrap();
    let rebuild = "alter table item add more int, algorithm = copy";
    database.sql(rebuild).await;
    let error = scope.put("db", "select * from item").await.unwrap_err();
    assert_says(&error, ErrorKind::Overloaded, "error 1412");
    drop(scope);

    // The cache gives way, also while another client holds all statements but one.
    database
        .sql("set global max_prepared_stmt_count = 20")
        .await;
    let db = database.open().await;
    let selects = || (0..40).map(|n| format!("select {n}"));
    let mut lease = db.pool.lease().await.unwrap();
    for select in selects() {
        lease.exec_drop(select, ()).await.unwrap();
    }
    drop(lease);
    db.pool.lease().await.unwrap().ping().await.unwrap();
    for n in 0..19 {
        database.sql(&format!("prepare s{n} from 'do 0'")).await;
    }
    for select in selects() {
        db.get(select).await.unwrap();
    }
    let mut scope = db.broker.scope();
    for select in selects() {
        scope.put("db", select).await.unwrap();
    }
    scope.put("db", items(100..1300)).await.unwrap();
    scope.commit().await.unwrap();

    // What `init_connect` sets is there after a reset too, but not for an administrator.
    database
        .sql("set global init_connect = 'set @given = 7;'")
        .await;
    let administrator = Db::open(patient(database.server.url())).await;
    for (db, given) in [(database.open().await, "7"), (administrator, "NULL")] {
        for _ in 0..2 {
            let mut scope = db.broker.scope();
            let connection = scope.connection::<MySql>("db").await.unwrap();
            assert_eq!(ask(connection, "select @given").await, given);
        }
    }

    database.sql("set global max_prepared_stmt_count = 0").await;
    for request in [insert(2), items([2])] {
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::Overloaded, "error 1461");
    }
}

#[tokio::test]
async fn a_read_only_transaction_is_no_reason_to_leave_the_server() {
    let database = Database::with(ITEM).await;
    let read_only = "set session transaction read only";
    let db = Db::open(database.resource().on_connect([read_only])).await;
    let session = db.session().await;
    assert_refused(db.put(insert(1)).await, "READ ONLY transaction");
    assert_eq!(db.session().await, session);
}

/// The tests with a second server share it, since it is slow to start.
#[tokio::test]
async fn after_a_failover_the_old_server_is_left_and_no_session_of_the_new_is_killed() {
    let new = Database::with(ITEM).await;
    let old = Database::on(Arc::new(MySqlServer::start()), "").await;
    let name = &new.name;
    let password = tollgate_test_support::mysql::PASSWORD;
    let twin = format!(
        "create database {name}; use {name}; create user {name} identified by '{password}';
         grant all on {name}.* to {name}; {ITEM} set global read_only = 1"
    );
    old.sql(&twin).await;
    let fail_over = async || {
        let (relay, db) = new.relayed().await;
        relay.redirect(old.server.port());
        db.pool.ready().await.unwrap();
        relay.redirect(new.server.port());
        (relay, db)
    };

    let (_relay, db) = fail_over().await;
    db.put(insert(1)).await.unwrap();

    let (_relay, db) = fail_over().await;
    let mut scope = db.broker.scope();
    scope.put("db", insert(2)).await.unwrap();
    scope.commit().await.unwrap();

    let (_relay, db) = fail_over().await;
    let mut lease = db.pool.lease().await.unwrap();
    let write = "insert item (id) values (3)";
    let error = lease.query_drop(write).await.unwrap_err();
    assert!(error.to_string().contains("--read-only"), "{error}");
    drop(lease);
    ask(&mut db.pool.lease().await.unwrap(), write).await;

    let (_relay, db) = fail_over().await;
    db.put(items([4])).await.unwrap();
    assert_eq!(new.ids().await, "1 2 3 4");

    for knows_table in [false, true] {
        let (_relay, db) = fail_over().await;
        let ids = if knows_table { 10..11 } else { 11..1200 };
        if knows_table {
            db.put(items([])).await.unwrap();
        }
        db.put(items(ids)).await.unwrap();
    }
    let count = "select count(*) from item where id >= 10";
    assert_eq!(new.sql(count).await, "1190");

    let stays = Db::open(new.resource_at(old.server.port())).await;
    let error = stays.put(insert(5)).await.unwrap_err();
    assert!(error.to_string().contains("the server is read-only"));
    let kinds = [ErrorKind::Connection, ErrorKind::Overloaded];
    assert!(kinds.contains(&error.kind()), "{error:?}");
    assert_eq!(stays.get("select * from item").await.unwrap(), []);

    // The id of an abandoned request means nothing to the server that the address now leads to.
    let (relay, db) = fail_over().await;
    relay.hold_after("sleep");
    tokio::select! {
        _ = db.get("select sleep(1)") => panic!("the reply is held"),
        () = relay.marker_seen() => {}
    }
    relay.cut_after("KILL");
    db.put(insert(6)).await.unwrap();
    let killed = futures_util::FutureExt::now_or_never(relay.marker_seen());
    assert_eq!((relay.accepted(), killed), (3, None));
}

#[tokio::test]
async fn an_error_during_a_statements_own_commit_leaves_its_outcome_unknown() {
    // No engine fails to commit on demand, so a trigger gives the code.
    let trigger = "create trigger fails after insert on item for each row \
        signal sqlstate 'HY000' set mysql_errno = 1180, message_text = 'during COMMIT'";
    let database = Database::with(&format!("{ITEM} {trigger}")).await;
    let db = database.open().await;
    for request in [insert(1), items([2]), items([3])] {
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::OutcomeUnknown, "outcome is unknown");
        assert!(!error.is_retry_safe());
    }
    assert_eq!(db.value("select 5").await, Value::Int(5));
}
