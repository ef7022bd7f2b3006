//! A bad network, a server that goes away, and callers who give up.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tollgate::{ErrorKind, Record, Request};
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::{Relay, eventually};

use crate::fixture::{COMMIT, Database, Db, SLEEPING, assert_says, patient};

const ITEM: &str = "create table item (name text)";

fn insert(name: &str) -> Request {
    Request::new("insert into item values ($1)").arg(name)
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_cancelled_at_random_lose_no_connection() {
    let database = Database::new().await;
    let db = Db::open(database.resource().min(2).max(2)).await;
    db.pool.ready().await.unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let callers = (0..500_i32).map(|n| {
        let (db, patience) = (db.clone(), Duration::from_micros(random.u64(..300_000)));
        tokio::spawn(timeout(patience, async move {
            if n % 2 == 0 {
                return assert_eq!(
                    db.value(Request::new("select $1::int").arg(n)).await,
                    n.into()
                );
            }
            let mut lease = db.pool.lease().await.unwrap();
            let transaction = lease.transaction().await.unwrap();
            let row = transaction
                .query_one("select $1::int", &[&n])
                .await
                .unwrap();
            assert_eq!(row.get::<_, i32>(0), n);
            transaction.commit().await.unwrap();
        }))
    });
    for outcome in join_all(callers).await {
        let _served_or_cancelled = outcome.unwrap();
    }
    let both = [
        db.pool.lease().await.unwrap(),
        db.pool.lease().await.unwrap(),
    ];
    for lease in &both {
        lease.check_connection().await.unwrap();
    }
    let stats = db.pool.stats();
    assert_eq!((stats.leased, stats.idle, stats.waiting), (2, 0, 0));
    assert_eq!(database.sessions("true").await, 2);
    database.until_sessions("state = 'idle'", 2).await;
}

#[tokio::test]
async fn the_caller_after_one_who_timed_out_gets_its_own_reply() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.request_timeout(Duration::from_secs(1))).await;
    let echo = |word| Request::new("select $1::text").arg(word);
    relay.hold_after("first");
    let error = db.get(echo("first")).await.unwrap_err();
    assert_says(&error, ErrorKind::Timeout, "request_timeout");
    let (second, ()) = tokio::join!(db.value(echo("second")), async { relay.release() });
    assert_eq!(second, "second".into());
}

#[tokio::test]
async fn a_swallowed_connection_is_replaced_within_the_callers_deadline() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    let resource = resource.ping_after(Duration::from_millis(1));
    let db = Db::open(resource.ping_timeout(Duration::from_secs(1))).await;
    let swallowed = db.backend().await;
    relay.swallow();
    database
        .until_sessions("now() - state_change > '50ms'", 1)
        .await;
    assert_ne!(db.backend().await, swallowed);
    assert_eq!(db.pool.stats().closed["ping_failed"], 1);
    database.until_sessions("true", 1).await;
}

#[tokio::test]
async fn the_connect_deadline_covers_a_mute_handshake_and_the_pool_refills() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    relay.mute_next();
    let db = Db::open(resource.min(1).connect_timeout(Duration::from_secs(1))).await;
    eventually("the pool is refilled", async || db.pool.stats().idle == 1).await;
    assert!(db.pool.stats().connect_errors >= 1);
    database.until_sessions("true", 1).await;
    eventually("the mute one is closed", async || relay.open() == 1).await;
}

#[tokio::test]
async fn a_wrong_password_fails_at_once_and_a_stopped_server_is_named_in_the_timeout() {
    let mut server = PostgresServer::start();
    let wrong = Db::open(patient(server.url() + "?password=marker")).await;
    let error = wrong.pool.lease().await.unwrap_err();
    assert_says(
        &error,
        ErrorKind::Authentication,
        "password authentication failed",
    );
    assert!(!format!("{error:?} {:?}", wrong.broker.stats()).contains("marker"));

    let db = Db::open(patient(server.url())).await;
    db.pool.ready().await.unwrap();
    server.stop();
    let hurried = Request::new("select 1")
        .idempotent()
        .wait_timeout(Duration::from_secs(1));
    let error = db.get(hurried).await.unwrap_err();
    let cause = format!("last connect error: 127.0.0.1:{}", server.port());
    assert_says(&error, ErrorKind::Timeout, &cause);

    server.restart();
    assert_eq!(db.value("select 1").await, 1.into());
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn a_write_after_the_server_closed_the_idle_connection_succeeds_once() {
    let database = Database::with(ITEM).await;
    let db = Db::open(database.resource().ping_after(None)).await;
    let lease = db.pool.lease().await.unwrap();
    lease
        .batch_execute("set idle_session_timeout = '100ms'")
        .await
        .unwrap();
    drop(lease);
    database.until_sessions("true", 0).await;
    db.put(insert("late")).await.unwrap();
    assert_eq!(database.sql("table item").await, "late");
    assert_eq!(db.pool.stats().opened, 2);
}

#[tokio::test]
async fn a_write_that_meets_the_servers_farewell_is_repeated() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.ping_after(None)).await;
    db.put(insert("early")).await.unwrap();
    let terminate = format!(
        "select pg_terminate_backend({}, 30000)",
        db.backend().await.as_i64().unwrap()
    );
    // The write is on its way before the news of the end has come.
    relay.stall();
    database.sql(&terminate).await;
    let (put, ()) = tokio::join!(db.put(insert("late")), async {
        eventually("it is sent", async || db.pool.stats().leased == 1).await;
        relay.release();
    });
    put.unwrap();
    assert_eq!(database.sql("table item").await, "early\nlate");
}

#[tokio::test]
async fn callers_of_a_stalled_server_are_refused_beyond_the_limit() {
    let database = Database::new().await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource.max_waiting(10).ping_after(None)).await;
    db.pool.ready().await.unwrap();
    relay.stall();
    let callers = join_all((0..200).map(|_| db.get("select 1")));
    let (outcomes, ()) = tokio::join!(callers, async {
        let refused = || db.pool.stats().refused.values().sum::<u64>();
        eventually("the rest are refused", async || refused() == 189).await;
        assert_eq!(db.pool.stats().waiting, 10);
        relay.release();
    });
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert_eq!(errors.len(), 189);
    assert!(
        errors
            .iter()
            .all(|error| error.kind() == ErrorKind::Overloaded)
    );
    assert_eq!(database.sessions("true").await, 1);
}

#[tokio::test]
async fn a_write_or_commit_whose_reply_is_lost_ran_once_and_its_outcome_is_unknown() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    let record = Request::new("item").body(Record::new().with("name", "record"));
    for (marker, request) in [("by text", insert("by text")), (COMMIT, record)] {
        relay.cut_after(marker);
        let error = db.put(request).await.unwrap_err();
        assert_says(&error, ErrorKind::OutcomeUnknown, "outcome is unknown");
        assert!(!error.is_retry_safe());
    }
    relay.cut_after("through a get");
    let error = db.get(insert("through a get")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(
        database.sql("table item").await,
        "by text\nrecord\nthrough a get"
    );
}

#[tokio::test]
async fn a_cut_before_anything_could_take_effect_is_no_unknown_outcome() {
    let database = Database::with(ITEM).await;
    let (relay, resource) = database.relayed().await;
    let db = Db::open(resource).await;
    relay.cut_after("insert into");
    db.put(insert("once")).await.unwrap();

    relay.cut_after("uncommitted");
    let record = Request::new("item").body(Record::new().with("name", "uncommitted"));
    let error = db.put(record).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Connection && error.is_retry_safe(),
        "{error:?}"
    );

    relay.cut_after("again");
    let idempotent = Request::new("select $1::text").arg("again").idempotent();
    assert_eq!(db.value(idempotent).await, "again".into());
    assert_eq!(database.sql("table item").await, "once");
}

#[tokio::test]
async fn a_query_whose_connection_was_cut_does_not_run_on() {
    let database = Database::new().await;
    let relay = Relay::start(database.server.port()).await;
    let db = Db::open(patient(database.url_at(relay.port()))).await;
    let (slept, ()) = tokio::join!(db.get("select pg_sleep(600)"), async {
        database.until_sessions(SLEEPING, 1).await;
        relay.cut();
    });
    assert_eq!(slept.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    database.until_sessions("true", 0).await;
}

#[tokio::test]
async fn a_session_that_is_terminated_in_a_query_says_so() {
    let database = Database::new().await;
    let db = database.open().await;
    let error = db
        .get("select pg_terminate_backend(pg_backend_pid()), pg_sleep(600)")
        .await;
    assert_says(
        &error.unwrap_err(),
        ErrorKind::OutcomeUnknown,
        "administrator command",
    );
    assert_eq!(db.value("select 1").await, 1.into());
}

#[tokio::test]
async fn once_the_brokers_runtime_has_ended_calls_fail_at_once() {
    let database = Database::new().await;
    let resource = database.resource();
    let elsewhere = std::thread::spawn(|| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let db = Db::open(resource).await;
            (db.pool.lease().await.unwrap(), db)
        })
    });
    let (lease, db) = elsewhere.join().unwrap();
    assert!(
        lease
            .batch_execute("select 1")
            .await
            .unwrap_err()
            .is_closed()
    );
    assert_says(
        &db.get("select 1").await.unwrap_err(),
        ErrorKind::Stopped,
        "runtime",
    );
    drop((lease, db));
    database.until_sessions("true", 0).await;
}
