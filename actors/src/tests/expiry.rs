//! Pings, the idle timeout and the lifetime.

use std::collections::BTreeSet;

use tokio::time::sleep;

use super::fake::{Act, Call};
use super::rig::*;
use crate::ErrorKind;

#[tokio::test(start_paused = true)]
async fn only_a_connection_that_has_been_idle_for_ping_after_is_pinged() {
    for after in [20 * MS, SECOND] {
        let rig = Rig::start(db().ping_after(after)).await;
        for _ in 0..20 {
            drop(rig.lease().await);
            sleep(after / 2).await;
        }
        assert_eq!(rig.server.count(Call::Ping), 0);
        sleep(after / 2).await;
        assert_eq!(rig.lease().await.id, 1);
        assert_eq!(rig.server.count(Call::Ping), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_pinged_on_time_though_its_last_use_read_no_clock() {
    let rig = Rig::start(db()).await;
    let mut both = rig.leases(2).await;
    for _ in 0..1000 {
        both.clear();
        both = rig.leases(2).await;
    }
    both.clear();
    for _ in 0..20 {
        sleep(50 * MS).await;
        for _ in 0..1000 {
            drop(rig.lease().await);
        }
    }
    assert_eq!(rig.server.count(Call::Ping), 0);
    rig.leases(2).await;
    assert_eq!(rig.server.count(Call::Ping), 1);
}

#[tokio::test(start_paused = true)]
async fn ping_after_zero_pings_before_every_reuse_and_off_never_does() {
    for (after, pings) in [(Some(NO_TIME), 4), (None, 0)] {
        let rig = Rig::start(db().max(1).ping_after(after)).await;
        for pause in [NO_TIME, NO_TIME, MS, 30 * SECOND, NO_TIME] {
            drop(rig.lease().await);
            sleep(pause).await;
        }
        assert_eq!(rig.server.count(Call::Ping), pings);
    }
}

#[tokio::test(start_paused = true)]
async fn when_every_idle_connection_hangs_a_caller_gets_a_new_one_soon() {
    let rig = Rig::start(db().min(8)).await;
    sleep(2 * SECOND).await;
    rig.server.always(Call::Ping, Act::Hang);
    let (lease, waited) = timed(rig.lease()).await;
    assert_eq!(lease.id, 9);
    assert!(waited <= 400 * MS, "{waited:?}");
    sleep(4 * SECOND).await;
    assert_eq!(rig.stats().closed["ping_failed"], 8);
}

#[tokio::test(start_paused = true)]
async fn a_background_ping_replaces_a_dead_connection_and_does_not_count_as_use() {
    let rig = Rig::start(db().min(1)).await;
    drop(rig.leases(2).await);
    sleep(10 * MINUTE + SECOND).await;
    assert_eq!(
        (rig.server.open().len(), rig.stats().closed["idle"]),
        (1, 1)
    );
    assert_eq!(rig.server.count(Call::Ping), 20);

    rig.server
        .next(Call::Ping, Act::Fail(ErrorKind::Connection));
    sleep(MINUTE).await;
    assert_eq!(
        (rig.server.open(), rig.stats().pings["error"]),
        (vec![3], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_idle_timeout_restarts_at_each_return_and_spares_a_lease() {
    let rig = Rig::start(db().idle_timeout(10 * SECOND)).await;
    for _ in 0..3 {
        let lease = rig.lease().await;
        sleep(25 * SECOND).await;
        drop(lease);
        sleep(9999 * MS).await;
        assert_eq!(rig.server.open(), [1]);
    }
    sleep(200 * MS).await;
    assert!(rig.server.open().is_empty());
}

#[tokio::test(start_paused = true)]
async fn lifetimes_end_apart_within_their_last_tenth() {
    let rig = Rig::start(db().min(10).max_lifetime(100 * SECOND)).await;
    sleep(90 * SECOND - MS).await;
    let mut counts = BTreeSet::new();
    for _ in 0..102 {
        counts.insert(rig.stats().closed["lifetime"]);
        sleep(100 * MS).await;
    }
    assert_eq!((counts.first(), counts.last()), (Some(&0), Some(&10)));
    assert!(counts.len() > 4, "{counts:?}");
    assert_eq!(rig.server.open(), Vec::from_iter(11..=20));
}

#[tokio::test(start_paused = true)]
async fn the_lifetime_never_interrupts_a_lease() {
    let rig = Rig::start(db().max(1).max_lifetime(10 * SECOND)).await;
    let held = rig.lease().await;
    let waiter = rig.waiter().await;
    sleep(20 * SECOND).await;
    assert_eq!(rig.server.open(), [1]);
    drop(held);
    assert_eq!(waiter.await.unwrap().unwrap().id, 2);
}
