//! The pool's promises, checked against the server's own list of clients.

use std::time::Duration;

use futures_util::future::join_all;
use redis::AsyncCommands;
use tokio::time::{sleep, timeout};
use tollgate::{ErrorKind, Request, Resource};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{PATIENCE, eventually};

use crate::{Cache, SHORT, assert_error, relayed};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_hundred_cancelled_waiters_lose_no_connection() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::new(Resource::new(url).max(2)).await;
    cache.pool.ready().await.unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    let callers = (0..500).map(|n| {
        let (pool, patience) = (cache.pool.clone(), random.u64(..n * 200 + 1));
        tokio::spawn(timeout(Duration::from_micros(patience), async move {
            let mut lease = pool.lease().await.unwrap();
            let echo = redis::cmd("ECHO").arg(n).query_async(&mut *lease).await;
            assert_eq!(echo, Ok(n));
        }))
    });
    let outcomes = join_all(callers).await;
    let cancelled = outcomes
        .into_iter()
        .map(Result::unwrap)
        .filter(Result::is_err);
    assert!(cancelled.count() > 0);

    let mut both = [cache.pool.lease().await, cache.pool.lease().await].map(Result::unwrap);
    for lease in &mut both {
        assert_eq!(lease.ping().await, Ok("PONG".to_owned()));
    }
    let stats = cache.pool.stats();
    assert_eq!((stats.connections.len(), stats.waiting), (2, 0));
    assert_eq!((server.clients().len(), relay.peak()), (2, 2));
    assert_eq!(stats.opened, relay.accepted() as u64);
}

#[tokio::test]
async fn after_a_request_times_out_the_next_caller_gets_its_own_reply() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::new(Resource::new(url).max(1).request_timeout(SHORT)).await;
    let id = cache.id().await;
    relay.hold_after("first");
    let error = cache.failed_get("ECHO first").await;
    assert_error(&error, ErrorKind::Timeout, "request_timeout");
    relay.release();
    assert_eq!(cache.text("ECHO second").await, "second");
    assert_eq!((cache.id().await, server.clients().len()), (id, 1));
}

#[tokio::test]
async fn a_silent_connection_fails_its_ping_and_the_caller_gets_a_fresh_one() {
    let (server, relay, url) = relayed().await;
    let idle = Duration::from_millis(50);
    let resource = Resource::new(url).max(1).ping_after(idle);
    let cache = Cache::new(resource.ping_timeout(SHORT)).await;
    let id = cache.id().await;
    relay.swallow();
    sleep(idle * 10).await;
    assert_ne!(cache.id().await, id);
    assert_eq!(cache.pool.stats().closed["ping_failed"], 1);
    eventually("one is left", async || server.clients().len() == 1).await;
}

#[tokio::test]
async fn the_connect_deadline_covers_a_mute_server_and_the_pool_refills() {
    let (server, relay, url) = relayed().await;
    relay.mute_next();
    let cache = Cache::new(Resource::new(url).min(1).max(1).connect_timeout(SHORT)).await;
    eventually("it has refilled", async || cache.pool.stats().idle == 1).await;
    let error = cache.pool.stats().last_connect_error.unwrap();
    assert!(error.contains("connect") && error.contains("1s"), "{error}");
    assert_eq!((relay.accepted(), server.clients().len()), (2, 1));
    eventually("the mute one is closed", async || relay.open() == 1).await;
}

#[tokio::test]
async fn a_timeout_carries_the_last_connect_error_and_the_pool_recovers() {
    let mut server = RedisServer::start();
    // A port would be free for anyone to take while the server is down.
    let cache = Cache::single(format!("unix://{}", server.socket().display())).await;
    cache.pool.ready().await.unwrap();
    server.stop();
    let error = cache.pool.ready().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection, "{error}");
    let error = cache.pool.lease().timeout(SHORT).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, "redis.sock: Connection refused");
    server.restart();
    assert_eq!(cache.text("PING").await, "PONG");
}

#[tokio::test]
async fn a_write_after_the_server_closed_an_idle_connection_succeeds_once() {
    let server = RedisServer::builder().config("timeout 2").start();
    let pinged = Cache::single(server.url()).await;
    let unpinged = Cache::new(Resource::new(server.url()).max(1).ping_after(None)).await;
    let ids = [pinged.id().await, unpinged.id().await];
    eventually("both are closed", async || server.clients().is_empty()).await;
    // Asking the server blocked the runtime, which has yet to look at its sockets.
    tokio::task::yield_now().await;
    for (cache, id) in [pinged, unpinged].iter().zip(ids) {
        cache.put(Request::new("RPUSH writes").body("one")).await;
        assert_ne!(cache.id().await, id);
    }
    assert_eq!(server.cli(&["LLEN", "writes"]), "2");
}

#[tokio::test]
async fn while_the_server_stalls_the_queue_is_bounded() {
    let (server, relay, url) = relayed().await;
    let resource = Resource::new(url).min(2).max(2).max_waiting(50);
    let cache = Cache::new(resource.ping_after(None)).await;
    eventually("both are open", async || cache.pool.stats().idle == 2).await;
    relay.stall();
    let callers = join_all((0..2000).map(|_| cache.broker.put("cache", "INCR n")));
    let (outcomes, admitted) = tokio::join!(callers, async {
        let admitted = || cache.pool.stats().waiting + cache.pool.stats().in_flight;
        let refused = || cache.pool.stats().puts["error"] as usize;
        eventually("each has its place or none", async || {
            admitted() + refused() == 2000
        })
        .await;
        assert!(cache.pool.stats().waiting <= 50 && admitted() <= 50 + 2 * 32);
        assert_eq!(server.clients().len(), 2);
        relay.release();
        admitted()
    });
    for error in outcomes.into_iter().filter_map(Result::err) {
        assert!(error.kind() == ErrorKind::Overloaded && error.is_retry_safe());
    }
    assert_eq!(server.cli(&["GET", "n"]), admitted.to_string());
}

#[test]
fn a_handle_that_outlives_its_runtime_fails_at_once_with_that_cause() {
    let server = RedisServer::start();
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let cache = runtime().block_on(async {
        let cache = Cache::single(server.url()).await;
        cache.pool.ready().await.unwrap();
        cache
    });
    runtime().block_on(async {
        assert_error(
            &cache.failed_get("PING").await,
            ErrorKind::Stopped,
            "runtime",
        );
        let error = cache.pool.lease().await.unwrap_err();
        assert_error(&error, ErrorKind::Stopped, "runtime");
        drop(cache);
        eventually("it is closed", async || server.clients().is_empty()).await;
    });
}

#[tokio::test]
async fn a_pool_reset_replaces_every_connection_and_a_shutdown_leaves_none() {
    let server = RedisServer::start();
    let cache = Cache::new(Resource::new(server.url()).min(3).max(3)).await;
    eventually("all are open", async || cache.pool.stats().idle == 3).await;
    let ids = || -> Vec<String> {
        let id = |client: &String| client.split(' ').next().unwrap().to_owned();
        server.clients().iter().map(id).collect()
    };
    let old = ids();
    let lease = cache.pool.lease().await.unwrap();
    cache.pool.reset();
    for (lease, left) in [(Some(lease), 1), (None, 0)] {
        eventually("the idle ones are new", async || {
            let now = ids();
            now.len() == 3 && now.iter().filter(|id| old.contains(id)).count() == left
        })
        .await;
        drop(lease);
    }
    cache.broker.shutdown(PATIENCE).await.unwrap();
    assert_eq!(ids(), [""; 0]);
}
