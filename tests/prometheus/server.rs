//! Starting, stopping and clients that misbehave.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tollgate::ErrorKind;
use tollgate::metrics::{NoopRecorder, set_global_recorder};
use tollgate::prometheus::serve;

use crate::fixture::{fetch, is_alone};

async fn assert_serves(address: SocketAddr) {
    let (head, _) = fetch(address, "GET /metrics?any=query").await;
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    assert!(head.contains("text/plain; version=0.0.4"), "{head}");
}

async fn assert_cut_off(client: &mut TcpStream, within_seconds: u64) {
    let read = timeout(Duration::from_secs(within_seconds), client.read_u8()).await;
    assert!(matches!(read, Ok(Err(_))), "{read:?}");
}

#[tokio::test]
async fn a_taken_address_is_named_and_installs_no_recorder() {
    if is_alone("server::a_taken_address_is_named_and_installs_no_recorder") {
        let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = taken.local_addr().unwrap();
        let error = serve(address).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        let text = error.to_string();
        assert!(text.contains(&address.to_string()), "{text}");
        assert!(text.contains("in use"), "{text}");
        assert!(set_global_recorder(NoopRecorder).is_ok());
    }
}

#[tokio::test]
async fn another_recorder_is_named_as_the_cause_every_time() {
    if is_alone("server::another_recorder_is_named_as_the_cause_every_time") {
        set_global_recorder(NoopRecorder).unwrap();
        for _ in 0..2 {
            let error = serve("127.0.0.1:0").await.unwrap_err().to_string();
            assert!(error.contains("another `metrics` recorder"), "{error}");
        }
    }
}

#[tokio::test]
async fn stopping_frees_the_address_and_cuts_clients_off() {
    // A process that another test is starting would share the socket for a moment.
    if is_alone("server::stopping_frees_the_address_and_cuts_clients_off") {
        let server = serve("127.0.0.1:0").await.unwrap();
        let address = server.address();
        let mut mute = TcpStream::connect(address).await.unwrap();
        assert_serves(address).await;
        server.stop().await;
        assert_serves(serve(address).await.unwrap().address()).await;
        assert_cut_off(&mut mute, 5).await;
    }
}

#[tokio::test]
async fn a_server_outlives_its_handle() {
    let address = serve("127.0.0.1:0").await.unwrap().address();
    assert_serves(address).await;
}

#[tokio::test]
async fn mute_clients_cannot_keep_a_scrape_out() {
    let server = serve("127.0.0.1:0").await.unwrap();
    let mut mute = Vec::new();
    for _ in 0..80 {
        mute.push(TcpStream::connect(server.address()).await.unwrap());
    }
    assert_serves(server.address()).await;
    assert_cut_off(&mut mute[0], 5).await;
}

#[tokio::test]
async fn a_client_that_never_finishes_its_request_is_cut_off() {
    let server = serve("127.0.0.1:0").await.unwrap();
    let mut slow = TcpStream::connect(server.address()).await.unwrap();
    slow.write_all(b"GET /metrics HTTP/1.1\r\n").await.unwrap();
    assert_cut_off(&mut slow, 30).await;
}

#[tokio::test]
async fn a_wrong_path_or_method_is_told_the_right_one() {
    let server = serve("127.0.0.1:0").await.unwrap();
    let (head, body) = fetch(server.address(), "GET /").await;
    assert!(head.starts_with("HTTP/1.1 404") && body.contains("/metrics"));
    let (head, _) = fetch(server.address(), "POST /metrics").await;
    assert!(head.starts_with("HTTP/1.1 405") && head.contains("allow: GET, HEAD"));
}

#[tokio::test]
async fn a_head_that_is_too_long_is_told_so() {
    let server = serve("127.0.0.1:0").await.unwrap();
    for length in [17_000, 100_000, 20 << 20] {
        let mut client = TcpStream::connect(server.address()).await.unwrap();
        let head = format!("GET /metrics HTTP/1.1\r\na: {}\r\n\r\n", "a".repeat(length));
        client.write_all(head.as_bytes()).await.unwrap();
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
    }
}
