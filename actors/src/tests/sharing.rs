//! Gets and puts of several callers on one connection.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::adapter::Sharing;
use crate::{Broker, ErrorKind, Priority, Request, Reset, Resource, Result};

const TRIP: Duration = Duration::from_millis(10);
const BOTH: [Sharing; 2] = [Sharing::Always, Sharing::WhenFull];

fn server(sharing: Sharing) -> Fake {
    let server = Fake::default();
    server.books().sharing = Some(sharing);
    server.books().round_trip = TRIP;
    server
}

/// With one connection, which is open.
async fn single(sharing: Sharing, resource: Resource) -> Rig {
    let rig = Rig::on(server(sharing), resource.max(1)).await;
    drop(rig.lease().await);
    rig
}

async fn ask(broker: &Broker, target: &str, request: impl Into<Request>) -> Result<String> {
    let bytes = broker.put(target, request).await?.bytes().await?;
    Ok(String::from_utf8(bytes).unwrap())
}

fn echo(rig: &Rig, word: impl std::fmt::Display) -> JoinHandle<Result<String>> {
    let (broker, what) = (rig.broker.clone(), format!("echo {word}"));
    tokio::spawn(async move { ask(&broker, "db", what).await })
}

/// Callers who are all in flight, or as many as may be, when this returns.
async fn burst(rig: &Rig, count: usize) -> Vec<JoinHandle<Result<String>>> {
    let lease = rig.lease().await;
    let callers = Vec::from_iter((0..count).map(|nth| echo(rig, nth)));
    settle().await;
    drop(lease);
    settle().await;
    callers
}

async fn outcomes(callers: Vec<JoinHandle<Result<String>>>) -> Vec<Result<String>> {
    let outcomes = join_all(callers).await;
    outcomes.into_iter().map(Result::unwrap).collect()
}

async fn assert_own_replies(callers: Vec<JoinHandle<Result<String>>>) {
    for (nth, outcome) in outcomes(callers).await.into_iter().enumerate() {
        assert_eq!(outcome.unwrap(), nth.to_string());
    }
}

/// Callers who ask over and over, until this is dropped.
fn traffic(rig: &Rig, callers: usize) -> JoinSet<()> {
    let caller = |nth| {
        let broker = rig.broker.clone();
        async move { while ask(&broker, "db", format!("echo {nth}")).await.is_ok() {} }
    };
    (0..callers).map(caller).collect()
}

#[tokio::test(start_paused = true)]
async fn many_callers_get_their_own_replies_in_a_few_round_trips_and_writes() {
    for sharing in BOTH {
        let rig = single(sharing, db()).await;
        let ((), took) = timed(async { assert_own_replies(burst(&rig, 300).await).await }).await;
        assert!(took < 8 * TRIP, "{took:?}");
        let (stats, writes) = (rig.stats(), rig.server.books().writes.clone());
        assert!(writes.len() < 8, "{writes:?}");
        assert_eq!((stats.shared, stats.leases, stats.opened), (300, 302, 1));
        assert_eq!((stats.in_flight, stats.puts["ok"]), (0, 300));
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_waits_for_nobody() {
    for sharing in BOTH {
        let rig = single(sharing, db()).await;
        assert_own_replies(burst(&rig, 10).await).await;
        for _ in 0..20 {
            assert_eq!(timed(ask(&rig.broker, "db", "echo 1")).await.1, TRIP);
        }
        assert!(rig.stats().shared < 16, "{:?}", rig.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_that_shares_when_full_first_uses_all_its_connections() {
    let rig = Rig::on(server(Sharing::WhenFull), db().min(8).max(8)).await;
    settle().await;
    let few = traffic(&rig, 8);
    sleep(SECOND).await;
    assert_eq!(rig.stats().shared, 0);
    let more = traffic(&rig, 100);
    sleep(SECOND + TRIP / 2).await;
    assert!(rig.stats().in_flight > 80, "{:?}", rig.stats());
    drop((few, more));
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn each_of_three_settings_turns_it_off() {
    for resource in [
        db().multiplex(false),
        db().pooled(false),
        db().reset(Reset::Always),
    ] {
        let rig = single(Sharing::Always, resource).await;
        assert_own_replies(burst(&rig, 20).await).await;
        assert_eq!(
            (rig.stats().shared, rig.server.books().writes.len()),
            (0, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_fails_alone_and_one_that_is_handed_back_runs_once() {
    let rig = single(Sharing::Always, db()).await;
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Request));
    let mut callers = burst(&rig, 10).await;
    callers.push(echo(&rig, "alone"));
    let words = outcomes(callers).await.into_iter();
    let words = Vec::from_iter(words.map(|one| one.unwrap_or_else(|e| e.kind().to_string())));
    assert_eq!(words.join(" "), "request 1 2 3 4 5 6 7 8 9 alone");
    assert_eq!(rig.server.books().ran, words[1..]);
    assert_eq!((rig.stats().shared, rig.stats().opened), (11, 1));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_harms_no_other_and_what_it_had_not_sent_never_runs() {
    let rig = single(Sharing::Always, db()).await;
    let callers = burst(&rig, 100).await;
    let sent = rig.stats().in_flight;
    assert!((2..100).contains(&sent));
    callers.iter().step_by(2).for_each(JoinHandle::abort);
    for (nth, caller) in callers.into_iter().enumerate().skip(1).step_by(2) {
        assert_eq!(caller.await.unwrap().unwrap(), nth.to_string());
    }
    let expected = (0..100).filter(|nth| *nth < sent || nth % 2 == 1);
    assert_eq!(
        rig.server.books().ran,
        Vec::from_iter(expected.map(|nth| nth.to_string()))
    );
    assert_eq!((rig.server.count(Call::Reset), rig.stats().opened), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_lost_link_tells_each_caller_whether_its_request_may_have_run() {
    let rig = single(Sharing::Always, db()).await;
    rig.server.next(Call::Request, Act::Succeed);
    rig.server
        .next(Call::Request, Act::Fail(ErrorKind::Connection));
    let mut callers = burst(&rig, 5).await;
    let (broker, again) = (rig.broker.clone(), Request::new("echo again").idempotent());
    callers.push(tokio::spawn(async move { ask(&broker, "db", again).await }));
    let outcomes = outcomes(callers).await.into_iter();
    let outcomes =
        Vec::from_iter(outcomes.map(|one| one.map_err(|e| (e.kind(), e.is_retry_safe()))));
    let (ok, unknown) = (
        |word: &str| Ok(word.to_owned()),
        || Err((ErrorKind::OutcomeUnknown, false)),
    );
    assert_eq!(
        outcomes,
        [
            ok("0"),
            ok("1"),
            unknown(),
            unknown(),
            unknown(),
            ok("again")
        ]
    );
    let mut ran = rig.server.books().ran.clone();
    ran.sort();
    assert_eq!(ran, ["0", "1", "2", "3", "4", "again", "again"]);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_hangs_takes_no_more_and_is_reset_after_the_request_timeout() {
    let rig = Rig::on(server(Sharing::Always), db().max(2).request_timeout(SECOND)).await;
    drop(rig.leases(2).await);
    let other = rig.lease().await;
    rig.server.next(Call::Request, Act::Hang);
    let stuck = burst(&rig, 5).await;
    sleep(200 * MS).await;
    drop(other);
    let (reply, took) = timed(echo(&rig, "later")).await;
    assert_eq!((reply.unwrap().unwrap(), took), ("later".into(), TRIP));
    for outcome in outcomes(stuck).await {
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains("`request_timeout`"), "{error}");
        assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    }
    settle().await;
    assert_eq!((rig.server.count(Call::Reset), rig.stats().idle), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_pipeline_answers_every_caller_and_closes_the_connection() {
    let rig = single(Sharing::Always, db()).await;
    rig.server.next(Call::Request, Act::Panic);
    for outcome in outcomes(burst(&rig, 5).await).await {
        let error = outcome.unwrap_err();
        assert_eq!(
            (error.kind(), error.is_retry_safe()),
            (ErrorKind::Internal, false)
        );
    }
    assert_eq!(rig.lease().await.id, 2);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_served_in_its_turn_behind_endless_shared_traffic() {
    for sharing in BOTH {
        let rig = single(sharing, db()).await;
        let _traffic = traffic(&rig, 200);
        for _ in 0..10 {
            sleep(333 * MS).await;
            let (_, took) = timed(rig.lease()).await;
            assert!(took <= 3 * TRIP, "{took:?}");
        }
        assert!(rig.stats().shared > 30_000, "{:?}", rig.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn those_who_are_not_in_flight_keep_their_priorities_and_deadlines() {
    let rig = single(Sharing::Always, db()).await;
    rig.server.always(Call::Request, Act::Take(TRIP));
    let callers = burst(&rig, 100).await;
    let sent = rig.stats().in_flight;
    let hasty = Request::new("echo hasty").wait_timeout(20 * MS);
    let (error, took) = timed(ask(&rig.broker, "db", hasty)).await;
    let error = error.unwrap_err();
    assert_eq!((error.kind(), took), (ErrorKind::Timeout, 20 * MS));
    assert!(error.to_string().contains(" requests in flight"), "{error}");
    let urgent = Request::new("echo urgent").priority(Priority::High);
    ask(&rig.broker, "db", urgent).await.unwrap();
    assert_own_replies(callers).await;
    let ran = rig.server.books().ran.clone();
    assert_eq!((&*ran[sent], ran.len()), ("urgent", 101));
}

#[tokio::test(start_paused = true)]
async fn the_reserve_stays_free_and_a_budget_takes_a_shared_connection_back() {
    let server = server(Sharing::WhenFull);
    let builder = builder(&server).budget("all", 3);
    let builder = builder.resource("db", db().max(3).reserved(1).budget("all"));
    let builder = builder.resource("other", Resource::new("fake://other").budget("all"));
    let broker = builder.start().await.unwrap();
    let pool = broker.pool("db").await.unwrap();
    let rig = Rig {
        server,
        broker,
        pool,
    };
    let _traffic = traffic(&rig, 200);
    sleep(SECOND).await;
    let (_, took) = timed(rig.pool.lease().priority(Priority::High).into_future()).await;
    assert_eq!(took, NO_TIME);
    let (reply, took) = timed(ask(&rig.broker, "other", "echo 1")).await;
    assert!(reply.is_ok() && took < 500 * MS, "{reply:?} after {took:?}");
    assert_eq!(rig.server.books().peak, 3);
}

#[tokio::test(start_paused = true)]
async fn a_change_a_suspension_and_a_shutdown_each_end_a_pipeline_and_fail_nothing_in_flight() {
    let rig = single(Sharing::Always, db()).await;
    let mut callers = traffic(&rig, 50);
    sleep(SECOND).await;
    let moved = Resource::new("fake://new").max(1);
    rig.broker.update("db", moved).await.unwrap();
    sleep(3 * TRIP).await;
    assert_eq!(
        (rig.server.open_to("db"), rig.server.open_to("new")),
        (0, 1)
    );
    rig.broker.suspend("db").await.unwrap();
    sleep(3 * TRIP).await;
    assert_eq!((rig.stats().in_flight, rig.stats().waiting), (0, 50));
    rig.broker.resume("db").await.unwrap();
    sleep(SECOND).await;
    assert!(callers.try_join_next().is_none());
    let (server, pool) = (rig.server.clone(), rig.pool.clone());
    rig.finish().await;
    callers.join_all().await;
    assert_eq!(pool.stats().puts["ok"], server.books().ran.len() as u64);
}

#[tokio::test(start_paused = true)]
async fn requests_sent_to_a_pool_of_one_run_in_their_order() {
    let rig = single(Sharing::Always, db()).await;
    let words = ["1", "2", "3", "alone", "5", "6", "7"];
    for word in words {
        (rig.broker.send_put("db", format!("echo {word}"), drop)).unwrap();
    }
    sleep(SECOND).await;
    assert_eq!(rig.server.books().ran, words);
}

#[tokio::test(start_paused = true)]
async fn a_connection_whose_oldest_request_is_late_takes_no_more() {
    let rig = single(Sharing::Always, db()).await;
    assert_own_replies(burst(&rig, 5).await).await;
    rig.server.next(Call::Request, Act::Take(SECOND));
    let callers = burst(&rig, 5).await;
    sleep(5 * TRIP).await;
    let later = echo(&rig, "later");
    settle().await;
    assert_eq!((rig.stats().in_flight, rig.stats().waiting), (5, 1));
    assert_own_replies(callers).await;
    later.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_serves_what_a_pipeline_hands_back_until_its_deadline() {
    for (deadline, served) in [(MINUTE, true), (MS, false)] {
        let rig = single(Sharing::Always, db()).await;
        let mut callers = burst(&rig, 5).await;
        callers.push(echo(&rig, "alone"));
        settle().await;
        assert_eq!(rig.stats().in_flight, 6);
        assert_eq!(rig.broker.shutdown(deadline).await.is_ok(), served);
        let last = callers.pop().unwrap().await.unwrap();
        let expected = if served {
            Ok("alone")
        } else {
            Err(ErrorKind::Stopped)
        };
        assert_eq!(last.as_deref().map_err(|error| error.kind()), expected);
        assert_own_replies(callers).await;
        assert_eq!(rig.stats().opened, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_flight_counts_against_neither_the_wait_nor_a_request_that_the_server_nears() {
    let resource = db().wait_timeout(SECOND).request_timeout(SECOND);
    let rig = single(Sharing::Always, resource).await;
    rig.server.always(Call::Request, Act::Take(600 * MS));
    let lease = rig.lease().await;
    let words = ["0", "1", "2", "unfit", "alone"];
    let callers = Vec::from(words.map(|word| echo(&rig, word)));
    settle().await;
    drop(lease);
    let outcomes = outcomes(callers).await.into_iter();
    let outcomes = Vec::from_iter(outcomes.map(|one| one.unwrap_or_else(|e| e.kind().to_string())));
    assert_eq!(outcomes, ["0", "1", "2", "timeout", "alone"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_handed_back_hides_no_deadline() {
    let rig = single(Sharing::Always, db().wait_timeout(SECOND)).await;
    rig.server.next(Call::Request, Act::Take(800 * MS));
    let _callers = (burst(&rig, 5).await, echo(&rig, "alone"));
    settle().await;
    rig.broker.suspend("db").await.unwrap();
    let (outcome, took) = timed(rig.pool.lease().into_future()).await;
    assert_eq!(
        (outcome.unwrap_err().kind(), took),
        (ErrorKind::Timeout, SECOND)
    );
}

#[tokio::test(start_paused = true)]
async fn an_urgent_request_takes_the_reserve_rather_than_a_place_behind_others() {
    let rig = Rig::on(server(Sharing::Always), db().max(2).reserved(1)).await;
    rig.server.next(Call::Request, Act::Take(SECOND));
    let _callers = burst(&rig, 5).await;
    let urgent = Request::new("echo urgent").priority(Priority::High);
    assert_eq!(timed(ask(&rig.broker, "db", urgent)).await.1, TRIP);
}

#[tokio::test(start_paused = true)]
async fn the_adapter_bounds_the_depth_and_the_oldest_caller_is_the_holder() {
    let rig = single(Sharing::Always, db().max_waiting(8)).await;
    rig.server.books().capacity = Some(3);
    let (lease, broker) = (rig.lease().await, rig.broker.clone());
    tokio::spawn(async move { ask(&broker, "db", Request::new("echo 1").label("first")).await });
    let callers = Vec::from_iter((0..8).map(|nth| echo(&rig, nth)));
    settle().await;
    drop(lease);
    settle().await;
    let (stats, refused) = (rig.stats(), callers.last().unwrap().is_finished());
    let (connection, holder) = (&stats.connections[0], stats.connections[0].holder.as_ref());
    assert_eq!((connection.in_flight, stats.waiting, refused), (3, 5, true));
    assert_eq!(holder.unwrap().label.as_deref(), Some("first"));
}

#[test]
fn on_threads_and_from_another_runtime_each_request_runs_once_or_is_told_that_it_did_not() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let (brokers, callers, server) = (runtime(), runtime(), server(Sharing::Always));
    server.books().round_trip = MS;
    server.books().capacity = Some(4);
    let rig = brokers.block_on(Rig::on(server, db().max(2)));
    let caller = |nth: u64| {
        let (broker, mut rng) = (rig.broker.clone(), fastrand::Rng::with_seed(nth));
        callers.spawn(async move {
            let mut served = Vec::new();
            for turn in 0..60 {
                let word = format!(
                    "{}{nth}-{turn}",
                    rng.choice(["", "", "", "", "alone"]).unwrap()
                );
                let request =
                    Request::new(format!("echo {word}")).wait_timeout(rng.u32(0..30) * MS);
                match ask(&broker, "db", request).await {
                    Ok(reply) => served.push((reply == word).then_some(word).unwrap()),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Timeout),
                }
            }
            served
        })
    };
    let served = callers.block_on(join_all((0..32).map(caller)));
    let mut served = Vec::from_iter(served.into_iter().flat_map(Result::unwrap));
    let mut ran = rig.server.books().ran.clone();
    served.sort();
    ran.sort();
    assert!(served == ran && rig.stats().shared > 0);
    brokers.block_on(rig.finish());
}

#[tokio::test(start_paused = true)]
async fn a_removed_resource_keeps_no_idle_connection_for_a_pipeline_that_is_slow_to_end() {
    let rig = Rig::on(server(Sharing::Always), db().min(3).max(3)).await;
    let others = rig.leases(2).await;
    rig.server.next(Call::Request, Act::Take(10 * SECOND));
    let callers = (burst(&rig, 5).await, echo(&rig, "alone"));
    settle().await;
    drop(others);
    let broker = rig.broker.clone();
    let removal = tokio::spawn(async move { broker.remove("db").await });
    sleep(SECOND).await;
    assert_eq!((rig.server.open().len(), rig.stats().in_flight), (1, 6));
    assert_own_replies(callers.0).await;
    assert_eq!(callers.1.await.unwrap().unwrap(), "alone");
    removal.await.unwrap().unwrap();
    rig.finish().await;
}
