//! One limit for the wait, the work and the reading.

use std::time::Duration;

use tollgate::mysql::MySql;
use tollgate::mysql::mysql_async::prelude::Queryable;
use tollgate::postgres::Postgres;
use tollgate::redis::Redis;
use tollgate::sqlite::Sqlite;
use tollgate::{Broker, Error, ErrorKind, Request, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::mysql::MySqlServer;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;

use super::{open, value};

/// A healthy exchange meets it under load.
const SHORT: Duration = Duration::from_secs(2);

#[track_caller]
fn assert_overdue(error: &Error, kind: ErrorKind) {
    let is_it = error.kind() == kind && error.to_string().contains("deadline");
    assert!(is_it, "{error:?}");
}

async fn until_none_runs(server: &PostgresServer) {
    let running = "select count(*) from pg_stat_activity where usename = 'app' and state <> 'idle'";
    eventually("the server has stopped", async || {
        server.sql(running) == "0"
    })
    .await;
}

#[tokio::test]
async fn a_get_that_trickles_ends_at_the_resource_s_deadline_and_on_the_server() {
    let server = PostgresServer::start();
    let broker = open(Resource::new(server.url()).deadline(SHORT)).await;
    let trickle = "select repeat('x', 20000), pg_sleep(0.05) from generate_series(1, 10000)";
    assert_overdue(
        &value(&broker, trickle).await.unwrap_err(),
        ErrorKind::Timeout,
    );
    until_none_runs(&server).await;
    let patient = Request::new("select 1 from pg_sleep(2.2)").deadline(100 * SHORT);
    assert_eq!(value(&broker, patient).await.unwrap(), 1.into());
}

#[tokio::test]
async fn a_reply_that_nobody_reads_gives_its_connection_back() {
    let server = PostgresServer::start();
    let broker = open(Resource::new(server.url()).max(1)).await;
    let endless = Request::new("select repeat('x', 1000), generate_series(1, 1000000000)");
    let unread = broker.get("db", endless.deadline(SHORT)).await.unwrap();
    assert_eq!(value(&broker, "select 1").await.unwrap(), 1.into());
    assert_overdue(&unread.records().await.unwrap_err(), ErrorKind::Timeout);
}

#[tokio::test]
async fn the_wait_counts_and_a_put_says_whether_it_was_sent() {
    let server = PostgresServer::start();
    server.sql("create table item (id int)");
    let broker = open(Resource::new(server.url()).max(1)).await;
    let slow = || Request::new("insert into item select 1 from pg_sleep(600)");
    let held = broker
        .pool::<Postgres>("db")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    let unsent = broker
        .put("db", slow().deadline(SHORT / 20))
        .await
        .unwrap_err();
    assert_eq!(
        (unsent.kind(), unsent.is_retry_safe()),
        (ErrorKind::Timeout, true)
    );
    drop(held);
    let sent = broker.put("db", slow().deadline(SHORT)).await.unwrap_err();
    assert_overdue(&sent, ErrorKind::OutcomeUnknown);
    until_none_runs(&server).await;
}

#[tokio::test]
async fn a_lease_and_a_scope_that_are_only_held_lose_their_locks() {
    let server = PostgresServer::start();
    server.sql("create table item (id int primary key)");
    let broker = open(Resource::new(server.url())).await;
    let pool = broker.pool::<Postgres>("db").await.unwrap();
    drop(tokio::join!(pool.lease(), pool.lease()));
    let (lease, mut scope) = (
        pool.lease().deadline(SHORT).await.unwrap(),
        broker.scope().deadline(SHORT),
    );
    lease
        .batch_execute("begin; insert into item values (1)")
        .await
        .unwrap();
    scope
        .put("db", "insert into item values (2)")
        .await
        .unwrap();
    broker
        .put("db", "insert into item values (1), (2)")
        .await
        .unwrap();
    lease.batch_execute("commit").await.unwrap_err();
    assert_overdue(&scope.commit().await.unwrap_err(), ErrorKind::Timeout);
}

#[tokio::test]
async fn the_start_of_a_scope_s_transaction_is_within_its_first_request_s_deadline() {
    let server = PostgresServer::start();
    let relay = tollgate_test_support::Relay::start(server.port()).await;
    let url = tollgate_test_support::postgres::url_at(relay.port()) + "?sslmode=disable";
    let broker = open(Resource::new(url)).await;
    relay.hold_after("BEGIN");
    let outcome = broker
        .scope()
        .get("db", Request::new("select 1").deadline(SHORT))
        .await;
    assert_overdue(&outcome.unwrap_err(), ErrorKind::Timeout);
}

#[tokio::test]
async fn a_lease_that_returns_in_time_keeps_its_connection() {
    let server = PostgresServer::start();
    let broker = open(Resource::new(server.url()).max(1)).await;
    let pool = broker.pool::<Postgres>("db").await.unwrap();
    let number = pool.lease().deadline(SHORT).await.unwrap().number();
    let next = pool.lease().await.unwrap();
    next.batch_execute("select pg_sleep(2.2)").await.unwrap();
    assert_eq!(next.number(), number);
}

async fn assert_get_is_stopped(broker: &Broker, endless: &'static str, brief: &'static str) {
    let error = value(broker, Request::new(endless).deadline(SHORT / 4)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Timeout);
    value(broker, brief).await.unwrap();
}

#[tokio::test]
async fn mysql_is_stopped() {
    let server = MySqlServer::start();
    let broker = open(Resource::new(server.url()).max(1)).await;
    assert_get_is_stopped(&broker, "select sleep(600)", "select 1").await;
    let pool = broker.pool::<MySql>("db").await.unwrap();
    let mut lease = pool.lease().deadline(SHORT).await.unwrap();
    lease.query_drop("select sleep(600)").await.unwrap_err();
    drop(lease);
    let sleepers = "select count(*) from information_schema.processlist where state = 'User sleep'";
    eventually("none sleeps", async || {
        value(&broker, sleepers).await.unwrap() == 0.into()
    })
    .await;
}

#[tokio::test]
async fn redis_is_left() {
    let server = RedisServer::start();
    let broker = open(Resource::new(server.url()).max(1)).await;
    let pool = broker.pool::<Redis>("db").await.unwrap();
    let mut lease = pool.lease().deadline(SHORT).await.unwrap();
    let mut pop = tollgate::redis::redis::cmd("BLPOP");
    pop.arg("jobs")
        .arg(0)
        .exec_async(&mut *lease)
        .await
        .unwrap_err();
    eventually("none waits", async || {
        server.info("blocked_clients").unwrap() == "0"
    })
    .await;
}

#[tokio::test]
async fn sqlite_is_interrupted() {
    let endless =
        "with recursive t(n) as (select 1 union all select n + 1 from t) select max(n) from t";
    let broker = open(Resource::new("sqlite::memory:").max(1)).await;
    assert_get_is_stopped(&broker, endless, "select 1").await;
    let pool = broker.pool::<Sqlite>("db").await.unwrap();
    let lease = pool.lease().deadline(SHORT).await.unwrap();
    lease
        .call(|connection| connection.execute_batch(endless))
        .await
        .unwrap_err();
    drop(lease);
    assert_eq!(value(&broker, "select 1").await.unwrap(), 1.into());
}
