//! Leases, their options, and what happens at their return.

use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{Broker, ErrorKind, Lease, Pool, Priority, Reply, Request, Reset};

/// Handles and leases can go to any task.
const _: () = {
    const fn portable<T: Send + Sync + 'static>() {}
    portable::<(Broker, Pool<Fake>, Lease<Fake>, Reply, Request)>();
};

#[tokio::test(start_paused = true)]
async fn a_returned_connection_is_reused_without_a_word_to_the_server() {
    let rig = Rig::start(db()).await;
    for _ in 0..1000 {
        assert_eq!(rig.lease().await.id, 1);
    }
    assert_eq!(rig.server.books().calls, [Call::Start, Call::Connect]);
    assert_eq!(rig.stats().leases, 1000);
}

#[tokio::test(start_paused = true)]
async fn connection_numbers_are_unique_across_brokers() {
    let (one, other) = (Rig::start(db()).await, Rig::start(db()).await);
    let (first, second) = (one.lease().await, other.lease().await);
    let mut numbers = vec![first.number(), second.number()];
    first.discard();
    numbers.push(one.lease().await.number());
    assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
}

#[tokio::test(start_paused = true)]
async fn try_lease_waits_for_a_connect_but_not_for_another_caller() {
    let rig = Rig::start(db().max(1)).await;
    let held = rig.pool.try_lease().await.unwrap().unwrap();
    let (none, waited) = timed(rig.pool.try_lease()).await;
    assert!(none.unwrap().is_none() && waited.is_zero());
    assert_eq!(rig.stats().refused["busy"], 1);

    held.discard();
    rig.server
        .always(Call::Connect, Act::Fail(ErrorKind::Connection));
    assert_eq!(
        rig.pool.try_lease().await.unwrap_err().kind(),
        ErrorKind::Connection
    );
}

#[tokio::test(start_paused = true)]
async fn each_waiter_times_out_at_its_own_deadline() {
    for pools in [50 * MS, 5 * SECOND] {
        let rig = Rig::start(db().max(1).wait_timeout(pools)).await;
        let _held = rig.lease().await;
        let wait = async |delay, timeout: Option<_>| {
            sleep(delay).await;
            let lease = rig.pool.lease();
            let (outcome, waited) = timed(match timeout {
                Some(timeout) => lease.timeout(timeout),
                None => lease,
            })
            .await;
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
            assert_eq!(waited, timeout.unwrap_or(pools));
        };
        tokio::join!(
            wait(MS, Some(MINUTE)),
            wait(2 * MS, None),
            wait(3 * MS, Some(NO_TIME)),
            wait(4 * MS, Some(7 * MS)),
            wait(SECOND, None),
        );
        assert_eq!(
            (rig.stats().refused["timeout"], rig.stats().waiting),
            (5, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_too_long_for_the_clock_is_no_error() {
    let rig = Rig::start(db()).await;
    let lease = rig.pool.lease().timeout(std::time::Duration::MAX).await;
    assert_eq!(lease.unwrap().id, 1);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_cancelled_just_as_it_is_served_passes_the_connection_on() {
    let rig = Rig::start(db().max(1)).await;
    let held = rig.lease().await;
    let mut first = rig.pool.lease();
    assert!(poll_immediate(&mut first).await.is_none());
    let second = rig.waiter().await;

    drop(held);
    drop(first);
    assert_eq!(second.await.unwrap().unwrap().id, 1);
    assert_eq!(rig.stats().leases, 2);
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_goes_first_and_a_lower_one_still_gets_its_turn() {
    let rig = Rig::start(db().max(1)).await;
    let held = rig.lease().await;
    let order = std::cell::RefCell::new(String::new());
    let wait = async |(priority, letter)| {
        let _lease = rig.pool.lease().priority(priority).await.unwrap();
        order.borrow_mut().push(letter);
    };
    let callers = [
        vec![(Priority::Low, 'l'); 2],
        vec![(Priority::High, 'H'); 10],
    ]
    .concat();
    let release = async {
        settle().await;
        drop(held);
    };
    tokio::join!(
        futures_util::future::join_all(callers.into_iter().map(wait)),
        release
    );
    assert_eq!(order.into_inner(), "HHHHHHHHlHHl");
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_broke_while_idle_or_leased_is_replaced() {
    let rig = Rig::start(db().max(1)).await;
    drop(rig.lease().await);
    rig.server.books().cut.insert(1);
    let second = rig.lease().await;
    assert_eq!(second.id, 2);

    rig.server.books().cut.insert(2);
    drop(second);
    settle().await;
    assert_eq!(
        (rig.stats().closed["broken"], rig.server.open()),
        (2, vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn reset_always_clears_every_return_and_sets_up_again() {
    let resource = db().max(1).reset(Reset::Always).on_connect(["one", "two"]);
    let hooked = resource.after_connect::<Fake>(|link| {
        async move {
            link.id += 100;
            Ok(())
        }
        .boxed()
    });
    let rig = Rig::start(hooked).await;
    soil(&mut *rig.lease().await);
    let next = rig.lease().await;
    assert_eq!((next.id, next.soiled), (201, false));
    assert_eq!(rig.server.books().statements, ["one", "two", "one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn with_pooling_off_each_lease_has_its_own_connection_within_max() {
    let rig = Rig::start(db().pooled(false).min(2).max(2)).await;
    let use_one = async |_| {
        let lease = rig.lease().await;
        sleep(5 * MS).await;
        lease.id
    };
    let ids = futures_util::future::join_all((0..6).map(use_one)).await;
    assert_eq!(ids, [1, 2, 3, 4, 5, 6]);
    settle().await;
    assert_eq!(
        (rig.server.open(), rig.stats().closed["unpooled"]),
        (vec![], 6)
    );
    assert_eq!(rig.server.books().peak, 2);
}

#[tokio::test(start_paused = true)]
async fn a_pool_reset_closes_the_idle_now_and_the_leased_on_return_and_refills_min() {
    let rig = Rig::start(db().min(3)).await;
    settle().await;
    let held = rig.lease().await;
    rig.broker.reset("db").await.unwrap();
    settle().await;
    assert_eq!(rig.server.open(), [held.id, 4, 5]);

    drop(held);
    settle().await;
    assert_eq!(rig.server.open(), [4, 5, 6]);
    assert_eq!(rig.stats().closed["pool_reset"], 3);
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_warm_leases_lets_other_tasks_run() {
    let rig = Rig::start(db()).await;
    drop(rig.lease().await);
    let other = tokio::spawn(async {});
    for _ in 0..5000 {
        drop(rig.lease().await);
    }
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_lease_can_be_dropped_outside_the_runtime() {
    let rig = Rig::start(db().max(1)).await;
    let mut lease = rig.lease().await;
    let waiter = rig.waiter().await;
    lease.mark_dirty();
    std::thread::spawn(move || drop(lease)).join().unwrap();
    assert_eq!(waiter.await.unwrap().unwrap().id, 1);
}
