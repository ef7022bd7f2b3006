//! Sessions that outlive their connections.

use tokio::time::sleep;

use super::budgets::Shared;
use super::fake::{Act, Call, Fake};
use super::rig::*;
use crate::{ErrorKind, Lease, Resource};

fn abandon(mut lease: Lease<Fake>) {
    lease.runs_on = true;
    lease.discard();
}

async fn start(resource: Resource) -> Rig {
    let rig = Rig::start(resource).await;
    rig.server.books().has_sessions = true;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_session_keeps_its_place_for_as_long_as_the_server_has_it() {
    let rig = start(db().max(1).on_connect(["set up"]).wait_timeout(MINUTE)).await;
    rig.server.books().refuses_to_end = true;
    abandon(rig.lease().await);
    let error = rig.pool.lease().await.unwrap_err().to_string();
    let obstacle = "`max` of 1, with 1 for sessions that the server has yet to end";
    assert!(error.ends_with(obstacle), "{error}");
    let (lease, waited) = timed(rig.pool.try_lease()).await;
    assert!(lease.unwrap().is_none() && waited <= 100 * MS);

    rig.server.books().refuses_to_end = false;
    let (lease, waited) = timed(rig.lease()).await;
    assert!(waited < SECOND && rig.server.books().lingering.is_empty());
    assert_eq!(
        (rig.stats().opened, rig.server.count(Call::Execute)),
        (2, 2)
    );
    drop(lease);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_session_keeps_its_permit_in_a_budget() {
    let shared = Shared::start(1, &[0, 0]).await;
    shared.server.books().has_sessions = true;
    shared.server.books().refuses_to_end = true;
    abandon(shared.leases(0, 1).await.remove(0));
    let error = shared.pools[1].lease().await.unwrap_err();
    assert!(
        error.to_string().contains("blocked by: the budget"),
        "{error}"
    );
    shared.server.books().refuses_to_end = false;
    shared.leases(1, 1).await;
    assert!(shared.server.books().lingering.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pool_or_a_budget_has_one_control_connection_at_a_time() {
    for pools in [1, 4] {
        let shared = Shared::start(8, &vec![0; pools]).await;
        shared.server.books().has_sessions = true;
        (shared.server).always(Call::EndSession, Act::Take(50 * MS));
        let mut leases = Vec::new();
        for pool in 0..pools {
            leases.extend(shared.leases(pool, 8 / pools).await);
        }
        leases.into_iter().for_each(abandon);
        settle().await;
        shared.server.books().peak = 0;
        shared.broker.shutdown(MINUTE).await.unwrap();
        shared.server.assert_wound_up();
        let books = shared.server.books();
        assert_eq!((books.peak, books.lingering.len()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_is_ended_only_if_its_disconnect_hangs() {
    for (act, ends) in [(Act::Take(100 * MS), 0), (Act::Hang, 1)] {
        let rig = start(db()).await;
        rig.server.next(Call::Disconnect, act);
        rig.lease().await.discard();
        sleep(2 * SECOND).await;
        assert_eq!(rig.stats().closing, 0);
        assert_eq!(rig.server.count(Call::EndSession), ends);
        rig.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_places_on_an_unreachable_host_are_free_after_one_ping_timeout() {
    let rig = start(db().ping_timeout(4 * SECOND)).await;
    let leases = rig.leases(10).await;
    rig.server.always(Call::Connect, Act::Hang);
    rig.server.always(Call::Disconnect, Act::Hang);
    leases.into_iter().for_each(abandon);
    sleep(4 * SECOND - MS).await;
    assert_eq!(rig.stats().closing, 10);
    sleep(2 * MS).await;
    assert_eq!(
        (rig.stats().closing, rig.server.count(Call::Connect)),
        (0, 11)
    );
    assert_eq!(log().matches("did not confirm the close").count(), 10);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_old_server_says_nothing_of_the_sessions_on_the_new_one() {
    let rig = start(db()).await;
    let old = rig.lease().await;
    (rig.broker.update("db", Resource::new("fake://new")).await).unwrap();
    let new = rig.lease().await;
    rig.server.books().faulty_host = Some("db");
    rig.server.always(Call::Connect, Act::Hang);
    abandon(old);
    settle().await;
    abandon(new);
    sleep(4 * SECOND).await;
    assert_eq!(rig.server.count(Call::EndSession), 1);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn every_connect_gets_its_disconnect_whatever_goes_wrong_with_the_ending() {
    for call in [Call::Disconnect, Call::Connect, Call::EndSession] {
        for act in [Act::Fail(ErrorKind::Request), Act::Hang, Act::Panic] {
            let rig = start(db().max(1)).await;
            let lease = rig.lease().await;
            rig.server.next(call, act);
            abandon(lease);
            let (lease, waited) = timed(rig.lease()).await;
            assert!(waited <= 3 * SECOND, "{call:?} {act:?}: {waited:?}");
            assert!(rig.server.books().lingering.is_empty(), "{call:?} {act:?}");
            drop(lease);
            rig.finish().await;
        }
    }
}
