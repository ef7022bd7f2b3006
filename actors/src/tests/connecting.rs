//! Growth, failed connects, and what `ready` says of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Health, Secret};

const REFUSE: Act = Act::Fail(ErrorKind::Connection);

#[tokio::test(start_paused = true)]
async fn start_waits_for_no_server_and_min_is_opened_unasked() {
    let server = Fake::default();
    server.always(Call::Connect, Act::Take(SECOND));
    let (rig, took) = timed(Rig::on(server, db().min(3))).await;
    assert!(took.is_zero());
    sleep(SECOND + MS).await;
    assert_eq!(rig.stats().idle, 3);
}

#[tokio::test(start_paused = true)]
async fn waiters_get_their_connects_side_by_side_and_no_more_than_they_need() {
    let rig = Rig::start(db()).await;
    rig.server.always(Call::Connect, Act::Take(SECOND));
    let (_held, took) = timed(async { tokio::join!(rig.lease(), rig.lease(), rig.lease()) }).await;
    assert_eq!((took, rig.server.count(Call::Connect)), (SECOND, 3));
}

#[tokio::test(start_paused = true)]
async fn a_down_server_is_probed_with_backoff_and_waiters_are_served_when_it_returns() {
    let rig = Rig::start(db().breaker_after(None)).await;
    rig.server.always(Call::Connect, REFUSE);
    let mut waiters = Vec::new();
    for _ in 0..10 {
        waiters.push(rig.waiter().await);
    }
    sleep(10 * SECOND).await;
    assert!((20..=50).contains(&rig.server.count(Call::Connect)));
    let health = rig.pool.health().to_string();
    assert!(health.starts_with("down: cannot connect: the server said no ("));
    assert_eq!(log().matches("cannot connect").count(), 1);

    rig.server.heal();
    sleep(501 * MS).await;
    assert!(waiters.iter().all(|waiter| waiter.is_finished()));
    assert_eq!(
        (rig.stats().leased, rig.pool.health()),
        (10, Health::Healthy)
    );
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_fails_at_once() {
    let rig = Rig::start(db()).await;
    rig.server
        .always(Call::Connect, Act::Fail(ErrorKind::Authentication));
    let (outcome, waited) = timed(rig.pool.lease()).await;
    let error = outcome.unwrap_err();
    assert_eq!((error.kind(), waited), (ErrorKind::Authentication, NO_TIME));
    assert_eq!(error.to_string(), "db: cannot connect: the server said no");
}

#[tokio::test(start_paused = true)]
async fn after_a_password_has_changed_the_open_connections_go_on_serving() {
    let rig = Rig::start(db()).await;
    let held = rig.lease().await;
    rig.server
        .always(Call::Connect, Act::Fail(ErrorKind::Authentication));
    let waiter = rig.waiter().await;
    assert!(matches!(rig.pool.health(), Health::Degraded(_)));
    drop(held);
    assert_eq!(waiter.await.unwrap().unwrap().id, 1);
}

#[tokio::test(start_paused = true)]
async fn the_password_is_fetched_for_each_connect() {
    let version = Arc::new(AtomicUsize::new(1));
    let fetch = move || std::future::ready(Ok(format!("v{}", version.fetch_add(1, Relaxed))));
    let rig = Rig::start(db().password(Secret::from_fn(fetch))).await;
    rig.leases(2).await;
    assert_eq!(rig.server.books().passwords, ["v1", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_on_connect_statement_is_a_wrong_setting() {
    let rig = Rig::start(db().on_connect(["good", "bad"])).await;
    rig.server.next(Call::Execute, Act::Succeed);
    rig.server
        .next(Call::Execute, Act::Fail(ErrorKind::Request));
    let error = rig.pool.lease().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert!(
        error.to_string().contains("`on_connect` statement 2"),
        "{error}"
    );
    settle().await;
    assert_eq!(rig.stats().closed["setup_failed"], 1);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn ready_proves_a_connection_and_gives_up_with_the_first_failed_connect() {
    let rig = Rig::start(db()).await;
    rig.server.next(Call::Connect, REFUSE);
    let (outcome, waited) = timed(rig.pool.ready()).await;
    assert_eq!(
        (outcome.unwrap_err().kind(), waited),
        (ErrorKind::Connection, NO_TIME)
    );

    rig.pool.ready().await.unwrap();
    assert_eq!(rig.server.count(Call::Ping), 1);
    rig.server.next(Call::Ping, REFUSE);
    assert_eq!(
        rig.broker.ready("db").await.unwrap_err().kind(),
        ErrorKind::Connection
    );
}

#[tokio::test(start_paused = true)]
async fn an_adapter_that_does_not_start_fails_its_leases_and_is_still_shut_down() {
    for act in [REFUSE, Act::Panic, Act::Hang] {
        let server = Fake::default();
        server.next(Call::Start, act);
        let rig = Rig::on(server, db()).await;
        let error = rig.pool.lease().await.unwrap_err();
        assert!(
            error
                .to_string()
                .contains("the `fake` adapter did not start"),
            "{error}"
        );
        rig.finish().await;
    }
}
