//! Actors that crash.

use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::internal::Admin;
use crate::{ErrorKind, Health, Resource};

const LEVELS: [(usize, &str); 3] = [
    (SUPERVISORS, "supervisor"),
    (POOLS, "pool"),
    (CONNECTIONS, "connection"),
];

#[tokio::test(start_paused = true)]
async fn the_tree_has_an_actor_for_each_type_pool_and_connection() {
    let builder = builder(&Fake::default()).resource("a", db().min(2));
    let broker = builder.resource("b", db().min(3)).start().await.unwrap();
    settle().await;
    assert_eq!(
        LEVELS.map(|(depth, _)| actors(&broker, depth).len()),
        [1, 2, 5]
    );
}

#[tokio::test(start_paused = true)]
async fn leases_and_waiters_carry_on_through_a_crash_at_any_level() {
    for (depth, name) in LEVELS {
        let rig = Rig::start(db().max(1).idle_timeout(MINUTE)).await;
        let held = rig.lease().await;
        let (served, overdue) = (rig.waiter().await, rig.waiter().await);
        let victim = actors(&rig.broker, depth).remove(0);
        victim.kill();
        settle().await;

        drop(held);
        let held = served.await.unwrap().unwrap();
        assert_eq!(held.id, 1);
        assert_eq!(
            overdue.await.unwrap().unwrap_err().kind(),
            ErrorKind::Timeout
        );
        assert_ne!(actors(&rig.broker, depth)[0].get_id(), victim.get_id());
        let restarts = rig.stats().restarts;
        assert_eq!(
            (restarts[name], restarts.values().sum()),
            (1, 1u64),
            "{restarts:?}"
        );

        // The successor does the dead actor's work.
        drop(held);
        sleep(MINUTE + SECOND).await;
        assert_eq!(rig.stats().closed["idle"], 1);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_whose_actor_died_during_a_reset_is_not_reused() {
    for (depth, _) in LEVELS {
        let rig = Rig::start(db().max(1)).await;
        rig.server.next(Call::Reset, Act::Hang);
        rig.lease().await.mark_dirty();
        settle().await;
        actors(&rig.broker, depth)[0].kill();
        let (lease, waited) = timed(rig.lease()).await;
        assert!(lease.id == 2 && waited <= 21 * MS, "{waited:?}");
        drop(lease);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_is_reported_and_backs_off_and_hurts_no_other_pool() {
    for call in [Call::Connect, Call::Execute] {
        let server = Fake::default();
        server.books().faulty_host = Some("bad");
        server.always(call, Act::Panic);
        let bad = Resource::new("fake://bad")
            .breaker_after(None)
            .on_connect(["set up"]);
        let builder = builder(&server).resource("bad", bad).resource("good", db());
        let broker = builder.start().await.unwrap();

        let neighbour = async {
            for _ in 0..29 {
                sleep(SECOND).await;
                assert!(timed(broker.get("good", "read")).await.0.is_ok());
            }
        };
        let error = tokio::join!(broker.get("bad", "read"), neighbour)
            .0
            .unwrap_err();
        let cause = "crash loop: a connection actor panicked: scripted";
        assert!(error.to_string().contains(cause), "{error}");
        assert!(log().contains("crash loop; still restarting"));
        let stats = broker.stats();
        let (bad, good) = (stats.pool("bad").unwrap(), stats.pool("good").unwrap());
        assert!(matches!(&bad.health, Health::Down(text) if text.starts_with(cause)));
        assert!(
            (30..130).contains(&bad.restarts["connection"]),
            "{:?}",
            bad.restarts
        );
        assert_eq!((good.opened, good.restarts.values().sum()), (1, 0u64));

        server.heal();
        broker.get("bad", "read").await.unwrap();
        broker.shutdown(MINUTE).await.unwrap();
        server.assert_wound_up();
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_actor_that_keeps_dying_is_restarted_ever_later_up_to_a_second() {
    let rig = Rig::start(db()).await;
    drop(rig.lease().await);
    let mut absences = Vec::new();
    for _ in 0..9 {
        actors(&rig.broker, POOLS)[0].kill();
        let restarted = async {
            settle().await;
            while actors(&rig.broker, POOLS).is_empty() {
                settle().await;
            }
        };
        absences.push(timed(restarted).await.1);
    }
    assert!(absences[0] <= 22 * MS, "{absences:?}");
    assert!(
        (500 * MS..=1002 * MS).contains(&absences[8]),
        "{absences:?}"
    );
    let cause = "crash loop: a pool actor was killed";
    assert_eq!(rig.pool.health(), Health::Degraded(cause.into()));
    sleep(11 * SECOND).await;
    assert_eq!(rig.pool.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn if_the_broker_actor_dies_callers_fail_at_once_and_connections_are_closed() {
    let rig = Rig::start(db().max(1)).await;
    let held = rig.lease().await;
    let waiter = rig.waiter().await;
    actors(&rig.broker, 0)[0].kill();

    let (outcome, waited) = timed(waiter).await;
    assert!(waited.is_zero());
    let cause = "the broker actor has died";
    assert_eq!(Admin(rig.broker.clone()).stopped().await.reason(), cause);
    let health = rig.broker.health("db").await.unwrap();
    assert_eq!(health, Health::Stopped(cause.into()));
    for outcome in [outcome.unwrap(), rig.pool.lease().await] {
        assert_eq!(
            outcome.unwrap_err().to_string(),
            "db: the broker actor has died"
        );
    }
    drop(held);
    rig.finish().await;
}
