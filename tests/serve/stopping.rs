//! What the probes and the API say when something has stopped, and stopping in spite of it.

use serde_json::json;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Relay, eventually};

use crate::server::Server;

#[tokio::test]
async fn the_api_the_console_and_the_metrics_see_a_quiet_server_hang_and_come_back() {
    let redis = RedisServer::start();
    let (relay, server) = (Relay::start(redis.port()).await, Server::start("").await);
    let (admin, url) = (
        server.admin(),
        format!("redis://127.0.0.1:{}", relay.port()),
    );
    let limits = json!({"ping_timeout": "300ms", "connect_timeout": "300ms"});
    admin.add("cache", &url, limits).await;
    let all_say = async |state: &str| {
        let gauge = format!(r#"tollgate_health{{type="redis",pool="cache",state="{state}"}} 1"#);
        let agree = async || {
            admin.pool().await["health"]["state"] == state
                && admin.get("/v1/resources").await.is(200)["resources"][0]["health"] == state
                && admin.get("/metrics").await.text().contains(&gauge)
        };
        eventually(state, agree).await;
    };
    all_say("healthy").await;
    relay.stall();
    all_say("down").await;
    let shown = admin.get("/v1/resources/cache").await.is(200);
    let cause = shown["cause"].as_str().unwrap();
    assert!(
        cause.contains("did not finish") && cause.ends_with(" ago)"),
        "{shown}"
    );
    admin.get("/readyz").await.is(200);
    relay.release();
    all_say("healthy").await;
}

#[tokio::test]
async fn a_dead_link_does_not_hold_up_a_drain_or_change_its_figure() {
    let redis = RedisServer::start();
    for calls in [0, 2] {
        let relay = Relay::start(redis.port()).await;
        let server = Server::start("--drain-timeout 200ms").await;
        let (admin, url) = (
            server.admin(),
            format!("redis://127.0.0.1:{}", relay.port()),
        );
        let limits = json!({"min": 3, "ping_timeout": "1h", "ping_after": "1h"});
        admin.add("cache", &url, limits).await;
        relay.swallow();
        let (mut clients, body) = (Vec::new(), r#"{"what":"GET a"}"#);
        for _ in 0..calls {
            clients.push(
                admin
                    .begin("/v1/resources/cache/get", body.len(), body)
                    .await,
            );
        }
        eventually("the calls", async || admin.pool().await["leased"] == calls).await;
        server.signal("TERM").await;
        if calls > 0 {
            let said = "error: calls, scopes or flows that --drain-timeout cut short: ";
            assert_eq!(server.logged(said).await, "2");
        }
        assert_eq!(server.end().await.0, Some(i32::from(calls > 0)));
    }
}
