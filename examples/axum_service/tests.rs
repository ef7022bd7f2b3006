use std::net::SocketAddr;

use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tollgate_test_support::postgres::PostgresServer;
use tollgate_test_support::redis::RedisServer;
use tollgate_test_support::{PATIENCE, eventually};

use super::*;

const BOLTS: &str = r#"{"name":"bolt","stock":3}"#;

struct Service {
    address: SocketAddr,
    shop: PgPool,
    database: PostgresServer,
    cache: RedisServer,
    replica: PostgresServer,
}

impl Service {
    async fn start() -> Self {
        let database = PostgresServer::builder()
            .config("log_statement = all")
            .start();
        database.sql("alter role app nosuperuser");
        let (replica, cache) = (database.standby(), RedisServer::start());
        let shop = open_shop(&database.url(), &replica.url(), &cache.url()).await;
        let shop = shop.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, routes) = (
            listener.local_addr().unwrap(),
            routes::all(shop.deadline(PATIENCE)),
        );
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self {
            address,
            shop,
            database,
            cache,
            replica,
        }
    }

    async fn send(&self, request: &str, body: &str) -> TcpStream {
        let request = format!(
            "{request} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    /// The status and the body of the answer, as in `200 {"stock":1}`.
    async fn call(&self, request: &str, body: &str) -> String {
        let (mut stream, mut answer) = (self.send(request, body).await, String::new());
        stream.read_to_string(&mut answer).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap();
        format!("{status} {body}").trim_end().to_owned()
    }
}

#[tokio::test]
async fn a_tenant_reads_sells_and_hears_of_its_own_items_only() {
    let service = Service::start().await;
    let mut changes = BufReader::new(service.send("GET /1/changes", "").await).lines();
    assert_eq!(
        changes.next_line().await.unwrap().unwrap(),
        "HTTP/1.1 200 OK"
    );
    assert_eq!(service.call("PUT /2/items/8", BOLTS).await, "204");
    assert_eq!(service.call("PUT /1/items/7", BOLTS).await, "204");
    assert_eq!(
        service.call("GET /1/items/7", "").await,
        format!("200 {BOLTS}")
    );
    assert_eq!(service.call("GET /2/items/7", "").await, "404");
    let mut line = String::new();
    while !line.starts_with("data:") {
        line = changes.next_line().await.unwrap().unwrap();
    }
    assert_eq!(line, "data: 7");

    let mut sales = join_all((0..5).map(|_| service.call("POST /1/items/7/sales", ""))).await;
    sales.sort();
    assert_eq!(sales, ["204", "204", "204", "409", "409"]);
    assert_eq!(
        service
            .database
            .sql("select stock from item order by tenant"),
        "0\n3"
    );
}

#[tokio::test]
async fn the_total_comes_from_a_replica_with_or_without_the_cache() {
    let mut service = Service::start().await;
    assert_eq!(service.call("PUT /1/items/7", BOLTS).await, "204");
    eventually("a replica's total is cached", async || {
        service.cache.cli(&["FLUSHALL"]);
        service.call("GET /1/stock", "").await == "200 3"
            && service.cache.cli(&["GET", "stock:1"]) == "3"
            && service.replica.log().contains("sum(stock)")
    })
    .await;
    service.cache.stop();
    assert_eq!(service.call("GET /1/stock", "").await, "200 3");
    assert_eq!(service.call("GET /2/stock", "").await, "200 0");
}

#[tokio::test]
async fn it_is_ready_while_busy_and_not_without_its_database() {
    let mut service = Service::start().await;
    eventually("it is ready", async || {
        service.call("GET /ready", "").await == "200"
    })
    .await;
    let held = join_all((0..8).map(|_| service.shop.native().lease().into_future())).await;
    assert_eq!(service.call("GET /ready", "").await, "200");
    drop(held);
    service.database.stop();
    eventually("it is not", async || {
        service.call("GET /ready", "").await == "503"
    })
    .await;
}

#[tokio::test]
async fn a_role_that_would_see_every_tenant_is_refused() {
    let (database, cache) = (PostgresServer::start(), RedisServer::start());
    let error = open_shop(&database.url(), "", &cache.url())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("row-level security"), "{error}");
}
