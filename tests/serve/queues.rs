//! A queue's get whose client does not stay for the reply.

use serde_json::json;
use tokio::io::AsyncReadExt;
use tollgate::amqp::Amqp;
use tollgate::{Broker, Item, Message, Request, Resource};
use tollgate_test_support::amqp::AmqpServer;
use tollgate_test_support::eventually;

use crate::server::Server;

#[tokio::test]
async fn messages_leave_their_queue_only_when_the_whole_reply_has_been_sent() {
    let (url, server) = (AmqpServer::shared().url(), Server::start("").await);
    let admin = server.admin();
    admin.add("mq", &url, json!({})).await;
    let builder = Broker::builder().adapter(Amqp::default());
    let broker = builder.resource("mq", Resource::new(&url)).start();
    let broker = broker.await.unwrap();
    let mut lease = broker
        .pool::<Amqp>("mq")
        .await
        .unwrap()
        .lease()
        .await
        .unwrap();
    lease.declare_queue("jobs").await.unwrap();
    let channel = lease.channel().await.unwrap();
    let queue = async || {
        let passive = lapin::options::QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let found = channel.queue_declare("jobs".into(), passive, Default::default());
        found.await.unwrap()
    };
    let send = async |size: usize| {
        let body = vec![Item::from(Message::new("x".repeat(size)))];
        broker
            .put("mq", Request::new("jobs").body(body))
            .await
            .unwrap();
    };
    let call = json!({"what": "jobs", "wait": "20s"}).to_string();
    let begin = async || admin.begin("/v1/resources/mq/get", call.len(), &call).await;

    let client = begin().await;
    eventually("it waits", async || queue().await.consumer_count() == 1).await;
    drop(client);
    eventually("it ends", async || queue().await.consumer_count() == 0).await;

    // The system's buffers would take all of this one.
    send(1 << 20).await;
    let mut client = begin().await;
    client.read_u8().await.unwrap();
    drop(client);
    eventually("it is back", async || queue().await.message_count() == 1).await;

    send(1).await;
    for size in [1 << 20, 1] {
        let got = admin.ask("mq/get", "jobs").await.is(200);
        assert_eq!(got["records"][0]["body"].as_str().unwrap().len(), size);
    }
    eventually("none is held", async || admin.pool().await["leased"] == 0).await;
    assert_eq!(queue().await.message_count(), 0);
}
