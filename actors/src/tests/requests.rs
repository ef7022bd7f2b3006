//! Gets and puts: streaming, deadlines, retries, and those that are sent as messages.

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::fake::{Act, Call};
use super::rig::*;
use crate::{Body, Error, ErrorKind, Record, Request, Value};

fn record() -> Record {
    Record::new().with("id", 1)
}

#[tokio::test(start_paused = true)]
async fn a_small_reply_has_given_its_connection_back() {
    let rig = Rig::start(db()).await;
    let reply = rig.broker.get("db", "10 rows").await.unwrap();
    assert_eq!(rig.stats().idle, 1);
    assert_eq!(reply.records().await.unwrap().len(), 10);
    assert_eq!(rig.server.count(Call::Reset), 0);
}

#[tokio::test(start_paused = true)]
async fn a_large_reply_owns_its_lease_until_drained_however_slow_its_reader() {
    let rig = Rig::start(db()).await;
    let reply = rig.broker.get("db", "20000 rows").await.unwrap();
    sleep(5 * MINUTE).await;
    assert_eq!(rig.stats().leased, 1);

    let records = reply.records().await.unwrap();
    let rows = records.iter().map(|record| record.values()[0].clone());
    assert!(rows.eq((0..20_000).map(Value::from)));
    assert_eq!((rig.stats().idle, rig.server.count(Call::Reset)), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failure_late_in_a_reply_follows_its_rows_and_is_not_repeated() {
    let rig = Rig::start(db()).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::OutcomeUnknown));
    let reply = rig
        .broker
        .get("db", Request::new("20000 rows").idempotent())
        .await;
    let items: Vec<_> = reply.unwrap().collect().await;
    assert_eq!(items.iter().position(Result::is_err), Some(20_000));
    assert_eq!((items.len(), rig.server.count(Call::Request)), (20_001, 1));
}

#[tokio::test(start_paused = true)]
async fn a_repeated_get_shows_only_its_second_reply() {
    let rig = Rig::start(db()).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::OutcomeUnknown));
    let reply = rig
        .broker
        .get("db", Request::new("3 rows").idempotent())
        .await;
    assert_eq!(reply.unwrap().records().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_never_left_is_tried_once_more_on_another_connection() {
    let rig = Rig::start(db()).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Connection));
    let reply = rig.broker.put("db", "write").await.unwrap();
    assert_eq!(reply.bytes().await.unwrap(), b"2");

    rig.server
        .always(Call::Request, Act::Fail(ErrorKind::Connection));
    let error = rig.broker.put("db", "write").await.unwrap_err();
    assert!(error.is_retry_safe());
    assert_eq!(rig.server.count(Call::Request), 4);
}

#[tokio::test(start_paused = true)]
async fn a_put_whose_body_was_read_is_not_repeated_without_it() {
    let rig = Rig::start(db()).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Connection));
    let put = rig
        .broker
        .put("db", Request::new("item").body(record()).idempotent());
    assert_eq!(put.await.unwrap_err().kind(), ErrorKind::Connection);
    assert_eq!(rig.server.count(Call::Request), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_keeps_its_connection_and_a_panic_costs_it() {
    let rig = Rig::start(db()).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Request));
    rig.server.next(Call::Request, Act::Panic);
    let refused = rig.broker.get("db", "wrong").await.unwrap_err();
    assert_eq!(refused.to_string(), "db: the server said no");
    assert_eq!(rig.stats().idle, 1);

    let panicked = rig.broker.get("db", "read").await.unwrap_err();
    assert_eq!(panicked.to_string(), "db: the get panicked: scripted");
    assert_eq!(rig.lease().await.id, 2);
}

#[tokio::test(start_paused = true)]
async fn the_request_timeout_bounds_each_wait_and_not_the_whole() {
    let rig = Rig::start(db().request_timeout(SECOND)).await;
    let slow = stream::iter(0..10).then(|_| async {
        sleep(900 * MS).await;
        Ok::<_, Error>(record())
    });
    let put = rig
        .broker
        .put("db", Request::new("item").body(Body::from_stream(slow)));
    assert_eq!(put.await.unwrap().rows_affected(), Some(10));

    rig.server.next(Call::Request, Act::Hang);
    let (outcome, waited) = timed(rig.broker.put("db", "write")).await;
    assert_eq!(
        (outcome.unwrap_err().kind(), waited),
        (ErrorKind::OutcomeUnknown, SECOND)
    );
}

#[tokio::test(start_paused = true)]
async fn the_reply_of_a_get_can_be_the_body_of_a_put() {
    let rig = Rig::start(db()).await;
    let rows = rig.broker.get("db", "20000 rows").await.unwrap();
    let put = rig.broker.put("db", Request::new("copy").body(rows)).await;
    assert_eq!(put.unwrap().rows_affected(), Some(20_000));
}

#[tokio::test(start_paused = true)]
async fn a_get_with_a_body_is_refused() {
    let rig = Rig::start(db()).await;
    let error = rig
        .broker
        .get("db", Request::new("item").body(record()))
        .await;
    assert_eq!(
        error.unwrap_err().to_string(),
        "db: a get takes no body and no key; use a put"
    );
}

#[tokio::test(start_paused = true)]
async fn sent_requests_are_served_in_order_and_each_is_answered_once() {
    let rig = Rig::start(db().max(1)).await;
    let (sender, mut answers) = mpsc::unbounded_channel();
    let broker = rig.broker.clone();
    let send = move || {
        for turn in 0..50 {
            let sender = sender.clone();
            let callback = move |reply: crate::Result<_>| sender.send(reply.is_ok()).unwrap();
            match turn % 2 {
                0 => broker.send_get("db", turn.to_string(), callback).unwrap(),
                _ => broker.send_put("db", turn.to_string(), callback).unwrap(),
            }
        }
    };
    std::thread::spawn(send).join().unwrap();
    let answers: Vec<_> = stream::poll_fn(|cx| answers.poll_recv(cx)).collect().await;
    assert_eq!(answers, [true; 50]);
    assert_eq!(
        rig.server.books().statements,
        Vec::from_iter((0..50).map(|n| n.to_string()))
    );
    assert_eq!((rig.stats().gets["ok"], rig.stats().puts["ok"]), (25, 25));
}

#[tokio::test(start_paused = true)]
async fn sent_requests_are_admitted_before_they_are_sent() {
    let rig = Rig::start(db()).await;
    let unknown = rig.broker.send_get("nowhere", "read", drop);
    assert_eq!(unknown.unwrap_err().kind(), ErrorKind::UnknownTarget);
    for _ in 0..100_000 {
        rig.broker.send_get("db", "read", drop).unwrap();
    }
    let refused = rig
        .broker
        .send_get("db", "read", |_| panic!("it was refused"));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Overloaded);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_garbled_by_a_password_that_is_a_common_word() {
    let rig = Rig::start(crate::Resource::new("fake://app:server@db")).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Request));
    let error = rig.broker.get("db", "wrong").await.unwrap_err();
    assert_eq!(error.to_string(), "db: the server said no");
}
