//! One test for each promise of `docs/internals/architecture.md`, named after it.

use std::collections::HashSet;
use std::error::Error as _;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::fake::{Act, Call, Fake};
use super::rig::*;
use super::scopes::{self, store::FAULTS};
use crate::{ErrorKind, OnFailure, Request, Resource, Secret};

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_connection_has_at_most_one_holder() {
    let rig = Rig::start(db().max(4)).await;
    let held = Arc::new(Mutex::new(HashSet::new()));
    let mut tasks = JoinSet::new();
    for task in 0..12 {
        let (pool, held) = (rig.pool.clone(), held.clone());
        tasks.spawn(async move {
            for turn in 0..2000 {
                let lease = pool.lease().await.unwrap();
                assert!(held.lock().unwrap().insert(lease.id));
                if (task + turn) % 3 == 0 {
                    yield_now().await;
                }
                held.lock().unwrap().remove(&lease.id);
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(rig.stats().leases, 24_000);
    assert!(rig.server.books().peak <= 4);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn opening_idle_leased_and_closing_connections_never_exceed_max() {
    let rig = Rig::start(db().max(2)).await;
    rig.server.always(Call::Connect, Act::Take(100 * MS));
    rig.server.next(Call::Disconnect, Act::Take(SECOND));
    rig.server.next(Call::Disconnect, Act::Hang);
    let mut held = rig.leases(2).await;

    // Closing lasts until the server has closed, or else for `ping_timeout`.
    for closing in [SECOND, 3 * SECOND] {
        held.remove(0).discard();
        let (lease, waited) = timed(rig.lease()).await;
        assert_eq!(waited, closing + 100 * MS);
        held.push(lease);
    }
    assert_eq!(rig.server.books().peak, 2);
}

#[tokio::test(start_paused = true)]
async fn every_connect_gets_one_disconnect_and_every_start_one_shutdown() {
    let rig = Rig::start(db().max(6).breaker_after(None).on_connect(["set up"])).await;
    rig.server.next(Call::Execute, Act::Panic);
    rig.server.next(Call::Execute, Act::Hang);
    rig.server.next(Call::Reset, Act::Panic);
    rig.server.next(Call::Disconnect, Act::Panic);
    let mut held = rig.leases(6).await;
    held.pop().unwrap().discard();
    held.pop().unwrap().mark_dirty();
    for depth in [CONNECTIONS, POOLS, SUPERVISORS] {
        settle().await;
        actors(&rig.broker, depth)[0].kill();
        held.pop();
        sleep(SECOND).await;
    }
    drop(held);
    assert_eq!(rig.server.books().opened, 8);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn dropping_any_future_at_any_await_loses_no_slot() {
    let rig = Rig::start(db().max(1).ping_after(5 * MS)).await;
    for call in [Call::Connect, Call::Ping, Call::Reset, Call::Request] {
        rig.server.always(call, Act::Take(3 * MS));
    }
    for patience in (0..10).map(|millis| millis * MS) {
        for cold in [false, true] {
            for kind in 0..4 {
                if cold {
                    rig.pool.reset();
                }
                sleep(10 * MS).await;
                let work = match kind {
                    0 => rig.pool.lease().map(drop).boxed(),
                    1 => rig.broker.get("db", "read").map(drop).boxed(),
                    2 => rig.broker.put("db", "write").map(drop).boxed(),
                    _ => rig.broker.check("db").map(drop).boxed(),
                };
                let _ = timeout(patience, work).await;
                let next = rig.pool.lease().timeout(20 * MS).await;
                assert!(!next.unwrap().soiled);
            }
        }
    }
    assert!(rig.stats().gets["cancelled"] > 0 && rig.stats().gets["ok"] > 0);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_dirty_connection_is_reset_or_closed_before_anyone_else_gets_it() {
    let rig = Rig::start(db().max(1)).await;
    let next_is_clean = async |id| {
        let next = rig.lease().await;
        assert_eq!(
            (next.id, next.soiled, next.in_transaction),
            (id, false, false)
        );
    };

    rig.lease().await.in_transaction = true;
    next_is_clean(1).await;

    let mut lease = rig.lease().await;
    let panicked = tokio::spawn(async move {
        soil(&mut lease);
        panic!("while it holds a lease");
    });
    assert!(panicked.await.is_err());
    next_is_clean(1).await;

    drop(rig.broker.get("db", "100000 rows").await.unwrap());
    next_is_clean(1).await;

    for (reset, id) in [(Act::Succeed, 1), (Act::Fail(ErrorKind::Request), 2)] {
        rig.server.next(Call::Reset, reset);
        let mut lease = rig.lease().await;
        soil(&mut lease);
        lease.mark_dirty();
        drop(lease);
        next_is_clean(id).await;
    }
    assert_eq!(rig.server.count(Call::Reset), 5);
}

#[tokio::test(start_paused = true)]
async fn waiters_of_one_priority_are_served_in_order() {
    let rig = Rig::start(db().max(1)).await;
    let mut lease = rig.lease().await;
    let mut waiters = Vec::new();
    for _ in 0..20 {
        waiters.push(rig.waiter().await);
    }
    while !waiters.is_empty() {
        drop(lease);
        assert!(rig.pool.lease().now_or_never().is_none(), "overtaken");
        lease = waiters.remove(0).await.unwrap().unwrap();
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_sleeps_while_a_connection_is_idle() {
    let rig = Rig::start(db().min(2)).await;
    settle().await;
    rig.server.always(Call::Connect, Act::Hang);
    rig.lease().await.discard();
    sleep(2 * SECOND).await;

    // One connect hangs, and the idle connection needs a ping first.
    let stats = rig.stats();
    assert_eq!((stats.opening, stats.idle), (1, 1));
    assert!(timed(rig.lease()).await.1.is_zero());
}

#[tokio::test(start_paused = true)]
async fn recently_used_connections_are_preferred_so_that_the_surplus_expires() {
    let rig = Rig::start(db().idle_timeout(10 * SECOND)).await;
    drop(rig.leases(8).await);
    for pause in [30 * MS, 300 * MS, 3 * SECOND].repeat(5) {
        drop(rig.leases(2).await);
        sleep(pause).await;
    }
    assert_eq!(rig.server.open().len(), 2);
    assert_eq!(rig.server.books().opened, 8);
}

#[tokio::test(start_paused = true)]
async fn every_wait_has_a_deadline_and_every_queue_a_bound() {
    let rig = Rig::start(db().max(1).max_waiting(2)).await;
    for call in [Call::Connect, Call::Ping, Call::Reset, Call::Request] {
        rig.server.next(call, Act::Hang);
    }
    let about = |time, limit| (limit..limit + 30 * MS).contains(&time);

    let (lease, waited) = timed(rig.lease()).await;
    assert!(about(waited, 10 * SECOND), "connect: {waited:?}");
    drop(lease);

    sleep(2 * SECOND).await;
    let (mut lease, waited) = timed(rig.lease()).await;
    assert!(about(waited, 3 * SECOND), "ping: {waited:?}");

    rig.server.next(Call::Disconnect, Act::Hang);
    lease.mark_dirty();
    drop(lease);
    let waited = timed(rig.lease()).await.1;
    assert!(
        about(waited, 6 * SECOND),
        "reset and disconnect: {waited:?}"
    );

    let (reply, waited) = timed(rig.broker.get("db", "read")).await;
    assert_eq!(
        (reply.unwrap_err().kind(), waited),
        (ErrorKind::Timeout, MINUTE)
    );

    let _held = rig.lease().await;
    let _second = rig.waiter().await;
    let (last, refused) = tokio::join!(timed(rig.pool.lease()), timed(rig.pool.lease()));
    assert_eq!(
        (last.0.unwrap_err().kind(), last.1),
        (ErrorKind::Timeout, 30 * SECOND)
    );
    assert_eq!(refused.0.unwrap_err().kind(), ErrorKind::Overloaded);
    assert!(refused.1.is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_connect_belongs_to_the_pool_and_outlives_its_caller() {
    let rig = Rig::start(db()).await;
    rig.server.always(Call::Connect, Act::Take(SECOND));
    assert!(timeout(400 * MS, rig.pool.lease()).await.is_err());

    let (lease, waited) = timed(rig.lease()).await;
    assert_eq!((lease.id, waited), (1, 600 * MS));
    assert_eq!(rig.server.count(Call::Connect), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_reached_the_server_is_never_repeated() {
    let rig = Rig::start(db()).await;
    let lose_reply = || {
        rig.server
            .next(Call::Request, Act::Fail(ErrorKind::OutcomeUnknown))
    };

    lose_reply();
    let write = rig.broker.put("db", "write").await.unwrap_err();
    lose_reply();
    let read = rig.broker.get("db", "read").await.unwrap_err();
    for error in [write, read] {
        assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
        assert!(!error.is_retry_safe());
    }

    lose_reply();
    let harmless = Request::new("harmless").idempotent();
    rig.broker.put("db", harmless).await.unwrap();
    assert_eq!(
        rig.server.books().statements,
        ["write", "read", "harmless", "harmless"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_source_is_acknowledged_only_after_the_destination_holds_the_data() {
    let calls = ["a begin", "a put", "a commit"];
    let faults = (calls.iter()).flat_map(|call| FAULTS.map(|fault| Some((call, fault))));
    for fault in faults.chain([None]) {
        for (source, on_failure) in [
            ("jobs", OnFailure::RollBack),
            ("jobs", OnFailure::Keep),
            ("b", OnFailure::RollBack),
            ("b", OnFailure::Keep),
        ] {
            let (world, broker) = scopes::start().await;
            world.add("b", 1..=3);
            // Twice, since a lost begin is repeated.
            for (call, fault) in [fault; 2].into_iter().flatten() {
                world.fault(call, fault);
            }
            let mut scope = broker.scope().on_failure(on_failure);
            let taken = scope.get(source, Request::new("take").batch(3)).await;
            let _ = (scope.put("a", Request::new("item").body(taken.unwrap()))).await;
            let _ = scope.commit().await;
            scopes::assert_all_returned(&broker).await;
            let left = world.items(source);
            match fault {
                Some(_) => assert_eq!(left, [1, 2, 3], "{source} {on_failure:?} {fault:?}"),
                None => assert_eq!((left, world.items("a")), (vec![], vec![1, 2, 3])),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_secret_appears_in_an_error_log_statistic_or_debug_output() {
    let server = Fake::default();
    server.always(Call::Connect, Act::Fail(ErrorKind::Authentication));
    let given = db().password(Secret::fixed("hunter2"));
    let in_url = Resource::new("fake://app:hunter2@db").on_connect(["auth hunter2"]);
    let mut shown = format!(
        "{given:?} {in_url:?} {:?}",
        Request::new("hunter2").arg("hunter2")
    );
    let builder = builder(&server)
        .resource("given", given)
        .resource("in-url", in_url);
    shown += &format!("{builder:?}");
    let broker = builder.start().await.unwrap();

    for target in [
        "given",
        "in-url",
        "fake://app:hunter2@db",
        "fake://app:hunter2@x@db",
        "fake://app:hun/ter2@db",
        "fake://app:hun#ter2@db",
        "fake:app:hunter2@db",
        "fake:db?password=hunter2",
        "other://app:hunter2@db",
        "//app:hunter2@db",
    ] {
        let error = broker.ready(target).await.unwrap_err();
        shown += &format!("{error} {error:?} {:?}", error.source());
        shown += &format!("{:?}", broker.pool::<Fake>(target).await);
    }
    shown += &format!("{broker:?} {:?} {}", broker.stats(), log());
    assert!(shown.contains("the server said no to ***"), "{shown}");
    assert!(!shown.contains("hun") && !shown.contains("ter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_broker_does_no_work_beyond_its_due_pings_and_expiries() {
    // A runtime on one thread parks once for each timer that it sleeps for.
    let wake_ups = || Handle::current().metrics().worker_park_count(0);
    let rig = Rig::start(db().ping_every(None).idle_timeout(None).max_lifetime(None)).await;
    drop(rig.leases(5).await);
    let held = rig.lease().await;
    sleep(MINUTE).await;
    let before = wake_ups();
    sleep(MINUTE).await;
    // The age of a lease is published every five seconds, and a long timer parks a few times.
    assert!(wake_ups() - before <= 12 * 4, "{}", wake_ups() - before);
    drop(held);
    sleep(6 * SECOND).await;

    let (before, calls) = (wake_ups(), rig.server.books().calls.len());
    sleep(60 * MINUTE).await;
    assert!(wake_ups() - before <= 5, "{}", wake_ups() - before);
    assert_eq!(rig.server.books().calls.len(), calls);

    let pinging = Rig::start(db().min(1).idle_timeout(None).max_lifetime(None)).await;
    let before = wake_ups();
    sleep(60 * MINUTE + SECOND).await;
    assert_eq!(pinging.server.count(Call::Ping), 60);
    // Each ping's evidence runs out, and the gauge of health must then change.
    assert!(
        (60..60 * 10).contains(&(wake_ups() - before)),
        "{}",
        wake_ups() - before
    );
}
