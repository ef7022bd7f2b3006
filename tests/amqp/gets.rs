//! Gets outside a scope.

use std::time::Duration;

use lapin::types::DecimalValue;
use tokio::time::Instant;
use tollgate_test_support::PATIENCE;

use crate::*;

#[tokio::test]
async fn a_get_takes_one_message_and_an_empty_queue_gives_none() {
    let rig = Rig::new().await;
    assert_eq!(rig.get(rig.request()).await, []);
    rig.publish(&["first", "second"]).await;
    assert_eq!(bodies(&rig.get(rig.request()).await), ["first"]);
    assert_eq!(rig.left().await, ["second"]);
}

#[tokio::test]
async fn a_batch_keeps_the_order_and_touches_no_message_beyond_it() {
    let rig = Rig::new().await;
    let all = numbers(2510);
    rig.publish(&all).await;
    let batch = rig.get(rig.request().batch(2500)).await;
    assert_eq!(bodies(&batch), all[..2500]);
    let rest = rig.get(rig.request().batch(usize::MAX)).await;
    assert_eq!(bodies(&rest), all[2500..]);
    assert!(rest.iter().all(|one| one.meta["redelivered"] == "false"));
    assert_eq!(rig.left().await, [""; 0]);
}

#[tokio::test]
async fn after_its_first_message_a_batch_takes_all_the_others_in_one_round_trip() {
    let rig = Rig::new().await;
    // The first fills the read-ahead, so the get pauses with one message taken.
    rig.publish(&["x".repeat(100_000)]).await;
    rig.publish(&numbers(50)).await;
    let reply = rig.broker.get("mq", rig.request().batch(41)).await.unwrap();
    assert_eq!(rig.ready().await, 50);
    rig.relay.hold_after(&rig.queue);
    let watch = async {
        rig.until_ready(10).await;
        rig.relay.release();
    };
    let (got, ()) = tokio::join!(messages(reply), watch);
    assert_eq!(got.len(), 41);
}

#[tokio::test]
async fn a_reply_that_is_dropped_before_its_end_gives_every_message_back() {
    let rig = Rig::new().await;
    rig.publish(&["a", "b", "c"]).await;
    let mut reply = rig.broker.get("mq", rig.request().batch(3)).await.unwrap();
    reply.next().await.unwrap().unwrap();
    assert_eq!(rig.ready().await, 0);
    drop(reply);
    let again = rig.get(rig.request().batch(3)).await;
    assert_eq!(bodies(&again), ["a", "b", "c"]);
    assert_eq!(again[0].meta["redelivered"], "true");
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_get_waits_for_its_first_message_and_takes_no_other() {
    let rig = Rig::new().await;
    let publish = async {
        rig.until_waiting().await;
        rig.publish(&["a", "b", "c"]).await;
    };
    let (got, ()) = tokio::join!(rig.get(rig.request().wait_for_first(PATIENCE)), publish);
    assert_eq!(bodies(&got), ["a"]);
    assert_eq!(rig.look(&rig.queue).await.consumer_count(), 0);
    assert!(!rig.take(&rig.queue).await.unwrap().redelivered);
    assert_eq!(rig.left().await, ["c"]);
}

#[tokio::test]
async fn a_wait_may_be_longer_than_the_request_timeout_and_ends_empty() {
    let rig = Rig::with(|url| Resource::new(url).request_timeout(Duration::from_secs(1))).await;
    let (began, wait) = (Instant::now(), Duration::from_millis(2200));
    assert_eq!(rig.get(rig.request().wait_for_first(wait)).await, []);
    assert!(began.elapsed() >= wait);
    assert_eq!(rig.look(&rig.queue).await.consumer_count(), 0);
}

#[tokio::test]
async fn messages_that_cross_the_end_of_a_wait_come_once_each() {
    let rig = Rig::new().await;
    let all = numbers(60);
    let publish = async {
        for body in &all {
            rig.publish(&[body]).await;
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
    };
    let mut got = Vec::new();
    let read = eventually("all have come", async || {
        let request = rig.request().wait_for_first(Duration::from_millis(2));
        got.extend(rig.get(request.batch(60)).await);
        got.len() >= all.len()
    });
    tokio::join!(publish, read);
    assert_eq!(bodies(&got), all);
    assert_eq!(rig.left().await, [""; 0]);
}

#[tokio::test]
async fn a_message_that_a_quorum_queue_sends_after_a_wait_is_not_stranded() {
    let mut rig = Rig::new().await;
    rig.queue = rig.declare(&[("x-queue-type", text("quorum"))]).await;
    for round in 0..120 {
        let request = rig.request().wait_for_first(Duration::from_millis(6));
        let publish = async {
            tokio::time::sleep(Duration::from_millis(round % 10)).await;
            rig.publish(&["late"]).await;
        };
        if tokio::join!(rig.get(request), publish).0.is_empty() {
            let is_free = async || rig.take(&rig.queue).await.is_some();
            eventually("another client can take it", is_free).await;
        }
    }
}

#[tokio::test]
async fn a_get_from_a_stream_is_the_requests_fault_and_is_not_repeated() {
    let rig = Rig::new().await;
    let stream = rig.declare(&[("x-queue-type", text("stream"))]).await;
    let error = rig.failed_get(stream).await;
    assert_error(&error, ErrorKind::Request, "not supported by stream");
    assert_eq!(rig.relay.accepted(), 1);
    assert_eq!(rig.get(rig.request()).await, []);
}

#[tokio::test]
async fn a_cancelled_wait_leaves_no_consumer() {
    let rig = Rig::new().await;
    tokio::select! {
        got = rig.get(rig.request().wait_for_first(PATIENCE)) => panic!("{got:?}"),
        () = rig.until_waiting() => {}
    }
    rig.assert_connection_kept().await;
    assert_eq!(rig.look(&rig.queue).await.consumer_count(), 0);
}

#[tokio::test]
async fn a_wait_fails_when_its_queue_is_deleted() {
    let rig = Rig::new().await;
    let delete = async {
        rig.until_waiting().await;
        let deleted = (rig.other).queue_delete(rig.queue.as_str().into(), Default::default());
        deleted.await.unwrap();
    };
    let get = rig.failed_get(rig.request().wait_for_first(PATIENCE));
    let (error, ()) = tokio::join!(get, delete);
    assert_error(&error, ErrorKind::Request, "may have been deleted");
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn missing_queues_cost_neither_the_connection_nor_its_channels() {
    let rig = Rig::with(|url| Resource::new(url + "?channel_max=8")).await;
    for _ in 0..30 {
        let error = rig.failed_get("missing").await;
        assert_error(&error, ErrorKind::Request, "no queue 'missing'");
    }
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_get_that_the_protocol_cannot_carry_is_refused() {
    let rig = Rig::new().await;
    for (request, words) in [
        (Request::new(""), "name is empty"),
        (Request::new("q".repeat(256)), "256 bytes"),
        (rig.request().arg(1), "no argument"),
        (rig.request().meta("a", "b"), "or metadata"),
    ] {
        assert_error(&rig.failed_get(request).await, ErrorKind::Request, words);
    }
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn properties_and_headers_come_as_metadata() {
    let rig = Rig::new().await;
    let price = DecimalValue {
        scale: 2,
        value: 1250,
    };
    let headers = table(&[
        ("trace", text("abc")),
        ("count", AMQPValue::LongLongInt(9007199254740993)),
        ("price", AMQPValue::DecimalValue(price)),
        ("raw", AMQPValue::ByteArray(vec![0xff, 0].into())),
        ("nested", table(&[("on", true.into())]).into()),
        ("type", text("a header")),
    ]);
    let properties = BasicProperties::default()
        .with_type("a property".into())
        .with_priority(3)
        .with_timestamp(1700000000)
        .with_delivery_mode(1)
        .with_headers(headers);
    rig.publish_with("body", properties).await;
    rig.until_ready(1).await;

    let reply = rig.broker.get("mq", rig.request()).await.unwrap();
    let of_reply = reply.metadata().clone();
    let meta = messages(reply).await.remove(0).meta;
    assert_eq!(of_reply, meta);
    let pairs: Vec<_> = meta.iter().map(|(k, v)| (&**k, &**v)).collect();
    let expected = [
        ("count", "9007199254740993"),
        ("exchange", ""),
        ("header.type", "a header"),
        ("nested", r#"{"on":true}"#),
        ("persistent", "false"),
        ("price", "1250e-2"),
        ("priority", "3"),
        ("raw", "/wA="),
        ("redelivered", "false"),
        ("routing_key", &rig.queue),
        ("timestamp", "1700000000"),
        ("trace", "abc"),
        ("type", "a property"),
    ];
    assert_eq!(pairs, expected);
}

#[tokio::test]
async fn a_quorum_queue_serves_waits_batches_and_rollbacks() {
    let mut rig = Rig::new().await;
    rig.queue = rig.declare(&[("x-queue-type", text("quorum"))]).await;
    let all = numbers(20);
    let mut scope = rig.broker.scope();
    let publish = async {
        rig.until_waiting().await;
        rig.publish(&all).await;
    };
    let wait = scope.get("mq", rig.request().wait_for_first(PATIENCE));
    let (first, ()) = tokio::join!(wait, publish);
    assert_eq!(bodies(&messages(first.unwrap()).await), ["0"]);
    let next = scope.get("mq", rig.request().batch(9)).await.unwrap();
    assert_eq!(bodies(&messages(next).await), all[1..10]);
    scope.commit().await.unwrap();

    let mut scope = rig.broker.scope();
    let rest = scope.get("mq", rig.request().batch(99)).await.unwrap();
    assert_eq!(bodies(&messages(rest).await), all[10..]);
    scope.rollback().await.unwrap();
    rig.until_ready(10).await;
    assert_eq!(rig.left().await, all[10..]);
}

#[tokio::test]
async fn large_messages_behind_a_small_one_are_not_all_held_at_once() {
    let rig = Rig::with(|url| Resource::new(url).option("buffer_mib", "1")).await;
    let large = "x".repeat(3 << 20);
    rig.publish(&["small", &large, &large, &large]).await;
    assert_eq!(rig.get(rig.request().batch(4)).await.len(), 4);
    assert_eq!(rig.pool.stats().opened, 2);

    rig.publish(&["x".repeat(4 << 20)]).await;
    let error = rig.failed_get(rig.request()).await;
    assert_error(&error, ErrorKind::Request, "more than 4 MiB");
    rig.until_ready(1).await;
}
