//! Members of a budget whose connects fail.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::budgets::Shared;
use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Pool, Resource};

const REFUSE: Act = Act::Fail(ErrorKind::Connection);

/// Adds `count` members whose server answers connects with `act`, and has them called.
async fn failing(shared: &Shared, act: Act, count: usize) -> (Vec<Pool<Fake>>, Vec<Demand>) {
    shared.server.books().faulty_host = Some("bad");
    shared.server.always(Call::Connect, act);
    let mut pools = Vec::new();
    for name in (0..count).map(|index| format!("bad{index}")) {
        let resource = Resource::new("fake://bad").connect_timeout(SECOND);
        shared.broker.add(&name, resource).await.unwrap();
        pools.push(shared.broker.pool(&name).await.unwrap());
    }
    let demand = |pool| Demand::on(pool, 50 / count, SECOND);
    let demands = pools.iter().map(demand).collect();
    (pools, demands)
}

async fn time_until_served(pool: &Pool<Fake>) -> Duration {
    let served = async {
        while pool.lease().await.is_err() {
            sleep(MS).await;
        }
    };
    timed(served).await.1
}

#[tokio::test(start_paused = true)]
async fn members_whose_servers_are_down_leave_the_budget_to_the_others() {
    for (act, count) in [(Act::Hang, 1), (Act::Hang, 50), (REFUSE, 20)] {
        let shared = Shared::start(10, &[0]).await;
        let _failing = failing(&shared, act, count).await;
        sleep(70 * SECOND).await;
        let healthy = Demand::on(&shared.pools[0], 20, 10 * MS);
        sleep(2 * SECOND).await;
        assert!(healthy.take_served() > 1200, "{act:?}");
        assert!(shared.pools[0].stats().closed["budget"] <= 21, "{act:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn however_long_the_outage_every_member_is_back_soon_after_it() {
    for act in [Act::Hang, REFUSE] {
        for (callers, outage) in [(0, 5 * SECOND), (0, MINUTE), (20, MINUTE)] {
            let shared = Shared::start(12, &[0]).await;
            let _healthy = Demand::on(&shared.pools[0], callers, 50 * MS);
            let (pools, demands) = failing(&shared, act, 12).await;
            sleep(outage).await;
            shared.server.heal();
            drop(demands);
            let times = join_all(pools.iter().map(time_until_served)).await;
            let last = times.into_iter().max().unwrap();
            assert!(last <= 1600 * MS, "{act:?} for {outage:?}: {last:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_failure_does_not_put_a_member_behind_those_that_keep_failing() {
    for (act, min, patience) in [
        (REFUSE, 0, 300 * MS),
        (Act::Hang, 0, 2100 * MS),
        (Act::Hang, 1, 1100 * MS),
    ] {
        let shared = Shared::start(10, &[0]).await;
        let _healthy = Demand::on(&shared.pools[0], 20, 20 * MS);
        // A turn takes a second, so each of them has had three.
        let _mute = failing(&shared, Act::Hang, 15).await;
        sleep(50 * SECOND + 500 * MS).await;

        shared.server.next_at("once", act);
        let resource = Resource::new("fake://once").connect_timeout(SECOND);
        shared.broker.add("once", resource.min(min)).await.unwrap();
        let pool = shared.broker.pool("once").await.unwrap();
        let waited = time_until_served(&pool).await;
        assert_eq!(pool.stats().connect_errors, 1);
        assert!(waited <= patience, "{act:?}, min {min}: {waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_waits_for_its_turn_is_counted_and_says_so() {
    let shared = Shared::start(10, &[0]).await;
    let _held = shared.leases(0, 9).await;
    let (pools, _demands) = failing(&shared, Act::Hang, 5).await;
    sleep(5500 * MS).await;
    assert_eq!(shared.broker.stats().budgets[0].waiting_pools, 4);
    let error = pools[2].lease().timeout(MS).await.unwrap_err().to_string();
    let cause = "the budget `all` (10 of 10 in use, pools waiting: 4), in which pools whose \
                 connects fail take turns";
    assert!(error.ends_with(cause), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_member_keeps_its_place_when_its_callers_give_up_and_among_ever_new_failures() {
    let shared = Shared::start(10, &[0]).await;
    let _healthy = Demand::on(&shared.pools[0], 20, 10 * MS);
    let _mute = failing(&shared, Act::Hang, 10).await;
    let resource = |host| Resource::new(format!("fake://{host}")).connect_timeout(SECOND);
    let hasty = resource("twice").wait_timeout(300 * MS);
    shared.broker.add("twice", hasty).await.unwrap();
    let pool = shared.broker.pool::<Fake>("twice").await.unwrap();
    for failures in 1..=2 {
        shared.server.next_at("twice", Act::Hang);
        let failed = async {
            while pool.stats().connect_errors < failures {
                pool.lease().await.unwrap_err();
            }
        };
        timeout(MINUTE, failed).await.unwrap();
    }

    let mut newcomers = Vec::new();
    while pool.lease().await.is_err() {
        assert!(newcomers.len() < 40, "it starves");
        let name = format!("new{}", newcomers.len());
        shared.broker.add(&name, resource("bad")).await.unwrap();
        let newcomer = shared.broker.pool(&name).await.unwrap();
        newcomers.push(Demand::on(&newcomer, 1, SECOND));
        sleep(500 * MS).await;
    }
}
