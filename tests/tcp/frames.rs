//! Messages as frames.

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::mpsc::unbounded_channel;
use tollgate::{Body, Error, ErrorKind, Item, Message, Record, Request};
use tollgate_test_support::tcp::Listener;

use crate::{Line, answering, echo, refused, sink};

#[tokio::test]
async fn each_framing_writes_its_bytes_and_reads_them_back() {
    let (echo, (sink, mut received)) = (echo().await, sink().await);
    for (options, frame) in [
        ("", &b"hi\n"[..]),
        ("delimiter=CRLF", b"hi\r\n"),
        (r"delimiter=\r", b"hi\r"),
        ("delimiter=nul", b"hi\0"),
        ("delimiter=%1C%FF+", b"hi\x1c\xff+"),
        ("framing=length", b"\0\0\0\x02hi"),
        ("framing=length&width=1", b"\x02hi"),
        ("framing=length&width=2&byte_order=little", b"\x02\0hi"),
        ("framing=length&width=8", b"\0\0\0\0\0\0\0\x02hi"),
    ] {
        let line = Line::on(sink.port(), options).await;
        line.put("hi").await.unwrap();
        line.close().await;
        assert_eq!(received.recv().await.unwrap(), frame, "{options}");
        let line = Line::on(echo.port(), options).await;
        for message in ["hi".to_owned(), String::new(), "é".repeat(100)] {
            assert_eq!(line.text(&message[..]).await, message, "{options}");
        }
    }
}

#[tokio::test]
async fn a_put_sends_its_text_each_record_each_message_and_a_run_of_bytes_as_frames() {
    let (server, mut received) = sink().await;
    let line = Line::on(server.port(), "").await;
    let bytes = |text: &str| Item::Bytes(text.into());
    let record = Record::new().with("note", "a\nb");
    let body = vec![
        record.into(),
        Message::new("one\n").into(),
        bytes("tw"),
        bytes("o\r\n"),
    ];
    line.put(Request::new("BEGIN {}").arg(7).body(body))
        .await
        .unwrap();
    line.put(Request::new("").body("three")).await.unwrap();
    line.close().await;
    let all = b"BEGIN 7\n{\"note\":\"a\\nb\"}\none\ntwo\nthree\n";
    assert_eq!(received.recv().await.unwrap(), all);
}

#[tokio::test]
async fn a_json_reply_is_a_record() {
    let server = echo().await;
    let line = Line::on(server.port(), "").await;
    let records = line.get(r#"{"a":{}}"#).await.unwrap().records().await;
    assert_eq!(records.unwrap(), [Record::new().with("a", Record::new())]);
}

#[tokio::test]
async fn text_cannot_become_a_second_message() {
    let (server, mut received) = sink().await;
    for (options, text, words) in [
        ("", "a\nb", "a line break at byte 2"),
        ("", "a\rb", "a line break"),
        ("delimiter=crlf", "a\nb", "a line break"),
        ("delimiter=;", "ab;c", "the delimiter at byte 3"),
        ("delimiter=||", "a|", "the delimiter"),
        ("max_frame=3", "abcd", "more than 3 bytes (`max_frame`)"),
        (
            "framing=length&width=1",
            &"x".repeat(256),
            "more than 255 bytes",
        ),
    ] {
        let line = Line::on(server.port(), options).await;
        refused(line.get(text).await, ErrorKind::Request, words);
        refused(
            line.put(Request::new("{}").arg(text)).await,
            ErrorKind::Request,
            words,
        );
        let error = refused(
            line.put(Request::new("ok").body(text)).await,
            ErrorKind::Request,
            words,
        );
        assert!(error.is_retry_safe());
        drop(line.pool.lease().await.unwrap());
        assert_eq!(line.pool.stats().opened, 1);
        line.close().await;
        assert_eq!(received.recv().await.unwrap(), b"");
    }
}

#[tokio::test]
async fn metadata_is_refused() {
    let server = echo().await;
    let line = Line::on(server.port(), "").await;
    let request = Request::new("a").meta("b", "c");
    refused(line.put(request).await, ErrorKind::Request, "no metadata");
}

#[tokio::test]
async fn a_frame_over_the_limit_is_refused_before_it_ends() {
    let server = answering(|line| match line {
        "long" => "x".repeat(11),
        _ => "x".repeat(10) + "\r\n",
    });
    let server = server.await;
    let line = Line::on(server.port(), "max_frame=10").await;
    let error = refused(
        line.get("long").await,
        ErrorKind::Request,
        "the reply has more than 10",
    );
    assert!(!error.is_retry_safe());
    assert_eq!(line.text("fits").await, "x".repeat(10));
    let endless = Body::from_stream(stream::repeat(Ok::<_, Error>(vec![b'x'; 4])));
    refused(
        line.put(Request::new("").body(endless)).await,
        ErrorKind::Request,
        "more than 10",
    );

    let server = answering(|_| "\u{7f}".repeat(8)).await;
    let line = Line::on(server.port(), "framing=length&width=8").await;
    refused(
        line.get("\n").await,
        ErrorKind::Request,
        "more than 1048576 bytes",
    );
}

#[tokio::test]
async fn a_put_that_fails_late_says_how_many_messages_were_sent() {
    let (server, mut received) = sink().await;
    let line = Line::on(server.port(), "").await;
    let mut body = vec![Item::from(Message::new([b'x'; 40_000])); 3];
    body.push(Message::new("a\nb").into());
    let outcome = line.put(Request::new("").body(body)).await;
    let error = refused(outcome, ErrorKind::Request, "message 4: ");
    assert!(!error.is_retry_safe() && error.to_string().ends_with("already sent: 2"));
    line.close().await;
    assert_eq!(received.recv().await.unwrap().len(), 2 * 40_001);
}

#[tokio::test]
async fn a_slow_body_is_not_held_back_until_its_end() {
    let (tell, mut told) = unbounded_channel();
    let server = Listener::start(move |peer, _| {
        let (tell, mut lines) = (tell.clone(), peer.lines());
        async move {
            while let Some(line) = lines.next_line().await? {
                // The body listens only for the first.
                let _ = tell.send(line);
                lines.get_mut().write_all(b"ok\n").await?;
            }
            Ok(())
        }
    })
    .await;
    let second = stream::once(async move { Message::new(told.recv().await.unwrap()) });
    let body = stream::iter([Message::new("first")]).chain(second);
    let request = Request::new("").body(Body::from_stream(body.map(Ok::<_, Error>)));
    let reply = Line::on(server.port(), "put_reply=true")
        .await
        .put(request)
        .await;
    assert_eq!(reply.unwrap().bytes().await.unwrap(), b"okok");
}

#[tokio::test]
async fn a_put_larger_than_every_buffer_does_not_stall_on_a_server_that_answers() {
    let server = echo().await;
    let message = |byte| Item::from(Message::new(vec![b'a' + byte; 1 << 20]));
    let body = || Request::new("").body((0..20).map(message).collect::<Vec<_>>());

    let reply = Line::on(server.port(), "put_reply=true")
        .await
        .put(body())
        .await
        .unwrap();
    assert_eq!(reply.metadata()["replies_dropped"], "4");
    let replies: Vec<_> = reply.try_collect().await.unwrap();
    assert!(replies.into_iter().eq((0..16).map(message)));

    let line = Line::on(server.port(), "").await;
    line.put(body()).await.unwrap();
    assert_eq!(line.text("own").await, "own");
}

#[tokio::test]
async fn a_lease_reads_a_reply_of_several_lines() {
    let server = answering(|line| format!("{line} 1\n{line} 2\n")).await;
    let resource = crate::resource(server.port(), "");
    let line = Line::of(resource.reset(tollgate::Reset::Dirty)).await;
    for _ in 0..2 {
        let mut lease = line.pool.lease().await.unwrap();
        assert_eq!(lease.request(b"a").await.unwrap(), b"a 1");
        assert_eq!(lease.receive().await.unwrap(), b"a 2");
    }
    assert_eq!(server.accepted(), 1);
}
