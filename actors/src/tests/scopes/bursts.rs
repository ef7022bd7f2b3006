//! Gets that are read some items at a time.

use tokio::time::sleep;

use super::*;
use crate::tests::rig::{MS, SECOND, timed};
use crate::{Bursts, OnFailure, Scope, Settle};

/// Puts each burst into `a`, whatever becomes of that, and gives their sizes.
async fn pump(scope: &mut Scope, bursts: &mut Bursts) -> Vec<usize> {
    let mut sizes = Vec::new();
    while let Some(burst) = scope.next_burst(bursts).await.unwrap() {
        sizes.push(burst.len());
        let _ = scope.put("a", Request::new("item").body(burst)).await;
    }
    sizes
}

#[tokio::test(start_paused = true)]
async fn bursts_from_a_queue_stop_at_their_total_and_take_no_more() {
    let (world, broker) = start().await;
    world.add("jobs", 4..=10);
    let (mut scope, mut bursts) = (broker.scope(), Bursts::new("jobs", "next", 3).total(7));
    assert_eq!(pump(&mut scope, &mut bursts).await, [3, 3, 1]);
    assert_eq!(world.items("a"), NONE);
    scope.commit().await.unwrap();
    assert_eq!(world.items("a"), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(world.items("jobs"), [8, 9, 10]);
}

#[tokio::test(start_paused = true)]
async fn settling_after_each_burst_leaves_only_the_last_to_roll_back() {
    let (world, broker) = start().await;
    let mut scope = broker.scope().settle(Settle::Burst);
    let mut bursts = Bursts::new("jobs", "next", 2);
    for expected in [&[1, 2][..], &[3]] {
        let burst = scope.next_burst(&mut bursts).await.unwrap().unwrap();
        assert_eq!(ids(&burst), expected);
        scope
            .put("a", Request::new("item").body(burst))
            .await
            .unwrap();
    }
    scope.rollback().await.unwrap();
    assert_eq!(
        (world.items("jobs"), world.items("a")),
        (vec![3], vec![1, 2])
    );
    assert_eq!(world.books().connects, 2);
}

#[tokio::test(start_paused = true)]
async fn the_first_item_is_waited_for_as_long_as_was_said() {
    for source in ["queue://late", "table://late"] {
        let (world, broker) = start().await;
        let waiting = || Bursts::new(source, "take", 5).wait(90 * SECOND);
        let (burst, took) = timed(broker.scope().next_burst(&mut waiting())).await;
        assert_eq!((burst.unwrap(), took.as_secs()), (None, 90));

        let arrival = async {
            sleep(SECOND).await;
            world.add("late", [4]);
        };
        let (mut scope, mut bursts) = (broker.scope(), waiting());
        let ((burst, took), ()) = tokio::join!(timed(scope.next_burst(&mut bursts)), arrival);
        assert_eq!(ids(&burst.unwrap().unwrap()), [4]);
        assert!(took <= SECOND + 110 * MS, "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_transaction_stays_open_while_a_table_is_waited_on() {
    let (world, broker) = start().await;
    let mut bursts = Bursts::new("b", "take", 5).wait(150 * MS);
    broker.scope().next_burst(&mut bursts).await.unwrap();
    let calls = world.calls(&["begin", "rollback"]);
    assert_eq!(calls[..3], ["b begin", "b rollback", "b begin"]);
}

/// A small reply ends at once, and a large one streams.
const SIZES: [i64; 2] = [10, 20_000];

#[tokio::test(start_paused = true)]
async fn a_query_runs_once_and_is_committed_only_after_its_last_burst() {
    for size in SIZES {
        let (world, broker) = start().await;
        world.add("b", 0..size);
        let mut scope = broker.scope().settle(Settle::Burst);
        let mut bursts = Bursts::new("b", "take", size as usize * 2 / 5);
        assert_eq!(pump(&mut scope, &mut bursts).await.len(), 3);
        let calls = world.calls(&["b get", "commit"]);
        assert_eq!(
            calls,
            ["b get", "a commit", "a commit", "a commit", "b commit"]
        );
        assert_eq!(world.items("a").len(), size as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn rows_past_the_total_are_never_consumed() {
    for size in SIZES {
        let (world, broker) = start().await;
        world.add("b", 0..size);
        let (mut scope, mut bursts) = (broker.scope(), Bursts::new("b", "take", 2).total(3));
        assert_eq!(pump(&mut scope, &mut bursts).await, [2, 1]);
        scope.commit().await.unwrap();
        assert_all_returned(&broker).await;
        assert_eq!(world.items("a"), [0, 1, 2]);
        assert_eq!(world.items("b").len(), size as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn the_end_of_other_bursts_does_not_consume_rows_that_were_never_handed_out() {
    let (world, broker) = start().await;
    world.add("b", 1..=5);
    let (mut scope, mut taking) = (broker.scope(), Bursts::new("b", "take", 2).total(2));
    assert_eq!(pump(&mut scope, &mut taking).await, [2]);
    let mut others = Bursts::new("b", "read", 2);
    assert_eq!(scope.next_burst(&mut others).await.unwrap(), None);
    scope.commit().await.unwrap();
    assert_eq!(world.items("b"), [1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn keeping_goes_on_after_a_refused_burst_and_consumes_none_of_its_query() {
    for size in SIZES {
        let (world, broker) = start().await;
        world.add("b", -1..size - 1);
        let mut scope = broker.scope().on_failure(OnFailure::Keep);
        let mut bursts = Bursts::new("b", "take", size as usize / 5);
        assert_eq!(pump(&mut scope, &mut bursts).await.len(), 5);
        scope.commit().await.unwrap();
        assert_all_returned(&broker).await;
        assert_eq!(world.items("a").len(), size as usize * 4 / 5);
        assert_eq!(world.items("b").len(), size as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_make_no_bursts() {
    let (_, broker) = start().await;
    let mut bursts = Bursts::new("a", "1 MiB", 2);
    let error = broker.scope().next_burst(&mut bursts).await.unwrap_err();
    assert!(error.to_string().contains("this reply is bytes"), "{error}");
}
