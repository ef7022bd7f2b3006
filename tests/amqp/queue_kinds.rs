//! What differs between quorum and classic queues, and for a user who may not ask about them.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tollgate::{Bursts, Settle};

use crate::*;

async fn burst_bodies(scope: &mut tollgate::Scope, bursts: &mut Bursts) -> Option<Vec<String>> {
    let burst = scope.next_burst(bursts).await.unwrap()?;
    let body = |item: Item| String::from_utf8(item.into_bytes().unwrap()).unwrap();
    Some(burst.into_iter().map(body).collect())
}

#[tokio::test]
async fn a_quorum_queue_keeps_its_order_through_rollbacks_and_gives_no_more_than_is_asked() {
    let limit = ("x-delivery-limit", AMQPValue::LongInt(5));
    for limit in [None, Some(limit)] {
        let mut rig = Rig::new().await;
        let quorum = ("x-queue-type", text("quorum"));
        rig.queue = rig
            .declare(&Vec::from_iter(limit.into_iter().chain([quorum])))
            .await;
        let all = numbers(100);
        rig.publish(&all).await;
        for _ in 0..3 {
            let (mut scope, mut bursts) =
                (rig.broker.scope(), Bursts::new("mq", rig.request(), 40));
            assert_eq!(
                burst_bodies(&mut scope, &mut bursts).await.unwrap(),
                all[..40]
            );
            // Each `basic.get` would count as one more.
            let held = rig.look(&rig.queue).await;
            assert!(held.message_count() == 60 && held.consumer_count() <= 2);
            scope.rollback().await.unwrap();
        }
        let mut scope = rig.broker.scope().settle(Settle::Burst);
        let (mut bursts, mut seen) = (Bursts::new("mq", rig.request(), 40), Vec::new());
        while let Some(burst) = burst_bodies(&mut scope, &mut bursts).await {
            seen.push(burst);
        }
        scope.commit().await.unwrap();
        assert_eq!(seen, Vec::from_iter(all.chunks(40)));
        assert_eq!(rig.left().await, [""; 0]);
    }
}

#[tokio::test]
async fn rivals_on_a_quorum_queue_get_each_message_once() {
    let (mut rig, rival) = (Rig::new().await, Rig::new().await);
    rig.queue = rig.declare(&[("x-queue-type", text("quorum"))]).await;
    rig.publish(&numbers(300)).await;
    let drain = async |broker: &Broker| {
        let mut scope = broker.scope().settle(Settle::Burst);
        let (mut bursts, mut seen) = (Bursts::new("mq", rig.request(), 70), Vec::new());
        while let Some(burst) = burst_bodies(&mut scope, &mut bursts).await {
            seen.extend(burst);
        }
        scope.commit().await.map(|()| seen).unwrap()
    };
    let mut seen = <[_; 2]>::from(tokio::join!(drain(&rig.broker), drain(&rival.broker))).concat();
    seen.sort_by_key(|body| body.parse::<u32>().unwrap());
    assert_eq!(seen, numbers(300));
}

#[tokio::test]
async fn a_queue_that_ends_with_its_last_consumer_outlives_a_batch() {
    let rig = Rig::new().await;
    let (name, all) = (fresh_name(), numbers(30));
    let options = QueueDeclareOptions {
        durable: true,
        auto_delete: true,
        ..Default::default()
    };
    let declared = (rig.other).queue_declare(name.as_str().into(), options, table(&[]));
    declared.await.unwrap();
    rig.put(Request::new(name.clone()).body(items(&all))).await;
    for expected in all.chunks(10) {
        let got = rig.get(Request::new(name.clone()).batch(10)).await;
        assert_eq!(bodies(&got), expected);
    }
}

/// Makes each passive declaration an ordinary one, so that the server asks for the right to
/// configure, as RabbitMQ 4.2.6 does. Gives its port.
async fn strict_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut from, mut back) = listener.accept().await?.0.into_split();
        let server = TcpStream::connect(("127.0.0.1", SERVER.port())).await?;
        let (mut answers, mut to) = server.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut answers, &mut back).await });
        to.write_u64(from.read_u64().await?).await?;
        let mut head = [0; 7];
        while from.read_exact(&mut head).await.is_ok() {
            let size = u32::from_be_bytes(head[3..].try_into().unwrap());
            let mut rest = vec![0; size as usize + 1];
            from.read_exact(&mut rest).await?;
            if let (1, [0, class @ (40 | 50), 0, 10, _, _, name, ..]) = (head[0], &rest[..]) {
                let mut flags = 7 + usize::from(*name);
                if *class == 40 {
                    // The exchange's type.
                    flags += 1 + usize::from(rest[flags]);
                }
                rest[flags] &= !1;
            }
            to.write_all(&[&head[..], &rest].concat()).await?;
        }
        std::io::Result::Ok(())
    });
    port
}

#[tokio::test]
async fn a_user_who_may_not_ask_about_queues_puts_and_gets_in_scopes() {
    let rig = Rig::new().await;
    let (exchange, port) = (rig.exchange().await, strict_server().await);
    let url = format!("amqp://worker:{}@127.0.0.1:{port}", AmqpServer::PASSWORD);
    let broker = broker(Resource::new(url).max(1)).await;
    let mut scope = broker.scope();
    scope.put("mq", rig.request().body("a")).await.unwrap();
    let routed = Request::new(exchange).arg("known").body("b");
    scope.put("mq", routed).await.unwrap();
    scope.commit().await.unwrap();

    let mut scope = broker.scope();
    let got = scope.get("mq", rig.request().batch(5)).await.unwrap();
    assert_eq!(bodies(&messages(got).await), ["a", "b"]);
    scope
        .put("mq", Request::new("missing").body("c"))
        .await
        .unwrap();
    assert_error(
        &scope.commit().await.unwrap_err(),
        ErrorKind::Request,
        "unroutable",
    );
    rig.until_ready(2).await;
}
