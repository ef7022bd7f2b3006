//! Behind twemproxy, which hangs up on a command that it does not support.

use tollgate::{Cause, ErrorKind, Request, Reset, Resource};
use tollgate_test_support::eventually;
use tollgate_test_support::redis::{RedisServer, Twemproxy};

use crate::{Cache, assert_error, failed_connect};

#[tokio::test]
async fn gets_puts_checks_and_resets_work() {
    let server = RedisServer::builder().password("secret").start();
    let proxy = Twemproxy::start(&[&server]);
    let url = proxy.url() + "?password=secret";
    for reset in [Reset::Auto, Reset::Always] {
        let cache = Cache::new(Resource::new(&url).max(1).reset(reset)).await;
        cache.put(Request::new("SET k").body("v")).await;
        assert_eq!(cache.text("GET k").await, "v");
        assert_eq!(
            cache.broker.check("cache").await.unwrap().server_version,
            None
        );
        let error = cache.failed_get("KEYS *").await;
        assert_error(&error, ErrorKind::OutcomeUnknown, "does not support");
        assert_eq!(cache.text("GET k").await, "v");
    }
    assert_eq!(server.cli(&["GET", "k"]), "v");

    for (query, kind, words) in [
        ("", ErrorKind::Authentication, "NOAUTH"),
        (
            "?password=wrong",
            ErrorKind::Authentication,
            "invalid password",
        ),
        (
            "?password=secret&user=app",
            ErrorKind::Settings,
            "a user's name",
        ),
        (
            "?password=secret&db=2",
            ErrorKind::Settings,
            "a database's number",
        ),
        (
            "?password=secret&protocol=3",
            ErrorKind::Settings,
            "`protocol=3`",
        ),
        (
            "?password=secret&client_name=me",
            ErrorKind::Settings,
            "`client_name`",
        ),
    ] {
        assert_error(&failed_connect(proxy.url() + query).await, kind, words);
    }
}

#[tokio::test]
async fn an_outage_behind_it_is_no_fault_of_the_request() {
    let mut server = RedisServer::start();
    let proxy = Twemproxy::start(&[&server]);
    let cache = Cache::single(proxy.url()).await;
    cache.put("SET k v").await;
    server.stop();
    eventually("the proxy is refused", async || {
        let error = cache.failed_put("SET k w").await;
        assert_eq!(error.cause(), Some(Cause::Unavailable), "{error}");
        error.kind() == ErrorKind::Overloaded && error.is_retry_safe()
    })
    .await;
    server.restart();
    cache.put("SET k x").await;
    assert_eq!(server.cli(&["GET", "k"]), "x");
}

#[tokio::test]
async fn a_server_whose_first_login_is_cut_is_not_taken_for_such_a_proxy() {
    let (_server, relay, url) = crate::relayed().await;
    relay.cut_after("PING");
    let cache = Cache::single(url).await;
    let id = cache.id().await.to_string();
    assert_eq!(
        cache.pool.stats().connections[0].session.as_deref(),
        Some(&*id)
    );
}
