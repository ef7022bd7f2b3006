//! Beside a `lapin` channel with confirms. The queue is durable and the messages persistent.

use std::hint::black_box;

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use lapin::{BasicProperties, Channel};
use tollgate::amqp::Amqp;
use tollgate::{Item, Message, Request, Resource};
use tollgate_test_support::amqp::AmqpServer;

use crate::harness::{Bench, broker, drain};

const QUEUE: &str = "bench";
const BODY: [u8; 100] = [7; 100];

pub async fn run(bench: &Bench<'_>) {
    let server = AmqpServer::start();
    let broker = broker(Amqp::default(), Resource::new(server.url())).await;
    let pool = broker.pool::<Amqp>("amqp").await.unwrap();
    let mut lease = pool.lease().await.unwrap();
    lease.declare_queue(QUEUE).await.unwrap();
    drop(lease);
    let client = lapin::Connection::connect(&server.url(), Default::default()).await;
    let bare = client.unwrap().create_channel().await.unwrap();
    bare.confirm_select(Default::default()).await.unwrap();
    let purge = async || {
        let purged = bare.queue_purge(QUEUE.into(), Default::default());
        purged.await.unwrap();
    };

    for count in [1, 100] {
        let put = async || {
            let messages = vec![Item::from(Message::new(BODY)); count];
            drain(broker.put("amqp", Request::new(QUEUE).body(messages)).await).await;
        };
        let (name, empty) = (format!("put {count} × 100 B"), async |_| purge().await);
        let bare_put = async || publish(&bare, count).await;
        bench.compare_prepared(&name, empty, bare_put, put).await;

        let fill = async |requests: usize| {
            purge().await;
            publish(&bare, requests * count).await;
        };
        let get = async || {
            let reply = broker.get("amqp", Request::new(QUEUE).batch(count)).await;
            assert_eq!(drain(reply).await, count);
        };
        let (name, bare_get) = (format!("get {count} × 100 B"), async || {
            take(&bare, count).await
        });
        bench.compare_prepared(&name, fill, bare_get, get).await;
    }
}

async fn publish(channel: &Channel, count: usize) {
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    let confirms = (0..count).map(async |_| {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let sent = channel.basic_publish("".into(), QUEUE.into(), options, &BODY, persistent);
        sent.await?.await
    });
    let confirms = try_join_all(confirms).await.unwrap();
    assert!(confirms.iter().all(lapin::Confirmation::is_ack));
}

async fn take(channel: &Channel, count: usize) {
    let gets = (0..count).map(|_| channel.basic_get(QUEUE.into(), Default::default()));
    let messages = try_join_all(gets).await.unwrap();
    let last = black_box(messages).pop().flatten().unwrap();
    let acknowledged = channel.basic_ack(last.delivery_tag, BasicAckOptions { multiple: true });
    acknowledged.await.unwrap();
}
