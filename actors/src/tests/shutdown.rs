//! The ways a broker ends.

use std::sync::mpsc;

use tokio::runtime::Handle;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use super::fake::{Act, Call};
use super::rig::*;
use crate::{ErrorKind, Health};

#[tokio::test(start_paused = true)]
async fn shutdown_refuses_new_callers_and_serves_those_waiting() {
    let rig = Rig::start(db().max(1)).await;
    let held = rig.lease().await;
    let waiter = rig.waiter().await;
    let meanwhile = async {
        settle().await;
        for target in ["db", "fake://new"] {
            let error = rig.broker.get(target, "read").await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Stopped);
        }
        assert!(matches!(rig.pool.health(), Health::Stopped(_)));
        held.discard();
        assert_eq!(waiter.await.unwrap().unwrap().id, 2);
    };
    tokio::join!(biased; rig.broker.shutdown(MINUTE), meanwhile)
        .0
        .unwrap();
    assert_eq!(rig.stats().closed["shutdown"], 1);
    rig.finish().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_sent_before_the_shutdown_is_served() {
    let rig = Rig::start(db()).await;
    let (sender, answers) = mpsc::channel();
    for target in ["db", "fake://new"] {
        let sender = sender.clone();
        let callback = move |reply: crate::Result<_>| sender.send(reply.is_ok()).unwrap();
        rig.broker.send_put(target, "write", callback).unwrap();
    }
    rig.finish().await;
    assert_eq!(Vec::from_iter(answers.try_iter()), [true, true]);
}

#[tokio::test(start_paused = true)]
async fn at_its_deadline_shutdown_reports_the_leases_and_closes_each_on_its_return() {
    let rig = Rig::start(db().max(1)).await;
    let (held, line) = (rig.pool.lease().label("export").await.unwrap(), line!());
    let waiter = rig.waiter().await;
    let error = rig.broker.shutdown(10 * SECOND).await.unwrap_err();
    let (number, file) = (held.number(), file!());
    let expected = format!(
        "the shutdown did not finish within 10s\n  \
         db (1 of 1 leased, 1 waiting): #{number} (session s1) for 10s by {file}:{line} (export)"
    );
    assert_eq!(
        (error.kind(), error.to_string()),
        (ErrorKind::Timeout, expected)
    );
    assert_eq!(
        waiter.await.unwrap().unwrap_err().kind(),
        ErrorKind::Stopped
    );

    sleep(MINUTE).await;
    assert_eq!(
        (rig.server.open(), rig.server.count(Call::Shutdown)),
        (vec![1], 0)
    );
    drop(held);
    settle().await;
    rig.server.assert_wound_up();
}

#[tokio::test(start_paused = true)]
async fn shutdown_does_not_wait_for_a_connect_that_nobody_needs() {
    let server = super::fake::Fake::default();
    server.always(Call::Connect, Act::Hang);
    let rig = Rig::on(server, db().min(2)).await;
    settle().await;
    assert!(timed(rig.finish()).await.1.is_zero());
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_everything_once_the_last_lease_is_back() {
    let Rig {
        server,
        broker,
        pool,
    } = Rig::start(db().min(3)).await;
    drop(broker);
    settle().await;
    let lease = pool.lease().await.unwrap();
    drop(pool);
    settle().await;
    assert_eq!(server.open(), [lease.id]);

    drop(lease);
    settle().await;
    server.assert_wound_up();
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[test]
fn after_its_runtime_has_ended_calls_fail_at_once_and_name_that_cause() {
    let one_thread = || Builder::new_current_thread().enable_time().build().unwrap();
    for first in [one_thread(), Runtime::new().unwrap()] {
        let second = one_thread();
        let rig = first.block_on(Rig::start(db().max(1)));
        let held = first.block_on(rig.lease());
        let waiter = second.block_on(rig.waiter());
        drop(first);

        second.block_on(async {
            for error in [
                waiter.await.unwrap().unwrap_err(),
                rig.pool.lease().await.unwrap_err(),
                rig.broker.get("db", "read").await.unwrap_err(),
                rig.broker.get("fake://new", "read").await.unwrap_err(),
                rig.broker.send_get("db", "read", drop).unwrap_err(),
            ] {
                assert_eq!(error.kind(), ErrorKind::Stopped);
                let cause = "the Tokio runtime that started the broker has ended";
                assert!(error.to_string().contains(cause), "{error}");
            }
        });
        drop(held);
    }
}
