//! What a pool says of its health, and the probes behind that.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::budgets::Shared;
use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::internal::Admin;
use crate::{ErrorKind, Health};

const REFUSE: Act = Act::Fail(ErrorKind::Connection);

impl Rig {
    async fn health(&self) -> Health {
        self.broker.health("db").await.unwrap()
    }

    fn serve(&self, act: Act) {
        for call in [Call::Connect, Call::Ping, Call::Request, Call::Reset] {
            self.server.always(call, act);
        }
    }

    /// Asks ten times a second until the state is `state`.
    async fn becomes(&self, state: &str, within: Duration) {
        let began = Instant::now();
        while self.pool.health().state() != state {
            assert!(began.elapsed() < within, "still {}", self.pool.health());
            sleep(100 * MS).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_nobody_asks_does_nothing_and_its_evidence_runs_out() {
    let rig = Rig::start(db().ping_every(None).idle_timeout(None)).await;
    sleep(MINUTE).await;
    let seen = || (rig.stats().health, rig.stats().health_age);
    assert_eq!(seen(), (Health::Unknown, None));
    rig.broker.get("db", "read").await.unwrap();
    sleep(4 * SECOND).await;
    assert_eq!(seen(), (Health::Healthy, Some(4 * SECOND)));
    sleep(SECOND).await;
    assert_eq!(seen(), (Health::Unknown, None));
    sleep(10 * MINUTE).await;
    let calls = [Call::Start, Call::Connect, Call::Request];
    assert_eq!(rig.server.books().calls, calls);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_works_is_evidence_and_a_lease_that_returns_is_not() {
    let rig = Rig::start(db().ping_after(None)).await;
    drop(rig.lease().await);
    sleep(10 * SECOND).await;
    drop(rig.lease().await);
    rig.lease().await.mark_dirty();
    settle().await;
    assert_eq!(rig.stats().health, Health::Unknown);
    rig.broker.put("db", "write").await.unwrap();
    assert_eq!(rig.stats().health, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_fails_in_use_voids_the_evidence() {
    let rig = Rig::start(db()).await;
    let lease = rig.lease().await;
    rig.server.books().cut.insert(lease.id);
    drop(lease);
    settle().await;
    assert_eq!(rig.stats().health, Health::Unknown);

    for act in [Act::Fail(ErrorKind::OutcomeUnknown), Act::Hang] {
        let rig = Rig::start(db().request_timeout(100 * MS).ping_timeout(100 * MS)).await;
        rig.broker.get("db", "read").await.unwrap();
        rig.serve(act);
        rig.broker.put("db", "write").await.unwrap_err();
        sleep(101 * MS).await;
        assert_eq!(rig.stats().health, Health::Unknown, "{act:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn whoever_asks_once_a_minute_finds_a_quiet_pool_healthy_and_the_probes_end_after_that() {
    for resource in [db(), db().min(2), db().pooled(false)] {
        let rig = Rig::start(resource.ping_every(None)).await;
        sleep(MINUTE).await;
        assert_eq!(rig.pool.health(), Health::Unknown);
        for _ in 0..20 {
            sleep(MINUTE).await;
            assert_eq!(rig.pool.health(), Health::Healthy);
        }
        sleep(91 * SECOND).await;
        let pings = rig.server.count(Call::Ping);
        assert!((640..=650).contains(&pings), "{pings}");
        sleep(20 * MINUTE).await;
        let stats = rig.stats();
        assert_eq!((rig.server.count(Call::Ping), stats.leases), (pings, 0));
        assert_eq!(stats.idle, stats.min);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_broker_waits_for_its_probe_but_not_for_a_server_that_hangs() {
    let rig = Rig::start(db()).await;
    rig.serve(Act::Take(30 * MS));
    assert_eq!(timed(rig.health()).await, (Health::Healthy, 60 * MS));
    assert_eq!(timed(rig.health()).await, (Health::Healthy, NO_TIME));

    let rig = Rig::start(db()).await;
    rig.serve(Act::Hang);
    assert_eq!(timed(rig.health()).await, (Health::Unknown, 500 * MS));
    let error = rig.broker.health("other").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTarget);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_down_without_traffic_and_is_tried_once_for_each_question() {
    let rig = Rig::start(db()).await;
    rig.serve(Act::Fail(ErrorKind::Authentication));
    let down = |age| Health::Down(format!("cannot connect: the server said no ({age} ago)"));
    assert_eq!(rig.health().await, down("0ms"));
    sleep(MINUTE).await;
    assert_eq!(rig.server.count(Call::Connect), 1);
    assert_eq!(rig.pool.health(), down("60s"));
    sleep(MINUTE).await;
    assert_eq!(rig.server.count(Call::Connect), 2);
    rig.server.heal();
    assert_eq!(rig.health().await, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_pool_sees_its_server_stop_or_hang_and_come_back() {
    for act in [REFUSE, Act::Hang] {
        for resource in [db(), db().min(2), db().min(10), db().pooled(false)] {
            let rig = Rig::start(resource).await;
            assert_eq!(rig.health().await, Health::Healthy);
            rig.serve(act);
            sleep(5 * SECOND).await;
            assert!(!rig.pool.health().is_healthy(), "{act:?}");
            rig.becomes("down", 8 * SECOND).await;
            for _ in 0..120 {
                sleep(SECOND).await;
                assert_eq!(rig.pool.health().state(), "down", "{act:?}");
            }
            rig.server.heal();
            let limit = if matches!(act, Act::Hang) { 13 } else { 3 };
            rig.becomes("healthy", limit * SECOND).await;
            rig.finish().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_accepts_connections_and_answers_nothing_is_never_healthy() {
    let rig = Rig::start(db()).await;
    rig.server.always(Call::Ping, Act::Hang);
    for _ in 0..600 {
        assert!(!rig.pool.health().is_healthy());
        sleep(100 * MS).await;
    }
    let health = rig.pool.health().to_string();
    let start = "down: a ping failed: the ping did not finish within 3s (";
    assert!(health.starts_with(start), "{health}");
}

#[tokio::test(start_paused = true)]
async fn a_failed_ping_is_down_until_the_server_answers_a_question_or_the_pool_s_own_probe() {
    for asks in [false, true] {
        let rig = Rig::start(db()).await;
        rig.server.next(Call::Ping, REFUSE);
        rig.pool.ready().await.unwrap_err();
        sleep(SECOND).await;
        let cause = "a ping failed: the server said no (1s ago)";
        assert_eq!(rig.stats().health, Health::Down(cause.into()));
        if asks {
            assert_eq!(rig.health().await, Health::Healthy);
        } else {
            sleep(2 * SECOND).await;
            assert_eq!(rig.stats().health, Health::Healthy);
            sleep(10 * SECOND).await;
            assert_eq!(rig.stats().health, Health::Unknown);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn connections_that_died_with_a_restart_do_not_make_the_answer_down() {
    let rig = Rig::start(db()).await;
    drop(rig.leases(10).await);
    sleep(10 * SECOND).await;
    (0..10).for_each(|_| rig.server.next(Call::Ping, REFUSE));
    assert_eq!(rig.health().await, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_saturated_pool_of_leases_stays_healthy_and_its_callers_are_served() {
    for resource in [db().max(1), db().max(1).pooled(false)] {
        let rig = Rig::start(resource).await;
        let demand = Demand::on(&rig.pool, 5, 10 * MS);
        for _ in 0..10 {
            sleep(SECOND).await;
            assert_eq!(rig.pool.health(), Health::Healthy);
        }
        assert!(demand.take_served() > 950);
    }
}

#[tokio::test(start_paused = true)]
async fn probes_that_fail_take_no_connection_from_a_caller() {
    let rig = Rig::start(db().max(1).ping_after(None)).await;
    rig.server.always(Call::Ping, Act::Hang);
    rig.becomes("down", 4 * SECOND).await;
    for _ in 0..10 {
        let (_, waited) = timed(rig.lease()).await;
        assert!(waited <= 3 * SECOND, "{waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_opens_a_connection_beside_a_long_lease_but_never_beyond_max() {
    for (max, health) in [(2, Health::Healthy), (1, Health::Unknown)] {
        let rig = Rig::start(db().max(max)).await;
        let held = rig.lease().await;
        sleep(MINUTE).await;
        assert_eq!((rig.health().await, rig.server.open().len()), (health, max));
        drop(held);
        settle().await;
        assert_eq!(rig.stats().health, Health::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_gets_its_place_in_a_full_budget_and_a_list_takes_none() {
    let shared = Shared::start(2, &[0, 0]).await;
    drop(shared.leases(0, 2).await);
    sleep(10 * SECOND).await;
    let admin = Admin(shared.broker.clone());
    let list = || ["p0", "p1"].map(|name| admin.stats(name).unwrap().health);
    assert_eq!(list(), [Health::Unknown, Health::Unknown]);
    settle().await;
    assert_eq!(list(), [Health::Healthy, Health::Unknown]);
    assert_eq!(shared.server.count(Call::Connect), 2);

    assert_eq!(shared.broker.health("p1").await.unwrap(), Health::Healthy);
    assert_eq!(shared.server.books().peak, 2);
}

#[tokio::test(start_paused = true)]
async fn a_list_follows_a_failure_up_until_the_server_is_back() {
    let rig = Rig::on(Fake::default(), db()).await;
    let admin = Admin(rig.broker.clone());
    rig.serve(REFUSE);
    rig.pool.ready().await.unwrap_err();
    for _ in 0..60 {
        sleep(SECOND).await;
        assert_eq!(admin.stats("db").unwrap().health.state(), "down");
    }
    rig.server.heal();
    for _ in 0..3 {
        sleep(SECOND).await;
        admin.stats("db");
    }
    assert_eq!(rig.stats().health, Health::Healthy);
}
