//! Beside a buffered socket, both speaking Redis's inline protocol.

use std::hint::black_box;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tollgate::tcp::Tcp;
use tollgate::{Request, Resource};
use tollgate_test_support::redis::RedisServer;

use crate::harness::{Bench, broker, drain};

async fn ask(socket: &mut BufReader<TcpStream>, line: &str) {
    socket.write_all(line.as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    socket.read_until(b'\n', &mut reply).await.unwrap();
    black_box(reply);
}

pub async fn run(bench: &Bench<'_>) {
    let server = RedisServer::start();
    let url = format!("tcp://127.0.0.1:{}?put_reply=true", server.port());
    let broker = broker(Tcp::default(), Resource::new(url)).await;
    let socket = TcpStream::connect(("127.0.0.1", server.port()));
    let socket = socket.await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut bare = BufReader::new(socket);

    let value = "x".repeat(100);
    let bare_put = async || ask(&mut bare, &format!("SET key {value}\n")).await;
    let put = async || {
        let request = Request::new("SET key {}").arg(&value);
        drain(broker.put("tcp", request).await).await;
    };
    bench.compare("put 100 B", bare_put, put).await;

    let bare_get = async || ask(&mut bare, "STRLEN key\n").await;
    let get = async || {
        drain(broker.get("tcp", Request::new("STRLEN key")).await).await;
    };
    bench.compare("get", bare_get, get).await;
}
