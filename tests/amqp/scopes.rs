//! Scopes on queues alone.

use tollgate::{Bursts, OnFailure, Outcome, Settings, Settle};

use crate::*;

#[tokio::test]
async fn puts_are_invisible_until_the_commit_and_vanish_at_a_rollback_or_drop() {
    let rig = Rig::new().await;
    for ending in ["rollback", "drop", "commit"] {
        let mut scope = rig.broker.scope().require_transactions();
        for _ in 0..2 {
            scope.put("mq", rig.request().body(ending)).await.unwrap();
        }
        let own = scope.get("mq", rig.request()).await.unwrap();
        assert_eq!((messages(own).await, rig.ready().await), (vec![], 0));
        match ending {
            "rollback" => scope.rollback().await.unwrap(),
            "commit" => scope.commit().await.unwrap(),
            _ => drop(scope),
        }
    }
    rig.assert_connection_kept().await;
    assert_eq!(rig.left().await, ["commit", "commit"]);
}

#[tokio::test]
async fn one_connection_moves_messages_from_a_queue_to_another() {
    let rig = Rig::new().await;
    let (next, all) = (rig.declare(&[]).await, numbers(30));
    rig.publish(&all).await;
    let mut scope = rig.broker.scope();
    let jobs = scope.get("mq", rig.request().batch(25)).await.unwrap();
    let request = Request::new(next.clone()).body(jobs);
    scope.put("mq", request).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(rig.drain(&next).await, all[..25]);
    assert_eq!(rig.left().await, all[25..]);
}

#[tokio::test]
async fn a_missing_queue_or_exchange_fails_at_the_put_and_the_reads_are_given_back() {
    let rig = Rig::new().await;
    rig.publish(&["job"]).await;
    for request in [Request::new("missing"), Request::new("missing").arg("key")] {
        let mut scope = rig.broker.scope();
        let job = scope.get("mq", rig.request()).await.unwrap();
        let error = scope.put("mq", request.body(job)).await.unwrap_err();
        assert_error(&error, ErrorKind::Request, "unroutable");
        rig.until_ready(1).await;
    }
    rig.assert_connection_kept().await;
}

#[tokio::test]
async fn a_rollback_requeues_before_it_closes_the_channel_so_the_next_get_finds_the_message() {
    let rig = Rig::new().await;
    rig.publish(&["first", "second"]).await;
    let mut scope = rig.broker.scope();
    let job = scope.get("mq", rig.request()).await.unwrap();
    assert_eq!(job.bytes().await.unwrap(), b"first");
    rig.relay.hold_after(NACK);
    let release = async {
        rig.relay.marker_seen().await;
        rig.relay.release();
    };
    tokio::join!(scope.rollback(), release).0.unwrap();
    assert_eq!(rig.drain(&rig.queue).await, ["first", "second"]);
}

#[tokio::test]
async fn a_put_that_proves_unroutable_at_the_commit_is_followed_by_no_acknowledgement() {
    let rig = Rig::new().await;
    let exchange = rig.exchange().await;
    rig.publish(&["job"]).await;
    for (keys, outcome) in [
        (&["other"][..], Outcome::RolledBack),
        (&["known", "other"], Outcome::Unknown),
    ] {
        let mut scope = rig.broker.scope();
        let job = scope.get("mq", rig.request()).await.unwrap();
        assert_eq!(job.bytes().await.unwrap(), b"job");
        for key in keys {
            let request = Request::new(exchange.clone()).arg(*key).body(*key);
            scope.put("mq", request).await.unwrap();
        }
        let error = scope.commit().await.unwrap_err();
        assert!(error.to_string().contains("unroutable"), "{error}");
        assert_eq!(error.outcomes(), [("mq".to_owned(), outcome)]);
        rig.until_ready(keys.len() as u32).await;
    }
    assert_eq!(rig.left().await, ["job", "known"]);
}

#[tokio::test]
async fn a_scope_can_answer_to_the_exclusive_queue_of_another_connection() {
    let rig = Rig::new().await;
    let options = QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    let declared = (rig.other).queue_declare("".into(), options, FieldTable::default());
    let name = declared.await.unwrap().name().to_string();
    let mut scope = rig.broker.scope();
    let request = Request::new(name.clone()).body("answer");
    scope.put("mq", request).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(rig.drain(&name).await, ["answer"]);
}

#[tokio::test]
async fn when_a_get_closes_the_channel_earlier_reads_come_again_and_kept_puts_stay() {
    let rig = Rig::new().await;
    let next = rig.declare(&[]).await;
    rig.publish(&["a", "b"]).await;
    let mut scope = rig.broker.scope().on_failure(OnFailure::Keep);
    let both = scope.get("mq", rig.request().batch(2)).await.unwrap();
    assert_eq!(messages(both).await.len(), 2);
    let request = Request::new(next.clone()).body("kept");
    scope.put("mq", request).await.unwrap();
    let error = scope.get("mq", "missing").await.unwrap_err();
    assert_error(&error, ErrorKind::Request, "no queue 'missing'");
    assert_eq!(rig.drain(&next).await, ["kept"]);

    rig.until_ready(2).await;
    let again = scope.get("mq", rig.request()).await.unwrap();
    assert_eq!(again.bytes().await.unwrap(), b"a");
    scope.commit().await.unwrap();
    rig.assert_connection_kept().await;
    assert_eq!(rig.left().await, ["b"]);
}

#[tokio::test]
async fn the_buffer_bounds_all_puts_of_a_scope_and_a_refused_one_leaves_no_part() {
    let settings = Settings::new().option("buffer_mib", "1");
    let rig = Rig::with(|url| Resource::new(url).settings(settings)).await;
    let large = "x".repeat(600_000);
    let mut scope = rig.broker.scope().on_failure(OnFailure::Keep);
    scope.put("mq", rig.request().body(&*large)).await.unwrap();
    let second = rig.request().body(items(&["part", &large]));
    let error = scope.put("mq", second).await.unwrap_err();
    assert_error(&error, ErrorKind::Request, "more than 1 MiB");
    scope.commit().await.unwrap();
    assert!(rig.left().await == [large]);
}

#[tokio::test]
async fn a_rollback_gives_back_the_bursts_that_are_not_settled() {
    for (settle, settled) in [(Settle::Request, 6), (Settle::Burst, 3), (Settle::Scope, 0)] {
        let rig = Rig::new().await;
        let (next, all) = (rig.declare(&[]).await, numbers(10));
        rig.publish(&all).await;
        let mut scope = rig.broker.scope().settle(settle);
        let mut bursts = Bursts::new("mq", rig.request(), 3);
        for _ in 0..2 {
            let burst = scope.next_burst(&mut bursts).await.unwrap().unwrap();
            let request = Request::new(next.clone()).body(burst);
            scope.put("mq", request).await.unwrap();
        }
        scope.rollback().await.unwrap();
        assert_eq!(rig.drain(&next).await, all[..settled], "{settle:?}");
        assert_eq!(rig.left().await, all[settled..], "{settle:?}");
    }
}

#[tokio::test]
async fn bursts_end_at_their_total_or_at_an_empty_queue() {
    for settle in [Settle::Request, Settle::Burst, Settle::Scope] {
        let rig = Rig::new().await;
        rig.publish(&numbers(12)).await;
        for (total, expected) in [(7, &[3, 3, 1][..]), (99, &[3, 2])] {
            let mut scope = rig.broker.scope().settle(settle);
            let mut bursts = Bursts::new("mq", rig.request(), 3).total(total);
            let mut sizes = Vec::new();
            while let Some(burst) = scope.next_burst(&mut bursts).await.unwrap() {
                sizes.push(burst.len());
            }
            scope.commit().await.unwrap();
            assert_eq!(sizes, expected, "{settle:?}");
        }
        assert_eq!(rig.left().await, [""; 0]);
    }
}
