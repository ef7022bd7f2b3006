//! Connections that close, stall or lie.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate::{ErrorKind, Record, Request, Resource};
use tollgate_test_support::nginx::Nginx;
use tollgate_test_support::tcp::Listener;
use tollgate_test_support::{Relay, eventually};

use crate::{Site, answering, head, meta, refused, store, telling};

/// Answers one request on each connection, and closes it when the next has come. Gives each
/// request's method, content type and body.
async fn closing_on_reuse() -> (Listener, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let server = Listener::start(move |mut peer, _| {
        let log = log.clone();
        async move {
            for reply in ["HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", ""] {
                let head = head(&mut peer).await?;
                let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
                let length = field("content-length: ").map_or(0, |n| n.parse().unwrap());
                let mut body = vec![0; length];
                peer.read_exact(&mut body).await?;
                let (method, body) = (head.split(' ').next(), str::from_utf8(&body).ok());
                let parts = [method, field("content-type: "), body].map(|part| part.unwrap_or(""));
                log.lock().unwrap().push(parts.join(" ").trim().to_owned());
                peer.write_all(reply.as_bytes()).await?;
            }
            Ok(())
        }
    });
    (server.await, seen)
}

#[tokio::test]
async fn a_get_is_repeated_when_its_connection_closes_as_it_is_reused_and_a_post_is_not() {
    let (server, seen) = closing_on_reuse().await;
    let site = Site::on(server.port()).await;
    assert_eq!(site.text("").await, "ok");
    assert_eq!(site.text("").await, "ok");
    let outcome = site.put("").await;
    let error = refused(outcome, ErrorKind::OutcomeUnknown, "the POST is unknown");
    assert!(!error.is_retry_safe());
    assert_eq!(*seen.lock().unwrap(), ["GET", "GET", "GET", "POST"]);
}

#[tokio::test]
async fn an_idempotent_write_is_repeated_with_its_small_body() {
    for (request, method) in [(store(""), "PUT"), (Request::new("").idempotent(), "POST")] {
        let (server, seen) = closing_on_reuse().await;
        let site = Site::on(server.port()).await;
        site.text("").await;
        site.put(request.body(Record::new().with("id", 1)))
            .await
            .unwrap();
        let write = format!("{method} application/json {{\"id\":1}}");
        assert_eq!(*seen.lock().unwrap(), ["GET", &write, &write]);
    }
}

#[tokio::test]
async fn a_post_whose_reply_is_cut_ran_once() {
    let server = Nginx::builder()
        .config("location / { return 200; }")
        .start();
    let relay = Relay::start(server.port()).await;
    let site = Site::on(relay.port()).await;
    relay.cut_after("POST");
    let outcome = site.put(Request::new("order").body("x")).await;
    refused(outcome, ErrorKind::OutcomeUnknown, "before its reply came");
    assert_eq!(server.requests(), ["POST /order HTTP/1.1"]);
}

#[tokio::test]
async fn a_connection_that_the_server_says_it_closes_is_not_reused() {
    let config = "keepalive_requests 3; location / { return 200; }";
    let server = telling().config(config).start();
    let site = Site::at(server.url()).await;
    let mut connections = Vec::new();
    for _ in 0..9 {
        let reply = site.put(Request::new("").body("x")).await.unwrap();
        connections.push(meta(&reply, "x-connection").unwrap().to_owned());
    }
    connections.dedup();
    assert_eq!(connections.len(), 3);
    eventually("all are closed", async || server.connections() == 0).await;
    assert_eq!(server.requests().len(), 9);
}

#[tokio::test]
async fn a_server_that_keeps_nothing_alive_works() {
    let config = "keepalive_timeout 0; location / { return 200 ok; }";
    let server = Nginx::builder().config(config).start();
    let site = Site::at(server.url()).await;
    assert!(
        site.broker
            .check("site")
            .await
            .unwrap()
            .server_version
            .is_some()
    );
    for _ in 0..3 {
        site.put(Request::new("").body("x")).await.unwrap();
    }
}

#[tokio::test]
async fn a_post_after_the_server_closed_an_idle_connection_succeeds_once() {
    let config = "keepalive_timeout 50ms; location / { return 200; }";
    let server = Nginx::builder().config(config).start();
    let relay = Relay::start(server.port()).await;
    let site = Site::on(relay.port()).await;
    site.text("").await;
    eventually("the server has closed", async || relay.open() == 0).await;
    tokio::task::yield_now().await;
    site.put(Request::new("order").body("x")).await.unwrap();
    assert_eq!(
        server.requests(),
        ["GET / HTTP/1.1", "POST /order HTTP/1.1"]
    );
}

#[tokio::test]
async fn the_caller_after_a_timeout_gets_its_own_reply() {
    let echo = "location / { return 200 $uri; }";
    let server = Nginx::builder().config(echo).start();
    let relay = Relay::start(server.port()).await;
    let resource = Resource::new(format!("http://127.0.0.1:{}", relay.port()));
    let site = Site::of(resource.request_timeout(Duration::from_secs(2))).await;
    relay.hold_after("/first");
    refused(site.get("first").await, ErrorKind::Timeout, "no progress");
    relay.release();
    assert_eq!(site.text("second").await, "/second");
}

#[tokio::test]
async fn a_reply_that_nobody_asked_for_reaches_nobody() {
    let reply = |body| format!("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n{body}");
    let server = Listener::start(move |mut peer, _| async move {
        loop {
            head(&mut peer).await?;
            peer.write_all((reply("own") + &reply("odd")).as_bytes())
                .await?;
        }
    })
    .await;
    let site = Site::on(server.port()).await;
    assert_eq!([site.text("").await, site.text("").await], ["own", "own"]);
}

#[tokio::test]
async fn a_reply_that_is_cut_short_or_is_not_http_is_an_error() {
    for (reply, words) in [
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
            "in the middle of a reply of 200 OK",
        ),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
            "in the middle",
        ),
        ("SSH-2.0-OpenSSH\r\n", "not HTTP/1.1"),
    ] {
        let server = answering(reply).await;
        let site = Site::on(server.port()).await;
        refused(site.get("").await, ErrorKind::Connection, words);
        refused(site.put("").await, ErrorKind::OutcomeUnknown, words);
    }
}

#[tokio::test]
async fn neither_a_cookie_nor_a_login_of_the_connection_reaches_the_next_caller() {
    // It answers with all that it has been told on this connection.
    let server = Listener::start(|mut peer, _| async move {
        let mut told = String::new();
        loop {
            told += &head(&mut peer).await?;
            let length = told.len();
            let reply = format!(
                "HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nContent-Length: {length}\r\n\r\n{told}"
            );
            peer.write_all(reply.as_bytes()).await?;
        }
    })
    .await;
    let site = Site::on(server.port()).await;
    for (login, connections) in [
        ("NTLM token", 2),
        ("negotiate token", 3),
        ("Bearer other", 3),
    ] {
        site.text(Request::new("").meta("authorization", login))
            .await;
        let told = site.text("").await;
        assert!(
            !told.contains("token") && !told.contains("cookie"),
            "{told}"
        );
        assert_eq!(server.accepted(), connections);
    }
}
