//! A scope's connections, its replies, and the resources that it names up front.

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::store::{Fault, Queue, Table};
use super::*;
use crate::tests::rig::{MS, SECOND};
use crate::{ErrorKind, Settle, TransactionLevel};

#[tokio::test(start_paused = true)]
async fn a_scope_takes_one_connection_for_each_resource_at_its_first_use() {
    let (world, broker) = start_with(|builder| builder).await;
    let mut scope = broker.scope();
    assert_eq!(world.books().connects, 0);
    for target in ["a", "table://c", "a", "TABLE://C"] {
        scope.put(target, rows([1])).await.unwrap();
    }
    scope.commit().await.unwrap();
    assert_eq!(world.calls(&["begin"]), ["a begin", "c begin"]);
    assert_eq!(world.items("c"), [1, 1]);
    assert_eq!(world.books().connects, 2);
}

#[tokio::test(start_paused = true)]
async fn a_scope_keeps_its_connection_when_the_resource_changes_or_goes() {
    let (world, broker) = start_with(|builder| builder).await;
    let mut scope = broker.scope();
    scope.put("a", rows([1])).await.unwrap();
    broker
        .update("a", Resource::new("table://new"))
        .await
        .unwrap();
    scope.put("a", rows([2])).await.unwrap();
    broker.remove("a").await.unwrap();
    scope.put("a", rows([3])).await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(
        (world.items("a"), world.items("new")),
        (vec![1, 2, 3], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn the_level_follows_from_the_type_and_the_settings_and_can_be_insisted_on() {
    let off = Resource::new("table://off").transactions(false);
    let (world, broker) = start_with(|builder| builder.resource("off", off)).await;
    let level = broker.transaction_level("a").await.unwrap();
    assert_eq!(level, TransactionLevel::Local);
    for target in ["plain", "off"] {
        let level = broker.transaction_level(target).await.unwrap();
        assert_eq!(level, TransactionLevel::None);
        let mut scope = broker.scope().require_transactions();
        let error = scope.put(target, rows([1])).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    assert_eq!(world.books().connects, 0);
    broker.scope().put("off", rows([1])).await.unwrap();
    assert_eq!(world.items("off"), [1]);
}

#[tokio::test(start_paused = true)]
async fn settling_after_each_request_begins_no_transaction() {
    let (world, broker) = start().await;
    let mut scope = broker.scope().settle(Settle::Request);
    let job = scope.get("jobs", "next").await.unwrap();
    scope
        .put("a", Request::new("item").body(job))
        .await
        .unwrap();
    drop(scope);
    assert_all_returned(&broker).await;
    assert_eq!(
        (world.items("jobs"), world.items("a")),
        (vec![2, 3], vec![1])
    );
    assert_eq!(world.calls(&["begin", "reset"]).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn outside_a_scope_a_message_is_acknowledged_once_its_reply_is_drained() {
    let (world, broker) = start().await;
    let mut reply = broker.get("jobs", "next").await.unwrap();
    reply.next().await.unwrap().unwrap();
    drop(reply);
    assert_all_returned(&broker).await;
    assert_eq!(world.items("jobs"), [1, 2, 3]);

    let reply = broker.get("jobs", Request::new("next").batch(2)).await;
    sleep(600 * SECOND).await;
    assert_eq!(reply.unwrap().rows::<(i64,)>().await.unwrap(), [(1,), (2,)]);
    assert_all_returned(&broker).await;
    assert_eq!(world.items("jobs"), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_deferred_acknowledgement_waits_past_the_end_of_the_reply() {
    let (world, broker) = start().await;
    for (acknowledges, left) in [(false, &[1, 2, 3][..]), (true, &[2, 3])] {
        let mut reply = broker.get("jobs", "next").await.unwrap();
        reply.defer_acknowledgement();
        reply.next().await.unwrap().unwrap();
        assert!(reply.next().await.is_none() && reply.awaits_acknowledgement());
        sleep(600 * SECOND).await;
        match acknowledges {
            true => reply.acknowledge().await.unwrap(),
            false => drop(reply),
        }
        assert_all_returned(&broker).await;
        assert_eq!(world.items("jobs"), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_connection_is_replaced_only_while_nothing_is_lost_with_it() {
    let (world, broker) = start().await;
    let mut scope = broker.scope();
    world.fault("a begin", Fault::CutAfter);
    world.fault("a get", Fault::CutBefore);
    scope.get("a", "read").await.unwrap();
    scope.get("plain", "bye").await.unwrap();
    scope.put("plain", rows([1])).await.unwrap();
    assert_eq!(world.books().connects, 5);
    scope.commit().await.unwrap();

    for (target, first) in [("a", "read"), ("plain", "set")] {
        let mut scope = broker.scope();
        scope.get(target, first).await.unwrap();
        world.fault(&format!("{target} get"), Fault::CutBefore);
        let error = scope.get(target, "read").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Connection);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_reply_can_be_put_into_the_resource_that_it_comes_from() {
    let (world, broker) = start().await;
    world.add("a", 0..20_000);
    let mut scope = broker.scope();
    let all = scope.get("a", "read").await.unwrap();
    scope
        .put("a", Request::new("item").body(all))
        .await
        .unwrap();
    scope.commit().await.unwrap();
    assert_eq!(world.items("a").len(), 40_000);
}

#[tokio::test(start_paused = true)]
async fn a_reply_outlives_its_commit_up_to_a_limit_but_not_its_rollback() {
    let (_, broker) = start().await;
    let mut scope = broker.scope();
    let reply = scope.get("a", "60 MiB").await.unwrap();
    scope.commit().await.unwrap();
    assert_eq!(reply.bytes().await.unwrap().len(), 60 << 20);

    let mut scope = broker.scope();
    let _unread = scope.get("a", "100000 MiB").await.unwrap();
    let error = scope.commit().await.unwrap_err();
    assert!(error.to_string().contains("more than 64 MiB"), "{error}");

    let mut scope = broker.scope();
    let reply = scope.get("a", "2 MiB").await.unwrap();
    drop(scope);
    assert_all_returned(&broker).await;
    let error = reply.bytes().await.unwrap_err();
    assert!(error.to_string().contains("gave this reply up"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_get_that_fails_late_fails_its_scope() {
    let (world, broker) = start().await;
    let mut scope = broker.scope();
    scope.put("b", rows([1])).await.unwrap();
    world.fault("a end of get", Fault::Refuse);
    let reply = scope.get("a", "2 MiB").await.unwrap();
    let cause = tokio::spawn(reply.bytes()).await.unwrap().unwrap_err();
    let error = scope.commit().await.unwrap_err();
    assert_eq!([cause.kind(), error.kind()], [ErrorKind::Request; 2]);
    assert_eq!(world.items("b"), NONE);
}

#[tokio::test(start_paused = true)]
async fn the_drivers_own_client_works_inside_the_transaction() {
    let (world, broker) = start().await;
    let mut scope = broker.scope();
    let link = scope.connection::<Table>("a").await.unwrap();
    assert!(link.in_transaction);
    link.written.push(7);
    scope.commit().await.unwrap();
    assert_eq!(world.items("a"), [7]);

    let error = broker.scope().connection::<Queue>("a").await.err().unwrap();
    assert!(error.to_string().contains("is `table`, not `queue`"));
}

/// Has 20 scopes each put a row into `a` and `b`, half of them naming `b` first.
async fn cross(broker: &Broker) {
    let scope = |nth: usize| {
        let (mut scope, mut targets) = (broker.scope(), ["a", "b"]);
        targets.rotate_left(nth % 2);
        async move {
            scope.reserve(targets).await.unwrap();
            for target in targets {
                scope.put(target, rows([1])).await.unwrap();
                sleep(MS).await;
            }
            scope.commit().await.unwrap();
        }
    };
    (0..20).map(scope).collect::<JoinSet<_>>().join_all().await;
}

#[tokio::test(start_paused = true)]
async fn scopes_that_reserve_cannot_block_each_other_in_pools_or_in_a_budget() {
    for defaults in [Settings::new().max(1), Settings::new().budget("all")] {
        let (world, broker) = start_with(|all| all.budget("all", 2).defaults(defaults)).await;
        cross(&broker).await;
        assert_eq!((world.items("a").len(), world.items("b").len()), (20, 20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reservation_that_could_block_is_refused_with_the_cause() {
    let defaults = Settings::new().budget("all");
    let (_, broker) = start_with(|all| all.budget("all", 2).defaults(defaults)).await;
    let error = broker
        .scope()
        .reserve(["a", "b", "jobs"])
        .await
        .unwrap_err();
    assert!(error.to_string().contains("needs 3 connections"), "{error}");

    let mut scope = broker.scope();
    scope.reserve(["a"]).await.unwrap();
    let error = scope.get("b", "read").await.unwrap_err();
    assert!(error.to_string().contains("not among"), "{error}");

    let mut scope = broker.scope();
    scope.get("b", "read").await.unwrap();
    let error = scope.reserve(["a"]).await.unwrap_err();
    assert!(error.to_string().contains("before it uses any"), "{error}");
}
