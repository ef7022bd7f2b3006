//! Reserved connections, shedding, and growth that fits the demand.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Priority, Resource};

#[tokio::test(start_paused = true)]
async fn a_reserved_connection_gets_the_highest_priority_through_a_flood() {
    let rig = Rig::start(db().max(4).reserved(1).max_waiting(47)).await;
    let _flood = Demand::on(&rig.pool, 47, 10 * SECOND);
    settle().await;
    let _more = Demand::on(&rig.pool, 3, 10 * SECOND);
    for pause in [MS, MS, 2 * SECOND] {
        sleep(pause).await;
        assert_eq!(
            rig.pool.lease().await.unwrap_err().kind(),
            ErrorKind::Overloaded
        );
        let (lease, waited) = timed(rig.pool.lease().priority(Priority::High)).await;
        assert!(lease.is_ok() && waited.is_zero());
        drop(lease);
        assert!(timed(rig.pool.ready()).await.1.is_zero());
        assert_eq!((rig.stats().leased, rig.stats().idle), (3, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_reserve_stays_open_and_the_highest_priority_may_use_everything() {
    let rig = Rig::start(db().max(3).reserved(2).wait_timeout(SECOND)).await;
    let high = || rig.pool.lease().priority(Priority::High);
    drop(tokio::try_join!(high(), high(), high()).unwrap());

    let held = rig.lease().await;
    assert!(rig.pool.try_lease().await.unwrap().is_none());
    let error = rig.pool.lease().await.unwrap_err().to_string();
    assert!(
        error.ends_with("`max` of 3, with 2 reserved for high priority"),
        "{error}"
    );
    drop(held);
    sleep(60 * MINUTE).await;
    assert_eq!(rig.server.open().len(), 2);
}

/// Ten connections that serve a caller each millisecond between them.
fn shedding() -> Resource {
    db().min(10).shed_after(20 * MS)
}

/// Has `count` callers arrive each millisecond. Gives their waits, in order; `None` if refused.
async fn offer(rig: &Rig, phases: &[(usize, u32)]) -> Vec<Option<Duration>> {
    let mut callers = Vec::new();
    for &(count, millis) in phases {
        for _ in 0..millis {
            callers.extend((0..count).map(|_| rig.pool.clone()).map(|pool| {
                tokio::spawn(async move {
                    let (lease, waited) = timed(pool.lease()).await;
                    let _lease = lease.ok()?;
                    sleep(10 * MS).await;
                    Some(waited)
                })
            }));
            sleep(MS).await;
        }
    }
    futures_util::future::try_join_all(callers).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn under_lasting_overload_callers_are_shed_and_the_admitted_stay_fast() {
    let rig = Rig::start(shedding()).await;
    let waits = offer(&rig, &[(2, 3000)]).await;
    assert!(waits.iter().flatten().count() >= 2990);
    assert!(waits[1000..].iter().flatten().all(|wait| *wait <= 50 * MS));
    assert_eq!(
        rig.stats().refused["shed"] as usize,
        waits.iter().filter(|w| w.is_none()).count()
    );
    assert_eq!(log().matches("shedding callers").count(), 1);

    // Once it is over, a burst may queue again.
    sleep(SECOND).await;
    assert!(offer(&rig, &[(10, 60)]).await.iter().all(Option::is_some));
}

#[tokio::test(start_paused = true)]
async fn shedding_names_its_cause_and_spares_a_priority_that_is_not_kept_waiting() {
    let rig = Rig::start(shedding()).await;
    let probe = async {
        sleep(SECOND).await;
        let mut refusals = Vec::new();
        for _ in 0..50 {
            drop(rig.pool.lease().priority(Priority::High).await.unwrap());
            refusals.extend(rig.pool.lease().await.err());
        }
        refusals.remove(0)
    };
    let error = tokio::join!(offer(&rig, &[(3, 3000)]), probe).1;
    let start =
        "db: shed, because waits have stayed above the `shed_after` of 20ms (10 of 10 leased";
    assert!(error.to_string().starts_with(start), "{error}");
    assert!(error.kind() == ErrorKind::Overloaded && error.is_retry_safe());
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_will_drain_is_not_shed_though_others_keep_coming() {
    let rig = Rig::start(shedding()).await;
    let half_load = [(1, 1), (0, 1)].repeat(2500);
    let waits = offer(&rig, &[&[(2000, 1)], &half_load[..]].concat()).await;
    assert!(waits.iter().all(Option::is_some));
    assert!(waits.iter().flatten().any(|wait| *wait > SECOND));
}

/// Five idle connections out of fifty, and a connect of 150 ms.
async fn five_idle() -> Rig {
    let server = Fake::default();
    server.always(Call::Connect, Act::Take(150 * MS));
    let rig = Rig::on(server, db().min(5).max(50)).await;
    sleep(2 * SECOND).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_spike_opens_no_connections_that_would_arrive_after_it() {
    for hold in [2 * MS, 5 * MS, 12 * MS] {
        let rig = five_idle().await;
        let use_one = |_| {
            let pool = rig.pool.clone();
            async move {
                let _lease = pool.lease().await.unwrap();
                sleep(hold).await;
            }
        };
        (0..50)
            .map(use_one)
            .collect::<JoinSet<_>>()
            .join_all()
            .await;
        sleep(SECOND).await;
        assert_eq!(rig.server.open().len(), 6, "{hold:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn lasting_demand_fills_the_pool_quickly() {
    for hold in [2 * MS, 10 * SECOND] {
        let rig = five_idle().await;
        let _demand = Demand::on(&rig.pool, 50, hold);
        sleep(500 * MS).await;
        assert_eq!(rig.server.books().opened, 50, "{hold:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_always_reconnecting_sheds_too() {
    let rig = Rig::start(shedding().pooled(false)).await;
    rig.server.always(Call::Connect, Act::Take(7 * MS));
    let waits = offer(&rig, &[(2, 2000)]).await;
    assert_some_are_shed_and_the_rest_fast(&rig, &waits);
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_its_budget_keeps_below_its_max() {
    let server = Fake::default();
    server.always(Call::Connect, Act::Take(7 * MS));
    let resource = db().shed_after(20 * MS).pooled(false).max(50).budget("all");
    let builder = builder(&server).budget("all", 10).resource("db", resource);
    let broker = builder.start().await.unwrap();
    let pool = broker.pool("db").await.unwrap();
    let rig = Rig {
        server,
        broker,
        pool,
    };
    let waits = offer(&rig, &[(2, 2000)]).await;
    assert_some_are_shed_and_the_rest_fast(&rig, &waits);
}

#[track_caller]
fn assert_some_are_shed_and_the_rest_fast(rig: &Rig, waits: &[Option<Duration>]) {
    let served = Vec::from_iter(waits.iter().flatten());
    assert!((1000..waits.len()).contains(&served.len()), "{served:?}");
    let shed = rig.stats().refused["shed"] as usize;
    assert_eq!(served.len() + shed, waits.len());
    assert!(served.iter().all(|wait| **wait < 500 * MS));
}
