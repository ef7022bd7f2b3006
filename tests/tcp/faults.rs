//! Nobody gets another's reply, whatever the server or the network does.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tollgate::{ErrorKind, Request, Reset};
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

/// Answers each line, and sends a second message for it only with the answer to the next.
async fn one_late() -> Listener {
    Listener::start(|peer, _| async move {
        let (mut lines, mut late) = (peer.lines(), String::new());
        while let Some(line) = lines.next_line().await? {
            let both = format!("{late}{line}\n");
            lines.get_mut().write_all(both.as_bytes()).await?;
            late = format!("more of {line}\n");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn once_a_surplus_message_is_seen_the_pool_says_so_and_reuses_no_connection() {
    let server = one_late().await;
    let line = Line::on(server.port(), "put_reply=true").await;
    assert_eq!(line.text("a").await, "a");
    assert_eq!(line.broker.check("line").await.unwrap().warning, None);
    refused(
        line.get("b").await,
        ErrorKind::OutcomeUnknown,
        "an earlier request's",
    );
    assert_eq!(line.text("c").await, "c");
    assert_eq!(line.put("d").await.unwrap().bytes().await.unwrap(), b"d");
    let mut scope = line.broker.scope();
    for word in ["e", "f"] {
        let reply = scope.get("line", word).await.unwrap();
        assert_eq!(reply.bytes().await.unwrap(), word.as_bytes());
    }
    drop(scope);
    assert_eq!(server.accepted(), 5);
    let warning = line.broker.check("line").await.unwrap().warning.unwrap();
    assert!(warning.contains("nobody asked for"), "{warning}");
}

#[tokio::test]
async fn a_surplus_message_on_an_idle_connection_ends_the_reuse_of_all() {
    let late = tokio::sync::watch::Sender::new(());
    let signal = late.clone();
    let server = Listener::start(move |peer, _| {
        let (mut lines, mut late) = (peer.lines(), signal.subscribe());
        async move {
            loop {
                let line = tokio::select! {
                    line = lines.next_line() => line?,
                    _ = late.changed() => Some("surplus".to_owned()),
                };
                let Some(line) = line else { return Ok(()) };
                lines
                    .get_mut()
                    .write_all(format!("{line}\n").as_bytes())
                    .await?;
            }
        }
    })
    .await;
    let line = Line::on(server.port(), "").await;
    assert_eq!(line.text("a").await, "a");
    late.send_replace(());
    let warns = async || {
        line.broker
            .check("line")
            .await
            .is_ok_and(|seen| seen.warning.is_some())
    };
    eventually("it is seen", warns).await;
    assert_eq!([line.text("b").await, line.text("c").await], ["b", "c"]);
    assert_eq!(server.accepted(), 3);
}

#[tokio::test]
async fn a_holders_state_stays_only_where_the_settings_ask_for_that() {
    let server = RedisServer::start();
    for (reset, name) in [(Reset::Auto, "$-1"), (Reset::Dirty, "$4")] {
        let line = Line::of(resource(server.port(), "").reset(reset)).await;
        let mut lease = line.pool.lease().await.unwrap();
        assert_eq!(lease.request(b"CLIENT SETNAME mine").await.unwrap(), b"+OK");
        drop(lease);
        let mut lease = line.pool.lease().await.unwrap();
        assert_eq!(
            lease.request(b"CLIENT GETNAME").await.unwrap(),
            name.as_bytes()
        );
    }
    let line = Line::of(resource(server.port(), "").reset(Reset::Always)).await;
    assert_eq!(line.text("CLIENT SETNAME mine").await, "+OK");
    assert_eq!(line.text("CLIENT GETNAME").await, "$-1");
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
