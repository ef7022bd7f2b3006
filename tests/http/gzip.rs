//! Compressed replies.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::io::AsyncWriteExt;
use tollgate::http::http;
use tollgate::{ErrorKind, Record, Request};
use tollgate_test_support::tcp::Listener;

use crate::{Site, head, meta, refused};

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// Answers every request with `body`, in chunks of `size`.
async fn serving(status: u16, body: Vec<u8>, size: usize) -> Listener {
    let mut reply = format!(
        "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Encoding: GZIP\r\n\
         Transfer-Encoding: chunked\r\n\r\n"
    )
    .into_bytes();
    for chunk in body.chunks(size).chain([&[][..]]) {
        reply.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    Listener::start(move |mut peer, _| {
        let reply = reply.clone();
        async move {
            loop {
                head(&mut peer).await?;
                peer.write_all(&reply).await?;
            }
        }
    })
    .await
}

#[tokio::test]
async fn gzip_is_decoded_however_it_is_cut_unless_the_caller_wants_it_raw() {
    let body = [gzip(br#"{"id""#), gzip(b":7}")].concat();
    for size in [1, 7, 1000] {
        let server = serving(200, body.clone(), size).await;
        let site = Site::on(server.port()).await;
        let reply = site.get("").await.unwrap();
        assert_eq!(meta(&reply, "content-encoding"), None);
        assert_eq!(
            reply.records().await.unwrap(),
            [Record::new().with("id", 7)]
        );
        let raw = site.get(Request::new("").meta("reply", "raw")).await;
        assert_eq!(raw.unwrap().bytes().await.unwrap(), body);
        let mut lease = site.pool.lease().await.unwrap();
        let response = lease.send(http::Request::get("/").body("").unwrap()).await;
        assert_eq!(response.unwrap().body(), br#"{"id":7}"#);
        assert_eq!(server.accepted(), 1);
    }
}

#[tokio::test]
async fn gzip_that_is_cut_short_or_damaged_is_an_error_and_a_failure_s_is_quoted() {
    let whole = gzip(br#"{"id":7}"#);
    let mut damaged = whole.clone();
    damaged[whole.len() - 6] ^= 1;
    let cut = |length: usize| whole[..length].to_vec();
    for body in [
        cut(4),
        cut(14),
        cut(whole.len() - 1),
        damaged,
        b"plain text".to_vec(),
    ] {
        let server = serving(200, body, 1000).await;
        let site = Site::on(server.port()).await;
        refused(
            site.get("").await,
            ErrorKind::Request,
            "its gzip is damaged",
        );
    }
    let server = serving(400, whole, 1000).await;
    let site = Site::on(server.port()).await;
    refused(site.get("").await, ErrorKind::Request, r#"{"id":7}"#);
}

#[tokio::test]
async fn what_gzip_expands_to_streams_in_small_pieces_and_counts_against_max_reply() {
    let text = Vec::from_iter((0..3_000_000_u32).map(|at| (at / 9973) as u8));
    let server = serving(200, gzip(&text), 5000).await;
    let site = Site::at(format!(
        "http://127.0.0.1:{}?max_reply=100000",
        server.port()
    ))
    .await;
    let items = site.items(Request::new("").meta("reply", "bytes")).await;
    let pieces = Vec::from_iter(items.into_iter().map(|item| item.into_bytes().unwrap()));
    assert!(pieces.iter().all(|piece| piece.len() <= 128 << 10));
    assert!(pieces.concat() == text);
    refused(site.put("").await, ErrorKind::Request, "`max_reply`");
}
