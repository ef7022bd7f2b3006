//! The Redis adapter against real servers.

mod changes;
mod clean;
mod conformance;
mod connecting;
mod faults;
mod leases;
mod outages;
mod pooling;
mod proxy;
mod read_only;
mod requests;
mod sharing;
mod tls;

use std::time::Duration;

use tollgate::redis::Redis;
use tollgate::{Broker, Error, Pool, Record, Request, Resource, Value};
use tollgate_test_support::Relay;
use tollgate_test_support::redis::RedisServer;

/// For a deadline that a test means to run into, yet that a healthy exchange meets under load.
const SHORT: Duration = Duration::from_secs(1);

/// A broker with one resource, named `cache`.
struct Cache {
    broker: Broker,
    pool: Pool<Redis>,
}

impl Cache {
    async fn new(resource: Resource) -> Self {
        let builder = Broker::builder().adapter(Redis::default());
        let broker = builder.resource("cache", resource).start().await.unwrap();
        let pool = broker.pool("cache").await.unwrap();
        Self { broker, pool }
    }

    /// With one connection, so each caller gets what the last one left.
    async fn single(url: impl Into<String>) -> Self {
        Self::new(Resource::new(url).max(1)).await
    }

    async fn bytes(&self, request: impl Into<Request>) -> Vec<u8> {
        let reply = self.broker.get("cache", request).await.unwrap();
        reply.bytes().await.unwrap()
    }

    async fn text(&self, request: impl Into<Request>) -> String {
        String::from_utf8(self.bytes(request).await).unwrap()
    }

    async fn records(&self, request: impl Into<Request>) -> Vec<Record> {
        let reply = self.broker.get("cache", request).await.unwrap();
        reply.records().await.unwrap()
    }

    async fn values(&self, request: impl Into<Request>) -> Vec<Value> {
        let records = self.records(request).await;
        let value = |record: &Record| record.get("value").unwrap().clone();
        records.iter().map(value).collect()
    }

    async fn put(&self, request: impl Into<Request>) {
        self.broker.put("cache", request).await.unwrap();
    }

    async fn failed_get(&self, request: impl Into<Request>) -> Error {
        self.broker.get("cache", request).await.unwrap_err()
    }

    async fn failed_put(&self, request: impl Into<Request>) -> Error {
        self.broker.put("cache", request).await.unwrap_err()
    }

    /// The server's number for the connection that serves the next request.
    async fn id(&self) -> i64 {
        self.values("CLIENT ID").await[0].as_i64().unwrap()
    }
}

/// A server, a relay to it, and the relay's URL.
async fn relayed() -> (RedisServer, Relay, String) {
    let server = RedisServer::start();
    let relay = Relay::start(server.port()).await;
    let url = format!("redis://127.0.0.1:{}", relay.port());
    (server, relay, url)
}

/// The error of a first connect to `url`.
async fn failed_connect(url: impl Into<String>) -> Error {
    Cache::single(url).await.pool.ready().await.unwrap_err()
}

/// One field of the server's only client.
#[track_caller]
fn client_field(server: &RedisServer, name: &str) -> String {
    let clients = server.clients();
    assert_eq!(clients.len(), 1, "{clients:?}");
    let mut fields = clients[0]
        .split(' ')
        .filter_map(|field| field.split_once('='));
    fields
        .find(|(field, _)| *field == name)
        .unwrap()
        .1
        .to_owned()
}

/// Everything that an error can show, its sources included.
fn shown(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(|error| format!("{error} {error:?}\n")).collect()
}

#[track_caller]
fn assert_error(error: &Error, kind: tollgate::ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected [{kind}] with {words:?}, got {error:?}"
    );
}
