//! The breaker, doubt, and several hosts.

use tokio::time::sleep;

use super::fake::{Act, Call};
use super::rig::*;
use crate::{ErrorKind, Health, Resource};

const REFUSE: Act = Act::Fail(ErrorKind::Connection);

/// A pool whose breaker has just opened.
async fn tripped() -> Rig {
    let rig = Rig::start(db()).await;
    rig.server.always(Call::Connect, REFUSE);
    let (outcome, waited) = timed(rig.pool.lease()).await;
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Connection);
    assert!((5 * SECOND..=5500 * MS).contains(&waited), "{waited:?}");
    rig
}

#[tokio::test(start_paused = true)]
async fn while_the_server_is_down_callers_fail_at_once_and_one_probe_goes_out_at_a_time() {
    let rig = tripped().await;
    let before = rig.server.count(Call::Connect);
    for _ in 0..2000 {
        let (outcome, waited) = timed(rig.pool.lease()).await;
        let error = outcome.unwrap_err();
        assert!(waited.is_zero() && error.is_retry_safe());
        assert!(
            error
                .to_string()
                .starts_with("db: the server is down, so the breaker refuses")
        );
        assert!(
            error
                .to_string()
                .ends_with("most recently with: the server said no")
        );
        sleep(10 * MS).await;
    }
    assert!((39..=81).contains(&(rig.server.count(Call::Connect) - before)));
    assert_eq!(rig.server.books().peak, 1);

    rig.server.heal();
    sleep(501 * MS).await;
    assert_eq!(rig.leases(10).await.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn recovery_needs_no_caller() {
    let rig = tripped().await;
    sleep(MINUTE).await;
    let before = rig.server.count(Call::Connect);
    sleep(10 * MINUTE).await;
    assert!((39..=81).contains(&(rig.server.count(Call::Connect) - before)));
    rig.server.heal();
    sleep(15 * SECOND).await;
    assert_eq!(rig.stats().idle, 1);
    assert!(matches!(
        rig.stats().health,
        Health::Healthy | Health::Unknown
    ));
}

#[tokio::test(start_paused = true)]
async fn a_rare_caller_is_not_refused_on_old_news() {
    let rig = tripped().await;
    sleep(MINUTE).await;
    let (outcome, waited) = timed(rig.pool.lease()).await;
    let error = outcome.unwrap_err().to_string();
    assert!(error.ends_with("the server said no"), "{error}");
    assert!(waited <= 500 * MS);

    sleep(MINUTE).await;
    rig.server.heal();
    let (_both, waited) = timed(async { tokio::join!(rig.lease(), rig.lease()) }).await;
    assert!(waited <= 500 * MS);
}

#[tokio::test(start_paused = true)]
async fn the_breaker_stays_closed_while_a_connection_works_and_for_a_wrong_password() {
    let rig = Rig::start(db()).await;
    drop(rig.lease().await);
    rig.server.always(Call::Connect, REFUSE);
    let demand = Demand::on(&rig.pool, 5, 10 * MS);
    sleep(20 * SECOND).await;
    assert!(demand.take_served() >= 1999);
    drop(demand);

    let rig = Rig::start(db()).await;
    rig.server
        .always(Call::Connect, Act::Fail(ErrorKind::Authentication));
    for _ in 0..40 {
        assert_eq!(
            rig.pool.lease().await.unwrap_err().kind(),
            ErrorKind::Authentication
        );
    }
    sleep(60 * MINUTE).await;
    assert_eq!(rig.server.count(Call::Connect), 40);
}

#[tokio::test(start_paused = true)]
async fn one_dead_connection_has_its_siblings_pinged_before_their_next_use() {
    let rig = Rig::start(db()).await;
    let mut leases = rig.leases(5).await;
    leases.truncate(1);
    rig.server.next(Call::Request, REFUSE);
    rig.server.always(Call::Ping, REFUSE);

    let reply = rig.broker.put("db", "write").await.unwrap();
    assert_eq!(reply.bytes().await.unwrap(), b"6");
    drop(leases);
    assert!(rig.leases(2).await.iter().all(|lease| lease.id > 5));
    assert_eq!(rig.stats().closed["ping_failed"], 4);
}

#[tokio::test(start_paused = true)]
async fn hosts_are_tried_in_order_at_each_connect() {
    let rig = Rig::start(Resource::new("fake://a,b").fallback("fake://c")).await;
    let mut held = Vec::new();
    for (refusals, host) in [(0, "a"), (2, "c"), (1, "b"), (0, "a")] {
        (0..refusals).for_each(|_| rig.server.next(Call::Connect, REFUSE));
        let lease = rig.lease().await;
        assert_eq!(lease.host, host);
        held.push(lease);
    }
    assert_eq!(rig.stats().connect_errors, 0);

    rig.server
        .next(Call::Connect, Act::Fail(ErrorKind::Authentication));
    rig.server.always(Call::Connect, REFUSE);
    let error = rig.pool.ready().await.unwrap_err();
    let each = [1, 2, 3].map(|host| format!("host {host}: the server said no"));
    assert_eq!(
        error.to_string(),
        format!("db: cannot connect: {}", each.join("; "))
    );
    assert_eq!(error.kind(), ErrorKind::Connection);
}

#[tokio::test(start_paused = true)]
async fn a_mute_host_costs_one_connect_timeout_and_is_then_avoided_for_a_while() {
    let rig = Rig::start(Resource::new("fake://a,b").connect_timeout(SECOND)).await;
    rig.server.next(Call::Connect, Act::Hang);
    for (pause, host, wait) in [
        (MS, "b", SECOND),
        (MS, "b", NO_TIME),
        (30 * SECOND, "a", NO_TIME),
    ] {
        sleep(pause).await;
        let (lease, waited) = timed(rig.lease()).await;
        assert_eq!((&*lease.host, waited), (host, wait));
        lease.discard();
    }
}

#[tokio::test(start_paused = true)]
async fn a_demoted_host_is_left_and_the_write_goes_to_the_next() {
    let rig = Rig::start(Resource::new("fake://a,b").min(3)).await;
    for (demoted, promoted) in [("a", "b"), ("b", "a")] {
        settle().await;
        let held = rig.lease().await;
        rig.server.books().read_only = [demoted].into();
        rig.broker.put("db", "write").await.unwrap();
        drop(held);
        settle().await;
        assert_eq!(
            (rig.server.open_to(demoted), rig.server.open_to(promoted)),
            (0, 3)
        );
    }
    assert_eq!(rig.stats().closed["demoted"], 6);
}

#[tokio::test(start_paused = true)]
async fn an_on_connect_that_writes_gets_past_a_read_only_host() {
    let rig = Rig::start(Resource::new("fake://a,b").on_connect(["write"])).await;
    rig.server.books().read_only = ["a"].into();
    assert_eq!(rig.lease().await.host, "b");
}

#[tokio::test(start_paused = true)]
async fn a_host_that_drops_its_connections_during_their_set_up_does_not_hide_the_next() {
    let rig = Rig::start(Resource::new("fake://a,b").on_connect(["set up"])).await;
    rig.server.books().faulty_host = Some("a");
    rig.server.always(Call::Execute, REFUSE);
    assert_eq!(rig.lease().await.host, "b");
}
