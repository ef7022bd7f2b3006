//! Nobody gets another's reply, whatever the server or the network does.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tollgate::{ErrorKind, Request};
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::tcp::Listener;
use tollgate_test_support::{Relay, eventually};

use crate::{Line, answering, echo, refused, resource, sink};

#[tokio::test]
async fn a_line_too_many_costs_the_connection() {
    let server = answering(|line| format!("{line}\nsurplus\n")).await;
    let line = Line::on(server.port(), "").await;
    assert_eq!([line.text("a").await, line.text("b").await], ["a", "b"]);
    assert_eq!(server.accepted(), 2);
}

#[tokio::test]
async fn a_late_reply_to_a_put_reaches_no_get() {
    // Each line is answered only when the next has come, or at once if it is a get's.
    let server = Listener::start(|peer, _| async move {
        let (mut lines, mut late) = (peer.lines(), String::new());
        while let Some(line) = lines.next_line().await? {
            late += &format!("{line}\n");
            if line == "get" {
                lines.get_mut().write_all(late.as_bytes()).await?;
                late.clear();
            }
        }
        Ok(())
    })
    .await;
    let line = Line::on(server.port(), "").await;
    for _ in 0..2 {
        line.put("put").await.unwrap();
        assert_eq!(line.text("get").await, "get");
    }
    let mut scope = line.broker.scope();
    scope.put("line", "put").await.unwrap();
    let reply = scope.get("line", "get").await.unwrap();
    assert_eq!(reply.bytes().await.unwrap(), b"get");
    scope.commit().await.unwrap();

    let mut lease = line.pool.lease().await.unwrap();
    assert_eq!(lease.send(b"put").await.unwrap(), None);
    refused(
        lease.request(b"get").await,
        ErrorKind::Connection,
        "`put_reply`",
    );
}

#[tokio::test]
async fn puts_share_a_connection_with_puts_and_with_gets_if_the_url_says_how() {
    let (silent, _received) = sink().await;
    let line = Line::on(silent.port(), "").await;
    for _ in 0..3 {
        line.put("put").await.unwrap();
    }
    line.close().await;
    assert_eq!(silent.accepted(), 1);

    let only_gets = answering(|line| if line == "get" { "get\n" } else { "" }.to_owned());
    for (server, options) in [
        (only_gets.await, "put_reply=false"),
        (echo().await, "put_reply=true"),
    ] {
        let line = Line::on(server.port(), options).await;
        for _ in 0..3 {
            line.put("put").await.unwrap();
            assert_eq!(line.text("get").await, "get");
        }
        assert_eq!(server.accepted(), 1);
    }
}

#[tokio::test]
async fn the_caller_after_a_timeout_gets_its_own_reply() {
    let server = echo().await;
    let relay = Relay::start(server.port()).await;
    let line = Line::of(resource(relay.port(), "").request_timeout(Duration::from_secs(2))).await;
    relay.hold_after("first");
    refused(line.get("first").await, ErrorKind::Timeout, "no progress");
    relay.release();
    assert_eq!(line.text("second").await, "second");
}

#[tokio::test]
async fn a_message_whose_reply_is_lost_is_repeated_only_if_its_caller_allows() {
    let server = RedisServer::start();
    let relay = Relay::start(server.port()).await;
    let line = Line::on(relay.port(), "put_reply=true").await;
    relay.cut_after("INCR");
    refused(
        line.get("INCR n").await,
        ErrorKind::OutcomeUnknown,
        "outcome is unknown",
    );
    relay.cut_after("INCR");
    refused(
        line.put("INCR n").await,
        ErrorKind::OutcomeUnknown,
        "outcome is unknown",
    );
    assert_eq!(server.cli(&["GET", "n"]), "2");
    relay.cut_after("INCR");
    assert_eq!(line.text(Request::new("INCR n").idempotent()).await, ":4");
}

#[tokio::test]
async fn a_closed_connection_is_noticed_without_a_message() {
    let server = echo().await;
    let relay = Relay::start(server.port()).await;
    let line = Line::on(relay.port(), "").await;
    line.text("a").await;
    line.pool.ready().await.unwrap();
    relay.cut();
    eventually("the connection is closed", async || relay.open() == 0).await;
    tokio::task::yield_now().await;
    assert_eq!(line.text("b").await, "b");
}

#[tokio::test]
async fn half_a_reply_is_no_reply() {
    let server = Listener::start(|mut peer, _| async move {
        peer.read_line(&mut String::new()).await?;
        peer.write_all(b"half").await
    })
    .await;
    let line = Line::on(server.port(), "").await;
    refused(
        line.get("a").await,
        ErrorKind::OutcomeUnknown,
        "in the middle of a reply",
    );
}
