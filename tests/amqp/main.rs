//! The AMQP adapter against one real RabbitMQ. Each test has queues of its own.

mod conformance;
mod connecting;
#[cfg(all(feature = "file", feature = "http"))]
mod destinations;
mod faults;
mod gets;
mod leases;
mod puts;
mod queue_kinds;
mod scopes;
#[cfg(feature = "sqlite")]
mod tables;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, ExchangeKind};
use tollgate::amqp::Amqp;
use tollgate::{Broker, Error, ErrorKind, Item, Message, Pool, Reply, Request, Resource};
use tollgate_test_support::amqp::AmqpServer;
use tollgate_test_support::{Relay, eventually};

static SERVER: LazyLock<&AmqpServer> = LazyLock::new(AmqpServer::shared);

/// How `basic.ack` begins on the wire: its frame's size, class and method.
const ACK: [u8; 8] = [0, 0, 0, 13, 0, 60, 0, 80];
/// The same of `basic.nack`.
const NACK: [u8; 8] = [0, 0, 0, 13, 0, 60, 0, 120];

/// A broker whose resource `mq` has one connection through a relay, a queue, and another client
/// that sees what the server holds.
struct Rig {
    broker: Broker,
    pool: Pool<Amqp>,
    relay: Relay,
    queue: String,
    other: Channel,
}

impl Rig {
    async fn new() -> Self {
        Self::with(Resource::new).await
    }

    /// `resource` is given the relay's URL.
    async fn with(resource: impl FnOnce(String) -> Resource) -> Self {
        let relay = Relay::start(SERVER.port()).await;
        let url = format!("amqp://127.0.0.1:{}", relay.port());
        let broker = broker(resource(url).max(1)).await;
        let mut rig = Self {
            pool: broker.pool("mq").await.unwrap(),
            broker,
            relay,
            queue: String::new(),
            other: other_client(&SERVER.url()).await,
        };
        rig.queue = rig.declare(&[]).await;
        rig
    }

    /// A new durable queue with these arguments.
    async fn declare(&self, arguments: &[(&str, AMQPValue)]) -> String {
        let name = fresh_name();
        let options = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let declared = (self.other).queue_declare(name.as_str().into(), options, table(arguments));
        declared.await.unwrap();
        name
    }

    /// A new exchange that sends the key `known` to the queue.
    async fn exchange(&self) -> String {
        let name = fresh_name();
        let (options, none) = Default::default();
        let exchange = || name.as_str().into();
        let declared =
            (self.other).exchange_declare(exchange(), ExchangeKind::Direct, options, none);
        declared.await.unwrap();
        let (queue, (options, none)) = (self.queue.as_str().into(), Default::default());
        let bound = (self.other).queue_bind(queue, exchange(), "known".into(), options, none);
        bound.await.unwrap();
        name
    }

    fn request(&self) -> Request {
        Request::new(self.queue.clone())
    }

    /// Has the other client publish to the queue.
    async fn publish(&self, bodies: &[impl AsRef<str>]) {
        for body in bodies {
            self.publish_with(body.as_ref(), Default::default()).await;
        }
        assert!(self.other.wait_for_confirms().await.unwrap().is_empty());
    }

    async fn publish_with(&self, body: &str, properties: BasicProperties) {
        let (queue, options) = (self.queue.as_str().into(), Default::default());
        let sent =
            (self.other).basic_publish("".into(), queue, options, body.as_bytes(), properties);
        sent.await.unwrap();
    }

    async fn look(&self, queue: &str) -> lapin::Queue {
        let options = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let found = (self.other).queue_declare(queue.into(), options, FieldTable::default());
        found.await.unwrap()
    }

    /// How many messages the queue has that nobody holds. The question overtakes a requeue that
    /// the queue has yet to handle, so after one use [`until_ready`](Self::until_ready).
    async fn ready(&self) -> u32 {
        self.look(&self.queue).await.message_count()
    }

    async fn until_ready(&self, count: u32) {
        let what = format!("{count} messages are ready");
        eventually(&what, async || self.ready().await == count).await;
    }

    async fn until_waiting(&self) {
        let waits = async || self.look(&self.queue).await.consumer_count() == 1;
        eventually("the get waits", waits).await;
    }

    /// Has the other client take one message.
    async fn take(&self, queue: &str) -> Option<lapin::message::Delivery> {
        let got = (self.other).basic_get(queue.into(), BasicGetOptions { no_ack: true });
        got.await.unwrap().map(|got| got.delivery)
    }

    async fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.take(queue).await {
            bodies.push(String::from_utf8(delivery.data).unwrap());
        }
        bodies
    }

    /// What the queue has once our connection is closed, so whatever was not acknowledged.
    async fn left(&self) -> Vec<String> {
        self.broker.remove("mq").await.unwrap();
        eventually("it is closed", async || self.relay.open() == 0).await;
        self.drain(&self.queue).await
    }

    async fn get(&self, request: Request) -> Vec<Message> {
        messages(self.broker.get("mq", request).await.unwrap()).await
    }

    async fn put(&self, request: Request) -> u64 {
        let reply = self.broker.put("mq", request).await.unwrap();
        reply.rows_affected().unwrap()
    }

    async fn failed_get(&self, request: impl Into<Request>) -> Error {
        self.broker.get("mq", request).await.unwrap_err()
    }

    async fn failed_put(&self, request: Request) -> Error {
        self.broker.put("mq", request).await.unwrap_err()
    }

    /// Proves that the first connection still serves a put and a get.
    async fn assert_connection_kept(&self) {
        let queue = self.declare(&[]).await;
        self.put(Request::new(queue.clone()).body("again")).await;
        assert_eq!(bodies(&self.get(queue.into()).await), ["again"]);
        assert_eq!(self.relay.accepted(), 1);
    }
}

async fn broker(resource: Resource) -> Broker {
    let builder = Broker::builder().adapter(Amqp::default());
    #[cfg(feature = "sqlite")]
    let builder = builder.adapter(tollgate::sqlite::Sqlite::default());
    #[cfg(all(feature = "file", feature = "http"))]
    let builder = builder
        .adapter(tollgate::file::File::default())
        .adapter(tollgate::http::Http::default());
    builder.resource("mq", resource).start().await.unwrap()
}

async fn other_client(url: &str) -> Channel {
    let client = lapin::Connection::connect(url, Default::default()).await;
    let channel = client.unwrap().create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    channel
}

fn fresh_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("name-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn table(fields: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert((*name).into(), value.clone());
    }
    table
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn items(bodies: &[impl AsRef<str>]) -> Vec<Item> {
    let messages = bodies.iter().map(|body| Message::new(body.as_ref()));
    messages.map(Item::from).collect()
}

async fn messages(mut reply: Reply) -> Vec<Message> {
    let mut messages = Vec::new();
    while let Some(item) = reply.next().await {
        match item.unwrap() {
            Item::Message(message) => messages.push(message),
            other => panic!("not a message: {other:?}"),
        }
    }
    messages
}

fn bodies(messages: &[Message]) -> Vec<&str> {
    let bodies = messages.iter().map(|one| str::from_utf8(&one.body));
    bodies.map(Result::unwrap).collect()
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected [{kind}] with {words:?}, got {error:?}"
    );
}
