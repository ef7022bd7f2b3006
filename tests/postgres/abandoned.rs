//! A session that the pool has given up on is ended, and counts until it is.

use std::time::Duration;

use futures_util::FutureExt;
use tollgate::postgres::Postgres;
use tollgate::{ErrorKind, Record, Request};
use tollgate_test_support::eventually;

use crate::fixture::{Database, Db, SLEEPING, assert_says};

const STUBBORN: &str = "create function stubborn() returns void language plpgsql as '
    begin loop
        begin perform pg_sleep(600); exception when query_canceled then null; end;
    end loop; end'";

const SHORT: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_query_that_ignores_its_cancellation_keeps_its_place_until_it_is_ended() {
    let database = Database::with(STUBBORN).await;
    let resource = database.resource().max(2).ping_timeout(SHORT);
    let db = Db::open(resource.request_timeout(Duration::from_millis(50))).await;
    let call = async || {
        for _ in 0..3 {
            let error = db.get("select stubborn()").await.unwrap_err();
            assert_says(&error, ErrorKind::Timeout, "request_timeout");
        }
    };
    let watch = async {
        loop {
            assert!(database.sessions("query like '%stubborn%'").await <= 2);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(call(), call()) } => {}
        () = watch => {}
    }
    database.until_sessions("true", 0).await;
}

#[tokio::test]
async fn a_query_that_outlives_its_cut_link_is_ended_before_another_connection_opens() {
    let database = Database::with(STUBBORN).await;
    let (relay, resource) = database.relayed().await;
    // The control connection must not take this role, which may end no session of the user's.
    let db = Db::open(resource.on_connect(["set role pg_monitor"])).await;
    let lease = db.pool.lease().await.unwrap();
    let stubborn = format!("reset role; select {}.stubborn()", database.role);
    assert!(lease.batch_execute(&stubborn).now_or_never().is_none());
    database.until_sessions(SLEEPING, 1).await;
    relay.cut();
    eventually("it is seen", async || lease.is_closed()).await;
    drop(lease);
    db.get("select 1").await.unwrap();
    assert_eq!(database.sessions("true").await, 1);
}

#[tokio::test]
async fn a_keyed_put_does_not_wait_for_the_locks_of_its_own_swallowed_session() {
    let database = Database::with("create table item (id int primary key)").await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.max(2).ping_timeout(SHORT)).await;
    let put = || {
        Request::new("item")
            .body(Record::new().with("id", 1))
            .key(["id"])
    };
    let mut scope = db.broker.scope();
    scope.put("db", put()).await.unwrap();
    relay.swallow();
    drop(scope);
    assert_eq!(db.put(put()).await.unwrap(), 1);
    assert_eq!(database.sessions("state like 'idle in%'").await, 0);
}

#[tokio::test]
async fn a_process_with_the_same_number_and_another_start_is_left_alone() {
    use tollgate::Adapter;

    let database = Database::new().await;
    let db = Db::open(database.resource().max(2)).await;
    let (mut victim, mut control) = (
        db.pool.lease().await.unwrap(),
        db.pool.lease().await.unwrap(),
    );
    let adapter = Postgres::default();
    let key = adapter.session(&mut victim).unwrap().key().to_owned();
    let namesake = key.replace("decode('0", "decode('1");
    assert_ne!(namesake, key);
    assert!(adapter.end_session(&mut control, &namesake).await.unwrap());
    victim.batch_execute("select 1").await.unwrap();
    assert!(!adapter.end_session(&mut control, &key).await.unwrap());
    eventually("it has ended", async || victim.is_closed()).await;
}
