//! Servers that take no writes, and sessions that only look like them.

use std::time::Instant;

use futures_util::future::try_join_all;
use tollgate::postgres::tokio_postgres::error::SqlState;
use tollgate::{ErrorKind, Outcome, Record, Request, Resource};
use tollgate_test_support::postgres::{PgBouncer, PostgresServer, url_at};
use tollgate_test_support::{Relay, eventually};

use crate::fixture::{Database, Db, assert_says, patient};

const ITEM: &str = "create table item (name text)";
const INSERT: &str = "insert into item values ('statement')";

fn record() -> Request {
    Request::new("item").body(Record::new().with("name", "record"))
}

fn primary_and_standby() -> (PostgresServer, PostgresServer) {
    let builder = PostgresServer::builder().access("host all all 127.0.0.1/32 password");
    let primary = builder.start();
    primary.sql(ITEM);
    let standby = primary.standby();
    (primary, standby)
}

fn both(first: &PostgresServer, second: &PostgresServer) -> String {
    let hosts = format!(":{},127.0.0.1:{}/", first.port(), second.port());
    first.url().replace(&format!(":{}/", first.port()), &hosts)
}

/// A pool with three idle connections.
async fn filled(resource: Resource) -> Db {
    let db = Db::open(resource.max(3)).await;
    drop(try_join_all((0..3).map(|_| db.pool.lease())).await.unwrap());
    db
}

async fn turn_read_only(server: &PostgresServer) {
    server.sql("alter system set default_transaction_read_only = on");
    server.sql("select pg_reload_conf()");
    // The sessions are signalled before a new one starts with the new value.
    let reloaded = async || server.sql("show default_transaction_read_only") == "on";
    eventually("the setting is reloaded", reloaded).await;
}

fn demoted(db: &Db) -> u64 {
    db.pool.stats().closed["demoted"]
}

#[tokio::test]
async fn when_the_server_turns_read_only_writes_follow_its_address_to_the_promoted_one() {
    let (old, new) = primary_and_standby();
    let relay = Relay::start(old.port()).await;
    let url = url_at(relay.port());
    let [put, get, records, lease] = [(); 4].map(|()| filled(patient(&url)));
    let (put, get, records, lease) = tokio::join!(put, get, records, lease);
    // Each connection then knows the table.
    try_join_all((0..3).map(|_| records.put(Request::new("item").body(Vec::<Record>::new()))))
        .await
        .unwrap();
    turn_read_only(&old).await;
    new.promote();
    relay.redirect(new.port());

    let at_once = try_join_all((0..3).map(|_| put.put(INSERT))).await;
    assert_eq!(at_once.unwrap(), [1; 3]);
    let returning = "insert into item values ('get') returning name";
    assert_eq!(get.value(returning).await, "get".into());
    assert_eq!(records.put(record()).await.unwrap(), 1);

    let mut client = lease.pool.lease().await.unwrap();
    let transaction = client.transaction().await.unwrap();
    let refusal = transaction.execute(INSERT, &[]).await.unwrap_err();
    assert_eq!(refusal.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
    drop(transaction);
    drop(client);
    eventually("the old server is left", async || old.connections() == 0).await;
    let client = lease.pool.lease().await.unwrap();
    client.execute(INSERT, &[]).await.unwrap();

    assert_eq!([&put, &get, &records, &lease].map(demoted), [3; 4]);
    let count = "select count(*) from item";
    assert_eq!([old.sql(count), new.sql(count)], ["0", "6"]);
}

#[tokio::test]
async fn a_standby_that_is_listed_first_is_left_at_the_first_write_and_tried_last_from_then_on() {
    let (primary, standby) = primary_and_standby();
    let pooler = PgBouncer::start(&standby, 2);
    let behind_pooler = patient(pooler.url() + "?pooler=transaction");
    for resource in [
        patient(both(&standby, &primary)),
        patient(standby.url()).fallback(primary.url()),
        behind_pooler.fallback(primary.url()),
    ] {
        let db = Db::open(resource).await;
        let in_recovery = async || db.value("select pg_is_in_recovery()").await;
        assert_eq!(in_recovery().await, true.into());
        db.put(INSERT).await.unwrap();
        db.pool.reset();
        assert_eq!(in_recovery().await, false.into());
    }
    assert_eq!(primary.sql("select count(*) from item"), "3");
}

#[tokio::test]
async fn a_standby_that_refuses_on_connect_does_not_hide_the_primary() {
    let (primary, standby) = primary_and_standby();
    let resource = patient(both(&standby, &primary));
    let db = Db::open(resource.on_connect(["create temp table basket (id int)"])).await;
    assert_eq!(db.put("insert into basket values (1)").await.unwrap(), 1);
}

#[tokio::test]
async fn a_server_that_simply_is_read_only_says_so_and_is_rarely_reconnected_to() {
    let (primary, standby) = primary_and_standby();
    let relay = Relay::start(standby.port()).await;
    let db = Db::open(patient(url_at(relay.port()))).await;
    let (began, mut plain) = (Instant::now(), 0);
    for _ in 0..30 {
        for request in [INSERT.into(), record()] {
            let error = db.put(request).await.unwrap_err();
            assert!(
                error
                    .to_string()
                    .starts_with("db: the server is read-only: "),
                "{error}"
            );
            assert!(error.is_retry_safe());
            plain += u64::from(error.kind() == ErrorKind::Overloaded);
        }
        let client = db.pool.lease().await.unwrap();
        let error = client.execute(INSERT, &[]).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
    }
    let departures = 1 + began.elapsed().as_secs() / 2;
    assert!(plain >= 61 - departures, "{plain}");
    assert!(relay.accepted() as u64 <= 1 + departures);
    assert_eq!(db.value("select count(*) from item").await, 0.into());

    // As when a name lags behind a failover.
    relay.redirect(primary.port());
    eventually("writes recover", async || db.put(INSERT).await.is_ok()).await;
    assert_eq!(primary.sql("table item"), "statement");
}

#[tokio::test]
async fn a_resource_that_asks_for_a_reader_keeps_it() {
    let (primary, standby) = primary_and_standby();
    let wanting = |wanted| format!("{}?target_session_attrs={wanted}", both(&primary, &standby));
    for resource in [
        patient(wanting("standby")),
        patient(wanting("prefer-standby")),
        patient(wanting("read-only")),
        patient(both(&standby, &primary) + "?options=-cdefault_transaction_read_only%3Don"),
        patient(both(&standby, &primary)).on_connect(["set default_transaction_read_only = on"]),
    ] {
        let db = Db::open(resource).await;
        assert_eq!(db.value("select pg_is_in_recovery()").await, true.into());
        assert_refusals_keep_the_connection(&db).await;
    }
}

#[tokio::test]
async fn a_read_only_role_keeps_its_connection() {
    let database = Database::with(ITEM).await;
    let role = &database.role;
    let read_only = format!("alter role {role} set default_transaction_read_only = on");
    database.sql(&read_only).await;
    assert_refusals_keep_the_connection(&database.open().await).await;
}

async fn assert_refusals_keep_the_connection(db: &Db) {
    let backend = db.backend().await;
    for request in [INSERT.into(), record()] {
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::Request, "in a read-only transaction");
        assert!(!error.to_string().contains("the server is"), "{error}");
    }
    let client = db.pool.lease().await.unwrap();
    let error = client.execute(INSERT, &[]).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
    drop(client);
    assert_eq!(db.backend().await, backend);
}

#[tokio::test]
async fn a_callers_own_read_only_transaction_or_session_is_no_demotion() {
    let database = Database::with(ITEM).await;
    let db = database.open().await;
    let backend = db.backend().await;
    for own in [
        "begin read only",
        "set session characteristics as transaction read only",
        "select set_config('default_transaction_read_only', 'on', false)",
    ] {
        let client = db.pool.lease().await.unwrap();
        client.batch_execute(own).await.unwrap();
        let refusal = client.execute(INSERT, &[]).await.unwrap_err();
        assert_eq!(refusal.code(), Some(&SqlState::READ_ONLY_SQL_TRANSACTION));
        drop(client);
        db.put(INSERT).await.unwrap();
        assert_eq!(db.backend().await, backend, "{own}");
    }
}

#[tokio::test]
async fn a_procedure_that_may_have_committed_is_not_repeated_on_the_next_host() {
    let (primary, standby) = primary_and_standby();
    let db = Db::open(patient(both(&standby, &primary))).await;
    let block = format!("do $$ begin commit; {INSERT}; end $$");
    let error = db.put(block.clone()).await.unwrap_err();
    assert_says(&error, ErrorKind::Overloaded, "the server is read-only");
    assert!(!error.is_retry_safe());
    db.put(block).await.unwrap();
    assert_eq!(primary.sql("table item"), "statement");
}

#[tokio::test]
async fn a_scope_leaves_a_standby_and_goes_on_only_if_it_had_done_nothing_there() {
    let (primary, standby) = primary_and_standby();
    let open = || Db::open(patient(both(&standby, &primary)));
    for request in [INSERT.into(), record()] {
        let mut scope = open().await.broker.scope();
        scope.put("db", request).await.unwrap();
        scope.commit().await.unwrap();
    }
    for on_failure in [tollgate::OnFailure::RollBack, tollgate::OnFailure::Keep] {
        let db = open().await;
        let mut scope = db.broker.scope().on_failure(on_failure);
        scope.get("db", "table item").await.unwrap();
        let error = scope.put("db", INSERT).await.unwrap_err();
        assert_says(&error, ErrorKind::Connection, "the server is read-only");
        assert_eq!(error.outcomes(), [("db".into(), Outcome::RolledBack)]);
        drop(scope);
        let in_recovery = db.value("select pg_is_in_recovery()").await;
        assert_eq!(in_recovery, false.into());
    }
    assert_eq!(primary.sql("select count(*) from item"), "2");

    let db = Db::open(patient(primary.url())).await;
    let mut scope = db.broker.scope();
    scope.put("db", "set transaction read only").await.unwrap();
    let error = scope.put("db", INSERT).await.unwrap_err();
    assert_says(&error, ErrorKind::Request, "db: cannot execute INSERT");
    assert_eq!(demoted(&db), 0);
}
