//! The stream of events, and leaks.

use futures_util::StreamExt;
use tokio::time::sleep;

use super::fake::{Act, Call};
use super::rig::*;
use crate::{ErrorKind, EventKind};

#[tokio::test(start_paused = true)]
async fn events_tell_what_happened_in_order_and_end_with_the_broker() {
    let rig = Rig::start(db().leak_after(SECOND)).await;
    let events = rig.broker.events();
    let lease = rig.lease().await;
    sleep(2 * SECOND).await;
    actors(&rig.broker, POOLS)[0].kill();
    sleep(SECOND).await;
    lease.discard();
    rig.server
        .always(Call::Connect, Act::Fail(ErrorKind::Connection));
    rig.pool.lease().await.unwrap_err();
    rig.server.heal();
    sleep(SECOND).await;
    rig.finish().await;

    let events: Vec<_> = events
        .map(|event| serde_json::to_value(event).unwrap())
        .collect()
        .await;
    let kinds: Vec<_> = events
        .iter()
        .map(|event| event["event"].as_str().unwrap())
        .collect();
    let expected = "opened leak restarted closed breaker_opened opened breaker_closed closed";
    assert_eq!(kinds.join(" "), expected);
    assert!(events.iter().all(|event| event["pool"] == "db"));
    assert_eq!(events[3]["reason"], "discarded");
    assert_eq!(events[4]["cause"], "the server said no");
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_blocks_nothing_and_is_told_what_it_missed() {
    let rig = Rig::start(db().pooled(false)).await;
    let events = rig.broker.events();
    for _ in 0..1000 {
        drop(rig.lease().await);
    }
    rig.finish().await;
    let events: Vec<_> = events.collect().await;
    assert!(matches!(events[0].kind, EventKind::Missed { count: 976 }));
    assert_eq!(events.len(), 1025);
}

#[tokio::test(start_paused = true)]
async fn a_lease_held_too_long_is_logged_with_its_call_site_and_counted_once() {
    let rig = Rig::start(db().leak_after(10 * SECOND)).await;
    let _busy = Demand::on(&rig.pool, 1, 9 * SECOND);
    for leaks in [0, 1] {
        let (_held, line) = (rig.pool.lease().label("export").await.unwrap(), line!());
        sleep(10 * SECOND - MS).await;
        assert_eq!(rig.stats().leaks, leaks);
        sleep(102 * MS).await;
        assert_eq!(rig.stats().leaks, leaks + 1);
        sleep(MINUTE).await;
        let place = format!("site=\"{}:{line}\" label=\"export\" held=10s", file!());
        assert_eq!(log().matches(&place).count() as u64, leaks + 1, "{}", log());
    }
}
