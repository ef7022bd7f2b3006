//! Beside hyper's own connection, with its task spawned as its documentation shows.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::Pin;

use http::Method;
use hyper::body::Body;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tollgate::http::Http;
use tollgate::{Request, Resource};
use tollgate_test_support::nginx::Nginx;

use crate::harness::{Bench, broker, drain};

async fn send(sender: &mut SendRequest<String>, method: Method, path: &str, body: String) {
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header("host", "127.0.0.1").body(body).unwrap();
    sender.ready().await.unwrap();
    let response = sender.send_request(request).await.unwrap();
    assert!(response.status().is_success());
    let mut body = response.into_body();
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        black_box(frame.unwrap());
    }
}

pub async fn run(bench: &Bench<'_>) {
    let server = Nginx::builder().config("access_log off;").start();
    let broker = broker(Http::default(), Resource::new(server.url())).await;
    let socket = TcpStream::connect(("127.0.0.1", server.port()));
    let socket = socket.await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (mut bare, connection) = http1::handshake(TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);

    for (size, value) in [("100 B", "x".repeat(100)), ("64 KiB", "x".repeat(64 << 10))] {
        let bare_put = async || send(&mut bare, Method::PUT, "/file", value.clone()).await;
        let put = async || {
            let request = Request::new("file").meta("method", "PUT");
            drain(broker.put("http", request.body(value.clone())).await).await;
        };
        bench.compare(&format!("put {size}"), bare_put, put).await;

        let bare_get = async || send(&mut bare, Method::GET, "/file", String::new()).await;
        let get = async || {
            drain(broker.get("http", Request::new("file")).await).await;
        };
        bench.compare(&format!("get {size}"), bare_get, get).await;
    }
}
