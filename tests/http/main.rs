//! The HTTP adapter against nginx, and against listeners that misbehave as a test tells them.

mod bodies;
mod conformance;
mod connecting;
mod faults;
mod gzip;
mod pages;
mod paths;
mod replies;
mod statuses;

use std::io;

use futures_util::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tollgate::http::Http;
use tollgate::{Broker, Error, ErrorKind, Item, Pool, Reply, Request, Resource};
use tollgate_test_support::nginx::{Nginx, NginxBuilder};
use tollgate_test_support::tcp::{Listener, Peer};

/// A broker with one resource, named `site`. It has one connection, so each caller gets what the
/// last one left, and it sends no ping unasked.
struct Site {
    broker: Broker,
    pool: Pool<Http>,
}

impl Site {
    async fn of(resource: Resource) -> Self {
        let builder = Broker::builder().adapter(Http::default());
        let builder = builder.resource("site", resource.max(1).ping_after(None));
        let broker = builder.start().await.unwrap();
        let pool = broker.pool("site").await.unwrap();
        Self { broker, pool }
    }

    async fn at(url: impl Into<String>) -> Self {
        Self::of(Resource::new(url)).await
    }

    async fn on(port: u16) -> Self {
        Self::at(format!("http://127.0.0.1:{port}")).await
    }

    async fn get(&self, request: impl Into<Request>) -> tollgate::Result<Reply> {
        self.broker.get("site", request).await
    }

    async fn put(&self, request: impl Into<Request>) -> tollgate::Result<Reply> {
        self.broker.put("site", request).await
    }

    async fn text(&self, request: impl Into<Request>) -> String {
        let bytes = self.get(request).await.unwrap().bytes().await;
        String::from_utf8(bytes.unwrap()).unwrap()
    }

    async fn items(&self, request: impl Into<Request>) -> Vec<Item> {
        let reply = self.get(request).await.unwrap();
        reply.try_collect().await.unwrap()
    }

    async fn assert_connection_kept(&self) {
        let _lease = self.pool.lease().await.unwrap();
        assert_eq!(self.pool.stats().opened, 1);
    }
}

/// A server whose replies say what it saw of each request, in headers that begin `x-`.
fn telling() -> NginxBuilder {
    Nginx::builder().config(
        "add_header x-connection $connection always;
         add_header x-type $http_content_type always;
         add_header x-length $http_content_length always;
         add_header x-coding $http_transfer_encoding always;",
    )
}

fn meta<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
    reply.metadata().get(name).map(String::as_str)
}

/// A WebDAV upload.
fn store(name: &'static str) -> Request {
    Request::new(name).meta("method", "put")
}

/// The head of the next request.
async fn head(peer: &mut Peer) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if peer.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

/// Answers the head of a connection's first request with `reply`, and sends nothing more.
async fn answering(reply: impl Into<String>) -> Listener {
    let reply = reply.into();
    Listener::start(move |mut peer, _| {
        let reply = reply.clone();
        async move {
            head(&mut peer).await?;
            peer.write_all(reply.as_bytes()).await?;
            peer.shutdown().await?;
            tokio::io::copy(&mut peer, &mut tokio::io::sink()).await?;
            Ok(())
        }
    })
    .await
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.expect_err(words);
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected [{kind}] with {words:?}, got {error:?}"
    );
    error
}
