//! Passwords and URLs that change while requests run.

use std::sync::{Arc, Mutex};

use tollgate::{ErrorKind, Resource, Secret};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{Crowd, eventually};

use crate::{Cache, assert_error};

fn server() -> RedisServer {
    RedisServer::builder()
        .user("app", "original", "~* +@all")
        .start()
}

/// A full pool of four, whose clients the server lists under `name`.
fn resource(server: &RedisServer, password: &str, name: &str) -> Resource {
    let url = format!(
        "{}?user=app&password={password}&client_name={name}",
        server.url()
    );
    Resource::new(url).min(4).max(4)
}

async fn until_all_are(server: &RedisServer, name: &str) {
    let field = format!(" name={name} ");
    eventually(&format!("four clients are named {name}"), async || {
        let clients = server.clients();
        clients.len() == 4 && clients.iter().all(|client| client.contains(&field))
    })
    .await;
}

async fn busy(server: &RedisServer) -> (Cache, Crowd) {
    let cache = Cache::new(resource(server, "original", "first")).await;
    let broker = cache.broker.clone();
    let crowd = Crowd::start(16, move || {
        let broker = broker.clone();
        async move { drop(broker.put("cache", "INCR n").await.unwrap()) }
    });
    until_all_are(server, "first").await;
    crowd.calls(50).await;
    (cache, crowd)
}

fn count(server: &RedisServer) -> usize {
    server.cli(&["GET", "n"]).parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_and_then_the_url_change_under_load_with_no_failed_request() {
    let (old, new) = (server(), server());
    let (Cache { broker, .. }, crowd) = busy(&old).await;

    old.cli(&["ACL", "SETUSER", "app", "resetpass", ">rotated"]);
    broker
        .update("cache", resource(&old, "rotated", "second"))
        .await
        .unwrap();
    until_all_are(&old, "second").await;
    crowd.calls(50).await;

    broker
        .update("cache", resource(&new, "original", "third"))
        .await
        .unwrap();
    until_all_are(&new, "third").await;
    crowd.calls(50).await;
    assert_eq!(crowd.stop().await, count(&old) + count(&new));
    eventually("the old server is left", async || old.clients().is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_with_a_wrong_password_leaves_the_old_settings() {
    let server = server();
    let (cache, crowd) = busy(&server).await;
    let update = cache
        .broker
        .update("cache", resource(&server, "marker", "second"));
    assert_error(
        &update.await.unwrap_err(),
        ErrorKind::Authentication,
        "WRONGPASS",
    );

    cache.pool.reset();
    eventually("all are replaced", async || cache.pool.stats().opened >= 8).await;
    until_all_are(&server, "first").await;
    crowd.calls(50).await;
    assert_eq!(crowd.stop().await, count(&server));
}

#[tokio::test]
async fn a_secret_from_a_function_follows_a_rotated_password() {
    let server = server();
    let vault = Arc::new(Mutex::new("original"));
    let reader = vault.clone();
    let secret =
        Secret::from_fn(move || std::future::ready(Ok(reader.lock().unwrap().to_string())));
    let resource = Resource::new(server.url() + "?user=app").max(1);
    let cache = Cache::new(resource.password(secret)).await;
    let before = cache.id().await;

    server.cli(&["ACL", "SETUSER", "app", "resetpass", ">rotated"]);
    *vault.lock().unwrap() = "rotated";
    assert_eq!(cache.id().await, before);
    // The reset logs in with the old password, so the connection is replaced.
    cache.put("CLIENT SETNAME dirty").await;
    assert_ne!(cache.id().await, before);
    assert_eq!(cache.text("ACL WHOAMI").await, "app");
    assert_eq!(cache.pool.stats().connect_errors, 0);
}
