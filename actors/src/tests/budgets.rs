//! Pools that share a limit.

use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{Broker, ErrorKind, Lease, Pool, Resource, Settings};

/// The pools `p0`, `p1` and so on, each to the host of its name, in the budget `all`.
pub(super) struct Shared {
    pub(super) server: Fake,
    pub(super) broker: Broker,
    pub(super) pools: Vec<Pool<Fake>>,
}

fn member(index: usize) -> Resource {
    Resource::new(format!("fake://p{index}"))
}

impl Shared {
    pub(super) async fn start(max: usize, mins: &[usize]) -> Self {
        let server = Fake::default();
        server.always(Call::Connect, Act::Take(5 * MS));
        let defaults = Settings::new()
            .budget("all")
            .max(50)
            .metrics_label("members");
        let builder = builder(&server).budget("all", max).defaults(defaults);
        let (broker, mut pools) = (builder.start().await.unwrap(), Vec::new());
        for (index, min) in mins.iter().enumerate() {
            let name = format!("p{index}");
            broker.add(&name, member(index).min(*min)).await.unwrap();
            pools.push(broker.pool(&name).await.unwrap());
        }
        Self {
            server,
            broker,
            pools,
        }
    }

    pub(super) async fn leases(&self, pool: usize, count: usize) -> Vec<Lease<Fake>> {
        let leases = (0..count).map(|_| self.pools[pool].lease());
        futures_util::future::try_join_all(leases).await.unwrap()
    }

    /// Each pool's connections, as the server counts them.
    fn shares(&self) -> Vec<usize> {
        (0..self.pools.len())
            .map(|index| self.server.open_to(&format!("p{index}")))
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_limit_the_least_recently_used_idle_connection_closes_before_a_new_one_opens() {
    let shared = Shared::start(3, &[0; 4]).await;
    for pool in [0, 1, 2, 0] {
        shared.leases(pool, 1).await;
        sleep(200 * MS).await;
    }
    shared.server.next(Call::Disconnect, Act::Take(SECOND));
    assert_eq!(timed(shared.leases(3, 1)).await.1, SECOND + 5 * MS);
    assert_eq!(
        (shared.shares(), shared.server.books().peak),
        (vec![1, 0, 1, 1], 3)
    );
    assert_eq!(shared.pools[1].stats().closed["budget"], 1);
}

#[tokio::test(start_paused = true)]
async fn without_an_idle_one_the_next_return_of_a_member_above_its_share_is_taken() {
    let shared = Shared::start(4, &[0; 3]).await;
    let mut rich = shared.leases(0, 3).await;
    let modest = Demand::on(&shared.pools[1], 3, 10 * MS);
    sleep(SECOND).await;
    let newcomer = async { timed(shared.leases(2, 1)).await };
    let one_returns = async {
        sleep(100 * MS).await;
        rich.pop();
    };
    let ((_held, waited), ()) = tokio::join!(newcomer, one_returns);
    assert_eq!((waited, shared.shares()), (105 * MS, vec![2, 1, 1]));
    assert_eq!(shared.pools[1].stats().opened, 1);
    assert!(modest.take_served() > 100);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_never_returns_its_leases_starves_nobody() {
    let shared = Shared::start(4, &[0; 3]).await;
    let _leaked = shared.leases(0, 3).await;
    let demands = [1, 2].map(|pool| Demand::on(&shared.pools[pool], 3, 10 * MS));
    for _ in 0..5 {
        sleep(SECOND).await;
        assert!(demands.iter().all(|demand| demand.take_served() > 20));
    }
}

#[tokio::test(start_paused = true)]
async fn greedy_pools_settle_on_equal_shares_and_then_keep_their_connections() {
    let shared = Shared::start(20, &[0; 10]).await;
    let mut demands = Vec::new();
    for pool in &shared.pools {
        demands.push(Demand::on(pool, 25, 10 * MS));
        sleep(200 * MS).await;
    }
    let opened = shared.server.books().opened;
    sleep(3 * SECOND).await;
    assert_eq!(
        (shared.shares(), shared.server.books().peak),
        (vec![2; 10], 20)
    );
    assert_eq!(shared.server.books().opened, opened);
}

#[tokio::test(start_paused = true)]
async fn more_pools_than_connections_are_served_in_turn_without_bouncing() {
    let shared = Shared::start(2, &[0; 7]).await;
    let demands: Vec<_> = shared
        .pools
        .iter()
        .map(|pool| Demand::on(pool, 4, MS))
        .collect();
    sleep(5 * SECOND).await;
    let served: Vec<_> = demands.iter().map(Demand::take_served).collect();
    let (fewest, most) = (served.iter().min().unwrap(), served.iter().max().unwrap());
    assert!(most - fewest <= 50, "{served:?}");
    // Of 10,000 ms of capacity, at most a fifth goes on reconnecting.
    assert!(served.iter().sum::<usize>() >= 7900, "{served:?}");
    assert_eq!(shared.server.books().peak, 2);
}

#[tokio::test(start_paused = true)]
async fn a_wait_shorter_than_a_connect_takes_nobodys_connection() {
    let shared = Shared::start(2, &[0; 2]).await;
    drop((shared.leases(0, 1).await, shared.leases(1, 1).await));
    sleep(500 * MS).await;
    let held = shared.leases(0, 1).await;
    let soon_back = async {
        sleep(3 * MS).await;
        drop(held);
    };
    tokio::join!(shared.leases(0, 1), soon_back);
    sleep(500 * MS).await;
    assert_eq!(shared.shares(), [1, 1]);

    assert_eq!(timed(shared.leases(0, 2)).await.1, 10 * MS);
    assert_eq!(shared.shares(), [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_minimum_is_never_taken_and_is_taken_back() {
    let shared = Shared::start(5, &[3, 0]).await;
    let greedy = Demand::on(&shared.pools[1], 20, 10 * MS);
    sleep(SECOND).await;
    assert_eq!(shared.shares(), [3, 2]);
    shared.broker.resize("p0", 4, 10).await.unwrap();
    sleep(SECOND).await;
    assert_eq!(shared.shares(), [4, 1]);
    assert!(greedy.take_served() > 0);
}

#[tokio::test(start_paused = true)]
async fn minimums_must_fit_and_leave_one_connection_at_the_start_and_in_every_change() {
    let start = async |mins: [usize; 2]| {
        let builder = builder(&Fake::default()).budget("all", 4);
        let builder = builder.resource("a", db().budget("all").min(mins[0]));
        builder
            .resource("b", db().budget("all").min(mins[1]))
            .start()
            .await
    };
    let too_many =
        "b: the budget `all` is too small: its `max` is 4, and its members' minimums add up to 5";
    assert_eq!(start([2, 3]).await.unwrap_err().to_string(), too_many);
    assert!(
        start([4, 0])
            .await
            .unwrap_err()
            .to_string()
            .ends_with("for those without one")
    );

    let broker = start([2, 2]).await.unwrap();
    for refused in [
        broker.add("c", db().budget("all")).await,
        broker.resize("a", 3, 10).await,
        broker.update("a", db().budget("all").reserved(3)).await,
        broker.set_budget("all", 3).await,
    ] {
        let error = refused.unwrap_err();
        assert!(
            error.to_string().contains("the budget `all` is too small"),
            "{error}"
        );
        assert_eq!(error.kind(), ErrorKind::Settings);
    }
    broker.remove("b").await.unwrap();
    broker.resize("a", 4, 10).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn direct_urls_join_through_the_defaults_and_a_resource_can_stay_out() {
    let shared = Shared::start(2, &[]).await;
    shared
        .broker
        .add("apart", db().budget(None).min(3))
        .await
        .unwrap();
    for host in 0..6 {
        shared
            .broker
            .get(&format!("fake://h{host}"), "read")
            .await
            .unwrap();
    }
    assert_eq!(
        (shared.server.open_to("db"), shared.server.books().peak),
        (3, 5)
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_budget_is_lowered_nothing_opens_until_the_count_is_below_it() {
    let shared = Shared::start(6, &[0; 2]).await;
    let mut held = shared.leases(0, 6).await;
    held.truncate(4);
    sleep(SECOND).await;
    shared.broker.set_budget("all", 2).await.unwrap();
    let _waiting = Demand::on(&shared.pools[1], 1, MINUTE);
    for expected in [[4, 0], [3, 0], [2, 0], [1, 1]] {
        sleep(SECOND).await;
        assert_eq!(shared.shares(), expected);
        held.pop();
    }
    shared.broker.set_budget("all", 9).await.unwrap();
    assert_eq!(shared.leases(0, 8).await.len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_budget_and_try_lease_does_not_wait_for_it() {
    let shared = Shared::start(2, &[0; 2]).await;
    let _held = shared.leases(0, 2).await;
    let error = shared.pools[1].lease().await.unwrap_err().to_string();
    assert!(
        error.ends_with("blocked by: the budget `all` (2 of 2 in use, pools waiting: 1)"),
        "{error}"
    );

    sleep(SECOND).await;
    let (none, waited) = timed(shared.pools[1].try_lease()).await;
    assert!(none.unwrap().is_none() && waited <= 200 * MS);
}

#[tokio::test(start_paused = true)]
async fn an_update_moves_a_pool_and_its_connections_to_another_budget() {
    let shared = Shared::start(3, &[2]).await;
    shared.broker.set_budget("other", 3).await.unwrap();
    let held = shared.leases(0, 2).await;
    shared
        .broker
        .update("p0", member(0).budget("other"))
        .await
        .unwrap();
    let used = || {
        Vec::from_iter(
            shared
                .broker
                .stats()
                .budgets
                .iter()
                .map(|budget| budget.used),
        )
    };
    assert_eq!(used(), [2, 1]);
    shared.broker.add("next", db().min(3)).await.unwrap();
    drop(held);
    sleep(SECOND).await;
    assert_eq!((used(), shared.server.open_to("db")), (vec![3, 1], 3));
}

#[tokio::test(start_paused = true)]
async fn a_member_with_a_reserve_is_left_a_connection_for_its_other_callers() {
    let shared = Shared::start(5, &[0; 3]).await;
    shared
        .broker
        .update("p0", member(0).reserved(1))
        .await
        .unwrap();
    shared.broker.reset("p0").await.unwrap();
    let _busy = [1, 2].map(|pool| Demand::on(&shared.pools[pool], 5, 10 * MS));
    sleep(SECOND).await;
    assert!(timed(shared.leases(0, 1)).await.1 < 100 * MS);
}

#[tokio::test(start_paused = true)]
async fn an_update_takes_another_members_idle_connection_for_its_proof() {
    let shared = Shared::start(5, &[0; 2]).await;
    let _held = shared.leases(0, 1).await;
    let others = Demand::on(&shared.pools[1], 4, 100 * MS);
    sleep(SECOND).await;
    drop(others);
    sleep(SECOND).await;
    shared.broker.update("p0", member(0)).await.unwrap();
    assert_eq!(shared.shares(), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_lowered_budget_does_not_wait_for_a_member_that_sits_on_its_leases() {
    let shared = Shared::start(10, &[0; 3]).await;
    let _held = shared.leases(0, 7).await;
    let _busy = Demand::on(&shared.pools[1], 6, 10 * MS);
    sleep(SECOND).await;
    shared.broker.set_budget("all", 9).await.unwrap();
    let _newcomer = shared.leases(2, 1).await;
    assert_eq!(shared.shares(), [7, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_a_pool_has_left_takes_none_of_its_new_connections() {
    let shared = Shared::start(1, &[0; 2]).await;
    let _held = shared.leases(0, 1).await;
    shared
        .broker
        .update("p0", member(0).budget(None).min(3))
        .await
        .unwrap();
    let _busy = [0, 1].map(|pool| Demand::on(&shared.pools[pool], 3, 10 * MS));
    sleep(2 * SECOND).await;
    assert_eq!(shared.pools[0].stats().closed["budget"], 0);
}

#[test]
fn the_work_of_filling_a_budget_s_members_is_in_proportion_to_their_number() {
    let acts = |members: u32| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let shared = Shared::start(20, &vec![0; members as usize]).await;
            shared.server.always(Call::Connect, Act::Take(100 * MS));
            let pools = shared.pools.iter().cloned();
            let fills = pools.map(|pool| tokio::spawn(async move { pool.ready().await }));
            for fill in Vec::from_iter(fills) {
                fill.await.unwrap().unwrap();
            }
        });
        crate::tree::ACTS.take()
    };
    let (few, many) = (acts(100), acts(800));
    // Those of the many who wait for seconds also report that, once.
    assert!(many <= 11 * few, "{few} for 100, and {many} for 800");
}
