//! Refusals, cut links and cancelled puts.

use std::error::Error as _;

use futures_util::stream::{self, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tollgate::smtp::Refusal;
use tollgate::{Body, Error, ErrorKind, OnFailure, Request, Resource};
use tollgate_test_support::eventually;

use crate::{ANN, Post, SHOP, broker, note};

fn refusal(error: &Error) -> (u16, bool) {
    let refusal: &Refusal = error.source().unwrap().downcast_ref().unwrap();
    assert_eq!(error.code(), Some(&*refusal.code().to_string()));
    let is_deferred = error.cause() == Some(tollgate::Cause::Deferred);
    assert_eq!(is_deferred, refusal.is_temporary());
    (refusal.code(), refusal.is_temporary())
}

#[tokio::test]
async fn a_refused_recipient_stops_the_message_and_the_next_reaches_only_its_own() {
    let post = Post::new().await;
    let request = Request::new("bo@example.com, no450@example.com, no550@example.com").body("a");
    let error = post.refuses(request, "nobody was sent the message").await;
    for cause in [
        "temporarily refused the recipient no450@example.com: 450",
        "permanently refused the recipient no550@example.com: 550",
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(refusal(&error), (550, false));

    assert_eq!(post.send(note()).await.recipients, [ANN]);
    assert_eq!(post.relay.accepted(), 1);
}

#[tokio::test]
async fn a_refusal_says_whether_it_is_temporary_and_keeps_the_connection() {
    let post = Post::new().await;
    for (request, cause, reply) in [
        (
            note().meta("from", "no553@example.com"),
            "permanently refused the sender",
            (553, false),
        ),
        (
            Request::new("no452@example.com"),
            "temporarily refused the recipient",
            (452, true),
        ),
        (
            Request::new("late451@example.com"),
            "temporarily refused the message: 451",
            (451, true),
        ),
        (
            Request::new("late554@example.com"),
            "permanently refused the message: 554",
            (554, false),
        ),
    ] {
        let error = post.refuses(request, cause).await;
        assert_eq!(refusal(&error), reply);
        assert!(error.is_retry_safe());
    }
    post.send(note()).await;
    assert_eq!(post.relay.accepted(), 1);
}

#[tokio::test]
async fn a_server_that_says_it_is_closing_costs_the_connection() {
    let post = Post::new().await;
    let error = post
        .put(Request::new("late421@example.com").body("a"))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), refusal(&error)),
        (ErrorKind::Connection, (421, true))
    );
    post.send(note()).await;
    assert_eq!(post.relay.accepted(), 2);
}

#[tokio::test]
async fn a_reply_lost_after_the_final_dot_is_an_unknown_outcome_and_not_repeated() {
    let post = Post::new().await;
    post.relay.cut_after("\r\n.\r\n");
    let error = post
        .put(Request::new(ANN).meta("subject", "no body to use up"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    assert!(!error.is_retry_safe());
    assert_eq!(post.mail().len(), 1);
}

#[tokio::test]
async fn a_cut_within_the_envelope_is_repeated_unseen() {
    let post = Post::new().await;
    for marker in ["MAIL FROM", "RCPT TO"] {
        post.relay.cut_after(marker);
        post.send(note()).await;
    }
    assert_eq!(post.relay.accepted(), 3);
}

#[tokio::test]
async fn a_cut_before_the_data_is_known_to_have_sent_nothing() {
    let post = Post::new().await;
    post.relay.cut_after("DATA\r\n");
    let error = post.put(note()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_retry_safe()),
        (ErrorKind::Connection, true),
        "{error}"
    );
    assert!(post.mail().is_empty());
}

#[tokio::test]
async fn a_cut_within_the_data_is_known_to_have_sent_nothing() {
    // It agrees to everything, and hangs up at the first line of more than sockets can buffer.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("smtp://{}?tls=off", listener.local_addr().unwrap());
    let server = async {
        let mut socket = BufReader::new(listener.accept().await.unwrap().0);
        for reply in ["220 hi", "250 hi", "250 ok", "250 ok", "354 go on"] {
            socket
                .write_all(format!("{reply}\r\n").as_bytes())
                .await
                .unwrap();
            socket.read_line(&mut String::new()).await.unwrap();
        }
    };
    let resource = Resource::new(url).option("from", SHOP).ping_after(None);
    let broker = broker(resource).await.unwrap();
    let request = Request::new(ANN)
        .meta("attachment", "big")
        .body(vec![0; 10 << 20]);
    let error = tokio::join!(broker.put("mail", request), server)
        .0
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.is_retry_safe()),
        (ErrorKind::Connection, true),
        "{error}"
    );
    assert!(error.to_string().contains("within the message"), "{error}");
}

#[tokio::test]
async fn a_put_dropped_while_its_body_is_awaited_sends_nothing_and_is_reset() {
    let post = Post::new().await;
    let (asked, was_asked) = tokio::sync::oneshot::channel();
    let half = stream::once(async {
        asked.send(()).unwrap();
        Ok::<_, Error>(b"half".to_vec())
    });
    let request =
        Request::new("bo@example.com").body(Body::from_stream(half.chain(stream::pending())));
    tokio::select! {
        _ = post.put(request) => panic!("the body has no end"),
        _ = was_asked => {}
    }
    assert_eq!(post.send(note()).await.recipients, [ANN]);
    assert_eq!((post.mail().len(), post.relay.accepted()), (1, 1));
}

#[tokio::test]
async fn a_put_dropped_before_its_reply_leaves_that_reply_to_nobody() {
    let post = Post::new().await;
    post.relay.hold_after("DATA\r\n");
    tokio::select! {
        _ = post.put(Request::new("bo@example.com").body("a")) => panic!("the reply is held"),
        () = post.relay.marker_seen() => post.relay.release(),
    }
    assert_eq!(post.send(note()).await.recipients, [ANN]);
    assert_eq!((post.mail().len(), post.relay.accepted()), (1, 2));
}

#[tokio::test]
async fn a_scope_sends_at_once_and_goes_on_after_a_refusal() {
    let post = Post::new().await;
    let mut scope = post.broker.scope().on_failure(OnFailure::Keep);
    scope
        .put("mail", Request::new("bo@example.com, no550@example.com"))
        .await
        .unwrap_err();
    scope.put("mail", note()).await.unwrap();
    assert_eq!(post.mail()[0].recipients, [ANN]);
    scope.commit().await.unwrap();

    let mut strict = post.broker.scope().require_transactions();
    let error = strict.put("mail", note()).await.unwrap_err();
    assert!(error.to_string().contains("transaction"), "{error}");
    assert_eq!(post.mail().len(), 1);
}

#[tokio::test]
async fn a_ping_is_noop_and_a_disconnect_is_quit() {
    let post = Post::new().await;
    let checked = post.broker.check("mail").await.unwrap();
    assert!(checked.server_version.unwrap().starts_with("Python SMTP"));
    post.broker.remove("mail").await.unwrap();
    eventually("it is closed", async || post.relay.open() == 0).await;

    let mut commands = post.server.commands();
    commands.dedup();
    assert_eq!(commands, ["NOOP", "QUIT"]);
}

#[cfg(all(feature = "flow", feature = "sqlite"))]
#[tokio::test]
async fn a_flow_tries_a_temporary_refusal_again_and_a_permanent_one_not() {
    use tollgate::flow::{Destination, Flow, Source};
    use tollgate::{Broker, smtp::Smtp, sqlite::Sqlite};

    let mut round_trips = Vec::new();
    for code in [550, 450] {
        let post = Post::new().await;
        let url = format!("smtp://127.0.0.1:{}?tls=off", post.relay.port());
        let broker = Broker::builder()
            .adapter(Smtp::default())
            .adapter(Sqlite::default());
        let broker = broker.resource("mail", Resource::new(url).option("from", SHOP).max(1));
        let broker = broker
            .resource("db", Resource::new("sqlite::memory:"))
            .start()
            .await
            .unwrap();
        let to = Destination::new("mail", format!("no{code}@example.com"));
        let flow = Flow::new("notify", Source::new("db", "select 1 as id"), to).attempts(3);
        let error = flow.run(&broker).await.unwrap_err();
        assert!(error.to_string().contains(&format!("no{code}@")), "{error}");
        round_trips.push(post.relay.round_trips());
    }
    // Each further try names the sender and the recipient.
    assert!(round_trips[1] >= round_trips[0] + 4, "{round_trips:?}");
}
