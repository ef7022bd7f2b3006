//! Servers that have become replicas.

use std::time::Instant;

use futures_util::future::{join_all, try_join_all};
use redis::AsyncCommands;
use tollgate::{ErrorKind, Request, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::redis::RedisServer;

use crate::{Cache, assert_error, relayed};

const WRITING_SCRIPT: &str = "return redis.call('INCR', 'n')";

fn follow(replica: &RedisServer, primary: &RedisServer) {
    replica.cli(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
}

/// A pool with three idle connections.
async fn filled(url: &str) -> Cache {
    let cache = Cache::new(Resource::new(url).max(3)).await;
    drop(
        try_join_all((0..3).map(|_| cache.pool.lease()))
            .await
            .unwrap(),
    );
    cache
}

fn demoted(cache: &Cache) -> u64 {
    cache.pool.stats().closed["demoted"]
}

#[tokio::test]
async fn when_the_server_turns_read_only_writes_follow_its_address_to_the_new_one() {
    let ((old, relay, url), new) = (relayed().await, RedisServer::start());
    let (put, get, body) = tokio::join!(filled(&url), filled(&url), filled(&url));
    follow(&old, &new);
    relay.redirect(new.port());

    tokio::join!(put.put("INCR n"), put.put("INCR n"), put.put("INCR n"));
    assert_eq!(get.values("INCR n").await, [4.into()]);
    body.put(Request::new("APPEND").arg("k").body("once")).await;
    assert_eq!(new.cli(&["GET", "k"]), "once");
    eventually("the old server is left", async || old.clients().is_empty()).await;
    assert_eq!([&put, &get, &body].map(demoted), [3; 3]);
}

#[tokio::test]
async fn a_pop_that_is_blocked_at_a_failover_goes_on_at_the_new_server() {
    let ((old, relay, url), new) = (relayed().await, RedisServer::start());
    let cache = Cache::single(url).await;
    new.cli(&["RPUSH", "jobs", "one"]);
    let fail_over = async {
        let blocks = async || old.info("blocked_clients").unwrap() == "1";
        eventually("it blocks", blocks).await;
        relay.redirect(new.port());
        follow(&old, &new);
    };
    let (popped, ()) = tokio::join!(cache.values("BLPOP jobs 0"), fail_over);
    assert_eq!(popped, ["jobs", "one"].map(tollgate::Value::from));
}

#[tokio::test]
async fn a_write_refused_through_a_lease_retires_the_pools_connections() {
    let ((old, relay, url), new) = (relayed().await, RedisServer::start());
    let caches = join_all((0..5).map(|_| filled(&url))).await;
    let leases = try_join_all(caches.iter().map(|cache| cache.pool.lease())).await;
    let [
        mut command,
        mut pipeline,
        mut atomic,
        mut script,
        mut queued,
    ] = leases.unwrap().try_into().unwrap();
    let mut begun = redis::pipe();
    begun
        .cmd("MULTI")
        .incr("n", 1)
        .exec_async(&mut *queued)
        .await
        .unwrap();
    follow(&old, &new);
    relay.redirect(new.port());

    let refusals = [
        command.incr("n", 1).await,
        redis::pipe()
            .get("n")
            .incr("n", 1)
            .exec_async(&mut *pipeline)
            .await,
        redis::pipe()
            .atomic()
            .incr("n", 1)
            .exec_async(&mut *atomic)
            .await,
        redis::cmd("EVAL")
            .arg(WRITING_SCRIPT)
            .arg(0)
            .exec_async(&mut *script)
            .await,
        redis::cmd("EXEC").exec_async(&mut *queued).await,
    ];
    for refusal in refusals {
        let said = format!("{:?}", refusal.unwrap_err());
        assert!(said.contains("read only replica"), "{said}");
    }
    drop([command, pipeline, atomic, script, queued]);
    eventually("the old server is left", async || old.clients().is_empty()).await;
    for (count, cache) in (1..).zip(&caches) {
        let mut lease = cache.pool.lease().await.unwrap();
        assert_eq!(lease.incr("n", 1).await, Ok(count));
        assert_eq!(demoted(cache), 3);
    }
}

#[tokio::test]
async fn a_replica_that_is_listed_first_is_left_but_a_script_is_not_repeated() {
    let (replica, primary) = (RedisServer::start(), RedisServer::start());
    follow(&replica, &primary);
    let cache = Cache::new(Resource::new(replica.url()).fallback(primary.url())).await;
    let script = || Request::new("EVAL").arg(WRITING_SCRIPT).arg(0);
    let error = cache.failed_put(script()).await;
    assert_error(&error, ErrorKind::Overloaded, "the server is read-only");
    assert!(!error.is_retry_safe());
    cache.put(script()).await;
    assert_eq!(primary.cli(&["GET", "n"]), "1");
}

#[tokio::test]
async fn a_server_that_simply_is_read_only_says_so_and_is_rarely_reconnected_to() {
    let ((replica, relay, url), primary) = (relayed().await, RedisServer::start());
    follow(&replica, &primary);
    let cache = Cache::single(url).await;
    let (began, mut plain) = (Instant::now(), 0);
    for _ in 0..100 {
        let error = cache.failed_put("INCR n").await;
        let said = "cache: the server is read-only: READONLY ";
        assert!(
            error.to_string().starts_with(said) && error.is_retry_safe(),
            "{error}"
        );
        plain += u64::from(error.kind() == ErrorKind::Overloaded);
        let mut lease = cache.pool.lease().await.unwrap();
        let error = lease.incr::<_, _, i64>("n", 1).await.unwrap_err();
        assert_eq!(error.code(), Some("READONLY"));
    }
    let departures = 1 + began.elapsed().as_secs() / 2;
    assert!(plain >= 101 - departures, "{plain}");
    assert!(relay.accepted() as u64 <= 1 + departures);

    // As when a name lags behind a failover.
    relay.redirect(primary.port());
    let written = async || cache.broker.put("cache", "INCR n").await.is_ok();
    eventually("writes recover", written).await;
    assert_eq!(primary.cli(&["GET", "n"]), "1");
}

#[tokio::test]
async fn a_scripts_own_error_or_its_read_only_mode_is_no_demotion() {
    let server = RedisServer::start();
    let cache = Cache::single(server.url()).await;
    let id = cache.id().await;
    for (command, script) in [
        (
            "EVAL",
            "return redis.error_reply('READONLY this account is frozen')",
        ),
        ("EVAL_RO", WRITING_SCRIPT),
    ] {
        let error = cache
            .failed_get(Request::new(command).arg(script).arg(0))
            .await;
        assert_eq!(error.kind(), ErrorKind::Request);
        assert_eq!(cache.id().await, id, "{error}");
    }
}
