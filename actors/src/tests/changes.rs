//! Changes while requests run.

use tokio::time::{sleep, timeout};

use super::fake::{Act, Call};
use super::rig::*;
use crate::{ErrorKind, Health, Resource, Secret};

fn moved() -> Resource {
    Resource::new("fake://new")
}

#[tokio::test(start_paused = true)]
async fn a_url_and_password_change_under_load_fails_no_request_and_keeps_to_max() {
    let rig = Rig::start(db().max(4)).await;
    rig.server.always(Call::Connect, Act::Take(20 * MS));
    let demand = Demand::on(&rig.pool, 20, 7 * MS);
    sleep(SECOND).await;
    let rotated = moved().max(4).password(Secret::fixed("rotated"));
    rig.broker.update("db", rotated).await.unwrap();
    sleep(SECOND).await;

    assert!(demand.take_served() > 1000);
    assert_eq!((rig.server.open_to("new"), rig.server.books().peak), (4, 4));
    assert_eq!(rig.server.books().passwords[4..], ["rotated"; 4]);
    drop(demand);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn the_proof_takes_spare_capacity_or_an_idle_place_or_the_next_return() {
    for (open, held, left_after_failure) in [(2, 1, 2), (3, 1, 2), (3, 3, 2)] {
        let rig = Rig::start(db().max(3)).await;
        let mut leases = rig.leases(open).await;
        leases.truncate(held);
        rig.server
            .next(Call::Connect, Act::Fail(ErrorKind::Authentication));
        let update = timed(rig.broker.update("db", moved().max(9)));
        let one_returns = async {
            sleep(SECOND).await;
            leases.pop();
        };
        let (outcome, took) = tokio::join!(update, one_returns).0;

        let error = outcome.unwrap_err();
        assert_eq!(
            error.to_string(),
            "db: the new settings were not applied: the server said no"
        );
        assert_eq!(error.kind(), ErrorKind::Authentication);
        assert_eq!(took, if held == 3 { SECOND } else { NO_TIME });
        assert_eq!(rig.server.open_to("db"), left_after_failure);
        assert_eq!((rig.stats().max, rig.stats().health), (3, Health::Healthy));
        drop(leases);
        assert!(rig.leases(3).await.iter().all(|lease| lease.host == "db"));
        assert_eq!(rig.server.books().peak, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn older_connections_retire_as_they_return_and_every_new_setting_applies() {
    let rig = Rig::start(db()).await;
    let mut leases = rig.leases(3).await;
    leases.pop();
    let next = moved()
        .max(3)
        .wait_timeout(SECOND)
        .on_connect(["anew"])
        .metrics_label("moved");
    rig.broker.update("db", next).await.unwrap();
    let new = rig.lease().await;
    settle().await;
    assert_eq!((new.id, rig.server.open()), (4, vec![1, 2, 4]));
    assert_eq!(timed(rig.pool.lease()).await.1, SECOND);

    drop(leases);
    settle().await;
    assert_eq!(
        (rig.server.open(), &*rig.stats().metrics_label),
        (vec![4], "moved")
    );
    assert_eq!(rig.server.books().statements, ["anew"]);
}

#[tokio::test(start_paused = true)]
async fn an_update_that_is_dropped_or_finds_no_room_changes_nothing() {
    let rig = Rig::start(db().max(1)).await;
    rig.server.next(Call::Connect, Act::Take(SECOND));
    assert!(
        timeout(100 * MS, rig.broker.update("db", moved()))
            .await
            .is_err()
    );
    let (held, waited) = timed(rig.lease()).await;
    assert!(held.host == "db" && waited.is_zero());

    let (outcome, took) = timed(rig.broker.update("db", moved())).await;
    assert_eq!(
        (outcome.unwrap_err().kind(), took),
        (ErrorKind::Timeout, 40 * SECOND)
    );
    let id = held.id;
    drop(held);
    assert_eq!(rig.lease().await.id, id);
}

#[tokio::test(start_paused = true)]
async fn updates_take_turns_and_survive_a_crash() {
    let rig = Rig::start(db()).await;
    rig.server.always(Call::Connect, Act::Take(100 * MS));
    let crash = async {
        sleep(50 * MS).await;
        actors(&rig.broker, POOLS)[0].kill();
    };
    let (first, second) = (
        Resource::new("fake://first"),
        Resource::new("fake://second"),
    );
    let outcomes = tokio::join!(
        rig.broker.update("db", first),
        rig.broker.update("db", second),
        crash
    );
    assert!(outcomes.0.is_ok() && outcomes.1.is_ok());
    assert_eq!(rig.lease().await.host, "second");
}

#[tokio::test(start_paused = true)]
async fn an_update_rescues_the_waiters_of_a_host_that_hangs() {
    let rig = Rig::start(db().max(3)).await;
    rig.server.books().faulty_host = Some("db");
    rig.server.always(Call::Connect, Act::Hang);
    let waiters = [rig.waiter().await, rig.waiter().await, rig.waiter().await];
    let rescue = async {
        rig.broker.update("db", moved().max(3)).await.unwrap();
        futures_util::future::try_join_all(waiters).await.unwrap()
    };
    let (leases, took) = timed(rescue).await;
    assert!(
        leases.iter().all(Result::is_ok) && took.is_zero(),
        "{took:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn after_max_is_lowered_nothing_opens_until_the_count_is_below_it() {
    let rig = Rig::start(db()).await;
    let mut leases = rig.leases(6).await;
    leases.truncate(4);
    rig.broker.resize("db", 0, 2).await.unwrap();
    let waiter = rig.waiter().await;
    for open in [4, 3, 2] {
        assert_eq!(
            (rig.server.open().len(), waiter.is_finished()),
            (open, false)
        );
        leases.pop();
        settle().await;
    }
    assert!(waiter.is_finished());
    assert_eq!(
        (rig.server.books().opened, rig.stats().closed["resized"]),
        (6, 4)
    );

    let next = rig.waiter().await;
    rig.broker.resize("db", 5, 8).await.unwrap();
    settle().await;
    assert_eq!((rig.server.open().len(), next.is_finished()), (5, true));
    let error = rig.broker.resize("db", 3, 2).await.unwrap_err();
    assert_eq!(error.to_string(), "db: `min` (3) is above `max` (2)");
}

#[tokio::test(start_paused = true)]
async fn suspension_queues_callers_under_their_deadlines_and_leaves_leases_alone() {
    let rig = Rig::start(db().max(2)).await;
    let mut leases = rig.leases(2).await;
    leases.pop();
    rig.broker.suspend("db").await.unwrap();
    assert_eq!(rig.pool.health(), Health::Suspended);
    assert!(rig.pool.try_lease().await.unwrap().is_none());
    let error = rig.pool.lease().await.unwrap_err().to_string();
    assert!(
        error.ends_with("blocked by: the pool is suspended"),
        "{error}"
    );

    let waiters = [rig.waiter().await, rig.waiter().await, rig.waiter().await];
    drop(leases);
    sleep(SECOND).await;
    assert_eq!((rig.stats().waiting, rig.server.open()), (3, vec![1, 2]));
    rig.broker.resume("db").await.unwrap();
    settle().await;
    assert_eq!(
        waiters.each_ref().map(|waiter| waiter.is_finished()),
        [true, true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_can_be_moved_while_it_is_suspended() {
    let rig = Rig::start(db().min(2)).await;
    rig.broker.suspend("db").await.unwrap();
    let waiter = rig.waiter().await;
    rig.broker.update("db", moved()).await.unwrap();
    sleep(SECOND).await;
    assert!(!waiter.is_finished());
    rig.broker.resume("db").await.unwrap();
    assert_eq!(waiter.await.unwrap().unwrap().host, "new");

    rig.broker.suspend("db").await.unwrap();
    let waiter = rig.waiter().await;
    rig.finish().await;
    assert_eq!(
        waiter.await.unwrap().unwrap_err().kind(),
        ErrorKind::Stopped
    );
}

#[tokio::test(start_paused = true)]
async fn removal_refuses_new_callers_and_serves_those_waiting() {
    let rig = Rig::start(db().max(1)).await;
    let held = rig.lease().await;
    let waiter = rig.waiter().await;
    rig.broker.remove("db").await.unwrap();
    let error = rig.pool.lease().await.unwrap_err();
    assert_eq!(error.to_string(), "db: the resource has been removed");
    for outcome in [rig.broker.ready("db").await, rig.broker.remove("db").await] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::UnknownTarget);
    }
    drop(held);
    drop(waiter.await.unwrap().unwrap());
    settle().await;
    assert_eq!(
        (
            rig.broker.stats().pools().count(),
            actors(&rig.broker, POOLS).len()
        ),
        (0, 0)
    );
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_handle_follows_its_name_to_the_resource_that_is_added_next() {
    for (still_held, pause) in [(true, SECOND), (false, SECOND), (false, NO_TIME)] {
        let rig = Rig::start(db()).await;
        let held = Some(rig.lease().await).filter(|_| still_held);
        let taken = rig.broker.add("db", moved()).await.unwrap_err();
        assert_eq!(taken.to_string(), "a resource is already named `db`");
        rig.broker.remove("db").await.unwrap();
        sleep(pause).await;
        rig.broker.add("db", moved()).await.unwrap();

        assert_eq!(rig.lease().await.host, "new");
        drop(held);
        settle().await;
        assert_eq!(
            (rig.server.open(), actors(&rig.broker, POOLS).len()),
            (vec![2], 1)
        );
        assert_eq!(rig.stats().restarts.values().sum::<u64>(), 0);
        rig.finish().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_resource_can_be_added_again_at_any_moment_of_its_pools_end() {
    let rig = Rig::start(db()).await;
    for round in 0..1000 {
        rig.broker.remove("db").await.unwrap();
        (0..round * 10).for_each(|_| std::hint::spin_loop());
        rig.broker.add("db", db()).await.unwrap();
        drop(timeout(MINUTE, rig.lease()).await.unwrap());
    }
    rig.finish().await;
}
