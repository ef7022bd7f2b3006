//! Seeded histories: numbers move from a source to `a` under faults and cancellation.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::store::FAULTS;
use super::*;
use crate::{Bursts, OnFailure, Result, Scope, Settle};

const CALLS: [&str; 9] = [
    "begin",
    "get",
    "end of get",
    "put",
    "mark",
    "undo",
    "commit",
    "acknowledge",
    "rollback",
];

/// Ignores every failure, as a careless caller would. With `logs`, it reads its destination and
/// writes to its source too.
async fn work(mut scope: Scope, mut bursts: Bursts, source: &str, logs: bool) -> Result<()> {
    if logs {
        let _ = scope.get("a", "read").await;
    }
    for _ in 0..8 {
        if let Ok(Some(burst)) = scope.next_burst(&mut bursts).await {
            if logs {
                let _ = scope.put(source, rows([1_000_000])).await;
            }
            let _ = scope.put("a", Request::new("item").body(burst)).await;
        }
    }
    scope.commit().await
}

#[tokio::test(start_paused = true)]
async fn no_fault_or_cancellation_loses_an_item_or_a_connection() {
    let mut ends = BTreeSet::new();
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (world, broker) = start().await;
        let source = random.choice(["jobs", "b"]).unwrap();
        let count = if random.u8(..16) == 0 { 2000 } else { 12 };
        world.books().items.clear();
        world.add(source, 0..count);
        for _ in 0..random.usize(..4) {
            let (host, call) = (random.choice([source, "a"]), random.choice(CALLS));
            let call = format!("{} {}", host.unwrap(), call.unwrap());
            world.fault(&call, random.choice(FAULTS).unwrap());
        }
        let scope = (broker.scope())
            .settle(random.choice([Settle::Burst, Settle::Scope]).unwrap())
            .on_failure(
                random
                    .choice([OnFailure::Keep, OnFailure::RollBack])
                    .unwrap(),
            );
        let size = random.usize(1..=count as usize / 2);
        let what = random.choice(["take", "call"]).unwrap();
        let bursts = Bursts::new(source, what, size).total(random.u64(1..2 * count as u64));
        let logs = random.bool();
        let mut polls = random.usize(..300);
        let end = {
            let mut work = pin!(work(scope, bursts, source, logs));
            let until_cancelled = poll_fn(|cx| match polls.checked_sub(1) {
                Some(left) => {
                    polls = left;
                    work.as_mut().poll(cx).map(Some)
                }
                None => Poll::Ready(None),
            });
            until_cancelled.await
        };
        ends.insert(end.as_ref().map(Result::is_ok));

        assert_all_returned(&broker).await;
        let kept: BTreeSet<_> = [world.items(source), world.items("a")]
            .concat()
            .into_iter()
            .collect();
        let lost = (0..count).find(|id| !kept.contains(id));
        assert_eq!(lost, None, "seed {seed}: {:?}", world.calls(&[""]));
        if let Some(Err(error)) = end
            && error.is_retry_safe()
        {
            let state = (world.items(source), world.items("a"));
            assert_eq!(
                state,
                ((0..count).collect(), vec![]),
                "seed {seed}: {error}"
            );
        }
        world.books().faults.clear();
        let mut scope = broker.scope();
        scope.reserve([source, "a"]).await.unwrap();
        scope.commit().await.unwrap();
    }
    assert_eq!(ends.len(), 3, "it saw commits, failures and cancellations");
}
