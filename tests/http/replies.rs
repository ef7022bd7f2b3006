//! What comes back.

use tokio::io::AsyncWriteExt;
use tollgate::{ErrorKind, Item, Record, Request, Value};
use tollgate_test_support::nginx::Nginx;
use tollgate_test_support::tcp::Listener;

use crate::{Site, answering, head, meta, refused};

fn ids(ids: &[i64]) -> Vec<Record> {
    ids.iter().map(|id| Record::new().with("id", *id)).collect()
}

#[tokio::test]
async fn the_status_and_the_headers_are_the_metadata() {
    let headers = "add_header Set-Cookie a=1; add_header Set-Cookie b=2;
        add_header Vary A; add_header Vary B; add_header Status other;";
    let server = Nginx::builder().config(headers).start();
    server.write("file", "hello");
    let site = Site::at(server.url()).await;
    let reply = site.get("file").await.unwrap();
    assert_eq!(meta(&reply, "status"), Some("200"));
    assert_eq!(meta(&reply, "set-cookie"), Some("a=1\nb=2"));
    assert_eq!(meta(&reply, "vary"), Some("A, B"));

    let known = Request::new("file").meta("If-None-Match", meta(&reply, "etag").unwrap());
    assert_eq!(meta(&site.get(known).await.unwrap(), "status"), Some("304"));
    let reply = site
        .get(Request::new("file").meta("method", "HEAD"))
        .await
        .unwrap();
    assert_eq!(meta(&reply, "content-length"), Some("5"));
    assert_eq!(reply.bytes().await.unwrap(), b"");
}

#[tokio::test]
async fn a_json_reply_is_its_exact_bytes_and_also_a_record() {
    let server = Nginx::start();
    let text = "{ \"n\": 12345678901234567890.123456789 }\n";
    server.write("one.json", text);
    server.write("many.jsonl", "{\"id\":1}\r\n\n{\"id\":2}");
    let site = Site::at(server.url()).await;
    assert_eq!(site.text("one.json").await, text);
    let records = site.get("one.json").await.unwrap().records().await.unwrap();
    let number = Value::Decimal("12345678901234567890.123456789".into());
    assert_eq!(records, [Record::new().with("n", number)]);
    let lines = site.get("many.jsonl").await.unwrap().records().await;
    assert_eq!(lines.unwrap(), ids(&[1, 2]));
    let raw = site
        .items(Request::new("one.json").meta("reply", "bytes"))
        .await;
    assert_eq!(raw, [Item::Bytes(text.into())]);
}

#[tokio::test]
async fn an_array_becomes_records_on_request() {
    let server = Nginx::start();
    let site = Site::at(server.url()).await;
    let records = |name| site.get(Request::new(name).meta("reply", "records"));
    for (name, text, expected) in [
        ("a.json", r#"[{"id":1}, {"id":2}]"#, &[1, 2][..]),
        ("untyped", "\u{feff}{\"id\":1}", &[1]),
        ("b.jsonl", "{\"id\":1}\n{\"id\":2}\n", &[1, 2]),
        ("empty", "", &[]),
    ] {
        server.write(name, text);
        assert_eq!(
            records(name).await.unwrap().records().await.unwrap(),
            ids(expected)
        );
    }
    for (name, text, words) in [
        ("c.json", "[1]", "neither an object nor an array of them"),
        ("page", "<html>", "not valid JSON"),
        ("d.jsonl", "{}\n[]\n", "not an object"),
    ] {
        server.write(name, text);
        refused(records(name).await, ErrorKind::Request, words);
    }
}

#[tokio::test]
async fn a_get_streams_and_one_that_is_dropped_costs_only_its_connection() {
    let server = Listener::start(|mut peer, number| async move {
        head(&mut peer).await?;
        peer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        if number > 1 {
            return peer.write_all(b"second").await;
        }
        loop {
            peer.write_all(&[b'x'; 10_000]).await?;
        }
    })
    .await;
    let site = Site::on(server.port()).await;
    let mut endless = site.get("").await.unwrap();
    for _ in 0..100 {
        assert!(matches!(endless.next().await, Some(Ok(Item::Bytes(_)))));
    }
    drop(endless);
    assert_eq!(site.text("").await, "second");
}

#[tokio::test]
async fn what_must_be_in_memory_has_a_limit() {
    let body = format!("\"{}\"", "x".repeat(99));
    let announced = "Content-Length: 101\r\n";
    for (kind, length) in [("json", announced), ("json", ""), ("x-ndjson", "")] {
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/{kind}\r\n{length}\r\n"
        );
        let server = answering(head + &body).await;
        let site = Site::at(format!("http://127.0.0.1:{}?max_reply=100", server.port())).await;
        let words = "more than 100 bytes (`max_reply`)";
        let error = refused(site.put("").await, ErrorKind::Request, words);
        assert!(!error.is_retry_safe() && error.to_string().contains("answered 200 OK"));
        match kind {
            "json" => assert_eq!(site.items("").await, [Item::Bytes(body.clone().into())]),
            _ => drop(refused(site.get("").await, ErrorKind::Request, words)),
        }
        let site = Site::at(format!("http://127.0.0.1:{}?max_reply=101", server.port())).await;
        assert_eq!(
            site.put("").await.unwrap().bytes().await.unwrap(),
            body.as_bytes()
        );
    }
}

#[tokio::test]
async fn a_folded_header_comes_as_one_line() {
    let reply = "HTTP/1.1 200 OK\r\nX-Note: one\r\n\ttwo\r\nContent-Length: 0\r\n\r\n";
    let server = answering(reply).await;
    let site = Site::on(server.port()).await;
    let reply = site.put("").await.unwrap();
    assert_eq!(meta(&reply, "x-note"), Some("one two"));
}

#[tokio::test]
async fn a_reply_with_too_many_headers_is_not_called_a_failed_connection() {
    let headers = "Set-Cookie: a=1\r\n".repeat(101);
    let server = answering(format!("HTTP/1.1 200 OK\r\n{headers}\r\n")).await;
    let site = Site::on(server.port()).await;
    let words = "more than 100 headers";
    refused(site.get("").await, ErrorKind::Request, words);
    refused(site.put("").await, ErrorKind::OutcomeUnknown, words);
}

#[tokio::test]
async fn a_small_reply_that_would_be_a_huge_record_is_refused() {
    let body = format!(r#"[{{"id":1}},{{"v":[{}0]}}]"#, "0,".repeat(2_200_000));
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
    let server = crate::answering(head + &body).await;
    let site = Site::on(server.port()).await;
    let request = Request::new("").meta("reply", "records");
    let records = async { site.get(request).await?.records().await };
    refused(records.await, ErrorKind::Request, "larger than 64 MiB");
}
