//! The conformance kit, on a server of its own that it may restart.

use std::cell::RefCell;
use std::collections::HashSet;

use tollgate::conformance::Kit;

use crate::*;

async fn declare(channel: &Channel, name: &str) {
    let (options, none) = Default::default();
    let declared = channel.queue_declare(name.into(), options, none);
    declared.await.unwrap();
}

#[tokio::test]
async fn the_adapter_conforms() {
    let server = RefCell::new(AmqpServer::start());
    let (url, port) = (server.borrow().url(), server.borrow().port());
    let relay = Relay::start(port).await;
    let port = relay.port();
    let with = |password| Resource::new(format!("amqp://app:{password}@127.0.0.1:{port}"));
    let observer = async || {
        let channel = other_client(&url).await;
        declare(&channel, "puts").await;
        channel
    };
    let current = RefCell::new(observer().await);
    let other = || current.borrow().clone();
    let stored = RefCell::new(HashSet::new());

    Kit::new(Amqp::default(), with(AmqpServer::PASSWORD))
        .get(
            async |n| {
                let (other, name) = (other(), n.to_string());
                declare(&other, &name).await;
                let (queue, (options, plain)) = (name.as_str().into(), Default::default());
                let sent = other.basic_publish("".into(), queue, options, name.as_bytes(), plain);
                sent.await.unwrap().await.unwrap();
                Request::new(name)
            },
            |n, reply| matches!(reply, [Item::Message(one)] if one.body == n.to_string().as_bytes()),
        )
        .put(
            async |n| Request::new("puts").body(n.to_string()),
            async |n| {
                let (other, options) = (other(), BasicGetOptions { no_ack: true });
                while let Some(got) = other.basic_get("puts".into(), options).await.unwrap() {
                    stored.borrow_mut().insert(got.delivery.data);
                }
                stored.borrow().contains(n.to_string().as_bytes())
            },
        )
        .dirty(
            async |client| Ok(client.channel().await?.tx_select().await?),
            // The server refuses a rollback on a channel that has no transactions.
            async |client| match client.channel().await?.tx_rollback().await {
                Err(error) if error.to_string().contains("not transactional") => Ok(true),
                outcome => Ok(outcome.map(|()| false)?),
            },
        )
        .restart(async || {
            server.borrow_mut().restart();
            current.replace(observer().await);
        })
        .connections(async || relay.open())
        .wrong_password(with("wrong-word"), "wrong-word")
        .run()
        .await
        .unwrap();
}
