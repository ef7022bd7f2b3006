//! Requests that a fault interrupts.

use std::time::Duration;

use futures_util::stream;
use tollgate::{Body, ErrorKind, Request, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::redis::RedisServer;

use crate::{Cache, SHORT, assert_error, client_field, relayed};

#[tokio::test]
async fn a_write_whose_reply_is_cut_ran_once_and_its_outcome_is_unknown() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    relay.cut_after("INCR");
    let put = cache.failed_put("INCR n").await;
    relay.cut_after("INCR");
    let get = cache.failed_get("INCR n").await;
    for error in [put, get] {
        assert_error(&error, ErrorKind::OutcomeUnknown, "outcome is unknown");
        assert!(!error.is_retry_safe());
    }
    assert_eq!(cache.text("GET n").await, "2");
    eventually("one is left", async || server.clients().len() == 1).await;
}

#[tokio::test]
async fn an_idempotent_request_whose_reply_is_cut_is_repeated() {
    let (_server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    relay.cut_after("ECHO");
    let request = Request::new("ECHO again").idempotent();
    assert_eq!(cache.text(request).await, "again");
    // One of them has made sure that the first is gone.
    assert_eq!(relay.accepted(), 3);
}

#[tokio::test]
async fn a_write_that_was_cut_before_it_had_left_is_repeated() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    cache.pool.ready().await.unwrap();
    relay.delay(Duration::from_millis(20));
    relay.hold_after("APPEND");
    // More than the sockets on the way can hold.
    let request = Request::new("APPEND k").body(vec![b'x'; 64 << 20]);
    tokio::join!(cache.put(request), async {
        relay.marker_seen().await;
        relay.cut();
        relay.delay(Duration::ZERO);
    });
    assert_eq!(server.cli(&["STRLEN", "k"]), (64 << 20).to_string());
    assert_eq!(cache.pool.stats().opened, 2);
}

#[tokio::test]
async fn a_close_while_the_body_is_read_loses_nothing() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    cache.pool.ready().await.unwrap();
    let (source, late) = tokio::sync::oneshot::channel();
    let request = Request::new("SET k").body(Body::from_stream(stream::once(late)));
    tokio::join!(cache.put(request), async {
        eventually("it has begun", async || cache.pool.stats().leased == 1).await;
        relay.cut();
        eventually("it is closed", async || relay.open() == 0).await;
        tokio::task::yield_now().await;
        source.send(b"late".to_vec()).unwrap();
    });
    assert_eq!(server.cli(&["GET", "k"]), "late");
}

#[tokio::test]
async fn a_reply_that_is_cut_halfway_ends_in_an_error() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    server.cli(&["SETRANGE", "k", "64000000", "x"]);
    let reply = cache.broker.get("cache", "GET k").await.unwrap();
    relay.cut();
    let error = reply.bytes().await.map(|bytes| bytes.len()).unwrap_err();
    assert_error(&error, ErrorKind::OutcomeUnknown, "reply was lost");
    assert_eq!(cache.text("PING").await, "PONG");
}

#[tokio::test]
async fn a_slow_reply_is_not_a_stalled_one() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::new(Resource::new(url).request_timeout(SHORT)).await;
    server.cli(&["SETRANGE", "k", "499999", "x"]);
    // At least 30 pieces, all of one element.
    relay.delay(SHORT / 20);
    let values = cache.values("MGET k").await;
    assert_eq!(values[0].as_str().unwrap().len(), 500_000);
}

#[tokio::test]
async fn a_multi_cancelled_on_the_wire_does_not_capture_the_next_write() {
    let (server, relay, url) = relayed().await;
    let cache = Cache::single(url).await;
    let mut lease = cache.pool.lease().await.unwrap();
    relay.hold_after("MULTI");
    let multi = redis::cmd("MULTI");
    tokio::select! {
        _ = multi.exec_async(&mut *lease) => panic!("its reply is held"),
        () = relay.marker_seen() => {}
    }
    drop(lease);
    relay.release();
    cache.put("SET k v").await;
    assert_eq!(server.cli(&["GET", "k"]), "v");
    assert_eq!(client_field(&server, "flags"), "N");
}

#[tokio::test]
async fn a_request_to_a_busy_server_waits_for_it_and_runs_once() {
    let server = RedisServer::builder().config("lua-time-limit 10").start();
    let cache = Cache::new(Resource::new(server.url()).max(1).ping_after(None)).await;
    cache.pool.ready().await.unwrap();
    let other = Cache::single(server.url()).await;
    let script = other.failed_get("EVAL 'while true do end' 0");
    let write = async {
        eventually("it is busy", async || server.log().contains("Slow script")).await;
        tokio::join!(cache.put("INCR n"), async {
            let refused = || cache.pool.stats().last_connect_error;
            eventually("a connect is refused", async || refused().is_some()).await;
            assert!(refused().unwrap().contains("BUSY"));
            server.cli(&["SCRIPT", "KILL"]);
        });
    };
    tokio::join!(script, write);
    assert_eq!(server.cli(&["GET", "n"]), "1");
}
