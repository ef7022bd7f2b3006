//! What a pool says keeps it from serving, and whether more connections would help.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::budgets::Shared;
use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Pool, Sizing, Trouble};

impl Rig {
    fn treat(&self, act: Act) {
        for call in [Call::Connect, Call::Ping, Call::Request] {
            self.server.always(call, act);
        }
    }

    /// Nothing else is reported meanwhile, and it then stays so for five minutes.
    async fn comes_to(&self, trouble: Option<Trouble>, within: Duration) {
        let (began, before) = (Instant::now(), self.stats().trouble);
        while self.stats().trouble != trouble {
            assert_eq!(self.stats().trouble, before);
            assert!(began.elapsed() < within, "not yet {trouble:?}");
            sleep(SECOND).await;
        }
        for _ in 0..300 {
            sleep(SECOND).await;
            assert_eq!(self.stats().trouble, trouble, "after {:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_pool_finds_its_server_down_or_hung_and_back_without_a_caller() {
    for (act, trouble) in [
        (Act::Fail(ErrorKind::Connection), Trouble::Down),
        (Act::Hang, Trouble::Hung),
    ] {
        let rig = Rig::start(db()).await;
        drop(rig.lease().await);
        rig.treat(act);
        rig.comes_to(Some(trouble), 70 * SECOND).await;
        rig.server.heal();
        rig.comes_to(None, 30 * SECOND).await;
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn refused_credentials_are_tried_again_only_for_a_caller() {
    let rig = Rig::start(db()).await;
    rig.treat(Act::Fail(ErrorKind::Authentication));
    rig.pool.lease().await.unwrap_err();
    rig.comes_to(Some(Trouble::Rejected), SECOND).await;
    rig.comes_to(None, 6 * MINUTE).await;
    assert_eq!(rig.server.count(Call::Connect), 1);
    rig.pool.lease().await.unwrap_err();
    rig.comes_to(Some(Trouble::Rejected), SECOND).await;
    rig.server.heal();
    drop(rig.lease().await);
    rig.comes_to(None, SECOND).await;
}

#[tokio::test(start_paused = true)]
async fn a_wrong_certificate_that_is_mended_is_noticed_without_a_caller() {
    let rig = Rig::start(db()).await;
    rig.treat(Act::Fail(ErrorKind::Settings));
    rig.pool.lease().await.unwrap_err();
    rig.comes_to(Some(Trouble::Rejected), SECOND).await;
    rig.server.heal();
    rig.comes_to(None, 30 * SECOND).await;
}

/// Callers one after another, who each give up after two seconds.
fn hasty_callers(pool: &Pool<Fake>) -> JoinSet<()> {
    let pool = pool.clone();
    JoinSet::from_iter([async move {
        loop {
            drop(timeout(2 * SECOND, pool.lease().into_future()).await);
            sleep(200 * MS).await;
        }
    }])
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_held_does_not_hide_a_server_that_is_down_or_hung() {
    for (act, trouble) in [
        (Act::Fail(ErrorKind::Connection), Trouble::Down),
        (Act::Hang, Trouble::Hung),
    ] {
        let rig = Rig::start(db()).await;
        let _held = rig.lease().await;
        rig.treat(act);
        let _callers = hasty_callers(&rig.pool);
        rig.comes_to(Some(trouble), 50 * SECOND).await;
        rig.server.heal();
        rig.comes_to(None, 30 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn connects_that_fail_beside_a_connection_that_serves_are_no_trouble() {
    for act in [Act::Fail(ErrorKind::Connection), Act::Hang] {
        let rig = Rig::start(db()).await;
        drop(rig.lease().await);
        rig.server.always(Call::Connect, act);
        let _demand = Demand::on(&rig.pool, 2, 4 * SECOND);
        rig.comes_to(None, NO_TIME).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_its_budget_starves_is_exhausted_though_its_callers_give_up_early() {
    let shared = Shared::start(2, &[0, 0]).await;
    let _held = shared.leases(0, 2).await;
    let _callers = hasty_callers(&shared.pools[1]);
    sleep(15 * SECOND).await;
    assert_eq!(shared.pools[1].stats().trouble, Some(Trouble::Exhausted));
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_is_exhausted_from_its_first_long_wait_until_it_serves_again() {
    let rig = Rig::start(db().max(2)).await;
    let held = [
        rig.pool.lease().label("export").await.unwrap(),
        rig.lease().await,
    ];
    rig.comes_to(None, NO_TIME).await;
    let callers = hasty_callers(&rig.pool);
    rig.comes_to(Some(Trouble::Exhausted), 8 * SECOND).await;
    let log = log();
    let lines = Vec::from_iter(
        log.lines()
            .filter(|line| line.contains("the pool is exhausted")),
    );
    assert!(
        matches!(lines[..], [line] if line.contains("export")),
        "{log}"
    );
    drop(held);
    rig.comes_to(None, 20 * SECOND).await;
    drop(callers);

    let _held = rig.leases(2).await;
    rig.pool.lease().timeout(10 * SECOND).await.unwrap_err();
    assert_eq!(rig.stats().trouble, Some(Trouble::Exhausted));
    rig.comes_to(None, 130 * SECOND).await;
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_moves_is_no_trouble() {
    let rig = Rig::start(db().max(2)).await;
    let _demand = Demand::on(&rig.pool, 20, 200 * MS);
    rig.comes_to(None, NO_TIME).await;
}

/// Twenty callers on a server that works for `width` of them at once.
async fn sizing(width: usize, sizes: &[usize]) -> Sizing {
    let (rig, server) = (Rig::start(db()).await, Arc::new(Semaphore::new(width)));
    rig.broker.resize("db", 0, sizes[0]).await.unwrap();
    let caller = |_| {
        let (pool, server) = (rig.pool.clone(), server.clone());
        async move {
            while let Ok(_lease) = pool.lease().await {
                let _turn = server.acquire().await;
                sleep(20 * MS).await;
            }
        }
    };
    let _callers = JoinSet::from_iter((0..20).map(caller));
    for size in sizes {
        rig.broker.resize("db", 0, *size).await.unwrap();
        sleep(15 * SECOND).await;
    }
    rig.stats().advice.sizing
}

#[tokio::test(start_paused = true)]
async fn the_advice_tells_a_pool_that_is_too_small_from_a_server_at_its_limit() {
    assert_eq!(sizing(100, &[20]).await, Sizing::Enough);
    assert_eq!(sizing(100, &[4]).await, Sizing::Unknown);
    assert_eq!(sizing(100, &[4, 6]).await, Sizing::MoreWouldHelp);
    assert_eq!(sizing(100, &[8, 4]).await, Sizing::MoreWouldHelp);
    assert_eq!(sizing(3, &[4, 6]).await, Sizing::MoreWouldNotHelp);
    assert_eq!(sizing(3, &[8, 4]).await, Sizing::MoreWouldNotHelp);
}

#[tokio::test(start_paused = true)]
async fn the_advice_has_the_mean_wait_and_hold() {
    let rig = Rig::start(db().max(2)).await;
    assert_eq!(rig.stats().advice.wait, None);
    let _demand = Demand::on(&rig.pool, 6, 50 * MS);
    sleep(20 * SECOND).await;
    let advice = rig.stats().advice;
    for (mean, expected) in [(advice.wait, 100), (advice.hold, 50)] {
        assert!(mean.unwrap().abs_diff(expected * MS) < 5 * MS, "{advice:?}");
    }
}
