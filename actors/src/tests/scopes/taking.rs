//! Gets that take rows away from a table that also has puts.

use super::store::Fault;
use super::*;
use crate::{Bursts, OnFailure, Settle};

const GETS: [&str; 2] = ["take", "call"];

#[tokio::test(start_paused = true)]
async fn keeping_gives_back_the_rows_that_a_failed_put_carried() {
    for (what, has_put) in [("take", false), ("take", true), ("call", true)] {
        let (world, broker) = start().await;
        world.add("b", [-1, 5]);
        let mut scope = broker.scope().on_failure(OnFailure::Keep);
        let taken = scope.get("b", what).await.unwrap();
        if has_put {
            scope.put("b", rows([9])).await.unwrap();
        }
        let put = scope.put("a", Request::new("item").body(taken));
        put.await.unwrap_err();
        assert_eq!(scope.commit().await.is_err(), has_put);
        assert_eq!(world.items("b"), [-1, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn puts_to_the_source_are_not_committed_before_its_last_burst() {
    for what in ["take", "call", "read"] {
        for settle in [Settle::Burst, Settle::Scope] {
            let (world, broker) = start().await;
            world.add("b", 1..=3);
            let (mut scope, mut bursts) =
                (broker.scope().settle(settle), Bursts::new("b", what, 2));
            scope.next_burst(&mut bursts).await.unwrap();
            scope.put("b", rows([9])).await.unwrap();
            let outcome = match settle {
                Settle::Burst => scope.next_burst(&mut bursts).await.map(drop),
                _ => scope.commit().await,
            };
            let (is_refused, left) = match what {
                "read" => (false, &[1, 2, 3, 9][..]),
                _ => (true, &[1, 2, 3][..]),
            };
            assert_eq!((outcome.is_err(), &*world.items("b")), (is_refused, left));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_source_commits_after_a_destination_that_was_read_first() {
    for what in GETS {
        let (world, broker) = start().await;
        world.add("b", [5]);
        let mut scope = broker.scope();
        scope.get("a", "read").await.unwrap();
        let taken = scope.get("b", what).await.unwrap();
        scope.put("b", rows([9])).await.unwrap();
        let put = scope.put("a", Request::new("item").body(taken));
        put.await.unwrap();
        world.fault("a commit", Fault::Refuse);
        scope.commit().await.unwrap_err();
        assert_eq!(world.items("b"), [5]);
    }
}

#[tokio::test(start_paused = true)]
async fn two_tables_cannot_swap_their_rows() {
    let (world, broker) = start().await;
    world.add("a", [1]);
    world.add("b", [2]);
    let mut scope = broker.scope();
    for (from, to) in [("a", "b"), ("b", "a")] {
        let taken = scope.get(from, "take").await.unwrap();
        let put = scope.put(to, Request::new("item").body(taken));
        put.await.unwrap();
    }
    let error = scope.commit().await.unwrap_err();
    assert!(error.to_string().contains("two databases"), "{error}");
    assert_eq!([world.items("a"), world.items("b")], [[1], [2]]);
}

#[tokio::test(start_paused = true)]
async fn without_a_transaction_a_total_cannot_cut_taken_rows_off() {
    let (world, broker) = start().await;
    world.add("plain", 1..=3);
    let mut bursts = Bursts::new("plain", "take", 2).total(2);
    broker.scope().next_burst(&mut bursts).await.unwrap_err();
    assert_eq!(world.items("plain"), [1, 2, 3]);
}
