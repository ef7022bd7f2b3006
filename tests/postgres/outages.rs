//! Hosts that are down or mute, and what a pool says meanwhile.

use std::time::Duration;

use futures_util::future::try_join_all;
use tollgate::{ErrorKind, Request};
use tollgate_test_support::postgres::{PgBouncer, PostgresServer};
use tollgate_test_support::{Relay, eventually};

use crate::fixture::{Database, Db, assert_says, patient};

#[tokio::test]
async fn a_timeout_names_the_holders_process_as_the_server_shows_it() {
    let database = Database::new().await;
    let db = database.open().await;
    let _held = db.pool.lease().await.unwrap();
    let pid = format!(
        "select pid from pg_stat_activity where usename = '{}'",
        database.role
    );
    let named = format!("(session {})", database.sql(&pid).await);
    let error = db.pool.lease().timeout(Duration::from_millis(1)).await;
    assert_says(&error.unwrap_err(), ErrorKind::Timeout, &named);
}

#[tokio::test]
async fn behind_a_transaction_pooler_no_process_is_named() {
    let database = Database::new().await;
    let pooler = PgBouncer::start(&database.server, 1);
    let db = Db::open(patient(pooler.url() + "?pooler=transaction")).await;
    let _held = db.pool.lease().await.unwrap();
    assert_eq!(db.pool.stats().connections[0].session, None);
}

#[tokio::test]
async fn the_next_host_serves_while_the_first_is_down() {
    let (mut first, second) = (PostgresServer::start(), Database::new().await);
    let spare = second.server.port();
    let listed = format!(
        "{}?host=127.0.0.1,127.0.0.1&port={},{spare}",
        first.url(),
        first.port()
    );
    for resource in [patient(listed), patient(first.url()).fallback(second.url())] {
        let db = Db::open(resource).await;
        let port = async || {
            db.value(Request::new("select inet_server_port()").idempotent())
                .await
        };
        assert_eq!(port().await, first.port().into());
        first.stop();
        assert_eq!(port().await, spare.into());
        first.restart();
        db.pool.reset();
        assert_eq!(port().await, first.port().into());
    }
}

#[tokio::test]
async fn a_mute_host_is_waited_for_once() {
    let database = Database::new().await;
    let port = database.server.port();
    let mute = Relay::start(port).await;
    mute.stall();
    let url = format!(
        "{}?host=127.0.0.1,127.0.0.1&port={},{port}",
        database.url(),
        mute.port()
    );
    let db = Db::open(
        patient(url)
            .pooled(false)
            .connect_timeout(Duration::from_secs(2)),
    )
    .await;
    for _ in 0..3 {
        db.pool.ready().await.unwrap();
    }
    assert_eq!((mute.accepted(), db.pool.stats().opened), (1, 3));
}

#[tokio::test]
async fn the_breaker_opens_at_a_stop_and_closes_unaided_after_the_restart() {
    let mut server = PostgresServer::start();
    let db = Db::open(patient(server.url()).breaker_after(Duration::from_millis(200))).await;
    db.pool.ready().await.unwrap();
    server.stop();
    eventually("the breaker is open", async || {
        db.get("select 1").await.unwrap_err();
        db.pool.stats().breaker_open
    })
    .await;
    let error = db.get("select 1").await.unwrap_err();
    assert_says(&error, ErrorKind::Connection, "the breaker refuses");
    let cause = format!("127.0.0.1:{}: Connection refused", server.port());
    assert_says(&error, ErrorKind::Connection, &cause);

    server.restart();
    eventually("it is connected", async || db.pool.stats().idle == 1).await;
    assert!(!db.pool.stats().breaker_open);
    assert_eq!(db.value("select 1").await, 1.into());
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn one_killed_connection_has_its_siblings_pinged_before_their_next_use() {
    let database = Database::new().await;
    let resource = database.resource().max(3);
    let db = Db::open(resource.ping_after(None).ping_every(None)).await;
    let lease_all = async || drop(try_join_all((0..3).map(|_| db.pool.lease())).await.unwrap());
    lease_all().await;
    let now = database.sql("select clock_timestamp()").await;
    let addressed = format!("backend_start < '{now}' and state_change > '{now}'");
    lease_all().await;
    assert_eq!(database.sessions(&addressed).await, 0);

    let killed = db.get("select pg_terminate_backend(pg_backend_pid()), pg_sleep(600)");
    killed.await.unwrap_err();
    lease_all().await;
    assert_eq!(db.pool.stats().pings["ok"], 2);
    assert_eq!(database.sessions(&addressed).await, 2);
}
