use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tollgate_test_support::eventually;

use super::*;

async fn start() -> (Broker, SocketAddr) {
    let broker = open_shop().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes(broker.clone())).into_future());
    (broker, address)
}

/// The status and the body of the answer, as in `200 {"stock":1}`.
async fn call(address: SocketAddr, request: &str, body: &str) -> String {
    let request = format!(
        "{request} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap();
    format!("{status} {body}").trim_end().to_owned()
}

#[tokio::test]
async fn an_item_is_stored_replaced_and_read_back() {
    let (_, address) = start().await;
    assert_eq!(call(address, "GET /items/7", "").await, "404");
    for stock in [40, 39] {
        let item = format!(r#"{{"name":"bolt","stock":{stock}}}"#);
        assert_eq!(call(address, "PUT /items/7", &item).await, "204");
        let read = call(address, "GET /items/7", "").await;
        assert_eq!(read, format!("200 {item}"));
    }
}

#[tokio::test]
async fn a_busy_service_answers_503_and_is_healthy_until_it_stops() {
    let (broker, address) = start().await;
    let shop = broker.pool::<Sqlite>("shop").await.unwrap();
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(shop.lease().await.unwrap());
    }
    assert_eq!(call(address, "GET /items/7", "").await, "503");
    drop(held);
    let is_healthy = async || call(address, "GET /health", "").await == "200";
    eventually("a ping", is_healthy).await;
    assert_eq!(call(address, "GET /items/7", "").await, "404");
    broker.shutdown(Duration::from_secs(30)).await.unwrap();
    assert_ne!(call(address, "GET /health", "").await, "200");
}
