//! Puts outside a scope.

use futures_util::stream;
use tollgate::{Body, Record, Settings};

use crate::*;

#[tokio::test]
async fn pieces_of_bytes_are_one_persistent_message() {
    let rig = Rig::new().await;
    let pieces = [vec![0xff; 300_000], vec![], vec![0; 300_000]];
    let body = pieces.clone().map(Item::Bytes).to_vec();
    assert_eq!(rig.put(rig.request().body(body)).await, 1);
    let delivery = rig.take(&rig.queue).await.unwrap();
    assert!(delivery.data == pieces.concat());
    assert_eq!(*delivery.properties.delivery_mode(), Some(2));

    assert_eq!(rig.put(rig.request().body("")).await, 1);
    assert_eq!(rig.put(rig.request().body(Vec::<Item>::new())).await, 0);
    assert_eq!(rig.left().await, [""]);
}

#[tokio::test]
async fn each_record_is_one_json_message_in_order() {
    let rig = Rig::new().await;
    let records: Vec<_> = (0..2500).map(|id| Record::new().with("id", id)).collect();
    assert_eq!(rig.put(rig.request().body(records.clone())).await, 2500);
    let first = rig.take(&rig.queue).await.unwrap();
    assert_eq!(first.data, br#"{"id":0}"#);
    let content_type = Some("application/json".into());
    assert_eq!(*first.properties.content_type(), content_type);
    let rest = rig.broker.get("mq", rig.request().batch(9999)).await;
    assert_eq!(rest.unwrap().records().await.unwrap(), records[1..]);
}

#[tokio::test]
async fn a_put_sends_its_messages_without_waiting_for_their_confirms() {
    let rig = Rig::new().await;
    rig.relay.hold_after(&rig.queue);
    let watch = async {
        rig.until_ready(200).await;
        rig.relay.release();
    };
    let (count, ()) = tokio::join!(rig.put(rig.request().body(items(&numbers(200)))), watch);
    assert_eq!(count, 200);
}

#[tokio::test]
async fn metadata_becomes_properties_and_headers_and_the_requests_outranks_the_messages() {
    let rig = Rig::new().await;
    let mut message = Message::new("body");
    for (name, value) in [("message_id", "7"), ("trace", "own"), ("header.type", "h")] {
        message.meta.insert(name.into(), value.into());
    }
    let request = rig.request().body(message).meta("trace", "the request's");
    let request = request.meta("persistent", "false").meta("priority", "9");
    rig.put(request.meta("user_id", "guest")).await;
    let headers = table(&[("trace", text("the request's")), ("type", text("h"))]);
    let expected = BasicProperties::default()
        .with_message_id("7".into())
        .with_user_id("guest".into())
        .with_delivery_mode(1)
        .with_priority(9)
        .with_headers(headers);
    assert_eq!(rig.take(&rig.queue).await.unwrap().properties, expected);
}

#[tokio::test]
async fn a_message_that_another_user_published_is_passed_on_with_its_metadata() {
    let login = format!("//app:{}@", AmqpServer::PASSWORD);
    let rig = Rig::with(|url| Resource::new(url.replace("//", &login))).await;
    let copies = AMQPValue::FieldArray(vec![text("nobody")].into());
    let properties = BasicProperties::default()
        .with_correlation_id("42".into())
        .with_user_id("guest".into())
        .with_headers(table(&[("trace", text("abc")), ("CC", copies)]));
    rig.publish_with("body", properties).await;
    rig.until_ready(1).await;
    let message = rig.get(rig.request()).await.remove(0);
    let next = rig.declare(&[]).await;
    rig.put(Request::new(next.clone()).body(message)).await;
    let expected = BasicProperties::default()
        .with_correlation_id("42".into())
        .with_delivery_mode(2)
        .with_headers(table(&[("trace", text("abc"))]));
    assert_eq!(rig.take(&next).await.unwrap().properties, expected);
}

#[tokio::test]
async fn with_an_argument_a_put_goes_to_an_exchange_with_that_routing_key() {
    let rig = Rig::new().await;
    let exchange = rig.exchange().await;
    let to = |key: &str| Request::new(exchange.clone()).arg(key).body("event");
    rig.put(to("known")).await;
    let error = rig.failed_put(to("other")).await;
    let words = format!("unroutable: the exchange `{exchange}` has no queue for the key `other`");
    assert_error(&error, ErrorKind::Request, &words);
    rig.assert_connection_kept().await;
    assert_eq!(rig.left().await, ["event"]);
}

#[cfg(feature = "flow")]
#[tokio::test]
async fn a_flow_that_mixes_routable_and_unroutable_keys_loses_and_repeats_no_record() {
    use tollgate::flow::{Destination, Flow, Source};

    let rig = Rig::new().await;
    let (from, failed) = (rig.declare(&[]).await, rig.declare(&[]).await);
    let key = |id: i64| if id % 3 == 2 { "other" } else { "known" };
    let record = |id: i64| Record::new().with("id", id).with("key", key(id));
    let records: Vec<_> = (0..900).map(record).collect();
    rig.put(Request::new(from.clone()).body(records)).await;

    let to = Destination::new("mq", rig.exchange().await).args(["{key}"]);
    let flow = Flow::new("route", Source::new("mq", from), to);
    let flow = flow.failed(Destination::new("mq", failed));
    let broker = broker(Resource::new(SERVER.url())).await;
    let counts = flow.run(&broker).await.unwrap().counts;
    assert_eq!((counts.delivered, counts.failed), (600, 300));
    assert_eq!(rig.ready().await, 600);
}

#[tokio::test]
async fn a_put_to_a_queue_that_does_not_exist_fails_as_unroutable() {
    let rig = Rig::new().await;
    for count in [1, 1500] {
        let request = Request::new("missing").body(items(&numbers(count)));
        let error = rig.failed_put(request).await;
        let words = "unroutable: there is no queue `missing`";
        assert_error(&error, ErrorKind::Request, words);
        assert!(error.is_retry_safe());
    }
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_missing_exchange_or_permission_refuses_the_put_and_keeps_the_connection() {
    let rig = Rig::new().await;
    let login = format!("//reader:{}@", AmqpServer::PASSWORD);
    let reader = Rig::with(|url| Resource::new(url.replace("//", &login))).await;
    for count in [1, 2, 1500] {
        let body = || items(&numbers(count));
        let request = Request::new("missing").arg("key").body(body());
        let error = rig.failed_put(request).await;
        assert_error(&error, ErrorKind::Request, "no exchange 'missing'");
        let error = reader.failed_put(reader.request().body(body())).await;
        assert_error(&error, ErrorKind::Request, "refused for user 'reader'");
    }
    rig.assert_connection_kept().await;
    assert_eq!((reader.relay.accepted(), reader.ready().await), (1, 0));
}

#[tokio::test]
async fn a_full_queue_refuses_a_put_and_one_that_fills_midway_says_how_much_it_took() {
    let mut rig = Rig::new().await;
    let bounded = [
        ("x-max-length", AMQPValue::LongInt(2)),
        ("x-overflow", text("reject-publish")),
    ];
    rig.queue = rig.declare(&bounded).await;
    let error = rig.failed_put(rig.request().body(items(&numbers(5)))).await;
    let words = "it may be full (of 5 messages, 2 are stored and 0 may be)";
    assert_eq!(error.stored(), [1, 2]);
    assert_error(&error, ErrorKind::OutcomeUnknown, words);
    assert!(!error.is_retry_safe());
    let error = rig.failed_put(rig.request().body("more")).await;
    assert_error(&error, ErrorKind::Overloaded, "it may be full");
    assert_eq!(rig.left().await, ["0", "1"]);
}

#[tokio::test]
async fn a_message_too_large_for_the_server_is_a_refusal_only_if_none_came_before_it() {
    let rig = Rig::new().await;
    let large = "x".repeat(AmqpServer::LARGEST_MESSAGE + 1);
    let put = async |bodies: [&str; 2]| rig.failed_put(rig.request().body(items(&bodies))).await;
    let error = put([&large, "after"]).await;
    assert_error(&error, ErrorKind::Request, "larger than");
    let error = put(["before", &large]).await;
    assert_error(&error, ErrorKind::OutcomeUnknown, "larger than");
    assert_eq!(rig.left().await, ["before"]);
}

#[tokio::test]
async fn a_body_that_fails_or_outgrows_the_buffer_publishes_nothing() {
    let settings = Settings::new().option("buffer_mib", "1");
    let rig = Rig::with(|url| Resource::new(url).settings(settings)).await;
    let failing = stream::iter([Ok(Message::new("a")), Err("the source broke")]);
    let endless = |item: Item| Body::from_stream(stream::repeat(Ok::<_, Error>(item)));
    for (body, words) in [
        (Body::from_stream(failing), "the source broke"),
        (endless(Record::new().into()), "more than 1 MiB"),
        (endless(Message::default().into()), "more than 1 MiB"),
        (endless(vec![0; 1000].into()), "raise `buffer_mib`"),
    ] {
        let error = rig.failed_put(rig.request().body(body)).await;
        assert_error(&error, ErrorKind::Request, words);
    }
    rig.assert_connection_kept().await;
    assert_eq!(rig.ready().await, 0);
}

#[tokio::test]
async fn a_put_that_the_protocol_cannot_carry_is_refused() {
    let rig = Rig::new().await;
    let (long, put) = ("x".repeat(256), || rig.request().body("x"));
    for (request, words) in [
        (rig.request(), "needs a body"),
        (Request::new("").body("x"), "name is empty"),
        (put().key(["id"]), "takes no key"),
        (put().arg("a").arg("b"), "the routing key"),
        (put().arg(&long), "routing key has 256 bytes"),
        (put().meta("routing_key", "a"), "as the argument"),
        (put().meta("priority", "256"), "from 0 to 255"),
        (put().meta("persistent", "maybe"), "true or false"),
        (put().meta("expiration", "5s"), "milliseconds"),
        (put().meta("timestamp", "today"), "seconds since 1970"),
        (put().meta("type", &long), "`type` has 256 bytes"),
        (put().meta(&long, "a"), "header's name has 256 bytes"),
        (put().meta("a", long.repeat(600)), "must fit one frame"),
    ] {
        assert_error(&rig.failed_put(request).await, ErrorKind::Request, words);
    }
    rig.assert_connection_kept().await;
    assert_eq!(rig.ready().await, 0);
}
